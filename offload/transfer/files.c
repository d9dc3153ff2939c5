#include "offload/transfer/files.h"

#include "base/error.h"
#include "platform/files.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

ds4p_status file_check(const struct file *file, uint64_t end, ds4p_error *error) {
    struct stat status;
    if (fstat(file->buffered, &status))
        return fail(error, DS4P_IO, "cannot examine %s: %s.", file->path, strerror(errno));
    if (!S_ISREG(status.st_mode))
        return fail(error, DS4P_BAD_FILE, "%s is not a regular file.", file->path);
    if ((uint64_t)status.st_size < end)
        return fail(error, DS4P_BAD_FILE,
                    "%s is truncated: an expert reaches byte %" PRIu64 " but the file has %" PRIu64
                    ". Download it again.",
                    file->path, end, (uint64_t)status.st_size);
    if (status.st_size < file->opened.st_size)
        return fail(error, DS4P_BAD_FILE,
                    "%s is truncated: it has lost %" PRIu64
                    " bytes since it was opened. Restore it, and load the model again.",
                    file->path, (uint64_t)(file->opened.st_size - status.st_size));
    return stamp_compare(&file->opened, &status, file->path, error);
}

ds4p_status files_give_up_direct(struct files *files, struct file *file, int code,
                                 ds4p_error *error) {
    TRY(fallback_take(files->fallbacks, FALLBACK_BUFFERED, error,
                      "direct reads of %s are refused (%s)", file->path, strerror(code)));
    atomic_store(&file->direct_works, false);
    return DS4P_OK;
}

/* Some file systems accept the flag, and refuse only the read. */
static ds4p_status open_direct(struct files *files, struct file *file, ds4p_error *error) {
    alignas(DISK_BLOCK) char block[DISK_BLOCK];
    file->direct = open(file->path, O_RDONLY | O_CLOEXEC | O_DIRECT);
    if (file->direct < 0 || (pread(file->direct, block, sizeof block, 0) < 0 && errno == EINVAL))
        return files_give_up_direct(files, file, errno, error);
    atomic_store(&file->direct_works, true);
    return DS4P_OK;
}

static uint64_t last_byte_used(const ds4p_layout *layout, uint32_t file) {
    size_t count = (size_t)layout->layers * layout->experts * layout->parts;
    uint64_t end = 0;
    for (const ds4p_range *range = layout->ranges; range < layout->ranges + count; range++)
        if (range->file == file && range->offset + range->bytes > end)
            end = range->offset + range->bytes;
    return end;
}

static ds4p_status open_next(struct files *files, const ds4p_layout *layout, ds4p_error *error) {
    uint32_t index = files->count++;
    struct file *file = &files->list[index];
    file->buffered = file->direct = -1;
    if (!layout->paths || !layout->paths[index])
        return fail(error, DS4P_INVALID, "the layout has no path for file %u.", index);
    if (!(file->path = strdup(layout->paths[index]))) return fail_out_of_memory(error);
    file->buffered = file_open_promptly(file->path);
    if (file->buffered < 0 || fstat(file->buffered, &file->opened))
        return fail(error, DS4P_BAD_FILE, "cannot open %s: %s.", file->path, strerror(errno));
    TRY(file_check(file, last_byte_used(layout, index), error));
    file->in_memory = file_is_in_memory(file->buffered);
    TRY(open_direct(files, file, error));
    return stamp_check_unreplaced(&file->opened, file->path, error);
}

ds4p_status files_open(struct files *files, const ds4p_layout *layout, struct fallbacks *fallbacks,
                       ds4p_error *error) {
    *files = (struct files){.fallbacks = fallbacks};
    if (!(files->list = calloc(layout->file_count, sizeof *files->list)))
        return fail_out_of_memory(error);
    while (files->count < layout->file_count) TRY(open_next(files, layout, error));
    return DS4P_OK;
}

void files_close(struct files *files) {
    for (uint32_t i = 0; i < files->count; i++) {
        if (files->list[i].buffered >= 0) close(files->list[i].buffered);
        if (files->list[i].direct >= 0) close(files->list[i].direct);
        free(files->list[i].path);
    }
    free(files->list);
}

bool files_are_direct(const struct files *files) {
    for (uint32_t i = 0; i < files->count; i++)
        if (!atomic_load(&files->list[i].direct_works)) return false;
    return true;
}
