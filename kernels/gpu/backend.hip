/* The GPU backend's host side: struct backend over the HIP runtime.
 *
 * Invariants:
 *  (1) The runtime's current device belongs to the thread, so every entry point selects its own.
 *  (2) A status comes from the call that it describes, never from the runtime's "last error",
 *      which check() clears: one failure cannot be mistaken for a later call's.
 *  (3) `allocated` and `spilled` are sums over `blocks`, and `pinned` over `pins`. All, `peak` and
 *      `counters` are guarded by `lock`. */
#include "kernels/gpu/amd_cards.h"
#include "kernels/gpu/primitives/launch.h"
#include "platform/video_memory.h"

#include <algorithm>
#include <chrono>
#include <ctype.h>
#include <mutex>
#include <new>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <thread>
#include <unordered_map>

__attribute__((format(printf, 1, 2))) static device_fault fault(const char *format, ...) {
    static thread_local char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return text;
}

/* For calls that have no one to report to. */
static void discard(hipError_t status) {
    if (status != hipSuccess) (void)hipGetLastError();
}

device_fault check(hipError_t status, const char *doing) {
    if (status == hipSuccess) return nullptr;
    discard(status);
    return fault("%s failed: %s", doing, hipGetErrorString(status));
}

namespace {

struct allocation {
    size_t bytes;
    bool spilled;
};

struct gpu : device {
    bool starts_early = false, may_sleep = true;
    std::mutex lock;
    std::unordered_map<void *, allocation> blocks;
    std::unordered_map<void *, size_t> pins;           /* only if pinning has a limit */
    std::unordered_map<stream *, uint32_t *> counters; /* as in struct queue */
    uint64_t allocated = 0, spilled = 0, peak = 0, pinned = 0;
};

gpu &gpu_of(device *card) {
    return *static_cast<gpu *>(card);
}

hipStream_t native(stream *handle) {
    return reinterpret_cast<hipStream_t>(handle);
}

hipEvent_t native(event *handle) {
    return reinterpret_cast<hipEvent_t>(handle);
}

device_fault select_card(uint32_t index) {
    return check(hipSetDevice((int)index), "selecting the GPU");
}

device_fault enter(const device *card) {
    return select_card(card->info.index);
}

bool has_own_memory(const device_info &info) {
    return !info.integrated || info.carved_bytes == info.total_bytes;
}

uint64_t less(uint64_t whole, uint64_t part) {
    return whole > part ? whole - part : 0;
}

device_fault check_bytes(hipError_t status, const char *doing, size_t bytes, const char *what) {
    if (status == hipSuccess) return nullptr;
    char text[96];
    snprintf(text, sizeof text, "%s %.1f MiB of %s", doing, (double)bytes / (1 << 20), what);
    return check(status, text);
}

/* HIP's figure leaves out what the desktop holds; amdgpu's own does not, but on an integrated GPU
 * it covers only the firmware's carve-out. Nor does the system's budget, where there is one. */
device_fault measure_free(const device_info &info, uint64_t *free_bytes) {
    size_t available = 0, total = 0;
    TRY(check(hipMemGetInfo(&available, &total), "asking for the free VRAM"));
    *free_bytes = std::min(available, total);
    video_counters driver;
    if (has_own_memory(info) && video_memory_count(info.pci_address, &driver))
        *free_bytes = std::min(*free_bytes, driver.vram_free);
    video_budget system;
    if (video_memory_budget(info.pci_address, &system))
        *free_bytes = std::min(*free_bytes, less(system.budget_bytes, system.used_bytes));
    return nullptr;
}

/* Under amdgpu, HIP gives an integrated card either the carve-out or the host's RAM. Where there is
 * a budget, it gives both. */
void describe_driver(device_info *info) {
    video_habits habits = video_memory_habits();
    info->mistimes_copies = habits.mistimes_copies;
    info->largest_allocation = habits.largest_allocation;
    info->pinnable_bytes = habits.pinnable_bytes;
    info->commit_bytes = habits.commit_bytes;
    video_budget system;
    video_counters driver;
    if (video_memory_budget(info->pci_address, &system)) {
        info->budget_bytes = system.budget_bytes;
        if (system.shared_bytes) info->pinnable_bytes = system.shared_bytes;
        info->carve_out_bytes = info->integrated ? system.dedicated_bytes : 0;
        info->carved_bytes = std::min(info->carve_out_bytes, info->total_bytes);
    } else if (info->integrated && video_memory_count(info->pci_address, &driver)) {
        info->carve_out_bytes = driver.vram_total;
        info->carved_bytes = info->total_bytes <= driver.vram_total ? info->total_bytes : 0;
    }
    info->lacks_budget = habits.keeps_budget && !info->budget_bytes;
}

device_fault gpu_count(uint32_t *count) {
    int found = 0;
    hipError_t status = hipGetDeviceCount(&found);
    discard(status);
    *count = status == hipSuccess ? (uint32_t)found : 0;
    if (status == hipErrorNoDevice) return nullptr;
    if (status == hipErrorInsufficientDriver)
        return "the GPU driver is missing, or older than the " VENDOR_RUNTIME
               " toolkit that this program was built with. Install a current driver";
    return check(status, "starting " VENDOR_RUNTIME);
}

device_fault gpu_describe(uint32_t index, device_info *info) {
    uint32_t count = 0;
    TRY(gpu_count(&count));
    if (index >= count)
        return fault("there is no " VENDOR_ID ":%u: " VENDOR_RUNTIME " sees %u GPUs", index, count);
    hipDeviceProp_t card;
    TRY(check(hipGetDeviceProperties(&card, (int)index), "describing the GPU"));
    *info = {};
    info->kind = VENDOR_KIND;
    info->index = index;
    snprintf(info->id, sizeof info->id, VENDOR_ID ":%u", index);
    snprintf(info->name, sizeof info->name, "%.127s", card.name);
    name_architecture(card, info->architecture, sizeof info->architecture);
    discard(hipDeviceGetPCIBusId(info->pci_address, sizeof info->pci_address, (int)index));
    for (char &digit : info->pci_address) digit = (char)tolower(digit);
    int version = 0;
    discard(hipRuntimeGetVersion(&version));
    name_runtime(version, info->runtime, sizeof info->runtime);
    info->integrated = card.integrated || is_apu(info->architecture);
    info->processors = (uint32_t)card.multiProcessorCount;
    info->total_bytes = card.totalGlobalMem;
    describe_driver(info);
    /* HIP can abort the process over a card that it has no code for, so leave that one alone. */
    info->lacks_code =
        info->kind == DEVICE_HIP && !has_code_for(DS4P_GPU_TARGETS, info->architecture);
    if (info->lacks_code) return nullptr;
    TRY(select_card(index));
    return measure_free(*info, &info->free_bytes);
}

device_fault not_built_for(const device_info &info) {
    if (const char *way_out = video_memory_habits().without_code)
        return fault("%s (%s) is a %s, but this program was built for " DS4P_GPU_TARGETS ". %s",
                     info.id, info.name, info.architecture, way_out);
    const char *target = info.architecture + (info.kind == DEVICE_CUDA ? strlen("sm_") : 0);
    return fault("%s (%s) is a %s, but this program was built for " DS4P_GPU_TARGETS
                 ". Build it again with -DCMAKE_" VENDOR_RUNTIME "_ARCHITECTURES=%s",
                 info.id, info.name, info.architecture, target);
}

/* Some releases of HIP load code for every card that they see, or for none. */
device_fault blame_other_card(const device_info &info) {
    uint32_t count = 0;
    TRY(gpu_count(&count));
    for (uint32_t index = 0; index < count; index++) {
        device_info other = {};
        if (gpu_describe(index, &other) || !other.lacks_code) continue;
        return fault("HIP will not load the kernels while it sees %s, a %s, which this program was "
                     "not built for. Hide that one with %s=%u",
                     other.id, other.architecture, video_memory_habits().hiding_variable,
                     info.index);
    }
    return nullptr;
}

device_fault gpu_open(uint32_t index, const device_settings *, device **opened) {
    device_info info = {};
    TRY(gpu_describe(index, &info));
    if (info.lacks_code) return not_built_for(info);
    hipFuncAttributes probe;
    hipError_t status = hipFuncGetAttributes(&probe, sample_kernel());
    discard(status);
    if (status != hipSuccess) TRY(blame_other_card(info));
    if (status == hipErrorNoBinaryForGpu || status == hipErrorInvalidDeviceFunction)
        return not_built_for(info);
    TRY(check(status, "loading the kernels"));

    gpu *card = new (std::nothrow) gpu;
    if (!card) return "out of memory while opening the GPU";
    card->backend = ds4p_backend();
    card->info = info;
    card->portable_tiles = card->portable_vectors = false;
    card->launches = 0;
    card->starts_early = can_start_early(probe);
    card->may_sleep = !video_memory_habits().sleeps_long;
    *opened = card;
    return nullptr;
}

void gpu_close(device *card) {
    delete &gpu_of(card);
}

/* An integrated card's allocations beyond its carve-out draw on the same allowance. */
uint64_t pinnable_now(const gpu &self) {
    const device_info &info = self.info;
    uint64_t drawn = info.integrated ? less(self.allocated, info.carved_bytes) : 0;
    return less(device_pin_allowance(info.pinnable_bytes), self.pinned + drawn);
}

device_fault gpu_usage(device *card, device_usage *usage) {
    TRY(enter(card));
    *usage = {};
    TRY(measure_free(card->info, &usage->free_bytes));
    video_budget system;
    bool has_budget = video_memory_budget(card->info.pci_address, &system);
    gpu &self = gpu_of(card);
    std::lock_guard<std::mutex> held(self.lock);
    usage->allocated_bytes = self.allocated;
    usage->peak_allocated_bytes = self.peak;
    usage->pinnable_bytes = pinnable_now(self);
    if (has_budget) {
        /* What has been paged out may no longer count as used. */
        uint64_t used = std::max(system.used_bytes, self.allocated);
        usage->budget_bytes = system.budget_bytes;
        usage->excess_bytes = less(used, system.budget_bytes);
        usage->free_bytes = std::min(usage->free_bytes, less(system.budget_bytes, used));
        if (card->info.integrated) /* what it pins counts against its budget */
            usage->pinnable_bytes = std::min(usage->pinnable_bytes, usage->free_bytes);
    }
    usage->spilled_bytes = std::max(self.spilled, std::min(usage->excess_bytes, self.allocated));
    return nullptr;
}

bool remember(gpu &self, void *memory, allocation block) {
    std::lock_guard<std::mutex> held(self.lock);
    try {
        self.blocks[memory] = block;
    } catch (const std::bad_alloc &) {
        return false;
    }
    self.allocated += block.bytes;
    self.spilled += block.spilled ? block.bytes : 0;
    self.peak = std::max(self.peak, self.allocated);
    return true;
}

void forget(gpu &self, void *memory) {
    std::lock_guard<std::mutex> held(self.lock);
    auto entry = self.blocks.extract(memory);
    if (!entry) return;
    self.allocated -= entry.mapped().bytes;
    self.spilled -= entry.mapped().spilled ? entry.mapped().bytes : 0;
}

/* Of the card's own memory, and of the host's on its behalf. */
struct holdings {
    uint64_t own, hosted;
};

bool find_holdings(const device_info &info, holdings *held) {
    video_counters driver;
    video_budget system;
    if (video_memory_count(info.pci_address, &driver))
        *held = {driver.vram_total - driver.vram_free, driver.gtt_used};
    else if (video_memory_budget(info.pci_address, &system))
        *held = {system.used_bytes, system.shared_used_bytes};
    else
        return false;
    return true;
}

/* A driver may grant VRAM that it does not have, from system memory, and then counts it there.
 * Without a count, as under WSL, the sign is that more was granted than was free. */
hipError_t allocate_watching(const device_info &info, void **memory, allocation *block) {
    constexpr size_t SUBALLOCATED_BYTES = 2 << 20; /* the runtime serves less from its own pool */
    size_t bytes = std::max<size_t>(block->bytes, 1), available = 0, total = 0;
    if (bytes < SUBALLOCATED_BYTES || !has_own_memory(info)) return hipMalloc(memory, bytes);

    holdings before, after;
    bool counted = find_holdings(info, &before);
    hipError_t status = counted ? hipSuccess : hipMemGetInfo(&available, &total);
    if (status == hipSuccess) status = hipMalloc(memory, bytes);
    if (!counted)
        block->spilled = bytes > available;
    else if (find_holdings(info, &after))
        block->spilled =
            after.hosted >= before.hosted + bytes / 2 && after.own < before.own + bytes / 2;
    return status;
}

device_fault gpu_alloc(device *card, size_t bytes, void **memory) {
    TRY(enter(card));
    allocation block = {bytes, false};
    TRY(check_bytes(allocate_watching(card->info, memory, &block), "allocating", bytes, "VRAM"));
    if (remember(gpu_of(card), *memory, block)) return nullptr;
    discard(hipFree(*memory));
    *memory = nullptr;
    return "out of host memory while allocating VRAM";
}

void gpu_free(device *card, void *memory) {
    if (!memory || enter(card)) return;
    forget(gpu_of(card), memory);
    discard(hipFree(memory));
}

device_fault gpu_alloc_shared(device *card, size_t bytes, void **memory) {
    TRY(enter(card));
    unsigned flags = hipHostMallocMapped | hipHostMallocPortable | hipHostMallocCoherent;
    return check_bytes(hipHostMalloc(memory, std::max<size_t>(bytes, 1), flags), "allocating",
                       bytes, "pinned memory");
}

void gpu_free_shared(device *card, void *memory) {
    if (memory && !enter(card)) discard(hipHostFree(memory));
}

bool remember_pin(gpu &self, void *memory, size_t bytes) {
    std::lock_guard<std::mutex> held(self.lock);
    try {
        self.pinned += self.pins[memory] = bytes;
    } catch (const std::bad_alloc &) {
        return false;
    }
    return true;
}

void gpu_unpin(device *card, void *memory) {
    if (!memory || enter(card)) return;
    discard(hipHostUnregister(memory));
    gpu &self = gpu_of(card);
    std::lock_guard<std::mutex> held(self.lock);
    if (auto entry = self.pins.extract(memory)) self.pinned -= entry.mapped();
}

device_fault gpu_pin(device *card, void *memory, size_t bytes) {
    TRY(enter(card));
    TRY(check_bytes(hipHostRegister(memory, bytes, hipHostRegisterPortable), "pinning", bytes,
                    "RAM"));
    if (!card->info.pinnable_bytes || remember_pin(gpu_of(card), memory, bytes)) return nullptr;
    gpu_unpin(card, memory);
    return "out of host memory while pinning RAM";
}

uint32_t *counters_of(gpu &self, stream *handle) {
    std::lock_guard<std::mutex> held(self.lock);
    auto found = self.counters.find(handle);
    return found == self.counters.end() ? nullptr : found->second;
}

device_fault add_counters(gpu &self, stream *handle) {
    constexpr size_t BYTES = QUEUE_COUNTERS * sizeof(uint32_t);
    std::lock_guard<std::mutex> held(self.lock);
    uint32_t **counters = nullptr;
    try {
        counters = &self.counters[handle];
    } catch (const std::bad_alloc &) {
        return "out of host memory while creating a stream";
    }
    TRY(check(hipMalloc((void **)counters, BYTES), "allocating a stream's VRAM"));
    return check(hipMemsetAsync(*counters, 0, BYTES, native(handle)), "clearing VRAM");
}

void gpu_stream_destroy(device *card, stream *handle) {
    if (!handle || enter(card)) return;
    gpu &self = gpu_of(card);
    discard(hipStreamSynchronize(native(handle)));
    if (uint32_t *counters = counters_of(self, handle)) discard(hipFree(counters));
    {
        std::lock_guard<std::mutex> held(self.lock);
        self.counters.erase(handle);
    }
    discard(hipStreamDestroy(native(handle)));
}

device_fault gpu_stream_create(device *card, stream **created) {
    TRY(enter(card));
    hipStream_t handle;
    TRY(check(hipStreamCreateWithFlags(&handle, hipStreamNonBlocking), "creating a stream"));
    stream *made = reinterpret_cast<stream *>(handle);
    device_fault failure = add_counters(gpu_of(card), made);
    if (failure)
        gpu_stream_destroy(card, made);
    else
        *created = made;
    return failure;
}

device_fault gpu_stream_wait(device *card, stream *waiter, event *fence) {
    TRY(enter(card));
    return check(hipStreamWaitEvent(native(waiter), native(fence), 0), "queueing a wait");
}

device_fault gpu_stream_sync(device *card, stream *handle) {
    TRY(enter(card));
    return check(hipStreamSynchronize(native(handle)), "work on the GPU");
}

device_fault gpu_event_create(device *card, bool timed, event **created) {
    TRY(enter(card));
    hipEvent_t handle;
    TRY(check(hipEventCreateWithFlags(&handle, timed ? hipEventDefault : hipEventDisableTiming),
              "creating an event"));
    *created = reinterpret_cast<event *>(handle);
    return nullptr;
}

void gpu_event_destroy(device *card, event *handle) {
    if (handle && !enter(card)) discard(hipEventDestroy(native(handle)));
}

device_fault gpu_event_record(device *card, event *handle, stream *on) {
    TRY(enter(card));
    return check(hipEventRecord(native(handle), native(on)), "recording an event");
}

device_fault gpu_event_query(device *card, event *handle, bool *fired) {
    TRY(enter(card));
    hipError_t status = hipEventQuery(native(handle));
    *fired = status == hipSuccess;
    return status == hipErrorNotReady ? nullptr : check(status, "work on the GPU");
}

/* hipEventSynchronize() holds the event's lock until it fires. Another thread that only asks about
 * the event, or queues a wait for it, would stand still as long. */
device_fault poll_event(device *card, event *handle) {
    using namespace std::chrono;
    steady_clock::time_point patient_from = steady_clock::now() + milliseconds(5);
    for (bool fired;;) {
        TRY(gpu_event_query(card, handle, &fired));
        if (fired) return nullptr;
        if (!gpu_of(card).may_sleep || steady_clock::now() < patient_from)
            std::this_thread::yield();
        else
            std::this_thread::sleep_for(microseconds(50));
    }
}

device_fault gpu_event_sync(device *card, event *handle) {
    if (card->info.kind == DEVICE_HIP) return poll_event(card, handle);
    TRY(enter(card));
    return check(hipEventSynchronize(native(handle)), "work on the GPU");
}

device_fault gpu_event_seconds(device *card, event *start, event *end, double *seconds) {
    TRY(enter(card));
    float milliseconds = 0;
    TRY(check(hipEventElapsedTime(&milliseconds, native(start), native(end)), "timing events"));
    *seconds = milliseconds * 1e-3;
    return nullptr;
}

device_fault gpu_copy(device *card, stream *on, copy_direction direction, void *to,
                      const void *from, size_t bytes) {
    TRY(enter(card));
    hipMemcpyKind kind = direction == COPY_TO_DEVICE ? hipMemcpyHostToDevice
                         : direction == COPY_TO_HOST ? hipMemcpyDeviceToHost
                                                     : hipMemcpyDeviceToDevice;
    return check(hipMemcpyAsync(to, from, bytes, kind, native(on)), "queueing a copy");
}

device_fault gpu_zero(device *card, stream *on, void *memory, size_t bytes) {
    TRY(enter(card));
    return check(hipMemsetAsync(memory, 0, bytes, native(on)), "clearing VRAM");
}

queue queue_of(device *card, stream *on) {
    return {native(on),
            card->info.processors,
            gpu_of(card).starts_early,
            card->portable_tiles,
            card->portable_vectors,
            &card->launches,
            counters_of(gpu_of(card), on)};
}

device_fault gpu_launch(device *card, stream *on, const op *work) {
    TRY(enter(card));
    return launch_op(queue_of(card, on), *work);
}

device_fault gpu_launch_chain(device *card, stream *on, const op *chain, uint32_t count) {
    TRY(enter(card));
    return launch_chain(queue_of(card, on), chain, count);
}

backend make_backend() {
    backend table = {};
    table.abi = BACKEND_ABI;
    table.count = gpu_count;
    table.describe = gpu_describe;
    table.open = gpu_open;
    table.close = gpu_close;
    table.usage = gpu_usage;
    table.alloc = gpu_alloc;
    table.free = gpu_free;
    table.alloc_shared = gpu_alloc_shared;
    table.free_shared = gpu_free_shared;
    table.pin = gpu_pin;
    table.unpin = gpu_unpin;
    table.stream_create = gpu_stream_create;
    table.stream_destroy = gpu_stream_destroy;
    table.stream_wait = gpu_stream_wait;
    table.stream_sync = gpu_stream_sync;
    table.event_create = gpu_event_create;
    table.event_destroy = gpu_event_destroy;
    table.event_record = gpu_event_record;
    table.event_query = gpu_event_query;
    table.event_sync = gpu_event_sync;
    table.event_seconds = gpu_event_seconds;
    table.copy = gpu_copy;
    table.zero = gpu_zero;
    table.launch = gpu_launch;
    table.launch_chain = gpu_launch_chain;
    return table;
}

} // namespace

const backend *ds4p_backend(void) {
    static const backend table = make_backend();
    return &table;
}
