/* The C library prints only to files. Windows keeps a temporary one in memory while it can. */
#include "platform/program/memory_stream.h"

#include "platform/paths.h"
#include "platform/windows/libc/win32.h"

#include <stdatomic.h>

FILE *memory_stream_open(struct memory_stream *stream) {
    static atomic_uint opened;
    char path[PATH_MAX];
    struct wide_path wide;
    snprintf(path, sizeof path, "%s/ds4-pager-%d-%u.tmp", folder_for_sharing(), getpid(), opened++);
    *stream = (struct memory_stream){0};
    if (!widen_path(path, &wide)) return NULL;
    HANDLE file =
        CreateFileW(wide.text, GENERIC_READ | GENERIC_WRITE, 0, security_for(0600), CREATE_ALWAYS,
                    FILE_ATTRIBUTE_TEMPORARY | FILE_FLAG_DELETE_ON_CLOSE, NULL);
    if (file == INVALID_HANDLE_VALUE) return NULL;
    int descriptor = _open_osfhandle((intptr_t)file, O_BINARY);
    if (descriptor < 0)
        CloseHandle(file);
    else if (!(stream->out = fdopen(descriptor, "wb+")))
        close(descriptor);
    return stream->out;
}

char *memory_stream_close(struct memory_stream *stream) {
    FILE *file = stream->out;
    long length = fflush(file) == 0 && !ferror(file) ? ftell(file) : -1;
    stream->length = length;
    stream->text = length < 0 ? NULL : calloc(stream->length + 1, 1);
    rewind(file);
    bool is_whole = stream->text && fread(stream->text, 1, length, file) == stream->length;
    fclose(file);
    if (is_whole) return stream->text;
    free(stream->text);
    return NULL;
}
