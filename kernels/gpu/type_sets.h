/* The types that one build of a kernel of decode arithmetic takes. Each set has:
 *
 *   input<UNITS>                 how inputs are staged
 *   with(type, use)              calls use(W()) with the struct of `type`
 *   fill<THREADS>(type, tables)  as fill_tables() */
#pragma once

#include "kernels/gpu/banked_weights.h"
#include "kernels/gpu/vector_rows.h"

/* What most sets have in common. */
struct plain_set {
    template <uint32_t UNITS>
    using input = staged_values<UNITS>;
    static constexpr bool ALL_QUANTISED = true, BANKED = false;

    template <uint32_t THREADS>
    DEVICE void fill(tensor_type, lookup_tables &) {}
};

/* The palette formats have a build to themselves, since the others' has no register to spare. */
template <bool PALETTE>
struct many_types : plain_set {
    static constexpr bool ALL_QUANTISED = PALETTE;

    template <typename Use>
    DEVICE void with(tensor_type type, Use use) {
        if constexpr (PALETTE)
            with_one_palette(type, use);
        else
            with_weights(type, [&](auto weights) {
                if constexpr (!decltype(weights)::ANY_TYPE) use(weights);
            });
    }

    template <uint32_t THREADS>
    DEVICE void fill(tensor_type type, lookup_tables &tables) {
        with(type, [&](auto weights) { fill_tables<decltype(weights), THREADS>(type, tables); });
    }
};

template <typename W>
struct banked_type {
    template <uint32_t UNITS>
    using input = banked_input<W, UNITS>;
    static constexpr bool ALL_QUANTISED = true, BANKED = true;

    template <typename Use>
    DEVICE void with(tensor_type, Use use) {
        use(W());
    }

    template <uint32_t THREADS>
    DEVICE void fill(tensor_type, lookup_tables &) {
        fill_banked_table<W, THREADS>();
    }
};

/* V4's dense weights and its experts' `down`. A launch is some tenths of a microsecond shorter
 * without the other types' code around theirs. */
struct commonest_types : plain_set {
    template <typename Use>
    DEVICE void with(tensor_type type, Use use) {
        if (type == TYPE_Q2_K)
            use(q2_k_weights());
        else
            use(q8_0_weights());
    }
};

struct only_q4_k : plain_set {
    template <typename Use>
    DEVICE void with(tensor_type, Use use) {
        use(q4_k_weights());
    }
};

template <typename... Types>
static bool has_only(const batch &work, Types... types) {
    return std::all_of(work.parts, work.parts + work.count,
                       [&](const batch_part &part) { return ((part.type == types) || ...); });
}
