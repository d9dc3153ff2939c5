#include "platform/remedies.h"

const struct remedies remedies = {
    .no_ring = "Allow io_uring in the container or kernel, or use --io threads.",
    .no_direct_io = "Move the model to a file system with direct I/O, such as ext4 or XFS.",
    .no_binding = "Allow mbind in the container.",
    .unknown_node = "Try each with numactl --preferred.",
    .little_ram = "Close other programs, or raise the container's limit, and fewer experts are "
                  "read from disk.",
};
