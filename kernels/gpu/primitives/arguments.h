/* A Radeon leaves a kernel's arguments in host memory. Each line of them that a processor first
 * reads is a round trip over PCIe, and the compiler puts each read beside its use, so the trips
 * would come one after another. Every kernel therefore begins by fetching its lines together, and
 * later reads hit the scalar cache. blockDim and gridDim are hidden arguments in further lines, and
 * are not used. .ci/inspect_kernels.py counts the trips in the machine code.
 *
 * On other cards, all this compiles to nothing. */
#pragma once

#include "kernels/gpu/primitives/vendor.h"

#include <type_traits>
#include <utility>

#if defined(__CUDACC__)
constexpr bool ARGUMENTS_ARE_REMOTE = false;
#else
constexpr bool ARGUMENTS_ARE_REMOTE = true;
#endif

constexpr size_t ARGUMENT_LINE_BYTES = 64;

/* The compiler may put a kernel's other loads among these, and now and then waits for one of them
 * first. Where the inspection finds that, ALONE keeps them out, at the price of two branches. */
enum fetch_company { AMONG_OTHERS, ALONE };

/* Reads the values, which must be the same in all threads, at once and here. */
template <fetch_company COMPANY = AMONG_OTHERS, typename... Values>
DEVICE void read_together([[maybe_unused]] Values... values) {
#if defined(__HIP_DEVICE_COMPILE__)
    auto first_word = [](auto value) {
        uint32_t word;
        static_assert(sizeof value >= sizeof word);
        __builtin_memcpy(&word, &value, sizeof word);
        return word;
    };
    /* A branch that seems to need them, after a step that is no instruction. One step takes them
     * all, or the compiler might wait for some before it loads the rest. Volatile assembly would
     * count as a store, after which the compiler makes no more scalar loads of data. */
    uint32_t never = 0, all[24] = {first_word(values)...};
#define FOUR(i) "s"(all[i]), "s"(all[(i) + 1]), "s"(all[(i) + 2]), "s"(all[(i) + 3])
    asm("" : "+s"(never) : FOUR(0), FOUR(4), FOUR(8), FOUR(12), FOUR(16), FOUR(20));
#undef FOUR
    if constexpr (COMPANY == ALONE)
        if (never) __builtin_amdgcn_endpgm();
    if (never) __builtin_amdgcn_wave_barrier();
#endif
}

template <fetch_company COMPANY, size_t... LINES>
DEVICE void fetch_argument_lines(std::index_sequence<LINES...>) {
#if defined(__HIP_DEVICE_COMPILE__)
    using argument_word = const __attribute__((address_space(4))) uint32_t;
    auto *words = (argument_word *)__builtin_amdgcn_kernarg_segment_ptr();
    if constexpr (sizeof...(LINES) > 1)
        read_together<COMPANY>(words[LINES * ARGUMENT_LINE_BYTES / sizeof *words]...);
#endif
}

/* first ? one : other, for parts of the arguments. On a Radeon that would read from the chosen
 * address, which the inspection cannot follow. */
template <typename Part>
DEVICE std::conditional_t<ARGUMENTS_ARE_REMOTE, Part, const Part &>
either(bool first, const Part &one, const Part &other) {
    if constexpr (ARGUMENTS_ARE_REMOTE) {
        Part chosen = one;
        if (!first) chosen = other;
        return chosen;
    } else {
        return first ? one : other;
    }
}

/* How much of an argument to fetch at the start. */
template <typename Argument>
// NOLINTNEXTLINE(bugprone-sizeof-expression): an argument may be a pointer
constexpr size_t FETCHED_BYTES = sizeof(Argument);

template <typename... Arguments>
static __host__ __device__ constexpr size_t fetched_end() {
    size_t end = 0;
    ((end += -end % alignof(Arguments) + FETCHED_BYTES<Arguments>), ...);
    return end;
}

/* A kernel's first step, given its arguments in order. One that is not fetched whole comes last. */
template <fetch_company COMPANY = AMONG_OTHERS, typename... Arguments>
DEVICE void fetch_arguments(const Arguments &...) {
    constexpr size_t LINES = (fetched_end<Arguments...>() - 1) / ARGUMENT_LINE_BYTES + 1;
    fetch_argument_lines<COMPANY>(std::make_index_sequence<LINES>());
}
