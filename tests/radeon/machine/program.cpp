#include "tests/radeon/machine/program.h"

#include "tests/radeon/machine/fault.h"

#include <algorithm>
#include <cinttypes>

namespace radeon {

uint32_t program::step_at(uint64_t address) const {
    auto found = std::partition_point(instructions.begin(), instructions.end(),
                                      [&](const instruction &at) { return at.address < address; });
    if (found == instructions.end() || found->address != address)
        fail("a jump to %#" PRIx64 ", which is no instruction of this kernel", address);
    return found->first_step;
}

std::string program::reach() const {
    std::string marks;
    for (size_t i = 0; i < steps.size(); i++)
        if (instructions[steps[i].instruction].first_step == i)
            marks += steps[i].reached ? '1' : '0';
    return marks;
}

} // namespace radeon
