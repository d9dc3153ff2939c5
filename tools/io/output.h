/* Standard output. Its reader may go away, and its disk may fill. */
#pragma once

#include "tools/io/outcome.h"
#include "tools/io/safe_text.h"

/* Delivers what has been printed, and tells whether all of it arrived. */
enum outcome output_flush(void);

/* A model's text, streamed in whole characters. */
struct reply {
    struct safe_text text;
    bool mid_line;
};

struct reply reply_begin(void);
enum outcome reply_add(struct reply *reply, const char *bytes, size_t length);
/* Ends the last line, if it is not ended. */
enum outcome reply_end(struct reply *reply);
