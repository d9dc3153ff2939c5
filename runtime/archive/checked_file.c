#include "runtime/archive/checked_file.h"

#include "base/error.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

/* NULL sets errno. O_NONBLOCK keeps a pipe in a file's place from holding us up. */
static FILE *open_stream(const char *path, int flags, const char *mode) {
    int descriptor = open(path, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
    if (descriptor < 0) return NULL;
    FILE *stream = fdopen(descriptor, mode);
    if (stream) return stream;
    int cause = errno;
    close(descriptor);
    errno = cause;
    return NULL;
}

ds4p_status checked_file_write(const char *path, uint64_t seed, const void *bytes, size_t length,
                               ds4p_error *error) {
    uint64_t checksum = XXH3_64bits_withSeed(bytes, length, seed);
    FILE *stream = open_stream(path, O_WRONLY | O_CREAT | O_EXCL, "wb");
    if (!stream) return fail(error, DS4P_IO, "%s", strerror(errno));
    bool is_written = fwrite(bytes, 1, length, stream) == length &&
                      fwrite(&checksum, sizeof checksum, 1, stream) == 1;
    int cause = is_written ? 0 : errno;
    if (fclose(stream) != 0 && is_written) cause = errno;
    return cause ? fail(error, DS4P_IO, "%s", strerror(cause)) : DS4P_OK;
}

static ds4p_status read_start(const char *path, void *bytes, size_t length, uint64_t *checksum,
                              ds4p_error *error) {
    FILE *stream = open_stream(path, O_RDONLY, "rb");
    if (!stream)
        return errno == ENOENT ? fail(error, DS4P_BAD_FILE, "a file of it is missing")
                               : fail(error, DS4P_IO, "%s", strerror(errno));
    bool is_whole = fread(bytes, 1, length, stream) == length &&
                    (!checksum || fread(checksum, sizeof *checksum, 1, stream) == 1);
    ds4p_status status = is_whole         ? DS4P_OK
                         : ferror(stream) ? fail(error, DS4P_IO, "%s", strerror(errno))
                                          : fail(error, DS4P_BAD_FILE, "a file of it is cut short");
    fclose(stream);
    return status;
}

ds4p_status checked_file_read(const char *path, uint64_t seed, void *bytes, size_t length,
                              ds4p_error *error) {
    uint64_t checksum;
    TRY(read_start(path, bytes, length, &checksum, error));
    if (checksum == XXH3_64bits_withSeed(bytes, length, seed)) return DS4P_OK;
    return fail(error, DS4P_BAD_FILE, "a checksum in it is wrong");
}

ds4p_status checked_file_peek(const char *path, void *bytes, size_t length, ds4p_error *error) {
    return read_start(path, bytes, length, NULL, error);
}
