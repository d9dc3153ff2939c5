/* What a saved conversation consists of. docs/conversations.md has the format. */
#pragma once

#include "ds4pager/engine.h"

enum { MANIFEST_VERSION = 1, MANIFEST_MOST_TOKENS = 1 << 24 };

struct listed_part {
    uint64_t id;
    uint32_t end; /* the tokens that it follows */
    uint32_t is_snapshot;
};

/* This is the file, but for its checksum. The parts and then the tokens follow it. */
struct manifest {
    char magic[12];
    uint32_t version;
    uint64_t identity; /* of what made the state */
    uint32_t length, settled;
    uint32_t page_count, snapshot_count;
    struct listed_part parts[]; /* the pages in order, and then the snapshots */
};

/* With its parts and tokens unset, for the caller to free. NULL if memory ran out. */
struct manifest *manifest_create(uint32_t length, uint32_t page_count, uint32_t snapshot_count);
size_t manifest_bytes(const struct manifest *manifest);

static inline uint32_t manifest_parts(const struct manifest *manifest) {
    return manifest->page_count + manifest->snapshot_count;
}

static inline ds4p_token *manifest_tokens(const struct manifest *manifest) {
    return (ds4p_token *)(manifest->parts + manifest_parts(manifest));
}

/* DS4P_UNSUPPORTED for a file that is not of this format and version, and DS4P_BAD_FILE for one
 * that is damaged. The message is a reason, such as "its checksum is wrong". */
ds4p_status manifest_read(const char *path, struct manifest **manifest, ds4p_error *error);
