/* The console edits lines itself, and keeps their history while its window is open. */
#include "platform/program/line_input.h"

#include "platform/windows/libc/win32.h"

enum { READ_UNITS = 1 << 15, PEEKED_EVENTS = 16, CTRL_D = 4, CTRL_Z = 26, HANDLER_MS = 100 };

struct line_input {
    wchar_t *units;
    size_t count;
    char *line;
};

struct line_input *line_input_open(const char *history_path) {
    (void)history_path;
    return calloc(1, sizeof(struct line_input));
}

void line_input_close(struct line_input *input) {
    free(input->units);
    free(input->line);
    free(input);
}

/* Nobody types within an instant of Enter, so keys that wait already were pasted. */
static bool is_pasting(HANDLE console) {
    INPUT_RECORD events[PEEKED_EVENTS];
    DWORD count = 0;
    PeekConsoleInputW(console, events, PEEKED_EVENTS, &count);
    for (DWORD i = 0; i < count; i++) {
        const KEY_EVENT_RECORD *key = &events[i].Event.KeyEvent;
        if (events[i].EventType == KEY_EVENT && key->bKeyDown && key->uChar.UnicodeChar)
            return true;
    }
    return false;
}

static bool read_more(struct line_input *input, HANDLE console) {
    wchar_t *units = reallocarray(input->units, input->count + READ_UNITS, sizeof *units);
    if (!units) return false;
    input->units = units;
    wchar_t *fresh = units + input->count;
    DWORD count = 0;
    CONSOLE_READCONSOLE_CONTROL control = {sizeof control, .dwCtrlWakeupMask = 1 << CTRL_D};
    if (!ReadConsoleW(console, fresh, READ_UNITS, &count, &control) || count == 0) {
        Sleep(HANDLER_MS); /* Ctrl-C ends the read before its handler has run */
        return false;
    }
    if (input->count == 0 && (fresh[0] == CTRL_Z || fresh[0] == CTRL_D)) return false;
    for (DWORD i = 0; i < count; i++)
        if (fresh[i] != L'\r' && fresh[i] != CTRL_D) units[input->count++] = fresh[i];
    return true;
}

const char *line_input_read(struct line_input *input, const char *prompt, bool takes_commands) {
    (void)takes_commands;
    HANDLE console = GetStdHandle(STD_INPUT_HANDLE);
    fputs(prompt, stdout);
    fflush(stdout);
    input->count = 0;
    do {
        if (!read_more(input, console)) return NULL;
    } while (input->count == 0 || input->units[input->count - 1] != L'\n' || is_pasting(console));
    int room = 3 * (int)input->count;
    free(input->line);
    if ((input->line = calloc(room + 1, 1)))
        WideCharToMultiByte(CP_UTF8, 0, input->units, (int)input->count, input->line, room, NULL,
                            NULL);
    return input->line;
}

bool line_input_remember(struct line_input *input, const char *line, const char *history_path) {
    (void)input, (void)line, (void)history_path;
    return true;
}
