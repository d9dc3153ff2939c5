/* Pretend cards, as script.h describes them, whose memory is the host's heap.
 *
 * Invariants:
 *  (1) `card_lock` is held while anything runs on a card, and guards the script and the state
 *      below it.
 *  (2) A card's `used` and `spilled` are the sums of its `allocations`, and `pinned_bytes` is the
 *      sum of `pins`.
 *  (3) New memory holds NaNs. */
#include "hip/hip_runtime_api.h"
#include "platform/video_memory.h"
#include "tests/gpu_shim/script.h"

#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>

using std::chrono::steady_clock;
using namespace shim;

struct shim_stream {
    int card;
};

struct shim_event {
    int card;
    bool timed;
    std::optional<steady_clock::time_point> recorded;
    uint64_t queries_left = 0; /* until it has fired */
    uint64_t copies = 0;       /* before it */
};

namespace {

constexpr size_t ALIGNMENT = 256;
constexpr int PROCESSORS = 4;

struct allocation {
    size_t bytes;
    uint64_t *account; /* a card's `used` or `spilled` */
};

thread_local int current_card;
std::mutex card_lock;
std::unordered_map<void *, allocation> allocations;
std::unordered_map<void *, size_t> pins;
uint64_t pinned_bytes;
const char *launch_failure;
std::unordered_map<const void *, uint64_t> kernel_numbers;
uint64_t launches, copies;

/* HIP reads its variables once, as it starts. */
const bool kernarg_in_vram = [] {
    const char *value = getenv("HIP_FORCE_DEV_KERNARG");
    return value && strcmp(value, "1") == 0;
}();

/* Scripted clocks: how far the host has got, and when the card will have done all that is queued.
 */
uint64_t host_ns, card_ns;

uint64_t launch_ns() {
    return kernarg_in_vram ? the_script().vram_kernarg_ns : the_script().host_kernarg_ns;
}

void count_launch() {
    launches++;
    host_ns += kernarg_in_vram ? the_script().vram_kernarg_host_ns : 0;
    card_ns = std::max(card_ns, host_ns) + launch_ns();
}

steady_clock::time_point event_time() {
    return launch_ns() ? steady_clock::time_point(std::chrono::nanoseconds(card_ns))
                       : steady_clock::now();
}

hipError_t allocate(void **memory, size_t bytes) {
    if (posix_memalign(memory, ALIGNMENT, bytes) != 0) return hipErrorOutOfMemory;
    memset(*memory, 0xff, bytes);
    return hipSuccess;
}

bool is_card(int index) {
    return index >= 0 && (size_t)index < the_script().cards.size();
}

card &current() {
    return the_script().cards.at(current_card);
}

/* A driver may refuse another card's stream or event, and another vendor's means nothing to it. */
template <typename handle>
bool is_foreign(const handle *given) {
    return given && given->card != current_card;
}

hipError_t health() {
    if (current().lifetime) return hipSuccess;
    launch_failure = "the card fell off the bus";
    return hipErrorLaunchFailure;
}

bool pin(void *memory, size_t bytes) {
    std::lock_guard held(card_lock);
    if (pins.count(memory) || bytes > the_script().pin_limit - pinned_bytes) return false;
    pinned_bytes += pins[memory] = bytes;
    return true;
}

void unpin(void *memory) {
    std::lock_guard held(card_lock);
    pinned_bytes -= pins.at(memory);
    pins.erase(memory);
}

FILE *file_of(uint64_t number) {
    FILE *file = fmemopen(nullptr, 32, "w+");
    if (!file || fprintf(file, "%" PRIu64 "\n", number) < 0 || fseek(file, 0, SEEK_SET) != 0)
        abort();
    return file;
}

} // namespace

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
extern "C" FILE *__real_fopen(const char *path, const char *mode);
extern "C" FILE *__wrap_fopen(const char *path, const char *mode) {
    char bus = 0, name[32];
    if (sscanf(path, "/sys/bus/pci/devices/ffff:0%c:00.0/mem_info_%31s", &bus, name) != 2)
        return __real_fopen(path, mode);
    std::lock_guard held(card_lock);
    const card &asked = the_script().cards.at(bus - '0');
    if (asked.no_sysfs || asked.budget) return nullptr;
    if (strcmp(name, "vram_total") == 0)
        return file_of(asked.carve_out ? asked.carve_out : asked.vram);
    return file_of(strcmp(name, "vram_used") == 0 ? asked.desktop + asked.used : asked.spilled);
}

extern "C" bool __wrap_video_memory_budget(const char *pci_address, video_budget *budget) {
    std::lock_guard held(card_lock);
    const card &asked = the_script().cards.at(pci_address[strlen("ffff:0")] - '0');
    bool is_squeezed = asked.launches >= asked.squeezed_from;
    *budget = {asked.carve_out ? asked.carve_out : asked.vram,
               is_squeezed ? asked.squeezed : asked.budget, asked.used, asked.shared,
               asked.spilled + pinned_bytes};
    return asked.budget;
}

extern "C" video_habits __real_video_memory_habits();
extern "C" video_habits __wrap_video_memory_habits() {
    const script &told = the_script();
    video_habits habits = __real_video_memory_habits();
    habits.keeps_budget = habits.sleeps_long = told.keeps_budget;
    habits.mistimes_copies = told.mistimes_copies && !told.habits_untold;
    habits.largest_allocation = told.habits_untold ? 0 : told.largest_allocation;
    habits.pinnable_bytes = told.pinnable;
    habits.commit_bytes = told.commit;
    return habits;
}
/* NOLINTEND(bugprone-reserved-identifier) */

hipError_t hipGetLastError() {
    return hipSuccess;
}

const char *hipGetErrorString(hipError_t status) {
    std::lock_guard held(card_lock);
    if (status == hipErrorLaunchFailure) return launch_failure;
    return status == hipErrorOutOfMemory ? "out of memory" : "invalid argument";
}

hipError_t hipRuntimeGetVersion(int *version) {
    *version = (int)the_script().version;
    return hipSuccess;
}

hipError_t hipGetDeviceCount(int *count) {
    *count = (int)the_script().cards.size();
    return *count ? hipSuccess : hipErrorNoDevice;
}

hipError_t hipSetDevice(int device) {
    if (!is_card(device)) return hipErrorInvalidDevice;
    current_card = device;
    if (current().foreign) abort();
    return hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device) {
    if (!is_card(device)) return hipErrorInvalidDevice;
    const card &asked = the_script().cards[device];
    *properties = {"", "", asked.vram, PROCESSORS, asked.integrated != 0};
    snprintf(properties->name, sizeof properties->name, "Host shim, wave %d", wave_size);
    snprintf(properties->gcnArchName, sizeof properties->gcnArchName, "%s:xnack-",
             asked.architecture.c_str());
    return hipSuccess;
}

hipError_t hipDeviceGetPCIBusId(char *address, int size, int device) {
    snprintf(address, size, "FFFF:0%d:00.0", device);
    return is_card(device) ? hipSuccess : hipErrorInvalidDevice;
}

hipError_t hipFuncGetAttributes(hipFuncAttributes *, const void *) {
    for (const card &visible : the_script().cards)
        if (visible.foreign && the_script().all_or_no_code) return hipErrorInvalidDeviceFunction;
    return hipSuccess;
}

hipError_t hipMemGetInfo(size_t *available, size_t *total) {
    std::lock_guard held(card_lock);
    *available = current().vram - current().used + current().phantom;
    if (current().no_sysfs) *available -= current().desktop;
    *total = current().vram;
    return hipSuccess;
}

hipError_t hipMalloc(void **memory, size_t bytes) {
    std::lock_guard held(card_lock);
    card &on = current();
    bool fits = on.desktop + on.latecomer + on.used + bytes <= on.vram;
    if ((!fits && !on.spills) || allocate(memory, bytes) != hipSuccess) return hipErrorOutOfMemory;
    uint64_t largest = the_script().largest_allocation;
    uint64_t *account = fits && (!largest || bytes <= largest) ? &on.used : &on.spilled;
    allocations[*memory] = {bytes, account};
    *account += bytes;
    on.desktop += std::exchange(on.latecomer, 0);
    return hipSuccess;
}

hipError_t hipFree(void *memory) {
    std::lock_guard held(card_lock);
    *allocations.at(memory).account -= allocations.at(memory).bytes;
    allocations.erase(memory);
    free(memory);
    return hipSuccess;
}

hipError_t hipHostMalloc(void **memory, size_t bytes, unsigned) {
    if (allocate(memory, bytes) != hipSuccess) return hipErrorOutOfMemory;
    if (pin(*memory, bytes)) return hipSuccess;
    free(std::exchange(*memory, nullptr));
    return hipErrorOutOfMemory;
}

hipError_t hipHostFree(void *memory) {
    unpin(memory);
    free(memory);
    return hipSuccess;
}

hipError_t hipHostRegister(void *memory, size_t bytes, unsigned) {
    return pin(memory, bytes) ? hipSuccess : hipErrorInvalidValue;
}

hipError_t hipHostUnregister(void *memory) {
    unpin(memory);
    return hipSuccess;
}

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned) {
    *stream = new shim_stream{current_card};
    return hipSuccess;
}

hipError_t hipStreamDestroy(hipStream_t stream) {
    delete stream;
    return hipSuccess;
}

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned) {
    return event && !is_foreign(event) && !is_foreign(stream) ? hipSuccess : hipErrorInvalidHandle;
}

hipError_t hipStreamSynchronize(hipStream_t) {
    std::lock_guard held(card_lock);
    host_ns = card_ns;
    return health();
}

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags) {
    *event = new shim_event{current_card, !(flags & hipEventDisableTiming), {}};
    return hipSuccess;
}

hipError_t hipEventDestroy(hipEvent_t event) {
    delete event;
    return hipSuccess;
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
    if (is_foreign(event) || is_foreign(stream)) return hipErrorInvalidHandle;
    std::lock_guard held(card_lock);
    event->recorded = event_time();
    event->copies = copies;
    event->queries_left = the_script().event_lag;
    return hipSuccess;
}

hipError_t hipEventQuery(hipEvent_t event) {
    if (!event) return hipErrorInvalidHandle;
    std::lock_guard held(card_lock);
    if (!event->queries_left) return health();
    event->queries_left--;
    return hipErrorNotReady;
}

/* The real one makes other threads' calls on the event wait too. */
hipError_t hipEventSynchronize(hipEvent_t) {
    abort();
}

hipError_t hipEventElapsedTime(float *milliseconds, hipEvent_t start, hipEvent_t end) {
    std::lock_guard held(card_lock);
    if (!start->timed || !end->timed || !start->recorded || !end->recorded)
        return hipErrorInvalidHandle;
    std::chrono::duration<float, std::milli> elapsed = *end->recorded - *start->recorded;
    *milliseconds =
        the_script().mistimes_copies && start->copies != end->copies ? 1e-6f : elapsed.count();
    return hipSuccess;
}

hipError_t hipMemcpyAsync(void *to, const void *from, size_t bytes, hipMemcpyKind,
                          hipStream_t stream) {
    if (is_foreign(stream)) return hipErrorInvalidHandle;
    std::lock_guard held(card_lock);
    copies++;
    if (bytes) memcpy(to, from, bytes);
    return hipSuccess;
}

hipError_t hipMemsetAsync(void *memory, int value, size_t bytes, hipStream_t) {
    std::lock_guard held(card_lock);
    if (bytes) memset(memory, value, bytes);
    return hipSuccess;
}

void shim_sleep_microsecond() {
    card_ns += 1000;
}

hipError_t shim_launch(dim3 grid, dim3 block, hipStream_t stream,
                       const std::function<void()> &thread, const void *kernel) {
    if (is_foreign(stream)) return hipErrorInvalidHandle;
    std::lock_guard held(card_lock);
    count_launch();
    if (kernarg_in_vram && the_script().vram_kernarg_aborts) abort();
    if (kernarg_in_vram && the_script().vram_kernarg_loses && launches % 20 == 0) return hipSuccess;
    if (!current().lifetime) return hipSuccess;
    uint64_t number = kernel_numbers.emplace(kernel, kernel_numbers.size() + 1).first->second;
    current().lifetime -= number > 1;
    current().launches += number > 1;
    if (the_script().idle || number == the_script().miscompiled) return hipSuccess;
    int selected = current_card; /* the grid poisons all thread-local memory, as its LDS */
    const char *broken = shim::run_grid(grid, block, thread);
    current_card = selected;
    if (!broken) return hipSuccess;
    launch_failure = broken;
    return hipErrorLaunchFailure;
}
