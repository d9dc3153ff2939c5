#include "platform/remedies.h"

const struct remedies remedies = {
    .no_ring = "Use --io threads.",
    .no_direct_io = "Move the model to a local NTFS drive, without compression.",
    .no_binding = "Choose the node with `start /node N`.",
    .unknown_node = "Try each with `start /node N`.",
    .little_ram = "Close other programs, and fewer experts are read from disk.",
    .unseen_card = "If there is a Radeon, install AMD Software: Adrenalin Edition.",
};
