#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif

__global__ void small_kernel(float *value) {
    *value = sinf(*value);
}

extern "C" void ds4p_backend(float *value) {
    small_kernel<<<1, 1>>>(value);
}
