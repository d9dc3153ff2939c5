/* Sends each operation to its launcher. */
#include "kernels/gpu/launch.h"

device_fault launch_op(const queue &on, const op &work) {
    switch (work.kind) {
    case OP_MATMUL:
        return launch_matmul(on, work);
    case OP_EXPERTS:
        return launch_experts(on, work);
    default:
        return "the GPU backend was given an operation that it does not know";
    }
}
