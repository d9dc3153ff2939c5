/* The command line, parsed and documented from tables.
 *
 * A command's settings are one struct, which starts out zeroed. Options that several commands take
 * form a group, with a struct of its own that each command embeds. */
#pragma once

#include "ds4pager/pager.h"
#include "tools/io/outcome.h"

#include <stddef.h>

/* For options whose default is not zero, or is not known until the model is open. */
struct integer {
    int64_t value;
    bool given;
};

struct real {
    double value;
    bool given;
};

struct operands {
    const char **list; /* within the array of arguments, which is reordered */
    size_t count;
};

/* Each names the type of the field that it fills. */
enum option_kind {
    OPTION_FLAG,     /* bool */
    OPTION_TEXT,     /* const char * */
    OPTION_INTEGER,  /* struct integer, from `min` to `max` */
    OPTION_REAL,     /* struct real, from `min` to `max` */
    OPTION_SIZE,     /* struct integer: bytes, above zero; or 0, "off" or -1 if `min` is -1 */
    OPTION_CHOICE,   /* int: which of the words in `value`, such as "auto|on|off" */
    OPTION_OPERAND,  /* const char *: an argument that is not an option; it has no names */
    OPTION_OPERANDS, /* struct operands: all of those */
};

/* A third name is another program's spelling, which help leaves out. */
enum { OPTION_NAMES = 3, OPTION_SHOWN_NAMES = 2 };

struct option_spec {
    const char *names[OPTION_NAMES];
    const char *value; /* what help calls its argument */
    enum option_kind kind;
    size_t offset; /* of its field, in the group's struct */
    int64_t min, max;
    const char *help;
    /* A number or size for each card, with commas or slashes between them. The field is then an
     * array of MOST_CARDS. */
    bool per_card;
    bool needs_unit;    /* a size too small to be meant is then refused, and not only warned of */
    bool counts_tokens; /* so 32k is 32,768 */
    const char *as_default; /* values that stand for leaving it out, such as "0|-1"; or NULL */
};

enum { MOST_CARDS = 1 + DS4P_MAX_HELPERS };

/* How many cards such an option was given for. */
uint32_t option_cards(const struct integer values[MOST_CARDS]);

#define OPTIONS_END {.help = NULL}

struct option_group {
    const char *title;                 /* NULL continues the group before */
    const struct option_spec *options; /* NULL ends a list of groups */
    size_t offset;                     /* of the group's struct, in the command's settings */
};

#define FOR_EACH_OPTION(groups, group, option)                                                     \
    for (const struct option_group *(group) = (groups); (group)->options; (group)++)               \
        for (const struct option_spec *(option) = (group)->options; (option)->help; (option)++)

/* The values of an option that was given as a list, such as 12G,22G. Any option that takes a
 * number, a size, a choice or a NAME can be. Only slashes then part the cards, as in 22G/15G. */
struct option_list {
    const struct option_spec *option;
    size_t offset; /* of its field, in the command's settings */
    char *words;   /* one after another, each with its NUL */
    size_t count;
};

enum { OPTION_MOST_LISTS = 64 };

struct option_lists {
    struct option_list list[OPTION_MOST_LISTS];
    size_t count;
};

/* NULL if the option with this field was not given. */
const struct option_list *option_lists_find(const struct option_lists *lists, size_t offset);
const char *option_list_word(const struct option_list *list, size_t index);
/* Puts one of the values in the option's field. Parsing leaves the first there. */
void option_list_choose(const struct option_list *list, size_t index, void *settings);
void option_lists_free(struct option_lists *lists);

/* What a command takes. */
struct syntax {
    const char *command;
    const struct option_group *groups;
    bool takes_llama_options; /* those that the groups lack, as llama_options.c says */
};

/* `arguments` follow the command's name, and end with NULL. Stops early at -h or --help. `lists`
 * is NULL for a command that takes none. */
enum outcome options_parse(struct syntax syntax, char **arguments, void *settings,
                           struct option_lists *lists, bool *wants_help);

void options_print_help(const struct option_group *groups);
