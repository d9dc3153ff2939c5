#include "tools/cli/pasted.h"

#include "tools/cli/spelling.h"

#include <stdlib.h>
#include <string.h>

/* ---- Values ---- */

static const char *as_switch(const char *value) {
    if (!value || word_index(value, "enabled|true|1") >= 0) return "on";
    if (word_index(value, "disabled|false|0") >= 0) return "off";
    return strcmp(value, "-1") == 0 ? "auto" : value;
}

static enum outcome take_values(struct pasted *pasted, enum arity arity, const char *name,
                                const char **value, char ***next) {
    if (arity == SWITCH) {
        const char *word = **next;
        if (!*value && word && (word[0] != '-' || strcmp(word, "-1") == 0)) *value = *(*next)++;
        *value = as_switch(*value);
        return DONE;
    }
    if (arity == NO_VALUE) return *value ? misused("%s takes no value.", name) : DONE;
    for (int missing = (arity == TWO_VALUES) + !*value; missing > 0; missing--) {
        if (!**next) return misused("%s needs a value.", name);
        *value = *(*next)++;
    }
    if (arity == MEBIBYTES && !(*value)[strspn(*value, "0123456789")]) {
        pasted->size = make_label("%sM", *value);
        *value = pasted->size.text;
    }
    return DONE;
}

/* 1.00 is 1. */
static bool is_neutral(const char *value, const char *neutral) {
    if (!value || !neutral) return false;
    char *end;
    double number = strtod(value, &end);
    if (end > value && !*end) return word_index(make_label("%g", number).text, neutral) >= 0;
    return strcmp(value, neutral) == 0 || word_index(value, neutral) >= 0;
}

/* ---- What is said ---- */

/* Some, such as -ot, are given many times. */
static void add_name(struct buffer *names, const char *name) {
    struct label entry = make_label(" %s,", name);
    if (!strstr(buffer_text(names), entry.text)) buffer_add_text(names, entry.text);
}

void pasted_refuse(struct pasted *pasted, const char *name, const char *way_out) {
    struct label heading = make_label("\n  %s: ", name);
    if (strstr(buffer_text(&pasted->refusals), heading.text)) return;
    buffer_add_text(&pasted->refusals, heading.text);
    buffer_add_text(&pasted->refusals, way_out);
    buffer_add_text(&pasted->refusals, ".");
}

enum outcome pasted_take(struct pasted *pasted, const struct llama_option *option, const char *name,
                         const char **value, char ***next) {
    TRY(take_values(pasted, option->arity, name, value, next));
    if (option->treatment == VARIABLE)
        return setenv(option->text, *value ? *value : "1", true) == 0 ? DONE : out_of_memory();
    if (option->treatment == NEEDLESS || is_neutral(*value, option->neutral))
        add_name(&pasted->needless, name);
    else if (option->treatment == NOT_YET)
        add_name(&pasted->not_yet, name);
    else if (option->treatment == LACKING)
        pasted_refuse(pasted, name, option->text);
    return DONE;
}

enum outcome pasted_report(struct pasted *pasted, const char *command) {
    struct buffer *needless = &pasted->needless, *not_yet = &pasted->not_yet;
    if (needless->is_out_of_memory || not_yet->is_out_of_memory ||
        pasted->refusals.is_out_of_memory)
        return out_of_memory();
    if (pasted->refusals.length > 0)
        return misused("%s cannot do what these options of llama.cpp's ask:%s", command,
                       buffer_text(&pasted->refusals));
    if (needless->length + not_yet->length > 0)
        console_complain("ignoring llama.cpp's%s%s%s%s%s.", buffer_text(needless),
                         needless->length ? " not needed here" : "",
                         needless->length && not_yet->length ? "; and" : "", buffer_text(not_yet),
                         not_yet->length ? " not supported yet" : "");
    return DONE;
}

void pasted_free(struct pasted *pasted) {
    buffer_free(&pasted->needless);
    buffer_free(&pasted->not_yet);
    buffer_free(&pasted->refusals);
}
