#include "tools/cli/options.h"

#include "base/units.h"
#include "tools/cli/pasted.h"
#include "tools/cli/spelling.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- Values ---- */

static enum outcome refuse_number(const struct option_spec *option, const char *name,
                                  const char *noun, const char *text) {
    return misused("%s takes %s from %" PRId64 " to %" PRId64 ", not '%s'.", name, noun,
                   option->min, option->max, text);
}

static enum outcome store_integer(const struct option_spec *option, const char *name,
                                  const char *text, struct integer *field) {
    if (option->as_default && word_index(text, option->as_default) >= 0) {
        *field = (struct integer){0};
        return DONE;
    }
    char *end;
    errno = 0;
    int64_t value = strtoll(text, &end, 10);
    if (option->counts_tokens && (*end == 'k' || *end == 'K') && value > 0 && value <= INT32_MAX) {
        value *= 1024;
        end++;
    }
    if (end == text || *end || errno || value < option->min || value > option->max)
        return refuse_number(option, name, "a whole number", text);
    *field = (struct integer){value, true};
    return DONE;
}

static enum outcome store_real(const struct option_spec *option, const char *name, const char *text,
                               struct real *field) {
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end || !(value >= (double)option->min && value <= (double)option->max))
        return refuse_number(option, name, "a number", text);
    *field = (struct real){value, true};
    return DONE;
}

/* Other programs take a bare number as MiB or GiB. */
static enum outcome check_unit(const struct option_spec *option, const char *name, const char *text,
                               int64_t bytes) {
    bool is_bare = !text[strspn(text, "0123456789.")];
    if (bytes >= 1 << 20 || !is_bare) return DONE;
    struct label meant = bytes >= 1024  ? make_label("%sM", text)
                         : bytes >= 100 ? make_label("%sG or %sM", text, text)
                                        : make_label("%sG", text);
    console_complain("%s%s %s is %s, since a bare number is bytes. Did you mean %s %s?",
                     option->needs_unit ? "" : "warning: ", name, text, format_size(bytes).text,
                     name, meant.text);
    return option->needs_unit ? MISUSED : DONE;
}

static enum outcome store_size(const struct option_spec *option, const char *name, const char *text,
                               struct integer *field) {
    bool has_extremes = option->min < 0;
    if (has_extremes && word_index(text, "-1|0|0M|0G|off") >= 0) {
        *field = (struct integer){text[0] == '-' ? -1 : 0, true};
        return DONE;
    }
    if (!parse_size(text, &field->value) || field->value == 0)
        return misused("%s takes %sa size above zero, such as 22G, 1.5GiB or 512M, not '%s'.", name,
                       has_extremes ? "0, -1 or " : "", text);
    field->given = true;
    /* A list's values are stored again without a name, and have had their warning. */
    return *name ? check_unit(option, name, text, field->value) : DONE;
}

static enum outcome store_choice(const struct option_spec *option, const char *name,
                                 const char *text, int *field) {
    if ((*field = word_index(text, option->value)) >= 0) return DONE;
    return misused("%s takes one of %s, not '%s'.", name, option->value, text);
}

static enum outcome store_one(const struct option_spec *option, const char *name, const char *text,
                              void *field) {
    switch (option->kind) {
    case OPTION_INTEGER:
        return store_integer(option, name, text, field);
    case OPTION_REAL:
        return store_real(option, name, text, field);
    case OPTION_SIZE:
        return store_size(option, name, text, field);
    case OPTION_CHOICE:
        return store_choice(option, name, text, field);
    default:
        *(const char **)field = text;
        return DONE;
    }
}

static enum outcome store(const struct option_spec *option, const char *name, const char *text,
                          void *field) {
    if (!option->per_card) return store_one(option, name, text, field);
    size_t stride = option->kind == OPTION_REAL ? sizeof(struct real) : sizeof(struct integer);
    memset(field, 0, MOST_CARDS * stride);
    char *words = strdup(text), *rest = words;
    enum outcome outcome = words ? DONE : out_of_memory();
    for (size_t card = 0; outcome == DONE && rest; card++)
        outcome = card < MOST_CARDS
                      ? store_one(option, name, strsep(&rest, ",/"), (char *)field + card * stride)
                      : misused("%s takes values for up to %d cards.", name, MOST_CARDS);
    free(words);
    return outcome;
}

uint32_t option_cards(const struct integer values[MOST_CARDS]) {
    uint32_t count = 0;
    while (count < MOST_CARDS && values[count].given) count++;
    return count;
}

/* ---- Lists ---- */

const struct option_list *option_lists_find(const struct option_lists *lists, size_t offset) {
    for (size_t i = 0; i < lists->count; i++)
        if (lists->list[i].offset == offset) return &lists->list[i];
    return NULL;
}

const char *option_list_word(const struct option_list *list, size_t index) {
    const char *word = list->words;
    while (index-- > 0) word += strlen(word) + 1;
    return word;
}

void option_list_choose(const struct option_list *list, size_t index, void *settings) {
    store(list->option, "", option_list_word(list, index), (char *)settings + list->offset);
}

void option_lists_free(struct option_lists *lists) {
    while (lists && lists->count > 0) free(lists->list[--lists->count].words);
}

static enum outcome store_list(struct option_lists *lists, const struct option_spec *option,
                               const char *name, const char *text, size_t offset, char *settings) {
    const struct option_list *earlier = option_lists_find(lists, offset);
    if (!earlier && lists->count == OPTION_MOST_LISTS) return misused("too many options.");
    struct option_list *list =
        &lists->list[earlier ? (size_t)(earlier - lists->list) : lists->count++];
    free(list->words);
    *list = (struct option_list){.option = option, .offset = offset, .words = strdup(text)};
    if (!list->words) return out_of_memory();
    for (char *rest = list->words; rest; list->count++)
        TRY(store(option, name, strsep(&rest, ","), settings + offset));
    option_list_choose(list, 0, settings);
    return DONE;
}

/* ---- Parsing ---- */

struct parser {
    struct syntax syntax;
    struct pasted pasted;
    char *settings;
    char **next;
    struct option_lists *lists;
};

static enum outcome take_operand(const struct parser *parser, const char *text) {
    FOR_EACH_OPTION(parser->syntax.groups, group, option) {
        const char **field = (void *)(parser->settings + group->offset + option->offset);
        if (option->kind == OPTION_OPERANDS) {
            struct operands *operands = (void *)field;
            if (!operands->count) operands->list = (const char **)parser->next - 1;
            operands->list[operands->count++] = text;
            return DONE;
        }
        if (option->kind != OPTION_OPERAND || *field) continue;
        *field = text;
        return DONE;
    }
    const char *ending = strrchr(text, '.');
    bool is_model = ending && strcmp(ending, ".gguf") == 0;
    return misused("unexpected argument '%s'. %s; see `ds4-pager %s --help`.", text,
                   is_model ? "Name a model with -m" : "Quote text that has spaces",
                   parser->syntax.command);
}

/* `attached` is what followed '=', or NULL. */
static enum outcome take_value(struct parser *parser, const struct option_spec *option,
                               const char *name, const char *attached, void *field) {
    if (option->kind == OPTION_FLAG) {
        *(bool *)field = true;
        return attached ? misused("%s takes no value.", name) : DONE;
    }
    if (!attached && !*parser->next)
        return misused("%s needs a value: %s %s.", name, name, option->value);
    const char *text = attached ? attached : *parser->next++;
    if (!parser->lists || (option->kind == OPTION_TEXT && strcmp(option->value, "NAME") != 0))
        return store(option, name, text, field);
    return store_list(parser->lists, option, name, text, (char *)field - parser->settings,
                      parser->settings);
}

/* NULL if there is none. */
static const struct option_spec *find_option(const struct parser *parser, const char *name,
                                             void **field) {
    FOR_EACH_OPTION(parser->syntax.groups, group, option) {
        *field = parser->settings + group->offset + option->offset;
        for (size_t i = 0; i < OPTION_NAMES && option->names[i]; i++)
            if (strcmp(name, option->names[i]) == 0) return option;
    }
    return NULL;
}

static enum outcome refuse_option(const struct syntax *syntax, const char *name) {
    struct spelling spelling = {.word = name};
    FOR_EACH_OPTION(syntax->groups, group, option) {
        for (size_t i = 0; i < OPTION_NAMES && option->names[i]; i++)
            spelling_consider(&spelling, option->names[i]);
    }
    if (spelling.best)
        return misused("%s has no option %s. Did you mean %s?", syntax->command, name,
                       spelling.best);
    return misused("%s has no option %s. See `ds4-pager %s --help`.", syntax->command, name,
                   syntax->command);
}

static enum outcome take_llama_option(struct parser *parser, const struct llama_option *theirs,
                                      const char *name, const char *value) {
    TRY(pasted_take(&parser->pasted, theirs, name, &value, &parser->next));
    if (theirs->treatment != RENAMED) return DONE;
    void *field;
    const struct option_spec *ours = find_option(parser, theirs->text, &field);
    if (ours) return take_value(parser, ours, name, value, field);
    const struct llama_option *same = llama_option_find(theirs->text);
    if (same) return pasted_take(&parser->pasted, same, name, &value, &parser->next);
    pasted_refuse(&parser->pasted, name,
                  make_label("leave it out. It is another command's %s", theirs->text).text);
    return DONE;
}

/* Where ours of that name takes a word, as in --draft 16. */
static bool is_their_number(const struct option_spec *ours, const char *value) {
    return ours->kind == OPTION_CHOICE && value && *value >= '0' && *value <= '9';
}

static enum outcome take_option(struct parser *parser, const char *argument) {
    size_t length = strcspn(argument, "=");
    const char *attached = argument[length] ? argument + length + 1 : NULL;
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)length, argument);
    /* As in llama.cpp, --top_k is --top-k. */
    for (char *c = name; (c = strchr(c, '_'));) *c = '-';

    void *field;
    const struct option_spec *option = find_option(parser, name, &field);
    const struct llama_option *theirs =
        parser->syntax.takes_llama_options ? llama_option_find(name) : NULL;
    if (option && !(theirs && is_their_number(option, attached ? attached : *parser->next)))
        return take_value(parser, option, name, attached, field);
    return theirs ? take_llama_option(parser, theirs, name, attached)
                  : refuse_option(&parser->syntax, name);
}

static enum outcome take_arguments(struct parser *parser, bool *wants_help) {
    bool options_ended = false;
    while (*parser->next && !*wants_help) {
        const char *argument = *parser->next++;
        if (options_ended || argument[0] != '-' || !argument[1])
            TRY(take_operand(parser, argument));
        else if (strcmp(argument, "--") == 0)
            options_ended = true;
        else if (strcmp(argument, "-h") == 0 || strcmp(argument, "--help") == 0)
            *wants_help = true;
        else
            TRY(take_option(parser, argument));
    }
    return *wants_help ? DONE : pasted_report(&parser->pasted, parser->syntax.command);
}

enum outcome options_parse(struct syntax syntax, char **arguments, void *settings,
                           struct option_lists *lists, bool *wants_help) {
    struct parser parser = {
        .syntax = syntax, .settings = settings, .next = arguments, .lists = lists};
    *wants_help = false;
    enum outcome outcome = take_arguments(&parser, wants_help);
    pasted_free(&parser.pasted);
    return outcome;
}

/* ---- Help ---- */

enum { HELP_COLUMN = 28, PAGE_COLUMNS = 80 };

static void print_wrapped(const char *text, int column) {
    while (*text) {
        int length = (int)strcspn(text, " ");
        if (column + 1 + length >= PAGE_COLUMNS) {
            putchar('\n');
            column = 0;
        }
        column +=
            printf("%*s%.*s", column < HELP_COLUMN ? HELP_COLUMN - column : 1, "", length, text);
        text += length + (text[length] == ' ');
    }
    putchar('\n');
}

static void print_option(const struct option_spec *option) {
    int column = printf(" ");
    for (size_t i = 0; i < OPTION_SHOWN_NAMES && option->names[i]; i++)
        column += printf("%s %s", i > 0 ? "," : "", option->names[i]);
    if (option->value) column += printf(" %s", option->value);
    print_wrapped(option->help, column + 2 > HELP_COLUMN ? PAGE_COLUMNS : column);
}

void options_print_help(const struct option_group *groups) {
    FOR_EACH_OPTION(groups, group, option) {
        if (group->title && option == group->options) printf("\n%s:\n", group->title);
        print_option(option);
    }
}
