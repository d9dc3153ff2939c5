/* Collects what is printed to a stream. */
#pragma once

#include <stdio.h>

struct memory_stream {
    FILE *out;
    char *text;
    size_t length;
};

/* Gives the stream to print to, or NULL. It must not move once open. */
FILE *memory_stream_open(struct memory_stream *stream);

/* Gives the text, for the caller to free; NULL if any was lost. */
char *memory_stream_close(struct memory_stream *stream);
