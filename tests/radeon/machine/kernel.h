/* All that is needed to launch a kernel. The formats are those of LLVM's AMDGPU user guide. */
#pragma once

#include "tests/radeon/machine/program.h"

namespace radeon {

struct kernel_descriptor {
    uint32_t lds_bytes, scratch_bytes, argument_bytes;
    uint8_t unread[32];
    uint32_t resources3, resources1, resources2;
    uint16_t properties, preloaded_arguments;
    uint32_t reserved;
};
static_assert(sizeof(kernel_descriptor) == 64);

struct kernel_argument {
    uint32_t offset = 0, bytes = 0;
    std::string kind; /* "by_value", "hidden_block_count_x" and so on */
};

struct kernel_metadata {
    std::vector<kernel_argument> arguments;
    uint32_t most_threads = 0;
};

struct kernel {
    std::string name;
    generation hardware;
    kernel_descriptor descriptor;
    kernel_metadata metadata;
    program code;
};

} // namespace radeon
