/* fault_sweep MODEL once|lasting THINNING: loads a model, generates, sleeps and decodes two
 * sequences, again and again, while each allocation, read, device call and chance to cancel fails
 * in its turn. Every run must give the right logits or a clear error, a retry the right logits, and
 * closing must free all. It prints how many runs met a fault, and how many of those failed.
 *
 * A THINNING of 1 tries every call. One of N tries each place in the code at its first call, its
 * N-th, its N * N-th and so on. */
#include "machine/devices.h"
#include "offload/state.h"
#include "runtime/engine.h"

#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { PROMPT_TOKENS = 10, DECODED_TOKENS = 2, MOST_LOGITS = 1024, PLACES = 8191 };

static struct {
    atomic_int calls, first, last; /* calls are numbered from 1 */
    atomic_int visits[PLACES];
    int thinning;
    const char *_Atomic what;
    const struct backend *real;
} faults;

static bool is_tried(const void *place) {
    int visit = ++faults.visits[(uintptr_t)place % PLACES];
    while (faults.thinning > 1 && visit % faults.thinning == 0) visit /= faults.thinning;
    return faults.thinning == 1 || visit == 1;
}

static bool fails_at(const void *place, const char *what) {
    if (!is_tried(place)) return faults.last == INT32_MAX && faults.calls >= faults.first;
    int call = ++faults.calls;
    if (call == faults.first) faults.what = what;
    return call >= faults.first && call <= faults.last;
}

#define fails(what) fails_at(__builtin_return_address(0), what)

#define require(condition, message)                                                                \
    if (!(condition)) errx(1, "call %d, %s: %s: %s", faults.first, faults.what, #condition, message)

/* ---- The seams ---- */

#define UNWRAP(...) __VA_ARGS__

/* NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses) */
#define WRAP(type, name, failure, code, parameters, arguments)                                     \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters {                                                                \
        if (!fails(#name)) return __real_##name arguments;                                         \
        errno = code;                                                                              \
        return failure;                                                                            \
    }

#define SEAM(name, parameters, arguments)                                                          \
    static device_fault name(struct device *device, UNWRAP parameters) {                           \
        return fails(#name) ? "injected fault" : faults.real->name(device, UNWRAP arguments);      \
    }

// clang-format off
WRAP(void *, malloc, NULL, ENOMEM, (size_t a), (a))
WRAP(void *, calloc, NULL, ENOMEM, (size_t a, size_t b), (a, b))
WRAP(void *, realloc, NULL, ENOMEM, (void *a, size_t b), (a, b))
WRAP(void *, reallocarray, NULL, ENOMEM, (void *a, size_t b, size_t c), (a, b, c))
WRAP(void *, aligned_alloc, NULL, ENOMEM, (size_t a, size_t b), (a, b))
WRAP(int, posix_memalign, ENOMEM, ENOMEM, (void **a, size_t b, size_t c), (a, b, c))
WRAP(char *, strdup, NULL, ENOMEM, (const char *a), (a))
WRAP(void *, mmap, MAP_FAILED, ENOMEM, (void *a, size_t b, int c, int d, int e, off_t f),
     (a, b, c, d, e, f))
WRAP(ssize_t, pread, -1, EIO, (int a, void *b, size_t c, off_t d), (a, b, c, d))
WRAP(int, pthread_create, EAGAIN, EAGAIN,
     (pthread_t *a, const pthread_attr_t *b, void *(*c)(void *), void *d), (a, b, c, d))

/* The CPU backend's other calls fail through its allocations. */
SEAM(pin, (void *a, size_t b), (a, b))
SEAM(stream_wait, (struct stream *a, struct event *b), (a, b))
SEAM(event_record, (struct event *a, struct stream *b), (a, b))
SEAM(copy, (struct stream *a, enum copy_direction b, void *c, const void *d, size_t e),
     (a, b, c, d, e))
SEAM(launch, (struct stream *a, const struct op *b), (a, b))
// clang-format on
/* NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses) */

static bool on_progress(void *user, ds4p_stage stage, uint64_t done, uint64_t total) {
    (void)user, (void)stage, (void)done, (void)total;
    return !fails("cancel");
}

static ds4p_device *open_faulty_device(void) {
    static struct backend wrapped;
    ds4p_device_options options = {.size = sizeof options, .name = "cpu", .threads = 1};
    ds4p_device *device;
    ds4p_error error;
    require(ds4p_device_open(&options, &device, &error) == DS4P_OK, error.message);
    wrapped = *(faults.real = device_of(device)->backend);
    wrapped.pin = pin;
    wrapped.stream_wait = stream_wait;
    wrapped.event_record = event_record;
    wrapped.copy = copy;
    wrapped.launch = launch;
    device_of(device)->backend = &wrapped;
    return device;
}

/* ---- A run ---- */

struct run {
    const char *path;
    ds4p_device *device;
    ds4p_model *model;
    ds4p_engine *engine;
    float logits[MOST_LOGITS];
};

/* With the fewest slots, a lease that leaked would stop the next. */
static ds4p_status open_engine(struct run *run, ds4p_error *error) {
    uint32_t top_k = ds4p_model_describe(run->model)->top_k;
    ds4p_engine_options options = {.size = sizeof options,
                                   .vram_slots = top_k,
                                   .ram_slots = top_k,
                                   .context = 32,
                                   .io = DS4P_IO_THREADS,
                                   .on_progress = on_progress};
    return ds4p_engine_open(run->model, run->device, &options, &run->engine, error);
}

static ds4p_status decode_in_company_after_sleep(ds4p_engine *engine, ds4p_error *error) {
    ds4p_sequence *both[2] = {ds4p_engine_sequence(engine)};
    TRY(ds4p_sequence_open(engine, &both[1], error));
    ds4p_status status = ds4p_engine_decode(engine, both, (ds4p_token[]){2, 7}, 2, error);
    if (status == DS4P_OK) status = ds4p_engine_sleep(engine, error);
    if (status == DS4P_OK)
        status = ds4p_engine_decode(engine, both, (ds4p_token[]){1, 8}, 2, error);
    ds4p_sequence_close(both[1]);
    return status;
}

/* Keeps what an earlier attempt opened. */
static ds4p_status attempt(struct run *run, ds4p_error *error) {
    ds4p_status status = run->model ? DS4P_OK : ds4p_model_open(run->path, &run->model, error);
    if (status == DS4P_OK && !run->engine) status = open_engine(run, error);
    if (status != DS4P_OK) return status;
    ds4p_engine_reset(run->engine);
    const ds4p_token tokens[PROMPT_TOKENS] = {3, 1, 4, 1, 5, 9, 2, 6, 5, 3};
    for (int step = 0; step <= DECODED_TOKENS && status == DS4P_OK; step++) {
        ds4p_batch batch = {
            .size = sizeof batch, .tokens = tokens + step, .count = step ? 1 : PROMPT_TOKENS};
        status = ds4p_engine_eval(run->engine, &batch, error);
    }
    if (status == DS4P_OK) status = decode_in_company_after_sleep(run->engine, error);
    size_t count = ds4p_model_describe(run->model)->vocabulary;
    require(count <= MOST_LOGITS, "the model is too large");
    if (status == DS4P_OK)
        memcpy(run->logits, ds4p_engine_logits(run->engine), count * sizeof(float));
    return status;
}

/* A read that met a lasting fault may not have reported yet, and a retry would share its failure.
 */
static void await_moves(ds4p_engine *engine) {
    struct mover *mover = &engine->pager->mover;
    mover_lock(mover);
    mover_settle(mover, NULL);
    mover_unlock(mover);
}

static int count_entries(const char *folder) {
    DIR *entries = opendir(folder);
    int count = 0;
    while (entries && readdir(entries)) count++;
    if (entries) closedir(entries);
    return count;
}

static void finish(struct run *run) {
    ds4p_engine_close(run->engine);
    ds4p_model_close(run->model);
    struct device_usage usage;
    require(!faults.real->usage(device_of(run->device), &usage) && usage.allocated_bytes == 0,
            "device memory leaked");
}

/* False once the run is too short to meet the fault. */
static bool try_fault(const struct run *sound, int call, bool lasting, int *failures) {
    struct run run = {.path = sound->path, .device = sound->device};
    int descriptors = count_entries("/proc/self/fd");
    ds4p_error error = {0};
    for (int i = 0; i < PLACES; i++) faults.visits[i] = 0;
    faults.calls = 0;
    faults.first = call;
    faults.last = lasting ? INT32_MAX : call;
    ds4p_status status = attempt(&run, &error);
    faults.last = 0;
    bool met = faults.calls >= call;
    if (status != DS4P_OK) {
        ++*failures;
        require(met && error.status == status && *error.message, "no message");
        require(status != DS4P_INVALID && status != DS4P_BAD_FILE && status != DS4P_UNSUPPORTED,
                error.message);
        if (lasting && run.engine) await_moves(run.engine);
        require(attempt(&run, &error) == DS4P_OK, error.message);
    }
    require(memcmp((void *)run.logits, (void *)sound->logits, sizeof run.logits) == 0,
            "wrong logits");
    finish(&run);
    require(count_entries("/proc/self/fd") == descriptors, "a descriptor leaked");
    return met;
}

int main(int argc, char **argv) {
    if (argc != 4) errx(2, "usage: fault_sweep MODEL once|lasting THINNING");
    faults.thinning = (int)strtol(argv[3], NULL, 10);
    struct run sound = {.path = argv[1], .device = open_faulty_device()};
    ds4p_error error;
    require(attempt(&sound, &error) == DS4P_OK, error.message);
    finish(&sound);
    int runs = 0, failures = 0;
    while (try_fault(&sound, 1 + runs, strcmp(argv[2], "lasting") == 0, &failures)) runs++;
    ds4p_device_close(sound.device);
    printf("%d %d\n", runs, failures);
    return 0;
}
