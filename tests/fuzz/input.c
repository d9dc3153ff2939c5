#include "tests/fuzz/input.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

const char *input_as_file(const uint8_t *data, size_t size, size_t padded_size) {
    static int file = -1;
    static char path[32];
    if (file >= 0) close(file);
    file = memfd_create("input", MFD_CLOEXEC);
    if (file < 0 || write(file, data, size) != (ssize_t)size) abort();
    if (padded_size > size && ftruncate(file, (off_t)padded_size) != 0) abort();
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    return path;
}
