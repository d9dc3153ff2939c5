#include "machine/ceilings.h"

#include "base/bounds.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/threads.h"
#include "machine/devices.h"
#include "machine/stopwatch.h"
#include "machine/topology.h"
#include "platform/files.h"
#include "platform/memory.h"

#include <errno.h>
#include <math.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    PROBE_BYTES = 512 << 20, /* several times any processor's cache */
    LEAST_PROBE_BYTES = 64 << 10,
    PINNED_BYTES = 64 << 20,
    PIECE_BYTES = 2 << 20,
    TRIALS = 3, /* of which the best counts */
    RAM_PASSES = 2,
    LAUNCHES = 32,
    DISK_READERS = 16,
    MOST_THREADS = 256,
};

static const double DISK_SECONDS = 0.15;

/* ---- Work that threads share, a piece at a time ---- */

struct sweep;

/* `worker` numbers the calling thread. False if it failed. */
typedef bool visitor(struct sweep *sweep, size_t piece, size_t worker);

struct sweep {
    const struct probe *probe;
    size_t piece_bytes, pieces;
    double deadline;
    visitor *visit;
    int file;
    size_t places; /* in the file, at which a piece may start */
    atomic_size_t next, done, workers;
    _Atomic uint64_t sum;
};

static char *memory_of(const struct sweep *sweep, size_t piece) {
    return sweep->probe->memory +
           piece % (sweep->probe->bytes / sweep->piece_bytes) * sweep->piece_bytes;
}

static void *take_pieces(void *argument) {
    struct sweep *sweep = argument;
    size_t worker = atomic_fetch_add(&sweep->workers, 1);
    for (size_t piece; (piece = atomic_fetch_add(&sweep->next, 1)) < sweep->pieces;) {
        if (!sweep->visit(sweep, piece, worker)) break;
        atomic_fetch_add(&sweep->done, 1);
        if (clock_seconds() > sweep->deadline) break;
    }
    return NULL;
}

/* Returns bytes a second. The caller does the share of any thread that does not start. */
static double run_sweep(struct sweep *sweep, size_t threads) {
    struct thread helpers[MOST_THREADS] = {0};
    threads = smaller(smaller(threads, MOST_THREADS), sweep->pieces);
    double start = clock_seconds();
    for (size_t i = 1; i < threads; i++)
        thread_start(&helpers[i], "ds4p-measure", take_pieces, sweep, NULL);
    take_pieces(sweep);
    for (size_t i = 1; i < threads; i++) thread_join(&helpers[i]);
    return (double)(sweep->done * sweep->piece_bytes) / (clock_seconds() - start);
}

static double sweep_memory(const struct probe *probe, visitor *visit, size_t passes) {
    size_t piece_bytes = smaller(PIECE_BYTES, probe->bytes);
    struct sweep sweep = {.probe = probe,
                          .piece_bytes = piece_bytes,
                          .pieces = probe->bytes / piece_bytes * passes,
                          .deadline = INFINITY,
                          .visit = visit};
    return run_sweep(&sweep, ds4p_device_describe(probe->device)->threads);
}

static bool fill_piece(struct sweep *sweep, size_t piece, size_t worker) {
    (void)worker;
    memset(memory_of(sweep, piece), PROBE_BYTE, sweep->piece_bytes);
    return true;
}

/* One word of each cache line, which brings in the whole line, from several places at once. */
static bool sum_piece(struct sweep *sweep, size_t piece, size_t worker) {
    (void)worker;
    enum { LINE_WORDS = 8, STREAMS = 4 };
    const uint64_t *words = (const uint64_t *)memory_of(sweep, piece);
    size_t each = sweep->piece_bytes / sizeof *words / STREAMS;
    uint64_t sum = 0;
    for (size_t i = 0; i < each; i += LINE_WORDS)
        for (size_t stream = 0; stream < STREAMS; stream++) sum += words[stream * each + i];
    atomic_fetch_add(&sweep->sum, sum);
    return true;
}

/* A prime stride visits every place before any comes again, so no cache on the way helps. */
static bool read_piece(struct sweep *sweep, size_t piece, size_t worker) {
    off_t offset = (off_t)(piece * UINT64_C(2654435761) % sweep->places * sweep->piece_bytes);
    return pread(sweep->file, memory_of(sweep, worker), sweep->piece_bytes, offset) ==
           (ssize_t)sweep->piece_bytes;
}

static ds4p_status measure_disk(const struct probe *probe, double *rate, ds4p_error *error) {
    const char *path = probe->options.path;
    int buffered = file_open_promptly(path);
    if (buffered < 0)
        return fail(error, DS4P_BAD_FILE, "cannot open %s: %s.", path, strerror(errno));
    struct stat status;
    bool is_regular = fstat(buffered, &status) == 0 && S_ISREG(status.st_mode);
    int file = is_regular ? file_reopen_direct(buffered) : -1;
    close(buffered);
    if (file >= 0) {
        struct sweep sweep = {.probe = probe,
                              .piece_bytes = smaller(PIECE_BYTES, probe->bytes),
                              .deadline = clock_seconds() + DISK_SECONDS,
                              .visit = read_piece,
                              .file = file};
        sweep.pieces = sweep.places = (size_t)status.st_size / sweep.piece_bytes;
        *rate = run_sweep(&sweep, smaller(DISK_READERS, probe->bytes / sweep.piece_bytes));
        close(file);
    }
    return DS4P_OK;
}

/* ---- The device ---- */

struct rig {
    const struct probe *probe;
    struct device *device;
    struct stopwatch watch;
    char *vram;
    size_t vram_bytes, pinned_bytes;
};

static device_fault copy_within(const struct rig *rig) {
    size_t half = rig->vram_bytes / 2;
    return rig->device->backend->copy(rig->device, rig->watch.stream, COPY_WITHIN_DEVICE, rig->vram,
                                      rig->vram + half, half);
}

static device_fault copy_in(const struct rig *rig) {
    return rig->device->backend->copy(rig->device, rig->watch.stream, COPY_TO_DEVICE, rig->vram,
                                      rig->probe->memory, rig->pinned_bytes);
}

static device_fault launch_trifle(const struct rig *rig) {
    float *floats = (float *)rig->vram;
    struct op op = {.kind = OP_MOVE, .move = {floats, floats + 64, 64}};
    return rig->device->backend->launch(rig->device, rig->watch.stream, &op);
}

static device_fault launch_and_wait(const struct rig *rig) {
    device_fault fault = launch_trifle(rig);
    return fault ? fault : rig->device->backend->stream_sync(rig->device, rig->watch.stream);
}

static ds4p_status time_trial(const struct rig *rig, device_fault (*work)(const struct rig *),
                              int repeats, double *seconds, ds4p_error *error) {
    struct device *device = rig->device;
    const struct backend *backend = device->backend;
    double start = clock_seconds();
    TRY(check_device(backend->event_record(device, rig->watch.start, rig->watch.stream), error));
    for (int i = 0; i < repeats; i++) TRY(check_device(work(rig), error));
    TRY(check_device(backend->event_record(device, rig->watch.end, rig->watch.stream), error));
    TRY(check_device(backend->event_sync(device, rig->watch.end), error));
    *seconds = clock_seconds() - start;
    if (device->info.mistimes_copies) return DS4P_OK;
    return check_device(backend->event_seconds(device, rig->watch.start, rig->watch.end, seconds),
                        error);
}

/* The seconds that `work` takes when it is repeated: by the device's clock, if that is sound. */
static ds4p_status time_work(const struct rig *rig, device_fault (*work)(const struct rig *),
                             int repeats, double *best, ds4p_error *error) {
    *best = INFINITY;
    for (int trial = 0; trial < TRIALS; trial++) {
        double seconds;
        TRY(time_trial(rig, work, repeats, &seconds, error));
        *best = fmin(*best, fmax(seconds, 1e-9) / repeats);
    }
    return DS4P_OK;
}

static ds4p_status time_device(struct rig *rig, ds4p_ceilings *ceilings, ds4p_error *error) {
    struct device *device = rig->device;
    const struct backend *backend = device->backend;
    TRY(stopwatch_open(&rig->watch, device, error));
    TRY(check_device(backend->alloc(device, rig->vram_bytes, (void **)&rig->vram), error));

    double seconds;
    TRY(time_work(rig, copy_in, 1, &seconds, error));
    ceilings->copy_bytes_per_s = (double)rig->pinned_bytes / seconds;
    TRY(time_work(rig, launch_trifle, LAUNCHES, &ceilings->launch_s, error));
    TRY(time_work(rig, launch_and_wait, LAUNCHES / 4, &ceilings->round_trip_s, error));
    ceilings->vram_bytes_per_s = ceilings->ram_bytes_per_s;
    if (device->info.kind == DEVICE_CPU) return DS4P_OK;
    TRY(time_work(rig, copy_within, 8, &seconds, error));
    ceilings->vram_bytes_per_s = (double)rig->vram_bytes / seconds;
    return DS4P_OK;
}

static ds4p_status measure_device(const struct probe *probe, ds4p_ceilings *ceilings,
                                  ds4p_error *error) {
    struct device *device = device_of(probe->device);
    const struct backend *backend = device->backend;
    struct rig rig = {.probe = probe,
                      .device = device,
                      .vram_bytes = probe->bytes,
                      .pinned_bytes = smaller(PINNED_BYTES, probe->bytes)};
    /* Where pinning is refused, the pager's copies are from pageable memory too. */
    bool pinned = !backend->pin(device, probe->memory, rig.pinned_bytes);
    ds4p_status status = time_device(&rig, ceilings, error);
    stopwatch_close(&rig.watch, device);
    if (rig.vram) backend->free(device, rig.vram);
    if (pinned) backend->unpin(device, probe->memory);
    return status;
}

/* ---- The probe ---- */

ds4p_status probe_open(struct probe *probe, ds4p_device *device,
                       const ds4p_ceiling_options *options, ds4p_error *error) {
    *probe = (struct probe){.device = device, .bytes = PROBE_BYTES};
    TRY(struct_import(&probe->options, sizeof probe->options, options, error));
    size_t most = smaller(ds4p_device_describe(device)->free_bytes, ds4p_available_ram()) / 4;
    if (probe->options.memory_bytes) most = smaller(most, probe->options.memory_bytes);
    while (probe->bytes > most && probe->bytes > LEAST_PROBE_BYTES) probe->bytes /= 2;

    probe->memory = region_reserve(probe->bytes);
    if (!probe->memory || !region_commit(probe->memory, probe->bytes))
        return fail_out_of_memory(error);
    topology_place_memory(topology_of(device), probe->memory, probe->bytes);
    sweep_memory(probe, fill_piece, 1);
    return DS4P_OK;
}

void probe_close(struct probe *probe) {
    region_release(probe->memory, probe->bytes);
}

ds4p_status probe_measure(const struct probe *probe, ds4p_ceilings *ceilings, ds4p_error *error) {
    for (int trial = 0; trial < TRIALS; trial++)
        ceilings->ram_bytes_per_s =
            fmax(ceilings->ram_bytes_per_s, sweep_memory(probe, sum_piece, RAM_PASSES));
    TRY(measure_device(probe, ceilings, error));
    return probe->options.path ? measure_disk(probe, &ceilings->read_bytes_per_s, error) : DS4P_OK;
}

ds4p_status ds4p_device_measure_ceilings(ds4p_device *device, const ds4p_ceiling_options *options,
                                         ds4p_ceilings *ceilings, ds4p_error *error) {
    TRY(struct_check(ceilings, error));
    struct probe probe;
    ds4p_ceilings measured = {.size = sizeof measured};
    ds4p_status status = probe_open(&probe, device, options, error);
    if (status == DS4P_OK) status = probe_measure(&probe, &measured, error);
    probe_close(&probe);
    if (status == DS4P_OK) struct_export(ceilings, &measured, sizeof measured);
    return status;
}
