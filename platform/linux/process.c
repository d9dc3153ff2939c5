#include "platform/process.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <link.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

const char *process_name(void) {
    return program_invocation_short_name;
}

const char *process_own_path(void) {
    return "/proc/self/exe";
}

struct code_search {
    uintptr_t address;
    void (*visit)(void *user, const void *bytes, size_t length);
    void *user;
};

static bool holds(const struct dl_phdr_info *object, uintptr_t address) {
    for (const ElfW(Phdr) *segment = object->dlpi_phdr;
         segment < object->dlpi_phdr + object->dlpi_phnum; segment++)
        if (segment->p_type == PT_LOAD &&
            address - (object->dlpi_addr + segment->p_vaddr) < segment->p_memsz)
            return true;
    return false;
}

/* Among an object's notes is its build id. */
static int visit_notes(struct dl_phdr_info *object, size_t size, void *user) {
    (void)size;
    const struct code_search *search = user;
    if (!holds(object, search->address)) return 0;
    for (const ElfW(Phdr) *segment = object->dlpi_phdr;
         segment < object->dlpi_phdr + object->dlpi_phnum; segment++)
        if (segment->p_type == PT_NOTE)
            // NOLINTNEXTLINE(performance-no-int-to-ptr)
            search->visit(search->user, (const void *)(object->dlpi_addr + segment->p_vaddr),
                          segment->p_memsz);
    return 0;
}

void process_identify_code(uintptr_t address,
                           void (*visit)(void *user, const void *bytes, size_t length),
                           void *user) {
    dl_iterate_phdr(visit_notes, &(struct code_search){address, visit, user});
}

bool process_is_gone(uint64_t id) {
    return id <= INT_MAX && kill((pid_t)id, 0) != 0 && errno == ESRCH;
}

/* A zombie has no executable. */
bool process_is_running(uint64_t id) {
    char path[48];
    snprintf(path, sizeof path, "/proc/%" PRIu64 "/exe", id);
    return access(path, F_OK) == 0;
}

/* ---- Children ---- */

static int spawn(const char *const *words, int output, pid_t *process) {
    posix_spawn_file_actions_t actions;
    int cause = posix_spawn_file_actions_init(&actions);
    if (cause != 0) return cause;
    cause = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    if (cause == 0)
        cause = posix_spawn(process, process_own_path(), &actions, NULL, (char **)words, environ);
    posix_spawn_file_actions_destroy(&actions);
    return cause;
}

int child_start(struct child *child, const char *const *words) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0) return errno;
    pid_t process = 0;
    int cause = spawn(words, ends[1], &process);
    close(ends[1]);
    if (cause) close(ends[0]);
    *child = (struct child){.process = process, .output = ends[0]};
    return cause;
}

bool child_has_ended(struct child *child) {
    int status = 0;
    if (waitpid((pid_t)child->process, &status, WNOHANG) == 0) return false;
    child->death = WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : NULL;
    child->status = WEXITSTATUS(status);
    return true;
}

void child_kill(struct child *child) {
    kill((pid_t)child->process, SIGKILL);
}

void child_close(struct child *child) {
    close(child->output);
}
