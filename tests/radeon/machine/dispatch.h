/* Runs a grid: one workgroup at a time, and its waves in turn from barrier to barrier. */
#pragma once

#include "tests/radeon/machine/address_space.h"
#include "tests/radeon/machine/kernel.h"

namespace radeon {

using extent = std::array<uint32_t, 3>;

struct launch {
    extent grid, block;
    void *const *arguments;
    bool backwards; /* the last workgroup and the last wave go first */
};

bool is_launchable(const kernel &, const launch &);
void dispatch(const kernel &, const launch &, address_space &);

} // namespace radeon
