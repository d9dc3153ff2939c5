#include "platform/program/terminal.h"
#include "tools/cli/command.h"
#include "tools/cli/help/completion.h"
#include "tools/cli/help/manual.h"
#include "tools/cli/spelling.h"
#include "tools/io/interrupt.h"
#include "tools/io/output.h"
#include "tools/machine/kernarg.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const struct command *const commands[] = {
    &run_command,      &chat_command,       &serve_command, &stats_command,
    &plan_command,     &doctor_command,     &bench_command, &simulate_command,
    &tokenize_command, &perplexity_command, NULL,
};

static void print_overview(FILE *out) {
    fputs("ds4-pager runs Mixture-of-Experts models that are larger than the GPU's memory.\n\n"
          "Usage: ds4-pager COMMAND [options]\n\nCommands:\n",
          out);
    for (const struct command *const *command = commands; *command; command++)
        fprintf(out, "  %-12s%s\n", (*command)->name, (*command)->summary);
    fputs("\nTry: ds4-pager run -m model.gguf -p \"Why is the sky blue?\"\n"
          "`ds4-pager COMMAND --help` lists a command's options; --version gives the version.\n",
          out);
}

static void print_help(const struct command *command) {
    printf("%s.\n\nUsage: ds4-pager %s %s\n", command->summary, command->name, command->usage);
    options_print_help(command->groups);
}

static enum outcome find_command(const char *name, const struct command **found) {
    struct spelling spelling = {.word = name};
    for (const struct command *const *command = commands; *command; command++) {
        *found = *command;
        if (strcmp(name, (*command)->name) == 0) return DONE;
        spelling_consider(&spelling, (*command)->name);
    }
    if (spelling.best)
        return misused("there is no command '%s'. Did you mean %s?", name, spelling.best);
    if (name[0] == '-')
        return misused(
            "a command comes first, as in `ds4-pager run %s ...`. See `ds4-pager --help`.", name);
    return misused("there is no command '%s'. See `ds4-pager --help`.", name);
}

static enum outcome run(const struct command *command, char **arguments) {
    void *settings = calloc(1, command->settings_size);
    if (!settings) return out_of_memory();
    bool wants_help;
    struct option_lists *lists = command->takes_lists ? settings : NULL;
    struct syntax syntax = {command->name, command->groups, command->takes_llama_options};
    enum outcome outcome = options_parse(syntax, arguments, settings, lists, &wants_help);
    if (outcome == DONE && wants_help)
        print_help(command);
    else if (outcome == DONE)
        outcome = command->run(settings);
    option_lists_free(lists);
    free(settings);
    return outcome;
}

static enum outcome dispatch(char **arguments) {
    const char *first = arguments[0];
    const struct command *command;
    if (!first) {
        print_overview(stderr);
        return MISUSED;
    }
    if (strcmp(first, "--version") == 0) {
        printf("ds4-pager %s\n", ds4p_version());
        return DONE;
    }
    if (strcmp(first, "--manual") == 0) {
        manual_print();
        return DONE;
    }
    if (strcmp(first, "--complete") == 0) {
        completion_print(arguments + 1);
        return DONE;
    }
    if (strcmp(first, "help") != 0 && strcmp(first, "--help") != 0 && strcmp(first, "-h") != 0) {
        TRY(find_command(first, &command));
        return run(command, arguments + 1);
    }
    if (!arguments[1]) {
        print_overview(stdout);
        return DONE;
    }
    TRY(find_command(arguments[1], &command));
    print_help(command);
    return DONE;
}

int main(int argc, char **argv) {
    terminal_prepare();
    kernarg_apply();
    interrupt_catch();
    enum outcome outcome = dispatch(argv + (argc > 0));
    if (outcome == DONE) outcome = output_flush();
    if (outcome == UNHEARD) return DONE;
    if (outcome != INTERRUPTED) return outcome;
    console_complain("interrupted.");
    return 128 + interrupt_signal();
}
