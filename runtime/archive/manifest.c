#include "runtime/archive/manifest.h"

#include "base/error.h"
#include "runtime/archive/checked_file.h"

#include <stdlib.h>
#include <string.h>

static const struct manifest blank = {.magic = "ds4-pager cv", .version = MANIFEST_VERSION};

size_t manifest_bytes(const struct manifest *manifest) {
    return sizeof *manifest +
           ((size_t)manifest->page_count + manifest->snapshot_count) * sizeof *manifest->parts +
           manifest->length * sizeof(ds4p_token);
}

struct manifest *manifest_create(uint32_t length, uint32_t page_count, uint32_t snapshot_count) {
    struct manifest head = blank;
    head.length = length;
    head.page_count = page_count;
    head.snapshot_count = snapshot_count;
    struct manifest *manifest = malloc(manifest_bytes(&head));
    if (manifest) *manifest = head;
    return manifest;
}

ds4p_status manifest_read(const char *path, struct manifest **manifest, ds4p_error *error) {
    struct manifest head;
    TRY(checked_file_peek(path, &head, sizeof head, error));
    if (memcmp(head.magic, blank.magic, sizeof head.magic) != 0)
        return fail(error, DS4P_UNSUPPORTED, "it is not of ds4-pager's format");
    if (head.version != MANIFEST_VERSION)
        return fail(error, DS4P_UNSUPPORTED, "it is of version %u, and this program reads %d",
                    head.version, MANIFEST_VERSION);
    if (head.length > MANIFEST_MOST_TOKENS || head.page_count > head.length ||
        head.snapshot_count > head.length)
        return fail(error, DS4P_BAD_FILE, "its counts are wrong");
    struct manifest *read = manifest_create(head.length, head.page_count, head.snapshot_count);
    if (!read) return fail_out_of_memory(error);
    ds4p_status status = checked_file_read(path, 0, read, manifest_bytes(&head), error);
    if (status == DS4P_OK && memcmp(read, &head, sizeof head) != 0)
        status = fail(error, DS4P_BAD_FILE, "it changed while it was read");
    if (status == DS4P_OK)
        *manifest = read;
    else
        free(read);
    return status;
}
