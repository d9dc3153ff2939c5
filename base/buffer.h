/* Text that grows. A zeroed buffer is empty. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct buffer {
    char *bytes; /* a NUL follows the length; NULL until something is added */
    size_t length, capacity;
    bool is_out_of_memory; /* sticks, so that writers need not check */
};

void buffer_add(struct buffer *buffer, const char *bytes, size_t length);
void buffer_add_text(struct buffer *buffer, const char *text);
/* Removes bytes from the front. */
void buffer_drop(struct buffer *buffer, size_t length);
void buffer_free(struct buffer *buffer);

static inline const char *buffer_text(const struct buffer *buffer) {
    return buffer->bytes ? buffer->bytes : "";
}
