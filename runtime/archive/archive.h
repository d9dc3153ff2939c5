/* Conversations on disk: those that this engine could use, and the way to add one. It knows their
 * parts only as bytes. Nothing here fails a request: what cannot be read or written gets a warning,
 * and is evaluated again if it is wanted. */
#pragma once

#include "base/list.h"
#include "runtime/archive/manifest.h"
#include "runtime/archive/writer.h"

struct archived {
    uint64_t name;
    uint64_t tasks; /* it is on disk once the writer has done so many, unless it has gone since */
    struct manifest *manifest;
};

/* One that is zeroed has no folder, and keeps nothing. */
struct archive {
    ds4p_archive_options options; /* whose folder is ours */
    uint64_t identity;
    LIST(struct archived) conversations;
    struct writer writer;
    bool has_refused_one; /* for its size, and said so */
};

/* Close it even if this fails. */
ds4p_status archive_open(struct archive *archive, const ds4p_archive_options *options,
                         uint64_t identity, ds4p_error *error);
/* Waits for the writes. */
void archive_close(struct archive *archive);

/* Changes whenever a write has failed. Never 0. */
static inline uint64_t archive_epoch(const struct archive *archive) {
    return archive->writer.failures + 1;
}

/* Forgets those that have gone from the disk. */
void archive_review(struct archive *archive);

/* How many of these tokens it begins with. */
uint32_t archived_common_prefix(const struct archived *archived, const ds4p_token *tokens,
                                size_t count);

/* Waits until it has been written, and counts it as used. False if it has gone. */
bool archive_prepare_to_read(struct archive *archive, const struct archived *archived);
/* After a failure, which it tells of, the conversation is forgotten and `archived` is no more. */
bool archive_read(struct archive *archive, const struct archived *archived,
                  struct saved_state *part);

/* Gives the bytes of the manifest's part `index`, as a new reference; or NULL. */
typedef struct saved_state *part_source(void *user, uint32_t index);

/* Queues a conversation under a new `name`, in place of those that it continues. Only the parts
 * that no other has are asked for. `sizes` are those of all. Takes over `manifest`. */
void archive_add(struct archive *archive, uint64_t name, struct manifest *manifest,
                 const size_t *sizes, part_source *source, void *user);
