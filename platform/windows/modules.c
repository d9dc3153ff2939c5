#include "platform/modules.h"

#include "platform/windows/hip_runtime.h"

#include <stdio.h>
#include <string.h>
#include <windows.h>

#define GET_DRIVER "Install the current AMD Software: Adrenalin Edition"

const char *module_suffix(void) {
    return ".dll";
}

static bool to_utf8(const wchar_t *wide, char *text, size_t size) {
    return WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, (int)size, NULL, NULL) > 0;
}

static bool to_wide(const char *text, wchar_t wide[MODULE_FOLDER_BYTES]) {
    return MultiByteToWideChar(CP_UTF8, 0, text, -1, wide, MODULE_FOLDER_BYTES) > 0;
}

bool module_own_folder(char folder[MODULE_FOLDER_BYTES]) {
    static const wchar_t anchor = 0;
    DWORD how =
        GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    HMODULE self;
    wchar_t path[MODULE_FOLDER_BYTES];
    if (!GetModuleHandleExW(how, &anchor, &self)) return false;
    DWORD length = GetModuleFileNameW(self, path, MODULE_FOLDER_BYTES);
    if (length == 0 || length == MODULE_FOLDER_BYTES) return false;
    wchar_t *slash = wcsrchr(path, L'\\');
    if (slash) *slash = L'\0';
    return to_utf8(path, folder, MODULE_FOLDER_BYTES);
}

static bool system_folder(char folder[MODULE_FOLDER_BYTES]) {
    wchar_t path[MAX_PATH];
    UINT length = GetSystemDirectoryW(path, MAX_PATH);
    return length > 0 && length < MAX_PATH && to_utf8(path, folder, MODULE_FOLDER_BYTES);
}

static const char *explain(DWORD code) {
    switch (code) {
    case ERROR_MOD_NOT_FOUND:
        return "a DLL that it needs is missing";
    case ERROR_PROC_NOT_FOUND:
        return "a DLL that it needs is too old";
    case ERROR_BAD_EXE_FORMAT:
        return "it is damaged, or not a 64-bit DLL";
    case ERROR_DLL_INIT_FAILED:
        return "it would not start";
    case ERROR_ACCESS_DENIED:
        return "access is denied";
    default:
        return "Windows refuses it";
    }
}

/* What the DLL needs is never taken from the current folder or PATH, where anyone may plant one. */
static HMODULE load_library(const char *path, char *why, size_t size) {
    wchar_t given[MODULE_FOLDER_BYTES], full[MODULE_FOLDER_BYTES];
    DWORD length =
        to_wide(path, given) ? GetFullPathNameW(given, MODULE_FOLDER_BYTES, full, NULL) : 0;
    if (length == 0 || length >= MODULE_FOLDER_BYTES) {
        snprintf(why, size, "its path is too long");
        return NULL;
    }
    DWORD mode;
    SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode); /* or a dialog box waits for a click */
    HMODULE library = LoadLibraryExW(
        full, NULL, LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
    DWORD code = GetLastError();
    SetThreadErrorMode(mode, NULL);
    if (!library) snprintf(why, size, "%s (error %lu)", explain(code), code);
    return library;
}

/* Sets `path` to a file in `folder` whose name matches `pattern`. */
static bool find_file(const char *folder, const char *pattern, char path[MODULE_FOLDER_BYTES]) {
    wchar_t wide[MODULE_FOLDER_BYTES];
    int length = snprintf(path, MODULE_FOLDER_BYTES, "%s\\%s", folder, pattern);
    if (length >= MODULE_FOLDER_BYTES || !to_wide(path, wide)) return false;
    WIN32_FIND_DATAW found;
    HANDLE search = FindFirstFileW(wide, &found);
    if (search == INVALID_HANDLE_VALUE) return false;
    FindClose(search);
    size_t name = strlen(folder) + 1;
    return to_utf8(found.cFileName, path + name, MODULE_FOLDER_BYTES - name);
}

static bool load_hip_from(const char *path, char *why, size_t size) {
    char reason[96];
    HMODULE runtime = load_library(path, reason, sizeof reason);
    if (!runtime) {
        snprintf(why, size, "AMD's HIP runtime, %s, does not load: %s. " GET_DRIVER, path, reason);
        return false;
    }
#define QUOTED(name) #name,
    static const char *const needed[] = {HIP_FUNCTIONS(QUOTED)};
    for (size_t i = 0; i < sizeof needed / sizeof *needed; i++) {
        if (GetProcAddress(runtime, needed[i])) continue;
        snprintf(why, size, "AMD's HIP runtime, %s, lacks %s. " GET_DRIVER, path, needed[i]);
        return false;
    }
    return true;
}

/* The driver puts its runtime in System32. A copy beside the program comes first. */
static bool load_hip(char *why, size_t size) {
    char folders[2][MODULE_FOLDER_BYTES], path[MODULE_FOLDER_BYTES];
    size_t count = module_own_folder(folders[0]);
    count += system_folder(folders[count]);
    for (size_t i = 0; i < count; i++)
        for (size_t version = 0; version < HIP_LIBRARY_COUNT; version++)
            if (find_file(folders[i], HIP_LIBRARIES[version], path))
                return load_hip_from(path, why, size);

    for (size_t i = 0; i < count; i++) {
        if (!find_file(folders[i], "amdhip64_*.dll", path)) continue;
        snprintf(why, size,
                 "it needs HIP 6 or 7, and %s is another version. Get a newer ds4-pager, or put "
                 "amdhip64_7.dll beside the program",
                 path);
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        if (!find_file(folders[i], "amdhip64.dll", path)) continue;
        snprintf(why, size, "it needs HIP 6 or 7, and %s is HIP 5 or older. " GET_DRIVER, path);
        return false;
    }
    snprintf(why, size,
             "AMD's HIP runtime is missing: there is no amdhip64_7.dll or amdhip64_6.dll in "
             "System32 or beside the program. " GET_DRIVER);
    return false;
}

void *module_load(const char *path, const char *vendor, char *why, size_t size) {
    if (strcmp(vendor, "hip") == 0 && !load_hip(why, size)) return NULL;
    return load_library(path, why, size);
}

module_function module_find(void *module, const char *name) {
    return (module_function)GetProcAddress(module, name);
}
