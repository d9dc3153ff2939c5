/* One pretend card, whose memory is the host's heap.
 *
 * Invariants:
 *  (1) `card_lock` is held while anything runs on the card, and guards the state below it.
 *  (2) `used_bytes` is the sum of `allocations`, and at most CARD_BYTES.
 *  (3) New memory holds NaNs. */
#include "hip/hip_runtime_api.h"

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <optional>
#include <unordered_map>

using std::chrono::steady_clock;

struct shim_stream {};

struct shim_event {
    bool timed;
    std::optional<steady_clock::time_point> recorded;
};

namespace {

constexpr size_t CARD_BYTES = size_t{4} << 30, ALIGNMENT = 256;
constexpr int PROCESSORS = 4;

std::mutex card_lock;
std::unordered_map<void *, size_t> allocations;
size_t used_bytes;
const char *launch_failure;

hipError_t allocate(void **memory, size_t bytes) {
    if (posix_memalign(memory, ALIGNMENT, bytes) != 0) return hipErrorOutOfMemory;
    memset(*memory, 0xff, bytes);
    return hipSuccess;
}

} // namespace

hipError_t hipGetLastError() {
    return hipSuccess;
}

const char *hipGetErrorString(hipError_t status) {
    std::lock_guard held(card_lock);
    if (status == hipErrorLaunchFailure) return launch_failure;
    return status == hipErrorOutOfMemory ? "out of memory" : "invalid argument";
}

hipError_t hipGetDeviceCount(int *count) {
    *count = 1;
    return hipSuccess;
}

hipError_t hipSetDevice(int device) {
    return device == 0 ? hipSuccess : hipErrorInvalidDevice;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device) {
    *properties = {"", DS4P_GPU_TARGETS, CARD_BYTES, PROCESSORS, 0};
    snprintf(properties->name, sizeof properties->name, "Host shim, wave %d", shim::wave_size);
    return hipSetDevice(device);
}

hipError_t hipDeviceGetPCIBusId(char *address, int, int device) {
    *address = '\0';
    return hipSetDevice(device);
}

hipError_t hipFuncGetAttributes(hipFuncAttributes *, const void *) {
    return hipSuccess;
}

hipError_t hipMemGetInfo(size_t *available, size_t *total) {
    std::lock_guard held(card_lock);
    *available = CARD_BYTES - used_bytes;
    *total = CARD_BYTES;
    return hipSuccess;
}

hipError_t hipMalloc(void **memory, size_t bytes) {
    std::lock_guard held(card_lock);
    if (bytes > CARD_BYTES - used_bytes || allocate(memory, bytes) != hipSuccess)
        return hipErrorOutOfMemory;
    allocations[*memory] = bytes;
    used_bytes += bytes;
    return hipSuccess;
}

hipError_t hipFree(void *memory) {
    std::lock_guard held(card_lock);
    used_bytes -= allocations.at(memory);
    allocations.erase(memory);
    free(memory);
    return hipSuccess;
}

hipError_t hipHostMalloc(void **memory, size_t bytes, unsigned) {
    return allocate(memory, bytes);
}

hipError_t hipHostFree(void *memory) {
    free(memory);
    return hipSuccess;
}

hipError_t hipHostRegister(void *, size_t, unsigned) {
    return hipSuccess;
}

hipError_t hipHostUnregister(void *) {
    return hipSuccess;
}

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned) {
    *stream = new shim_stream;
    return hipSuccess;
}

hipError_t hipStreamDestroy(hipStream_t stream) {
    delete stream;
    return hipSuccess;
}

hipError_t hipStreamWaitEvent(hipStream_t, hipEvent_t event, unsigned) {
    return hipEventQuery(event);
}

hipError_t hipStreamSynchronize(hipStream_t) {
    return hipSuccess;
}

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags) {
    *event = new shim_event{!(flags & hipEventDisableTiming), {}};
    return hipSuccess;
}

hipError_t hipEventDestroy(hipEvent_t event) {
    delete event;
    return hipSuccess;
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t) {
    std::lock_guard held(card_lock);
    event->recorded = steady_clock::now();
    return hipSuccess;
}

hipError_t hipEventQuery(hipEvent_t event) {
    return event ? hipSuccess : hipErrorInvalidHandle;
}

hipError_t hipEventSynchronize(hipEvent_t event) {
    return hipEventQuery(event);
}

hipError_t hipEventElapsedTime(float *milliseconds, hipEvent_t start, hipEvent_t end) {
    std::lock_guard held(card_lock);
    if (!start->timed || !end->timed || !start->recorded || !end->recorded)
        return hipErrorInvalidHandle;
    std::chrono::duration<float, std::milli> elapsed = *end->recorded - *start->recorded;
    *milliseconds = elapsed.count();
    return hipSuccess;
}

hipError_t hipMemcpyAsync(void *to, const void *from, size_t bytes, hipMemcpyKind, hipStream_t) {
    std::lock_guard held(card_lock);
    if (bytes) memcpy(to, from, bytes);
    return hipSuccess;
}

hipError_t hipMemsetAsync(void *memory, int value, size_t bytes, hipStream_t) {
    std::lock_guard held(card_lock);
    if (bytes) memset(memory, value, bytes);
    return hipSuccess;
}

hipError_t shim_launch(dim3 grid, dim3 block, hipStream_t, const std::function<void()> &thread) {
    std::lock_guard held(card_lock);
    const char *broken = shim::run_grid(grid, block, thread);
    if (!broken) return hipSuccess;
    launch_failure = broken;
    return hipErrorLaunchFailure;
}
