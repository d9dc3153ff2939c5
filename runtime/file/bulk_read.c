#include "runtime/file/bulk_read.h"

#include "base/stamp.h"
#include "platform/files.h"

#include <unistd.h>

bool bulk_is_uncached(const struct model_file *model_file, const struct file_tensor *tensor) {
    return file_is_uncached_at(model_file->files[tensor->file].descriptor,
                               tensor->offset + tensor->bytes / 2);
}

/* By its descriptor, since the path may name another file by now. */
static bool read_direct(const struct gguf_file *file, uint64_t start, uint64_t end, char *buffer) {
    int direct = file_reopen_direct(file->descriptor);
    if (direct < 0) return false;
    uint64_t first = block_floor(start);
    ssize_t got = pread(direct, buffer, block_ceiling(end) - first, (off_t)first);
    close(direct);
    return got >= (ssize_t)(end - first);
}

ds4p_status bulk_read(const struct model_file *model_file, const struct file_tensor *tensor,
                      uint64_t offset, size_t bytes, char *buffer, const char **data,
                      ds4p_error *error) {
    const struct gguf_file *file = &model_file->files[tensor->file];
    uint64_t start = tensor->offset + offset;
    if (read_direct(file, start, start + bytes, buffer)) {
        *data = buffer + start % DISK_BLOCK;
        return stamp_check_unwritten(&file->opened, file->descriptor, file->path, error);
    }
    /* This names any real fault, and the pager tells of a file system without direct reads. */
    *data = buffer;
    return model_file_read(model_file, tensor, offset, bytes, buffer, error);
}
