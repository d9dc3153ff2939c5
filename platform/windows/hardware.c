#include "platform/hardware.h"

#include <cpuid.h>
#include <stdio.h>
#include <string.h>
#include <windows.h>

#include <psapi.h>

enum { WHOLE_RATE = 10000 }; /* of a job's share of the processors */

static uint64_t smaller(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

/* ---- Processors ---- */

void host_processor_name(char *name, size_t size) {
    unsigned words[13] = {0};
    for (unsigned leaf = 0, *at = words; leaf < 3; leaf++, at += 4)
        if (!__get_cpuid(0x80000002 + leaf, at, at + 1, at + 2, at + 3)) return;
    const char *text = (const char *)words + strspn((const char *)words, " ");
    int length = (int)strlen(text);
    while (length && text[length - 1] == ' ') length--;
    if (length) snprintf(name, size, "%.*s", length, text);
}

uint32_t host_threads(void) {
    DWORD_PTR allowed = 0, all = 0;
    /* A mask covers one group of 64, so it counts only if it has been narrowed. */
    if (GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all) && allowed && allowed != all)
        return (uint32_t)__builtin_popcountll(allowed);
    DWORD active = GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
    return active ? active : 1;
}

uint32_t host_cpu_quota(const char *root) {
    (void)root;
    const DWORD capped = JOB_OBJECT_CPU_RATE_CONTROL_ENABLE | JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP;
    JOBOBJECT_CPU_RATE_CONTROL_INFORMATION job = {0};
    if (!QueryInformationJobObject(NULL, JobObjectCpuRateControlInformation, &job, sizeof job,
                                   NULL) ||
        (job.ControlFlags & capped) != capped)
        return UINT32_MAX;
    uint32_t cpus = GetActiveProcessorCount(ALL_PROCESSOR_GROUPS) * job.CpuRate / WHOLE_RATE;
    return cpus ? cpus : 1;
}

/* ---- Memory ---- */

/* Its "page file" is the commit limit, or this process's own if that is lower. */
static MEMORYSTATUSEX memory_status(void) {
    MEMORYSTATUSEX status = {.dwLength = sizeof status};
    GlobalMemoryStatusEx(&status);
    return status;
}

uint64_t host_total_ram(const char *root) {
    (void)root;
    return memory_status().ullTotalPhys;
}

uint64_t host_unused_ram(const char *root) {
    (void)root;
    return memory_status().ullAvailPhys;
}

/* `setting` is a path, and its least and most size in MiB unless Windows manages it. Windows then
 * goes up to three times the RAM, within an eighth of the volume. "?:" is the system's drive. */
static uint64_t page_file_most(const char *setting, uint64_t ram, uint64_t *disk_free) {
    char drive[MAX_PATH] = {*setting, ':', '\\'};
    if (*setting == '?' && !GetWindowsDirectoryA(drive, sizeof drive)) return 0;
    ULARGE_INTEGER unused, volume;
    if (!GetDiskFreeSpaceExA(drive, &unused, &volume, NULL)) return 0;
    *disk_free += unused.QuadPart;
    unsigned mebibytes = 0;
    if (sscanf(setting, "%*s %*u %u", &mebibytes) == 1 && mebibytes)
        return (uint64_t)mebibytes << 20;
    return smaller(3 * ram, volume.QuadPart / 8);
}

/* How far the commit limit would rise as it is neared, leaving half of the disk's free space. */
static uint64_t page_file_growth(const MEMORYSTATUSEX *status) {
    char settings[1024] = {0};
    DWORD size = sizeof settings - 2;
    PERFORMANCE_INFORMATION machine;
    if (!K32GetPerformanceInfo(&machine, sizeof machine) ||
        status->ullTotalPageFile < machine.CommitLimit * machine.PageSize || /* a job's limit */
        RegGetValueA(HKEY_LOCAL_MACHINE,
                     "SYSTEM\\CurrentControlSet\\Control\\Session Manager\\Memory Management",
                     "PagingFiles", RRF_RT_REG_MULTI_SZ, NULL, settings, &size) != ERROR_SUCCESS)
        return 0;
    uint64_t most = status->ullTotalPhys, disk_free = 0;
    for (const char *setting = settings; *setting; setting += strlen(setting) + 1)
        most += page_file_most(setting, status->ullTotalPhys, &disk_free);
    return smaller(most - smaller(most, status->ullTotalPageFile), disk_free / 2);
}

uint64_t host_commit_left(const char *root) {
    (void)root;
    MEMORYSTATUSEX status = memory_status();
    return status.ullAvailPageFile + page_file_growth(&status);
}

uint64_t host_available_ram(const char *root) {
    MEMORYSTATUSEX status = memory_status();
    if (status.ullAvailPhys <= status.ullAvailPageFile) return status.ullAvailPhys;
    return smaller(status.ullAvailPhys, host_commit_left(root));
}

/* ---- The system ---- */

static FARPROC find_in_ntdll(const char *name) {
    return GetProcAddress(GetModuleHandleW(L"ntdll.dll"), name);
}

/* GetVersionEx() gives whatever version the program was made for. */
static void name_system(struct host_system *system) {
    enum { FIRST_BUILD_OF_11 = 22000 };
    LONG(WINAPI * get_version)(OSVERSIONINFOEXW *) = (void *)find_in_ntdll("RtlGetVersion");
    const char *(*wine_version)(void) = (void *)find_in_ntdll("wine_get_version");
    OSVERSIONINFOEXW version = {.dwOSVersionInfoSize = sizeof version};
    if (!get_version || get_version(&version) != 0) return;
    snprintf(system->kernel, sizeof system->kernel, "%lu.%lu.%lu", version.dwMajorVersion,
             version.dwMinorVersion, version.dwBuildNumber);
    const char *name = version.wProductType != VER_NT_WORKSTATION   ? "Windows Server"
                       : version.dwBuildNumber >= FIRST_BUILD_OF_11 ? "Windows 11"
                       : version.dwMajorVersion == 10               ? "Windows 10"
                                                                    : "Windows";
    snprintf(system->distribution, sizeof system->distribution, "%s%s", wine_version ? "Wine " : "",
             wine_version ? wine_version() : name);
}

static bool is_elevated(void) {
    HANDLE token;
    if (!OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &token)) return false;
    TOKEN_ELEVATION elevation = {0};
    DWORD size;
    GetTokenInformation(token, TokenElevation, &elevation, sizeof elevation, &size);
    CloseHandle(token);
    return elevation.TokenIsElevated;
}

struct host_system host_describe(const char *root) {
    (void)root;
    MEMORYSTATUSEX status = memory_status();
    ULONG last_node = 0;
    GetNumaHighestNodeNumber(&last_node);
    struct host_system system = {.family = "Windows",
                                 .numa_nodes = last_node + 1,
                                 .memlock_bytes = UINT64_MAX,
                                 .commit_limit_bytes =
                                     status.ullTotalPageFile + page_file_growth(&status),
                                 .privileged = is_elevated()};
    name_system(&system);
    return system;
}
