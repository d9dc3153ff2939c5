/* Takes llama.cpp's options from a pasted command line, and then says once what became of them. */
#pragma once

#include "base/buffer.h"
#include "base/units.h"
#include "tools/cli/llama_options.h"
#include "tools/io/outcome.h"

/* Starts out zeroed. */
struct pasted {
    struct buffer needless, not_yet, refusals;
    struct label size; /* the last that was given a unit */
};

/* `*value` is what followed '=', or NULL; values are otherwise taken from `*next`. For an option
 * that is RENAMED, it is left as ours takes it. */
enum outcome pasted_take(struct pasted *pasted, const struct llama_option *option, const char *name,
                         const char **value, char ***next);

void pasted_refuse(struct pasted *pasted, const char *name, const char *way_out);

/* Fails if anything was refused. */
enum outcome pasted_report(struct pasted *pasted, const char *command);
void pasted_free(struct pasted *pasted);
