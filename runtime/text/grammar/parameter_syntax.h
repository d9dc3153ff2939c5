#pragma once

#include <stdbool.h>

/* Arguments written in tags; chat/calls.h shows where each string goes. */
struct parameter_syntax {
    const char *before_name, *before_text, *close, *after_close, *padding;
    /* NULL if only the tool's schema tells text from JSON. */
    const char *before_json;
    const char *none;        /* stands for no arguments */
    bool has_python_scalars; /* True, False and None */
};
