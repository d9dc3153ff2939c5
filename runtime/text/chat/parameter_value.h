/* Writes the value of a <parameter> as JSON, while it is still arriving. */
#pragma once

#include "runtime/text/chat/json_mender.h"

enum value_form { VALUE_UNDECIDED, VALUE_TEXT, VALUE_JSON };

struct parameter_value {
    /* Set these, and zero the rest. */
    size_t start, at;
    size_t out_start;
    unsigned types;            /* that it may have, as in schema.h */
    bool says_json;            /* so even a string has quotes */
    bool is_streamed;          /* what has settled cannot be taken back */
    struct json_mender mender; /* only its `keeps_spacing` */

    enum value_form form;
    enum mending mending;
};

/* Takes the text up to `end`. Gives how much of `out` has settled. */
size_t parameter_value_write(struct parameter_value *value, const char *text, size_t end,
                             bool is_whole, struct prompt *out);
