#include "tools/cli/help/completion.h"

#include "tools/cli/command.h"

#include <stdio.h>
#include <string.h>

static void offer(const char *word, const char *typed) {
    if (strncmp(word, typed, strlen(typed)) == 0) puts(word);
}

/* `choices` is such as "auto|on|off". */
static void offer_choices(const char *choices, const char *typed) {
    for (size_t length; *choices; choices += length + (choices[length] == '|')) {
        length = strcspn(choices, "|");
        if (strlen(typed) <= length && strncmp(choices, typed, strlen(typed)) == 0)
            printf("%.*s\n", (int)length, choices);
    }
}

static const struct option_spec *find_option(const struct command *command, const char *name) {
    FOR_EACH_OPTION(command->groups, group, option) {
        for (size_t i = 0; i < OPTION_NAMES && option->names[i]; i++)
            if (strcmp(name, option->names[i]) == 0) return option;
    }
    return NULL;
}

static void offer_options(const struct command *command, const char *typed) {
    FOR_EACH_OPTION(command->groups, group, option) {
        for (size_t i = 0; i < OPTION_SHOWN_NAMES && option->names[i]; i++)
            offer(option->names[i], typed);
    }
    offer("--help", typed);
}

static void complete_argument(const struct command *command, const char *previous,
                              const char *typed) {
    const struct option_spec *option = find_option(command, previous);
    if (option && option->kind == OPTION_CHOICE)
        offer_choices(option->value, typed);
    else if ((!option || option->kind == OPTION_FLAG) && typed[0] == '-')
        offer_options(command, typed);
}

void completion_print(char **words) {
    size_t count = 0;
    while (words[count]) count++;
    const char *typed = count ? words[count - 1] : "";
    bool names_command = count <= 1 || (count == 2 && strcmp(words[0], "help") == 0);
    for (const struct command *const *command = commands; *command; command++) {
        if (names_command)
            offer((*command)->name, typed);
        else if (strcmp(words[0], (*command)->name) == 0)
            complete_argument(*command, words[count - 2], typed);
    }
    if (count <= 1 && typed[0] == '-') offer_choices("--help|--version|--manual", typed);
}
