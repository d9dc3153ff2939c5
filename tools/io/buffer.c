#include "tools/io/buffer.h"

#include <stdlib.h>
#include <string.h>

void buffer_add(struct buffer *buffer, const char *bytes, size_t length) {
    size_t needed = buffer->length + length + 1;
    if (needed > buffer->capacity) {
        char *grown = realloc(buffer->bytes, needed + needed / 2);
        if (!grown) {
            buffer->is_out_of_memory = true;
            return;
        }
        buffer->bytes = grown;
        buffer->capacity = needed + needed / 2;
    }
    memcpy(buffer->bytes + buffer->length, bytes, length);
    buffer->length += length;
    buffer->bytes[buffer->length] = '\0';
}

void buffer_add_text(struct buffer *buffer, const char *text) {
    buffer_add(buffer, text, strlen(text));
}

void buffer_drop(struct buffer *buffer, size_t length) {
    if (length == 0) return;
    buffer->length -= length;
    memmove(buffer->bytes, buffer->bytes + length, buffer->length + 1);
}

void buffer_free(struct buffer *buffer) {
    free(buffer->bytes);
    *buffer = (struct buffer){0};
}
