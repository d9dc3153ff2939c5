/* Sends each operation to its launcher. */
#include "kernels/gpu/launch.h"

device_fault launch_op(const queue &, const op &work) {
    switch (work.kind) {
    default:
        return "the GPU backend was given an operation that it does not know";
    }
}
