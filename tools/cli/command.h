/* A command of the program. To add one, write commands/NAME.c and list it here and in main.c. */
#pragma once

#include "tools/cli/options.h"

struct command {
    const char *name;
    const char *summary;
    const char *usage; /* what follows the name */
    const struct option_group *groups;
    size_t settings_size;
    bool takes_lists; /* its settings start with a struct option_lists */
    bool takes_llama_options;
    enum outcome (*run)(const void *settings);
};

extern const struct command run_command, stats_command, simulate_command, tokenize_command,
    perplexity_command;
extern const struct command bench_command, plan_command, doctor_command;
extern const struct command chat_command, serve_command;

/* All of them, and then NULL. */
extern const struct command *const commands[];
