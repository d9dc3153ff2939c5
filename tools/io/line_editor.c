#include "tools/io/line_editor.h"

#include "base/text.h"
#include "tools/io/files.h"
#include "tools/io/interrupt.h"

#include <errno.h>
#include <langinfo.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

enum { HISTORY_ENTRIES = 1000 };

static char *prompt_of(EditLine *line) {
    struct line_editor *editor;
    el_get(line, EL_CLIENTDATA, &editor);
    return editor->continues ? "  " : "> ";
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

enum outcome line_editor_open(struct line_editor *editor, bool saves_history) {
    *editor = (struct line_editor){0};
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO)) {
        editor->piped = text_stream(dup(STDIN_FILENO));
        return editor->piped ? DONE : failed("cannot read the input: %s.", strerror(errno));
    }
    /* Models read UTF-8, and in the C locale libedit drops all but ASCII. */
    if (!setlocale(LC_CTYPE, "") || strcmp(nl_langinfo(CODESET), "UTF-8") != 0)
        setlocale(LC_CTYPE, "C.UTF-8");
    EditLine *line = editor->editor = el_init("ds4-pager", stdin, stdout, stderr);
    editor->history = history_init();
    if (!line || !editor->history) return out_of_memory();
    HistEvent event;
    history(editor->history, &event, H_SETSIZE, HISTORY_ENTRIES);
    history(editor->history, &event, H_SETUNIQUE, 1);
    if (saves_history && path_in_home(editor->history_path, "XDG_STATE_HOME", ".local/state",
                                      "ds4-pager/chat-history"))
        history(editor->history, &event, H_LOAD, editor->history_path);
    else
        editor->history_path[0] = '\0';
    el_set(line, EL_CLIENTDATA, editor);
    el_set(line, EL_PROMPT, prompt_of);
    el_set(line, EL_EDITOR, "emacs");
    /* Not EL_SIGNAL: its handler sends each signal on to the whole process group. */
    el_set(line, EL_HIST, history, editor->history);
    el_wset(line, EL_ADDFN, L"paste", L"Insert pasted text", paste); /* el_set() leaks its copies */
    el_set(line, EL_BIND, "\\e[200~", "paste", NULL);
    el_set(line, EL_BIND, "\\e[3~", "ed-delete-next-char", NULL);
    el_set(line, EL_BIND, "^R", "em-inc-search-prev", NULL);
    el_set(line, EL_BIND, "^W", "ed-delete-prev-word", NULL);
    el_source(line, NULL);
    return DONE;
}

void line_editor_close(struct line_editor *editor) {
    if (editor->editor) el_end(editor->editor);
    if (editor->piped) fclose(editor->piped);
    if (editor->history) history_end(editor->history);
}

static void ask_for_paste_marks(bool wanted) {
    if (console_columns() == 0) return;
    fputs(wanted ? "\x1b[?2004h" : "\x1b[?2004l", stdout);
    fflush(stdout);
}

/* The caller frees `line` either way. */
static bool read_piped(struct line_editor *editor, char **line) {
    ssize_t length = getline(line, &(size_t){0}, editor->piped);
    if (ferror(editor->piped) && errno != EINTR)
        editor->outcome = failed("cannot read the input: %s.", text_strerror(errno));
    else if (length > 0 && memchr(*line, 0, length))
        editor->outcome = failed("the input has a NUL, so it is UTF-16 without a byte-order mark, "
                                 "or not text. Send UTF-8.");
    return length > 0 && editor->outcome == DONE;
}

static bool add_line(struct line_editor *editor, struct buffer *message) {
    char *plain = NULL;
    const char *line;
    if (editor->editor) {
        ask_for_paste_marks(true);
        line = el_gets(editor->editor, &(int){0});
        ask_for_paste_marks(false);
        if (!line) putchar('\n');
    } else {
        line = read_piped(editor, &plain) ? plain : NULL;
    }
    size_t length = line ? strlen(line) : 0;
    while (length > 0 && strchr("\r\n", line[length - 1])) length--;
    if (line) buffer_add(message, line, length);
    editor->has_ended = !line;
    free(plain);
    return !editor->has_ended;
}

static void remember(struct line_editor *editor, const char *message) {
    HistEvent event;
    history(editor->history, &event, H_ENTER, message);
    if (!editor->history_path[0] ||
        (file_make_parents(editor->history_path) == 0 &&
         history(editor->history, &event, H_SAVE, editor->history_path) >= 0))
        return;
    console_complain("warning: cannot write %s, so the history will not be kept.",
                     editor->history_path);
    editor->history_path[0] = '\0';
}

bool line_editor_read(struct line_editor *editor, struct buffer *message) {
    buffer_drop(message, message->length);
    editor->continues = false;
    while (add_line(editor, message) && message->length > 0) {
        editor->continues = true;
        if (message->bytes[message->length - 1] != '\\') break;
        message->bytes[message->length - 1] = '\n';
    }
    if (message->length > 0 && editor->history && !interrupt_signal())
        remember(editor, message->bytes);
    return !interrupt_signal() && editor->outcome == DONE &&
           (message->length > 0 || !editor->has_ended);
}
