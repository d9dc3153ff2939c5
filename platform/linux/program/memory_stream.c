#include "platform/program/memory_stream.h"

#include <stdbool.h>
#include <stdlib.h>

FILE *memory_stream_open(struct memory_stream *stream) {
    *stream = (struct memory_stream){0};
    return stream->out = open_memstream(&stream->text, &stream->length);
}

char *memory_stream_close(struct memory_stream *stream) {
    bool is_whole = !ferror(stream->out);
    if (fclose(stream->out) == 0 && is_whole) return stream->text;
    free(stream->text);
    return NULL;
}
