#pragma once

/* Arguments written one to a line; chat/calls.h shows where each string goes. */
struct parameter_syntax {
    const char *before_name, *before_text, *close, *padding;
    /* NULL if only the tool's schema tells text from JSON. Scalars are then spelled as Python's. */
    const char *before_json;
    const char *none; /* stands for no arguments */
};
