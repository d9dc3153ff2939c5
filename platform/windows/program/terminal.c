#include "platform/program/terminal.h"

#include "platform/windows/libc/win32.h"

#include <errno.h>
#include <timeapi.h>

enum { OUTPUT_BUFFER_BYTES = 64 << 10, OFFER_BYTES = 4096, LAST_OFFER_MS = 200 };

/* The console outlasts the program. */
static UINT code_page_before;
static DWORD modes_before[STDERR_FILENO + 1];

static void restore_console(void) {
    fflush(NULL);
    SetConsoleOutputCP(code_page_before);
    for (int i = STDERR_FILENO; i >= STDOUT_FILENO; i--)
        if (modes_before[i]) SetConsoleMode(handle_of(i), modes_before[i]);
}

void terminal_prepare(void) {
    _fmode = O_BINARY;
    for (int i = STDIN_FILENO; i <= STDERR_FILENO; i++) _setmode(i, O_BINARY);
    for (int i = STDOUT_FILENO; i <= STDERR_FILENO; i++)
        if (GetConsoleMode(handle_of(i), &modes_before[i]))
            SetConsoleMode(handle_of(i), modes_before[i] | ENABLE_PROCESSED_OUTPUT |
                                             ENABLE_VIRTUAL_TERMINAL_PROCESSING);
    code_page_before = GetConsoleOutputCP();
    SetConsoleOutputCP(CP_UTF8);
    atexit(restore_console);
    /* Unbuffered, a character would reach the console a byte at a time. */
    setvbuf(stdout, NULL, _IOFBF, OUTPUT_BUFFER_BYTES);
    setvbuf(stderr, NULL, _IOFBF, OUTPUT_BUFFER_BYTES);
    /* Or the shortest wait would be 16 ms. */
    timeBeginPeriod(1);
}

bool terminal_measure(int descriptor, struct terminal_size *size) {
    CONSOLE_SCREEN_BUFFER_INFO screen;
    *size = (struct terminal_size){0};
    if (!GetConsoleScreenBufferInfo(handle_of(descriptor), &screen)) return false;
    SMALL_RECT window = screen.srWindow;
    *size = (struct terminal_size){window.Right - window.Left + 1, window.Bottom - window.Top + 1};
    return true;
}

bool terminal_is_capable(int descriptor) {
    const char *kind = getenv("TERM");
    DWORD mode;
    return GetConsoleMode(handle_of(descriptor), &mode) &&
           (mode & ENABLE_VIRTUAL_TERMINAL_PROCESSING) && !(kind && strcmp(kind, "dumb") == 0);
}

/* The C library empties its buffer whatever happens, and calls most failures EINVAL. */
int standard_output_flush(void) {
    if (fflush(stdout) == 0 && !ferror(stdout)) return 0;
    return errno == EINVAL ? errno_from(_doserrno) : errno ? errno : EIO;
}

/* ---- Offers ----
 *
 * Nothing tells whether a write would block, as it does on a console where text is being selected.
 * So another thread does it, and holds one offer at a time. */

static struct {
    PTP_WORK work;
    HANDLE is_free;
    char bytes[OFFER_BYTES];
    DWORD length;
} offer;

static void CALLBACK write_offer(PTP_CALLBACK_INSTANCE instance, void *unused, PTP_WORK work) {
    (void)instance, (void)unused, (void)work;
    WriteFile(GetStdHandle(STD_ERROR_HANDLE), offer.bytes, offer.length, &(DWORD){0}, NULL);
    SetEvent(offer.is_free);
}

static void await_last_offer(void) {
    WaitForSingleObject(offer.is_free, LAST_OFFER_MS);
}

size_t standard_error_offer(const char *bytes, size_t length, int milliseconds) {
    if (!offer.is_free && (offer.is_free = CreateEventW(NULL, false, true, NULL))) {
        offer.work = CreateThreadpoolWork(write_offer, NULL, NULL);
        atexit(await_last_offer);
    }
    if (!offer.work || WaitForSingleObject(offer.is_free, milliseconds) != WAIT_OBJECT_0) return 0;
    size_t taken = offer.length = (DWORD)min(length, OFFER_BYTES);
    memcpy(offer.bytes, bytes, taken);
    SubmitThreadpoolWork(offer.work);
    return taken;
}
