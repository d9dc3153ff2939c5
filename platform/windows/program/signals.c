#include "platform/program/signals.h"

#include "platform/windows/libc/win32.h"

#include <signal.h>

enum { REMINDER_MS = 100 };

static void (*handler)(int number);
static PTP_TIMER reminder;

/* It runs on a thread of its own. When the console closes, the process ends as soon as this
 * returns, or after five seconds. */
static BOOL WINAPI on_console_event(DWORD event) {
    bool is_key = event == CTRL_C_EVENT || event == CTRL_BREAK_EVENT;
    handler(event == CTRL_C_EVENT ? SIGINT : SIGTERM);
    if (!is_key) Sleep(INFINITE);
    return true;
}

/* As on Linux, a read or a write of an ordinary file is never interrupted. */
static void CALLBACK remind(PTP_CALLBACK_INSTANCE instance, void *unused, PTP_TIMER timer) {
    (void)instance, (void)unused, (void)timer;
    const HANDLE streams[] = {GetStdHandle(STD_INPUT_HANDLE), GetStdHandle(STD_OUTPUT_HANDLE)};
    for (size_t i = 0; i < ARRAYSIZE(streams); i++)
        if (GetFileType(streams[i]) != FILE_TYPE_DISK) CancelIoEx(streams[i], NULL);
}

void signals_catch(void (*on_signal)(int number)) {
    handler = on_signal;
    reminder = CreateThreadpoolTimer(remind, NULL, NULL);
    SetConsoleCtrlHandler(on_console_event, true);
}

void signals_start_reminding(void) {
    if (reminder) SetThreadpoolTimer(reminder, &(FILETIME){0}, REMINDER_MS, 0);
}

void signals_stop_reminding(void) {
    if (reminder) SetThreadpoolTimer(reminder, NULL, 0, 0);
}
