/* Lets the last of some blocks finish what they began together, which saves a launch. No block
 * waits for another, so they may run in any order, or one at a time. */
#pragma once

#include "kernels/gpu/primitives/launch.h"

/* Each of `blocks` blocks calls this with all its threads. True in one block, which then sees what
 * the others wrote before their calls. `counter` is one of the queue's, and is zero again after. */
DEVICE bool arrives_last(uint32_t *counter, uint32_t blocks) {
    __shared__ uint32_t earlier;
    __syncthreads();
    if (threadIdx.x == 0) {
        earlier = count_in_order(counter);
        if (earlier == blocks - 1) *counter = 0;
    }
    __syncthreads();
    return earlier == blocks - 1;
}

/* The whole block calls this. Once the host sees that `flag`, in shared memory, is zero, it sees
 * what the block wrote before the call. */
DEVICE void tell_host(uint32_t *flag) {
    __syncthreads();
    if (threadIdx.x > 0) return;
    release_to_host();
    *flag = 0;
}
