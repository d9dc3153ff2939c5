/* Needs the C++ library, the vendor's headers, its device libraries and its runtime. */
#include <cmath>

#ifdef __HIP__
#include <hip/hip_runtime.h>
#if HIP_VERSION_MAJOR != MAJOR || HIP_VERSION_MINOR != MINOR
#error "The HIP headers of another ROCm come first. Look at CPATH and CMAKE_HIP_FLAGS."
#endif
#endif

__global__ void probe_kernel(float *value) {
    *value = sinf(*value);
}

int main() {
    probe_kernel<<<1, 1>>>(nullptr);
}
