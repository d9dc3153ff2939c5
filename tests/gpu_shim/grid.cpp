/* Blocks run one at a time. Within a block, each wave runs as far as the next barrier before
 * another starts, and the order of blocks, waves and lanes turns round for half of the launches,
 * so that code which lacks a barrier tends to read what has not been written.
 *
 * Invariants:
 *  (1) One grid runs at a time; the caller of run_grid() sees to it.
 *  (2) Lanes exchange values only when every live lane of their group of 32 is at the same line.
 *  (3) A barrier opens only when every live thread of the block is at the same line.
 *  (4) Shared memory holds NaNs when a grid starts. */
#include "tests/gpu_shim/grid.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <link.h>
#include <utility>

dim3 threadIdx, blockIdx, blockDim, gridDim;

/* Saves the registers and stack pointer in `from` and resumes `to`. swapcontext() would make a
 * system call each time. */
extern "C" void shim_switch(void **from, void *to);
asm(R"(
    .pushsection .text
    .type shim_switch, @function
shim_switch:
    .irp r, rbp, rbx, r12, r13, r14, r15
    push %\r
    .endr
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    .irp r, r15, r14, r13, r12, rbx, rbp
    pop %\r
    .endr
    ret
    .popsection
)");

namespace shim {
namespace {

constexpr int MAX_THREADS = 1024, GROUP = 32, SAVED_REGISTERS = 6;
/* The odd size keeps the tops of the stacks in different cache sets. */
constexpr int STACK_WORDS = 16384 + 72;
constexpr uint64_t POISON = ~uint64_t{0};

enum class state { READY, AT_EXCHANGE, AT_BARRIER, DONE };

struct fiber {
    void *stack_pointer;
    dim3 index;
    state now;
    int line;
    uint64_t offered;
    bool awaited;
};

alignas(64) void *stacks[MAX_THREADS][STACK_WORDS];
fiber fibers[MAX_THREADS];
fiber *running;
void *scheduler;
struct {
    fiber *lanes;
    int count, step;
} turns; /* of the wave that is running */
uint64_t exchanged[2 * GROUP];
const std::function<void()> *thread_body;
bool backwards; /* for this launch */
uint32_t launches;

int in_turn(int step, int count) {
    return backwards ? count - 1 - step : step;
}

/* To the wave's next lane that is ready, or after the last to the scheduler. From lane to lane, the
 * processor predicts the returns, since both wait in the same calls. */
void pass_turn(void **from) {
    while (turns.step < turns.count) {
        running = &turns.lanes[in_turn(turns.step++, turns.count)];
        if (running->now != state::READY) continue;
        threadIdx = running->index;
        return shim_switch(from, running->stack_pointer);
    }
    if (from != &scheduler) shim_switch(from, scheduler);
}

void suspend(state why, int line) {
    running->now = why;
    running->line = line;
    pass_turn(&running->stack_pointer);
}

void fiber_main() {
    (*thread_body)();
    suspend(state::DONE, 0);
}

void start_fiber(uint32_t id) {
    /* As if fiber_main had been called, and then suspended at once. */
    void **top = stacks[id] + STACK_WORDS;
    top[-1] = nullptr;
    top[-2] = reinterpret_cast<void *>(fiber_main);
    dim3 index(id % blockDim.x, id / blockDim.x % blockDim.y, id / blockDim.x / blockDim.y);
    fibers[id] = {top - 2 - SAVED_REGISTERS, index, state::READY, 0, POISON, false};
}

/* Wakes the fibers that wait for `what`. False if another live one is elsewhere. */
bool release(fiber *first, int count, state what, bool *woke) {
    fiber *end = first + count;
    fiber *found = std::find_if(first, end, [&](const fiber &f) { return f.now == what; });
    if (found == end) return true;
    for (fiber *f = first; f < end; f++) {
        if (f->now == state::DONE) continue;
        if (f->now != what || f->line != found->line) return false;
        f->now = state::READY;
    }
    *woke = true;
    return true;
}

/* Runs a wave until each lane is at a barrier or done. False if its lanes part ways. */
bool run_wave(fiber *lanes, int count) {
    for (bool woke = true; woke;) {
        turns = {lanes, count, 0};
        pass_turn(&scheduler);
        for (int i = 0; i < count; i++) exchanged[i] = std::exchange(lanes[i].offered, POISON);
        woke = false;
        for (int i = 0; i < count; i += GROUP)
            if (!release(lanes + i, std::min(GROUP, count - i), state::AT_EXCHANGE, &woke))
                return false;
    }
    return true;
}

const char *run_block(int threads) {
    for (int id = 0; id < threads; id++) start_fiber(id);
    int waves = (threads + wave_size - 1) / wave_size;
    for (bool woke = true; woke;) {
        for (int step = 0; step < waves; step++) {
            int first = in_turn(step, waves) * wave_size;
            if (!run_wave(fibers + first, std::min(wave_size, threads - first)))
                return "only some lanes of a wave reached a shuffle";
        }
        woke = false;
        if (!release(fibers, threads, state::AT_BARRIER, &woke))
            return "threads wait at different barriers";
    }
    bool awaited = std::all_of(fibers, fibers + threads, [](const fiber &f) { return f.awaited; });
    return awaited ? nullptr : "a thread never called await_inputs()";
}

/* __shared__ variables are this module's thread-local storage, which is how they can be found. */
void poison_shared_memory() {
    static thread_local volatile char landmark;
    landmark = 0;
    auto poison = [](dl_phdr_info *module, size_t, void *inside) {
        auto start = reinterpret_cast<uintptr_t>(module->dlpi_tls_data);
        for (int i = 0; i < module->dlpi_phnum; i++) {
            const auto &segment = module->dlpi_phdr[i];
            if (segment.p_type == PT_TLS &&
                reinterpret_cast<uintptr_t>(inside) - start < segment.p_memsz)
                memset(module->dlpi_tls_data, 0xff, segment.p_memsz);
        }
        return 0;
    };
    dl_iterate_phdr(poison, const_cast<char *>(&landmark));
}

const char *run_blocks() {
    uint32_t threads = blockDim.x * blockDim.y * blockDim.z;
    int blocks = static_cast<int>(gridDim.x * gridDim.y * gridDim.z);
    if (threads == 0 || threads > MAX_THREADS || blocks <= 0 || gridDim.y > UINT16_MAX ||
        gridDim.z > UINT16_MAX)
        return "no GPU accepts a launch of this shape";
    poison_shared_memory();
    /* The parity of the count's bits has no period for a sequence of kernels to fall in with. */
    backwards = __builtin_parity(launches++);
    for (int step = 0; step < blocks; step++) {
        uint32_t id = in_turn(step, blocks);
        blockIdx = dim3(id % gridDim.x, id / gridDim.x % gridDim.y, id / gridDim.x / gridDim.y);
        if (const char *broken = run_block(static_cast<int>(threads))) return broken;
    }
    return nullptr;
}

int chosen_wave_size() {
    const char *setting = getenv("DS4P_SHIM_WAVE");
    return setting && strcmp(setting, "64") == 0 ? 64 : 32;
}

} // namespace

const int wave_size = chosen_wave_size();

const char *run_grid(dim3 grid, dim3 block, const std::function<void()> &thread) {
    gridDim = grid;
    blockDim = block;
    thread_body = &thread;
    const char *broken = run_blocks();
    thread_body = nullptr;
    return broken;
}

int lane() {
    return static_cast<int>(running - fibers) & (wave_size - 1);
}

void barrier(int line) {
    suspend(state::AT_BARRIER, line);
}

const uint64_t *exchange(uint64_t value, int line) {
    running->offered = value;
    suspend(state::AT_EXCHANGE, line);
    return exchanged;
}

} // namespace shim

void shim_await_inputs() {
    shim::running->awaited = true;
}
