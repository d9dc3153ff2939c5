#include "platform/hardware.h"

#include <cpuid.h>
#include <stdio.h>
#include <string.h>
#include <windows.h>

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

uint64_t host_available_ram(const char *root) {
    return smaller(host_unused_ram(root), host_commit_left(root));
}

uint64_t host_commit_left(const char *root) {
    (void)root;
    return memory_status().ullAvailPageFile;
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
    ULONG last_node = 0;
    GetNumaHighestNodeNumber(&last_node);
    struct host_system system = {.family = "Windows",
                                 .numa_nodes = last_node + 1,
                                 .memlock_bytes = UINT64_MAX,
                                 .commit_limit_bytes = memory_status().ullTotalPageFile,
                                 .privileged = is_elevated()};
    name_system(&system);
    return system;
}
