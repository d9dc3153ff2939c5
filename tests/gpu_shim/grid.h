/* Runs a GPU kernel on the host, with a fiber for each of its threads. */
#pragma once

#include <cstdint>
#include <functional>

struct dim3 {
    uint32_t x, y, z;
    constexpr dim3(uint32_t across = 1, uint32_t down = 1, uint32_t deep = 1)
        : x(across), y(down), z(deep) {}
};

/* Of the running thread. */
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace shim {

/* 32 or 64, from $DS4P_SHIM_WAVE. */
extern const int wave_size;

/* Calls `thread` for every thread of the grid. NULL on success, else the rule that was broken. */
const char *run_grid(dim3 grid, dim3 block, const std::function<void()> &thread);

/* The rest is for the running thread. `line` tells one call in the source from another. */

int lane();
void barrier(int line);

/* Waits for the wave's other lanes, and gives what each brought until this thread's next call. */
const uint64_t *exchange(uint64_t value, int line);

} // namespace shim

/* Notes that the thread has waited for the kernel before it, as each must. */
void shim_await_inputs();
