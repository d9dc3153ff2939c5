/* The part of HIP's host interface that kernels/gpu/ uses. Every call finishes its work before it
 * returns, so streams run one after another in submission order. */
#pragma once

#include "tests/gpu_shim/grid.h"

#include <cstddef>

enum [[nodiscard]] hipError_t {
    hipSuccess,
    hipErrorInsufficientDriver,
    hipErrorInvalidDevice,
    hipErrorInvalidDeviceFunction,
    hipErrorInvalidHandle,
    hipErrorInvalidValue,
    hipErrorLaunchFailure,
    hipErrorNoBinaryForGpu,
    hipErrorNoDevice,
    hipErrorNotReady,
    hipErrorOutOfMemory,
};

enum hipMemcpyKind { hipMemcpyHostToDevice, hipMemcpyDeviceToHost, hipMemcpyDeviceToDevice };

constexpr unsigned hipEventDefault = 0, hipEventDisableTiming = 2, hipStreamNonBlocking = 1,
                   hipHostMallocPortable = 1, hipHostMallocMapped = 2, hipHostMallocCoherent = 4,
                   hipHostRegisterPortable = 1;

using hipStream_t = struct shim_stream *;
using hipEvent_t = struct shim_event *;

struct hipDeviceProp_t {
    char name[256], gcnArchName[256];
    size_t totalGlobalMem;
    int multiProcessorCount, integrated;
};

struct hipFuncAttributes {};

hipError_t hipGetLastError();
const char *hipGetErrorString(hipError_t status);

hipError_t hipRuntimeGetVersion(int *version);
hipError_t hipGetDeviceCount(int *count);
hipError_t hipSetDevice(int device);
hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device);
hipError_t hipDeviceGetPCIBusId(char *address, int size, int device);
hipError_t hipFuncGetAttributes(hipFuncAttributes *attributes, const void *kernel);

hipError_t hipMemGetInfo(size_t *available, size_t *total);
hipError_t hipMalloc(void **memory, size_t bytes);
hipError_t hipFree(void *memory);
hipError_t hipHostMalloc(void **memory, size_t bytes, unsigned flags);
hipError_t hipHostFree(void *memory);
hipError_t hipHostRegister(void *memory, size_t bytes, unsigned flags);
hipError_t hipHostUnregister(void *memory);

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags);
hipError_t hipStreamDestroy(hipStream_t stream);
hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags);
hipError_t hipStreamSynchronize(hipStream_t stream);

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags);
hipError_t hipEventDestroy(hipEvent_t event);
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream);
hipError_t hipEventQuery(hipEvent_t event);
hipError_t hipEventSynchronize(hipEvent_t event);
hipError_t hipEventElapsedTime(float *milliseconds, hipEvent_t start, hipEvent_t end);

hipError_t hipMemcpyAsync(void *to, const void *from, size_t bytes, hipMemcpyKind, hipStream_t);
hipError_t hipMemsetAsync(void *memory, int value, size_t bytes, hipStream_t);

/* In place of hipLaunchKernel(), whose untyped arguments only a HIP compiler can unpack. */
hipError_t shim_launch(dim3 grid, dim3 block, hipStream_t, const std::function<void()> &thread,
                       const void *kernel = nullptr);
