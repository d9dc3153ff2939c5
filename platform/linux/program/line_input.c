#include "platform/program/line_input.h"

#include <histedit.h>
#include <langinfo.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

enum { HISTORY_ENTRIES = 1000 };

struct line_input {
    EditLine *line;
    History *history;
    const char *prompt;
};

static const char *prompt_of(EditLine *line) {
    struct line_input *input;
    el_get(line, EL_CLIENTDATA, &input);
    return input->prompt;
}

/* The terminal has marked the start of pasted text, in which Enter sends nothing. */
static unsigned char paste(EditLine *line, wint_t key) {
    (void)key;
    static const wchar_t ending[] = L"\x1b[201~";
    size_t matched = 0;
    for (wchar_t character[2] = {0}; ending[matched] && el_wgetc(line, character) == 1;) {
        matched = character[0] == ending[matched] ? matched + 1 : character[0] == ending[0];
        if (character[0] == L'\r') character[0] = L'\n';
        if (matched == 0) el_winsertstr(line, character);
    }
    return CC_REFRESH;
}

struct line_input *line_input_open(const char *history_path) {
    struct line_input *input = calloc(1, sizeof *input);
    if (!input) return NULL;
    /* Models read UTF-8, and in the C locale libedit drops all but ASCII. */
    if (!setlocale(LC_CTYPE, "") || strcmp(nl_langinfo(CODESET), "UTF-8") != 0)
        setlocale(LC_CTYPE, "C.UTF-8");
    EditLine *line = input->line = el_init("ds4-pager", stdin, stdout, stderr);
    input->history = history_init();
    if (!line || !input->history) {
        line_input_close(input);
        return NULL;
    }
    HistEvent event;
    history(input->history, &event, H_SETSIZE, HISTORY_ENTRIES);
    history(input->history, &event, H_SETUNIQUE, 1);
    if (history_path) history(input->history, &event, H_LOAD, history_path);
    el_set(line, EL_CLIENTDATA, input);
    el_set(line, EL_PROMPT, prompt_of);
    el_set(line, EL_EDITOR, "emacs");
    /* Not EL_SIGNAL: its handler sends each signal on to the whole process group. */
    el_set(line, EL_HIST, history, input->history);
    el_wset(line, EL_ADDFN, L"paste", L"Insert pasted text", paste); /* el_set() leaks its copies */
    el_set(line, EL_BIND, "\\e[200~", "paste", NULL);
    el_set(line, EL_BIND, "\\e[3~", "ed-delete-next-char", NULL);
    el_set(line, EL_BIND, "^R", "em-inc-search-prev", NULL);
    el_set(line, EL_BIND, "^W", "ed-delete-prev-word", NULL);
    el_source(line, NULL);
    return input;
}

void line_input_close(struct line_input *input) {
    if (input->line) el_end(input->line);
    if (input->history) history_end(input->history);
    free(input);
}

static void ask_for_paste_marks(bool wanted) {
    fputs(wanted ? "\x1b[?2004h" : "\x1b[?2004l", stdout);
    fflush(stdout);
}

const char *line_input_read(struct line_input *input, const char *prompt, bool takes_commands) {
    input->prompt = prompt;
    if (takes_commands) ask_for_paste_marks(true);
    const char *line = el_gets(input->line, &(int){0});
    if (takes_commands) ask_for_paste_marks(false);
    return line;
}

bool line_input_remember(struct line_input *input, const char *line, const char *history_path) {
    HistEvent event;
    history(input->history, &event, H_ENTER, line);
    return !history_path || history(input->history, &event, H_SAVE, history_path) >= 0;
}
