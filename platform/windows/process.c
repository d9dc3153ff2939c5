#include "platform/process.h"

#include "platform/paths.h"
#include "platform/windows/libc/win32.h"

#include <errno.h>
#include <pthread.h>

enum { PIPE_BYTES = 64 << 10, COMMAND_BYTES = 32767 };

static char own_path[PATH_MAX], own_name[PATH_MAX];

static void find_self(void) {
    struct wide_path wide;
    if (!GetModuleFileNameW(NULL, wide.text, PATH_MAX) || !narrow_path(wide.text, own_path)) return;
    char *suffix = strrchr(strcpy(own_name, path_last_part(own_path)), '.');
    if (suffix) *suffix = '\0';
}

const char *process_own_path(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_self);
    return own_path;
}

const char *process_name(void) {
    process_own_path();
    return own_name;
}

/* The linker puts a checksum in the header, and the build id among the debugging entries. */
void process_identify_code(uintptr_t address,
                           void (*visit)(void *user, const void *bytes, size_t length),
                           void *user) {
    void *base;
    if (!RtlPcToFileHeader((void *)address, &base)) return;
    const char *image = base;
    const IMAGE_OPTIONAL_HEADER *header =
        &((const IMAGE_NT_HEADERS *)(image + ((IMAGE_DOS_HEADER *)base)->e_lfanew))->OptionalHeader;
    visit(user, &header->CheckSum, sizeof header->CheckSum);
    IMAGE_DATA_DIRECTORY debug = header->DataDirectory[IMAGE_DIRECTORY_ENTRY_DEBUG];
    const IMAGE_DEBUG_DIRECTORY *entries = (const void *)(image + debug.VirtualAddress);
    for (size_t i = 0; i < debug.Size / sizeof *entries; i++)
        if (entries[i].AddressOfRawData)
            visit(user, image + entries[i].AddressOfRawData, entries[i].SizeOfData);
}

enum state { RUNNING, GONE, HIDDEN };

static enum state state_of(uint64_t id) {
    if (id > MAXDWORD) return HIDDEN;
    HANDLE process = OpenProcess(SYNCHRONIZE, false, (DWORD)id);
    if (!process) return GetLastError() == ERROR_INVALID_PARAMETER ? GONE : HIDDEN;
    bool is_running = WaitForSingleObject(process, 0) == WAIT_TIMEOUT;
    CloseHandle(process);
    return is_running ? RUNNING : GONE;
}

bool process_is_gone(uint64_t id) {
    return state_of(id) == GONE;
}

bool process_is_running(uint64_t id) {
    return state_of(id) == RUNNING;
}

/* ---- Children ---- */

/* Gives 0 or an errno. No word of ours holds a quote or a backslash, so those are not escaped. */
static int join_words(const char *const *words, char command[COMMAND_BYTES]) {
    for (int length = 0; *words; words++) {
        if (strpbrk(*words, "\"\\")) return EINVAL;
        length += snprintf(command + length, COMMAND_BYTES - length, "\"%s\" ", *words);
        if (length >= COMMAND_BYTES) return E2BIG;
    }
    return 0;
}

int child_start(struct child *child, const char *const *words) {
    char command[COMMAND_BYTES];
    int cause = join_words(words, command);
    if (cause) return cause;
    STARTUPINFOA startup = {.cb = sizeof startup,
                            .dwFlags = STARTF_USESTDHANDLES,
                            .hStdError = GetStdHandle(STD_ERROR_HANDLE)};
    HANDLE output;
    if (!CreatePipe(&output, &startup.hStdOutput, NULL, PIPE_BYTES))
        return errno_from(GetLastError());
    SetHandleInformation(startup.hStdOutput, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
    PROCESS_INFORMATION started;
    if (CreateProcessA(process_own_path(), command, NULL, NULL, true, 0, NULL, NULL, &startup,
                       &started)) {
        CloseHandle(started.hThread);
        *child = (struct child){.process = (intptr_t)started.hProcess,
                                .output = _open_osfhandle((intptr_t)output, O_BINARY)};
    } else {
        cause = errno_from(GetLastError());
        CloseHandle(output);
    }
    CloseHandle(startup.hStdOutput);
    return cause;
}

bool child_has_ended(struct child *child) {
    DWORD code = 0;
    if (WaitForSingleObject((HANDLE)child->process, 0) == WAIT_TIMEOUT) return false;
    GetExitCodeProcess((HANDLE)child->process, &code);
    child->death = code == STATUS_ACCESS_VIOLATION ? "Access violation"
                   : code >= ERROR_SEVERITY_ERROR  ? "Unhandled exception"
                                                   : NULL;
    child->status = (int)code;
    return true;
}

void child_kill(struct child *child) {
    TerminateProcess((HANDLE)child->process, EXIT_FAILURE);
}

void child_close(struct child *child) {
    close(child->output);
    CloseHandle((HANDLE)child->process);
}
