/* Recognises the markup around calls: that of any of the formats, spelled well or nearly so. */
#pragma once

#include "runtime/text/chat/calls.h"
#include "runtime/text/chat/scanner.h"

enum { LONGEST_NAME = 512 };

struct call_rules {
    const struct call_syntax *syntax;
    json_t *tools;        /* by name */
    json_t *odd_names;    /* those of their names that hold what would end another */
    bool takes_bare_json; /* as a call, with no tag before it */
    bool keeps_spacing;   /* of JSON, so that the next prompt can have it as the model wrote it */
};

/* False if memory ran out. Free the rules even then. */
bool call_rules_init(struct call_rules *rules, const struct call_syntax *syntax, json_t *tools);
void call_rules_free(struct call_rules *rules);

struct name {
    char text[LONGEST_NAME + 1];
};
struct name name_at(const char *text, struct span span);

/* A tool's name, which ends before any of the `stops` unless it is a declared one. */
bool scan_tool_name(struct scanner *scanner, const struct call_rules *rules, const char *stops,
                    struct span *name);

enum tag_kind {
    TAG_NONE,
    TAG_OTHER,
    TAG_CALLS, /* <tool_call>, which goes around one call or several */
    TAG_CALL,  /* <function=NAME> */
    TAG_PARAMETER
};

struct tag {
    enum tag_kind kind;
    bool closes, is_misspelt;
    enum dialect dialect;
    bool has_equals; /* <word=NAME>, rather than <word name="NAME"> */
    bool says_text, says_json;
    struct span word, name;
};

static inline bool tag_opens(struct tag tag, enum tag_kind kind) {
    return tag.kind == kind && !tag.closes && (kind == TAG_CALLS || tag.name.end > tag.name.start);
}

static inline bool tag_closes_call(struct tag tag) {
    return tag.closes && (tag.kind == TAG_CALL || tag.kind == TAG_CALLS);
}

/* Moves past the tag that is next, if one is. */
struct tag scan_tag(struct scanner *scanner, const struct call_rules *rules);

/* What comes before a call's arguments. Each call of a block inherits the first five. */
struct call_lead {
    bool is_opened;   /* by a tag such as <tool_call> */
    bool is_slipped;  /* which is not the format's own */
    bool is_fenced;   /* in a block of code */
    bool is_quoted;   /* which is not within that tag */
    bool is_listed;   /* in a JSON array */
    bool has_tag;     /* of either kind, even if no call followed */
    struct tag head;  /* TAG_NONE for a JSON object */
    struct span name; /* empty if the object does not start with it and then the arguments */
};

/* Whether a call begins here. If so, moves to its arguments; without a name, to its object. */
bool scan_call_lead(struct scanner *scanner, const struct call_rules *rules,
                    struct call_lead *lead);
