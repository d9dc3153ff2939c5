/* Gives a reply's parts to the caller, in the order and at the time that engine.h promises. */
#pragma once

#include "runtime/text/chat/call_reader.h"

struct kept_part {
    ds4p_reply_part_kind kind;
    struct prompt text;
    json_t *name;
};

typedef LIST(struct kept_part) kept_parts;

struct reply_parts {
    /* Set these, and zero the rest. */
    ds4p_reply_callback *on_part;
    void *user;
    bool streams_calls, one_call;

    size_t call_count;
    bool has_started;   /* the present call's name has been given */
    size_t streamed;    /* and so much of its arguments */
    kept_parts held;    /* calls that may yet turn out to be prose */
    kept_parts delayed; /* all from the first call on, unless calls are streamed */
    bool is_out_of_memory;
};

void parts_give(struct reply_parts *parts, ds4p_reply_part_kind kind, const char *text,
                size_t length);

/* Whether the next call may be given while it is being written. */
bool parts_may_stream(const struct reply_parts *parts);
/* Gives what is new of such a call. */
void parts_stream_call(struct reply_parts *parts, const struct call_reader *reader);
/* Takes a whole call from its reader, until one of the next two. */
void parts_hold_call(struct reply_parts *parts, struct call_reader *reader);
void parts_give_held(struct reply_parts *parts);
void parts_drop_held(struct reply_parts *parts);

void parts_end(struct reply_parts *parts);
void parts_free(struct reply_parts *parts);
