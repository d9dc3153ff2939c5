/* Stands in for libamdhip64. Every call finishes its work before it returns, so streams run one
 * after another in submission order. */
#include "tests/radeon/runtime/card.h"

#include <chrono>
#include <cstring>
#include <hip/hip_runtime_api.h>

using radeon::card;
using std::chrono::steady_clock;

struct ihipStream_t {};

struct ihipEvent_t {
    steady_clock::time_point recorded;
};

namespace {

/* The card, locked until the end of the expression. */
struct locked_card {
    std::lock_guard<std::mutex> held{card::instance().lock};

    card *operator->() const {
        return &card::instance();
    }
};

hipError_t allocated(void *memory, void **result) {
    *result = memory;
    return memory ? hipSuccess : hipErrorOutOfMemory;
}

} // namespace

/* What clang's code calls as a module loads and unloads. */
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {

struct fat_binary {
    uint32_t magic, version;
    const char *bundle;
};

const fat_binary *__hipRegisterFatBinary(const fat_binary *binary) {
    return binary;
}

void __hipRegisterFunction(const fat_binary *binary, const void *handle, char *, const char *name) {
    locked_card()->register_kernel(handle, binary->bundle, name);
}

/* Tables of constants. Only kernels read them. */
void __hipRegisterVar() {}

void __hipUnregisterFatBinary(const fat_binary *) {
    static std::once_flag recorded;
    std::call_once(recorded, [] { locked_card()->record_reach(); });
}

/* For launches written with <<< >>>, which the project does not use. */
hipError_t __hipPopCallConfiguration(dim3 *, dim3 *, size_t *, hipStream_t *) {
    radeon::stop("launch kernels by launch() in kernels/gpu/primitives/launch.h");
}
}
// NOLINTEND(bugprone-reserved-identifier)

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
hipError_t hipGetLastError() {
    return hipSuccess;
}

const char *hipGetErrorString(hipError_t error) {
    switch (error) {
    case hipErrorOutOfMemory:
        return "out of memory";
    case hipErrorInvalidConfiguration:
        return "invalid configuration argument";
    case hipErrorNoBinaryForGpu:
        return "no kernel image is available";
    default:
        return "invalid argument";
    }
}

hipError_t hipRuntimeGetVersion(int *version) {
    *version = HIP_VERSION;
    return hipSuccess;
}

hipError_t hipGetDeviceCount(int *count) {
    *count = 1;
    return hipSuccess;
}

hipError_t hipSetDevice(int index) {
    return index == 0 ? hipSuccess : hipErrorInvalidDevice;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int index) {
    const radeon::card_model &model = card::instance().model;
    *properties = {};
    snprintf(properties->name, sizeof properties->name, "Interpreted Radeon %s", model.name);
    snprintf(properties->gcnArchName, sizeof properties->gcnArchName, "%s", model.target);
    properties->multiProcessorCount = model.processors;
    properties->totalGlobalMem = card::VRAM_BYTES;
    return hipSetDevice(index);
}

hipError_t hipDeviceGetPCIBusId(char *address, int size, int index) {
    snprintf(address, size, "ffff:00:00.0");
    return hipSetDevice(index);
}

hipError_t hipMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    *free_bytes = locked_card()->free_bytes();
    *total_bytes = card::VRAM_BYTES;
    return hipSuccess;
}

hipError_t hipMalloc(void **memory, size_t bytes) {
    return allocated(locked_card()->allocate_vram(bytes), memory);
}

hipError_t hipHostMalloc(void **memory, size_t bytes, unsigned) {
    return allocated(locked_card()->allocate_shared(bytes), memory);
}

hipError_t hipFree(void *memory) {
    return locked_card()->release(memory) ? hipSuccess : hipErrorInvalidValue;
}

hipError_t hipHostFree(void *memory) {
    return hipFree(memory);
}

/* Pinned pages are for copies only, so kernels are not shown them. */
hipError_t hipHostRegister(void *, size_t, unsigned) {
    return hipSuccess;
}

hipError_t hipHostUnregister(void *) {
    return hipSuccess;
}

hipError_t hipMemcpyAsync(void *to, const void *from, size_t bytes, hipMemcpyKind kind,
                          hipStream_t) {
    if (bytes == 0) return hipSuccess;
    locked_card own;
    if (kind != hipMemcpyDeviceToHost) to = own->contents_of_vram(to, bytes, radeon::access::WRITE);
    if (kind != hipMemcpyHostToDevice)
        from = own->contents_of_vram(from, bytes, radeon::access::READ);
    memmove(to, from, bytes);
    return hipSuccess;
}

hipError_t hipMemsetAsync(void *memory, int value, size_t bytes, hipStream_t) {
    if (bytes)
        memset(locked_card()->contents_of_vram(memory, bytes, radeon::access::WRITE), value, bytes);
    return hipSuccess;
}

hipError_t hipFuncGetAttributes(hipFuncAttributes *attributes, const void *handle) {
    *attributes = {};
    return locked_card()->has_code_for(handle) ? hipSuccess : hipErrorNoBinaryForGpu;
}

hipError_t hipLaunchKernel(const void *handle, dim3 grid, dim3 block, void **arguments,
                           size_t dynamic_lds_bytes, hipStream_t) {
    if (dynamic_lds_bytes) radeon::stop("dynamic shared memory is not known");
    locked_card own;
    if (!own->has_code_for(handle)) return hipErrorNoBinaryForGpu;
    bool ran = own->run(handle, {grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, arguments);
    return ran ? hipSuccess : hipErrorInvalidConfiguration;
}

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned) {
    *stream = new ihipStream_t;
    return hipSuccess;
}

hipError_t hipStreamDestroy(hipStream_t stream) {
    delete stream;
    return hipSuccess;
}

hipError_t hipStreamSynchronize(hipStream_t) {
    return hipSuccess;
}

hipError_t hipStreamWaitEvent(hipStream_t, hipEvent_t, unsigned) {
    return hipSuccess;
}

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned) {
    *event = new ihipEvent_t;
    return hipSuccess;
}

hipError_t hipEventDestroy(hipEvent_t event) {
    delete event;
    return hipSuccess;
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t) {
    locked_card own;
    event->recorded = steady_clock::now();
    return hipSuccess;
}

hipError_t hipEventQuery(hipEvent_t) {
    return hipSuccess;
}

hipError_t hipEventSynchronize(hipEvent_t) {
    return hipSuccess;
}

hipError_t hipEventElapsedTime(float *milliseconds, hipEvent_t start, hipEvent_t end) {
    locked_card own;
    *milliseconds =
        std::chrono::duration<float, std::milli>(end->recorded - start->recorded).count();
    return hipSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
