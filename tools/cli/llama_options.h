/* The options of llama-server and llama-cli, and what becomes of each here. A command's own options
 * come first, so a row may name one that only some commands have. */
#pragma once

enum treatment {
    NEEDLESS, /* ignored: the answer is the same without it */
    NOT_YET,  /* ignored too, though it would be of use */
    RENAMED,  /* `text` is our option */
    VARIABLE, /* `text` is an environment variable, which is set to the value, or else to 1 */
    LACKING,  /* refused, unless its value is neutral; `text` is the way out */
};

enum arity {
    NO_VALUE,
    ONE_VALUE,
    TWO_VALUES,
    MEBIBYTES, /* one value, in that unit */
    SWITCH,    /* on, off or auto; alone, it is on */
};

struct llama_option {
    enum treatment treatment;
    enum arity arity;
    const char *names; /* with | between them; they need not be names of one option */
    const char *text;
    const char *neutral; /* values with which it changes nothing, likewise; or NULL */
};

/* NULL if llama.cpp has none of this name. */
const struct llama_option *llama_option_find(const char *name);
