#include "runtime/file/bulk_read.h"

#include "base/stamp.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/uio.h>
#include <unistd.h>

bool bulk_is_uncached(const struct model_file *model_file, const struct file_tensor *tensor) {
    char byte;
    return preadv2(model_file->files[tensor->file].descriptor, &(struct iovec){&byte, 1}, 1,
                   (off_t)(tensor->offset + tensor->bytes / 2), RWF_NOWAIT) < 0 &&
           errno == EAGAIN;
}

/* By its descriptor, since the path may name another file by now. */
static bool read_direct(const struct gguf_file *file, uint64_t start, uint64_t end, char *buffer) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file->descriptor);
    int direct = open(path, O_RDONLY | O_CLOEXEC | O_DIRECT);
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
