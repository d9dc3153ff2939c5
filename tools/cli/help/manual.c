#include "tools/cli/help/manual.h"

#include "tools/cli/command.h"

#include <stdio.h>

static const char introduction[] =
    ".SH NAME\n"
    "ds4\\-pager \\- run Mixture\\-of\\-Experts models that are larger than the GPU's memory\n"
    ".SH SYNOPSIS\n"
    ".B ds4\\-pager\n"
    ".IR COMMAND \" [\" options ]\n"
    ".br\n"
    ".B ds4\\-pager\n"
    ".BR \\-\\-help \" | \" \\-\\-version \" | \" \\-\\-manual\n"
    ".SH DESCRIPTION\n"
    "Keeps a model's experts in VRAM, in pinned RAM and in the model's own files, and moves them\n"
    "as tokens need them.\n"
    "Where an expert is never changes the answer.\n"
    ".PP\n"
    "Results go to standard output; progress and warnings go to standard error.\n"
    "Sizes are binary: 22G, 22GB, 22GiB and 22528M are equal.\n";

static const char ending[] =
    ".SH EXIT STATUS\n"
    "0 if done, 1 if failed, 2 if misused, and 128 plus the number of a signal that stopped it.\n"
    ".SH ENVIRONMENT\n"
    ".TP\n.B HF_TOKEN\nThe token for downloads from Hugging Face.\n"
    ".TP\n.B XDG_STATE_HOME\nWhere the last run's counters, the hot lists and doctor's choice "
    "are kept.\n"
    ".TP\n.B XDG_CACHE_HOME\nWhere conversations are saved.\n"
    ".TP\n.B HIP_FORCE_DEV_KERNARG\n1 keeps kernels' arguments in VRAM, and 0 in host memory. "
    "Unless it is set, the value that doctor found better is used.\n"
    ".TP\n.B DS4P_LIVE_DIR\nWhere running pagers publish their counters: /dev/shm, another folder, "
    "or off.\n"
    ".TP\n.B DS4P_MODULE_PATH\nThe folder of the GPU modules, if they have been moved.\n"
    ".SH SEE ALSO\n"
    "The pages in share/doc/ds4\\-pager, under the prefix that the program is installed in.\n";

static void print_escaped(const char *font, const char *text) {
    printf("\\&\\f%s", font);
    for (; *text; text++) {
        if (*text == '-')
            fputs("\\-", stdout);
        else if (*text == '\\')
            fputs("\\e", stdout);
        else if (*text == '`')
            fputs("\\(ga", stdout);
        else if (*text == '\n')
            fputs("\n.br\n\\&", stdout);
        else
            putchar(*text);
    }
    fputs("\\fR", stdout);
}

static void print_option(const struct option_spec *option) {
    puts(".TP");
    for (size_t i = 0; i < OPTION_SHOWN_NAMES && option->names[i]; i++) {
        if (i > 0) fputs(", ", stdout);
        print_escaped("B", option->names[i]);
    }
    if (option->names[0] && option->value) putchar(' ');
    if (option->value) print_escaped("I", option->value);
    putchar('\n');
    print_escaped("R", option->help);
    putchar('\n');
}

static void print_command(const struct command *command) {
    printf(".SH \"COMMAND: %s\"\n\\fBds4\\-pager %s\\fR ", command->name, command->name);
    print_escaped("R", command->usage);
    puts("\n.PP");
    print_escaped("R", command->summary);
    puts(".");
    FOR_EACH_OPTION(command->groups, group, option) {
        if (group->title && option == group->options) {
            puts(".SS");
            print_escaped("B", group->title);
            putchar('\n');
        }
        print_option(option);
    }
}

void manual_print(void) {
    printf(".TH DS4\\-PAGER 1 \"\" \"ds4\\-pager %s\"\n.nh\n.ad l\n%s", ds4p_version(),
           introduction);
    for (const struct command *const *command = commands; *command; command++)
        print_command(*command);
    fputs(ending, stdout);
}
