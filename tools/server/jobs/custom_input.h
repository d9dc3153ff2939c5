/* A custom tool takes one text, which the model writes as {"input": TEXT}. This unwraps it while
 * it is being written. Zero it to begin. */
#pragma once

#include "base/buffer.h"

struct custom_input {
    struct buffer arguments;
    size_t unwrapped; /* how far into them; zero until the text has begun */
};

/* Each adds to `text` what has become known of it. */
void custom_input_add(struct custom_input *input, const char *piece, size_t length,
                      struct buffer *text);
void custom_input_end(struct custom_input *input, struct buffer *text);
