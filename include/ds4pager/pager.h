/* The pager: keeps a model's experts in VRAM, in pinned RAM and on disk, and lends them out.
 *
 * Describe each expert as byte ranges of files. Then, layer by layer:
 *
 *     ds4p_pager_acquire(pager, &request, &lease, &error);
 *     while (ds4p_lease_next(lease, stream, &ready, &count, &error) == DS4P_OK && count > 0)
 *         launch kernels on `stream` that read ready[0..count);
 *     ds4p_lease_release(lease, stream, &error);
 *
 * Conventions, here and in engine.h.
 *
 * Growth
 *  - A struct that starts with `size` may grow, and that includes those that a function fills in.
 *    Zero it, set `size` to its sizeof, and name the fields that you need: zero is every field's
 *    default. NULL options are all defaults. `reserved` names padding, and is never read: a field
 *    there would leave `size` as it was.
 *  - A struct that the library hands out by pointer may grow too; never copy or allocate one.
 *  - Any other struct is fixed. Enums and JSON objects may gain members.
 * Ownership
 *  - Functions keep no pointer that they are given, except handles, callbacks with their `user`,
 *    and the caller's own VRAM.
 *  - What is "for the caller to free" goes to ds4p_free(). Any other pointer lasts as long as the
 *    handle that it came from, and one given to a callback until that returns.
 *  - Close handles in the reverse order of opening. Closing NULL does nothing.
 * Errors
 *  - Functions return a status and, on failure, fill `error` unless it is NULL. They never print
 *    or exit. A failure to open leaves nothing to close.
 *  - No other pointer may be NULL, unless it is said to.
 * Threads
 *  - One thread at a time uses a handle, unless a function says otherwise. A lease counts as its
 *    pager. Nothing else may be using a handle that is being closed.
 *  - A call may make its device the calling thread's current HIP or CUDA device.
 *  - Handles have threads of their own, so a forked child may neither use nor close them. */
#ifndef DS4PAGER_PAGER_H
#define DS4PAGER_PAGER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Of these headers; ds4p_version() gives the library's. */
#define DS4P_VERSION_MAJOR 0
#define DS4P_VERSION_MINOR 1
#define DS4P_VERSION_PATCH 0

typedef enum ds4p_status {
    DS4P_OK = 0,
    DS4P_INVALID = 1,      /* an argument or option makes no sense */
    DS4P_BAD_FILE = 2,     /* a file is missing, truncated or malformed */
    DS4P_UNSUPPORTED = 3,  /* a sound file needs something that is not built in */
    DS4P_NO_MEMORY = 4,    /* a budget is too small, or an allocation failed */
    DS4P_IO = 5,           /* a read or a write failed */
    DS4P_DEVICE = 6,       /* the device is absent, or failed */
    DS4P_CANCELLED = 7,    /* a callback asked to stop */
    DS4P_FALLBACK = 8,     /* `strict` forbade a fallback */
    DS4P_CONTEXT_FULL = 9, /* the sequence has no room for the tokens */
} ds4p_status;

typedef struct ds4p_error {
    ds4p_status status;
    char message[1020]; /* the cause and the way out, without a final newline */
} ds4p_error;

/* Such as "0.1.0". */
const char *ds4p_version(void);

/* Frees what a function says is the caller's to free. */
void ds4p_free(void *memory);

/* ---- Devices ---- */

/* Several pagers may share one, from different threads. */
typedef struct ds4p_device ds4p_device;

/* A device may have helpers: further cards, of either vendor, on which an engine keeps and computes
 * more experts. */
#define DS4P_MAX_HELPERS 7

typedef struct ds4p_device_options {
    size_t size;
    /* "auto" (the default), "cpu", "hip:N" or "cuda:N". Helpers follow after commas or slashes, as
     * in "hip:0,cuda:0". */
    const char *name;
    uint32_t threads; /* CPU threads; by default, one per core that this process may use */
    uint8_t reserved[4];
} ds4p_device_options;

typedef struct ds4p_device_info {
    const char *id;                   /* "cpu", "hip:0" */
    const char *name;                 /* "AMD Radeon RX 7900 XTX" */
    const char *architecture;         /* "gfx1100", "sm_90", "avx2" */
    const char *fallback;             /* why "auto" passed over a card that is present, or NULL */
    uint64_t total_bytes, free_bytes; /* on opening */
    uint32_t threads;                 /* CPU threads */
    bool is_gpu;
    bool shares_host_memory; /* the CPU, or an integrated GPU */
    const char *unused;      /* a card that "auto" left idle, and how to add it; or NULL */
    uint32_t helper_count;
    /* Of a GPU that shares the host's memory: what the firmware has set aside for it alone. */
    uint64_t carved_bytes;
    /* The system's limits on opening, or 0 where it sets none: on this process's VRAM, on the RAM
     * that can be pinned, and on all that it will promise of VRAM and RAM together. */
    uint64_t budget_bytes, pinnable_bytes, commit_bytes;
} ds4p_device_info;

ds4p_status ds4p_device_open(const ds4p_device_options *options, ds4p_device **device,
                             ds4p_error *error);
const ds4p_device_info *ds4p_device_describe(const ds4p_device *device);
/* One of its helpers, to describe, measure or examine; NULL past the last. It is the device's to
 * close. */
ds4p_device *ds4p_device_helper(const ds4p_device *device, uint32_t index);
void ds4p_device_close(ds4p_device *device);

/* The host memory that this process could take now, within its cgroup. */
uint64_t ds4p_available_ram(void);

/* How fast this machine moves bytes. Zero is a figure that could not be measured. */
typedef struct ds4p_ceilings {
    size_t size;
    double vram_bytes_per_s;       /* a copy within the device, read plus written */
    double copy_bytes_per_s;       /* from pinned RAM to VRAM */
    double ram_bytes_per_s;        /* the device's CPU threads, reading */
    double read_bytes_per_s;       /* direct reads of `path` */
    double cpu_expert_bytes_per_s; /* only from ds4p_model_measure_ceilings() */
    double launch_s;               /* the least kernel, among others like it */
    double round_trip_s;           /* the same alone, and waiting for it */
} ds4p_ceilings;

typedef struct ds4p_ceiling_options {
    size_t size;
    const char *path;      /* a large file on the disk to measure, or NULL */
    uint64_t memory_bytes; /* the most to borrow of RAM, and of VRAM; by default, 512 MiB */
} ds4p_ceiling_options;

/* Takes some tenths of a second, and wants the machine otherwise idle. */
ds4p_status ds4p_device_measure_ceilings(ds4p_device *device, const ds4p_ceiling_options *options,
                                         ds4p_ceilings *ceilings, ds4p_error *error);

/* Describes the system, its cards and their drivers as JSON (docs/doctor.md), with advice, for the
 * caller to free. */
ds4p_status ds4p_system_examine(char **json, ds4p_error *error);

/* ---- Setting up a pager ---- */

#define DS4P_MAX_PARTS 8
#define DS4P_VRAM_ALIGNMENT 256

typedef struct ds4p_range {
    uint32_t file; /* an index into `paths` */
    uint64_t offset, bytes;
} ds4p_range;

/* Where the experts are. Ranges may overlap; their experts stay distinct. The files must not change
 * while a pager has them open. */
typedef struct ds4p_layout {
    size_t size;
    const char *const *paths; /* opened read-only */
    uint32_t file_count;
    uint32_t layers;
    uint32_t experts;         /* in each layer, at most */
    uint32_t top_k;           /* experts that a token uses in a layer */
    uint32_t parts;           /* ranges in each expert, such as gate, up and down */
    const ds4p_range *ranges; /* [layers][experts][parts] */
    /* NULL, or for each part its bank, numbered from 0 without gaps: see ds4p_bank. Each part must
     * then be one size throughout a layer. */
    const uint32_t *bank_of_part;
    /* NULL, or how many each layer of a pruned model has, from top_k to `experts`. Arrays of
     * [layers][experts] keep that shape, and their other entries are not read. */
    const uint32_t *experts_of_layer;
    /* The last so many layers draft tokens. They share the slots, but are no part of a token: not
     * of traces, of `popularity`, of counted uses, nor of a report's `decode` and `layers`. */
    uint32_t draft_layers;
    uint8_t reserved[4];
} ds4p_layout;

typedef enum ds4p_io { DS4P_IO_AUTO = 0, DS4P_IO_URING = 1, DS4P_IO_THREADS = 2 } ds4p_io;

typedef struct ds4p_pager_options {
    size_t size;
    /* Each tier's budget, in bytes or in experts. The smaller holds if both are given, and one
     * must be. No tier takes more than every expert needs. */
    uint64_t vram_bytes, ram_bytes;
    uint32_t vram_slots, ram_slots;
    const char *policy; /* "auto" (the default), "forecast" or "lru" */
    ds4p_io io;
    bool strict; /* fail with DS4P_FALLBACK rather than fall back */
    /* Told of each fallback once, from any thread. It must not call the pager. */
    void (*on_fallback)(void *user, const char *message);
    void *user;
    /* NULL, or for each expert, as [layers][experts], the share of tokens expected to use it. The
     * fill starts with the most popular, and the default policy favours them. */
    const float *popularity;
    /* NULL, or `vram_bytes` of the caller's own device memory to hold the slots, on a boundary of
     * DS4P_VRAM_ALIGNMENT. No queued work may still use it. It is the pager's until that closes. */
    void *vram;
} ds4p_pager_options;

typedef struct ds4p_tier_plan {
    uint64_t bytes;       /* all that the tier allocates */
    uint64_t least_bytes; /* the smallest budget that works */
    uint64_t full_bytes;  /* the budget that holds every expert */
    uint32_t slots, least_slots;
} ds4p_tier_plan;

typedef struct ds4p_pager_plan {
    size_t size;
    ds4p_tier_plan vram, ram;
} ds4p_pager_plan;

/* What ds4p_pager_open() would allocate; touches no file or device. If a budget is too small it
 * returns DS4P_NO_MEMORY, and still fills in the least and full figures of both tiers. */
ds4p_status ds4p_pager_make_plan(const ds4p_layout *layout, const ds4p_pager_options *options,
                                 ds4p_pager_plan *plan, ds4p_error *error);

typedef struct ds4p_pager ds4p_pager;

/* The device must outlive the pager. One with helpers is DS4P_UNSUPPORTED. */
ds4p_status ds4p_pager_open(ds4p_device *device, const ds4p_layout *layout,
                            const ds4p_pager_options *options, ds4p_pager **pager,
                            ds4p_error *error);

/* Waits for reads and copies in flight, and for the work that leases were released after. Release
 * every lease first. */
void ds4p_pager_close(ds4p_pager *pager);

/* An array in VRAM with a row for each slot, for kernels that index weights by slot number. A row
 * holds an expert's parts of this bank, in order and without padding. Layers whose parts are the
 * same sizes share their banks. */
typedef struct ds4p_bank {
    size_t size;
    const void *memory; /* on a boundary of DS4P_VRAM_ALIGNMENT; it never moves */
    uint64_t row_bytes; /* also the stride */
    uint32_t slots;
    uint8_t reserved[4];
} ds4p_bank;

/* Describes one of a layer's banks, if the layout has banks. Any thread may call it. */
ds4p_status ds4p_pager_bank(const ds4p_pager *pager, uint32_t layer, uint32_t index,
                            ds4p_bank *bank, ds4p_error *error);

/* Starts to fill free slots from disk in the background, giving way to demand. It evicts nothing.
 * A failure stops it, which is a fallback, and an error of ds4p_pager_wait_fill(). */
void ds4p_pager_start_fill(ds4p_pager *pager);

/* Waits up to `seconds` for that fill, and tells how far it is. It is over when done == total. */
ds4p_status ds4p_pager_wait_fill(ds4p_pager *pager, double seconds, uint64_t *done_bytes,
                                 uint64_t *total_bytes, ds4p_error *error);

/* ---- Using experts ---- */

typedef enum ds4p_tier { DS4P_TIER_VRAM = 0, DS4P_TIER_RAM = 1, DS4P_TIER_DISK = 2 } ds4p_tier;

typedef enum ds4p_phase { DS4P_PHASE_DECODE = 0, DS4P_PHASE_PREFILL = 1 } ds4p_phase;

typedef struct ds4p_request {
    size_t size;
    uint32_t layer;
    const uint32_t *ids; /* distinct */
    uint32_t count;
    ds4p_phase phase; /* which counters it goes to */
    /* For each id, true to be given the expert where it lies in RAM, to compute on the CPU, unless
     * it is in VRAM already. NULL means none. */
    const bool *on_host;
    bool is_guess; /* for a hint: the experts may turn out not to be needed */
    uint8_t reserved[7];
} ds4p_request;

typedef struct ds4p_expert {
    uint32_t index; /* in the request's `ids` */
    uint32_t id;
    uint32_t slot;  /* in its tier; in VRAM with banks, its row in each of the layer's */
    ds4p_tier tier; /* VRAM: `parts` are device addresses. RAM: host addresses */
    /* Outside banks, each is as well aligned as its offset in the file, up to 256 bytes, and at
     * least 64 bytes may be read on either side. */
    const void *parts[DS4P_MAX_PARTS];
} ds4p_expert;

typedef struct ds4p_lease ds4p_lease;

/* A hipStream_t or cudaStream_t of the pager's device, which is not capturing a graph. NULL is the
 * default stream. On the CPU it must be NULL, and the work is the calling thread's own. */
typedef void *ds4p_stream;

/* The fastest tier that holds an expert now. Only a lease keeps it there. */
ds4p_tier ds4p_pager_locate(ds4p_pager *pager, uint32_t layer, uint32_t id);

/* How many of a layer's experts can be on lease at once; at least top_k. It falls while RAM is
 * given back to other programs, but not below two layers' experts. */
uint32_t ds4p_pager_lease_limit(const ds4p_pager *pager, uint32_t layer);

/* Starts to bring the experts in, and returns without waiting for them. They cannot be evicted
 * until the lease is released. Several leases may be open, within ds4p_pager_lease_limit(); beyond
 * it this fails with DS4P_INVALID rather than wait. */
ds4p_status ds4p_pager_acquire(ds4p_pager *pager, const ds4p_request *request, ds4p_lease **lease,
                               ds4p_error *error);

/* Hands out the next group of experts: first those that need no waiting, then those being copied,
 * then those read from disk as they arrive. Work queued on `stream` afterwards may read them. It
 * blocks while none that remain can be copied yet: mostly for the disk, but also for RAM to be
 * pinned or for room on the copy stream. `count` is 0 once all have been handed out.
 * `experts` belongs to the lease, and lasts until its next call; their slots and addresses last
 * until it is released. After a failure, release the lease; another acquire tries afresh. */
ds4p_status ds4p_lease_next(ds4p_lease *lease, ds4p_stream stream,
                            const ds4p_expert *const **experts, uint32_t *count, ds4p_error *error);

/* Whether ds4p_lease_next() would wait for the disk, so that other work can be done first. */
bool ds4p_lease_would_block(ds4p_lease *lease);

/* Ends the lease, even on failure and even if experts were not handed out. Its VRAM slots can be
 * reused once the work now queued on `stream` is done, so that must follow all that reads them; its
 * RAM slots at once. NULL does nothing. */
ds4p_status ds4p_lease_release(ds4p_lease *lease, ds4p_stream stream, ds4p_error *error);

/* Says that this request will be made soon. The pager fetches its experts if demand leaves room:
 * to VRAM, or only as far as RAM where `on_host`. It fails only if the request is invalid. */
ds4p_status ds4p_pager_hint(ds4p_pager *pager, const ds4p_request *request, ds4p_error *error);

/* ---- Counters ---- */

/* The counters as JSON (docs/stats.md), for the caller to free. Any thread may call it. */
ds4p_status ds4p_pager_report(ds4p_pager *pager, char **json, ds4p_error *error);

/* Returns a JSON object from malloc(), whose keys join the report's; or NULL. It is called from any
 * thread, one at a time, until it is replaced or the pager is closed, and must not call the pager.
 */
typedef char *ds4p_report_extension(void *user);
/* Replaces any earlier extension; NULL removes it. */
void ds4p_pager_extend_report(ds4p_pager *pager, ds4p_report_extension *extension, void *user);

/* Every pager publishes its report twice a second in shared memory, where `ds4-pager stats` finds
 * it. This gives the latest of each of this user's pagers as a JSON array, for the caller to free.
 */
ds4p_status ds4p_live_reports(char **json, ds4p_error *error);

/* Writes how often decoding has used each expert, as [layers][experts]. Any thread may call it. */
void ds4p_pager_count_uses(ds4p_pager *pager, uint64_t *uses);

/* ---- Recorded routing ---- */

/* A trace never changes, so any number of threads may share one. */
typedef struct ds4p_trace ds4p_trace;

typedef struct ds4p_trace_info {
    const char *model; /* as the first file spells it, which need not be UTF-8 */
    uint32_t layers, experts, top_k;
    size_t tokens;                    /* at least one */
    const uint32_t *routing;          /* expert ids, as [tokens][layers][top_k] */
    const ds4p_phase *phases;         /* by token */
    const uint32_t *experts_of_layer; /* up to `experts` */
    uint32_t total_experts;
} ds4p_trace_info;

/* Reads moe-trace files of one shape (docs/pager.md), one after another. */
ds4p_status ds4p_trace_open(const char *const *paths, size_t count, ds4p_trace **trace,
                            ds4p_error *error);
const ds4p_trace_info *ds4p_trace_describe(const ds4p_trace *trace);
void ds4p_trace_close(ds4p_trace *trace);

typedef struct ds4p_simulation_options {
    size_t size;
    uint32_t vram_slots; /* by default, as many as the recorded run had */
    uint32_t ram_slots;  /* the same; or all, if the trace does not say */
    const char *policy;  /* as for a pager, or "belady": the optimum */
    bool cpu_experts;    /* every miss is asked for `on_host`, so the policy may keep it out */
    /* Tiers as large as the recorded run's start, and fill, as its did, unless this is set. Others
     * always start empty. */
    bool cold;
    /* The slots of each helper card. Without `vram_slots`, the default is the recorded run's. */
    const uint32_t *helper_vram_slots;
    uint32_t helper_count;
    uint8_t reserved[4];
} ds4p_simulation_options;

/* Replays a trace through a pager's own residency and policy code, and gives the counters as JSON
 * (docs/pager.md), for the caller to free. It needs no device or model. */
ds4p_status ds4p_simulate(const ds4p_trace *trace, const ds4p_simulation_options *options,
                          char **json, ds4p_error *error);

#ifdef __cplusplus
}
#endif

#endif
