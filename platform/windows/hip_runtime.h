/* What the HIP module needs of the DLL that AMD's driver installs. modules.c finds and checks the
 * DLL; hip_runtime.c binds the module to it. */
#pragma once

/* The best first. Both have the same functions, structs and constants, as far as we use them. */
static const char *const HIP_LIBRARIES[] = {"amdhip64_7.dll", "amdhip64_6.dll"};
enum { HIP_LIBRARY_COUNT = sizeof HIP_LIBRARIES / sizeof *HIP_LIBRARIES };

/* The module does not link if it calls any other. */
#define HIP_FUNCTIONS(X)                                                                           \
    X(__hipPopCallConfiguration)                                                                   \
    X(__hipRegisterFatBinary)                                                                      \
    X(__hipRegisterFunction)                                                                       \
    X(__hipUnregisterFatBinary)                                                                    \
    X(hipDeviceGetPCIBusId)                                                                        \
    X(hipEventCreateWithFlags)                                                                     \
    X(hipEventDestroy)                                                                             \
    X(hipEventElapsedTime)                                                                         \
    X(hipEventQuery)                                                                               \
    X(hipEventRecord)                                                                              \
    X(hipEventSynchronize)                                                                         \
    X(hipFree)                                                                                     \
    X(hipFuncGetAttributes)                                                                        \
    X(hipGetDeviceCount)                                                                           \
    X(hipGetDevicePropertiesR0600)                                                                 \
    X(hipGetErrorString)                                                                           \
    X(hipGetLastError)                                                                             \
    X(hipHostFree)                                                                                 \
    X(hipHostMalloc)                                                                               \
    X(hipHostRegister)                                                                             \
    X(hipHostUnregister)                                                                           \
    X(hipLaunchKernel)                                                                             \
    X(hipMalloc)                                                                                   \
    X(hipMemGetInfo)                                                                               \
    X(hipMemcpyAsync)                                                                              \
    X(hipMemsetAsync)                                                                              \
    X(hipRuntimeGetVersion)                                                                        \
    X(hipSetDevice)                                                                                \
    X(hipStreamCreateWithFlags)                                                                    \
    X(hipStreamDestroy)                                                                            \
    X(hipStreamSynchronize)                                                                        \
    X(hipStreamWaitEvent)
