/* Streams a model's text to stdout, in whole characters. */
#pragma once

#include "tools/outcome.h"
#include "tools/safe_text.h"

struct reply {
    struct safe_text text;
    bool mid_line;
    bool closed; /* nobody reads any more, so nothing more is written */
};

struct reply reply_begin(void);
enum outcome reply_add(struct reply *reply, const char *bytes, size_t length);
/* Ends the last line, if it is not ended. */
enum outcome reply_end(struct reply *reply);
