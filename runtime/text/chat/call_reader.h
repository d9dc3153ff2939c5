/* Reads one call, from after its lead through its closing tags, and writes its arguments as JSON.
 *
 *   BODY      -> PARAMETER -> BODY     <function=NAME>, then each <parameter=KEY>
 *   BODY      -> ARGUMENTS             a JSON object after the name
 *   ARGUMENTS -> STRAYS                what follows the arguments in {"name", "arguments"}
 *   ARGUMENTS -> UNPARSED              they broke after their start was streamed
 *   OBJECT                             a JSON object of another shape, which is read whole
 *
 * and from each to TAIL, where the verdict falls. */
#pragma once

#include "runtime/text/chat/parameter_end.h"
#include "runtime/text/chat/parameter_value.h"

enum call_phase {
    PHASE_BODY,
    PHASE_PARAMETER,
    PHASE_ARGUMENTS,
    PHASE_STRAYS,
    PHASE_UNPARSED,
    PHASE_OBJECT,
    PHASE_TAIL
};

enum call_verdict {
    CALL_UNDECIDED, /* it needs more of the reply */
    CALL_NONE,      /* all before `at` is prose */
    CALL_CERTAIN,
    CALL_IF_LAST /* it counts only if nothing but calls follows */
};

struct call_setting {
    const struct call_rules *rules;
    size_t *rescanned; /* as in parameter_search */
    bool may_stream;
    bool must_be_last; /* it stands where a model may only be quoting or rehearsing one */
    bool starts_line;
};

struct call_reader {
    struct call_setting setting;
    struct call_lead lead;
    size_t at;

    json_t *name; /* a string, once it is known */
    struct prompt arguments;
    /* Once set, the call is certain unless the reply is cut, and so much of `arguments` is final.
     */
    bool is_streamed;
    size_t settled;

    /* With a verdict: whether the reply ends after it, or else where the next call's lead does. */
    bool is_last;
    size_t next_at; /* zero if prose follows */
    struct call_lead next;

    enum call_phase phase;
    bool is_whole;      /* its own closing tag or bracket came */
    bool is_closed;     /* so did that of its block */
    bool is_odd;        /* its object has members that no call has */
    bool has_name_only; /* as any object about a tool may */
    json_t *keys;       /* of its parameters */
    struct parameter_search search;
    struct parameter_value value;
    struct json_mender mender;
    struct prompt object;
};

/* `reader` is zeroed, or has been used. The scanner is just past the lead. */
void call_reader_start(struct call_reader *reader, struct call_setting setting,
                       struct call_lead lead, const struct scanner *scanner);
/* A lack of memory shows in `arguments`. */
enum call_verdict call_reader_read(struct call_reader *reader, struct scanner scanner);
void call_reader_free(struct call_reader *reader);
