/* Weights as the halves that matrix arithmetic multiplies. See docs/arithmetic.md.
 *
 * A family is a struct for one unit of any of its types, in the fewest registers. load<ALIGNED>()
 * fills an array of them, where places(i) gives each one's unit_place, and halves() expands eight
 * values. */
#pragma once

#include "kernels/gpu/half_inputs.h"
#include "kernels/gpu/tile/halves.h"

#include <type_traits>

constexpr uint32_t UNIT_OCTETS = UNIT_VALUES / OCTET_VALUES;

/* Columns past the last repeat earlier ones, so that no load waits behind a branch. */
struct unit_place {
    const uint8_t *row;
    uint32_t column, cols;

    __device__ __forceinline__ uint32_t unit() const {
        return min(column, cols - 1) / UNIT_VALUES;
    }
    __device__ __forceinline__ uint32_t octet(uint32_t index) const {
        return min(column + index * OCTET_VALUES, cols - 1) / OCTET_VALUES;
    }
};

template <typename W, bool ALIGNED>
constexpr uint32_t ALIGN_OF = ALIGNED ? BEST_ALIGN<W> : LEAST_ALIGN<W>;

/* Calls use(W()) for a type that is known to be in the Family. If any path lacked the call,
 * whatever it sets would stay alive from one pass of a loop to the next. */
template <typename Family, typename Use>
DEVICE void with_member(tensor_type type, Use use) {
    auto checked = [&](auto weights) {
        if constexpr (Family::template HAS<decltype(weights)>)
            use(weights);
        else
            __builtin_unreachable();
    };
    switch (type) {
#define ROW(id, weights)                                                                           \
    case id:                                                                                       \
        return checked(weights());
        WEIGHT_TYPES(ROW)
#undef ROW
#define ROW(NAME, format, block_values, has_minimum)                                               \
    case TYPE_##NAME:                                                                              \
        return checked(ONE_PALETTE_WEIGHTS(NAME, format, block_values, has_minimum)());
        PALETTE_TYPES(ROW)
#undef ROW
    default:
        __builtin_unreachable();
    }
}

struct float_family {
    template <typename W>
    static constexpr bool HAS = !W::QUANTISED;

    half_octet octets[UNIT_OCTETS];

    template <bool ALIGNED, uint32_t COUNT, typename Places>
    DEVICE void load(float_family (&units)[COUNT], tensor_type type, Places places,
                     const lookup_tables &tables) {
        with_member<float_family>(type, [&](auto weights) {
            using W = decltype(weights);
            constexpr uint32_t ALIGN = ALIGN_OF<W, ALIGNED>, BYTES = sizeof(typename W::block);
#pragma unroll
            for (uint32_t k = 0; k < COUNT * UNIT_OCTETS; k++) {
                unit_place at = places(k / UNIT_OCTETS);
                uint32_t index = at.octet(k % UNIT_OCTETS);
                half_octet &to = units[k / UNIT_OCTETS].octets[k % UNIT_OCTETS];
                if (BYTES > sizeof to && k % UNIT_OCTETS == 0) hold_order();
                if constexpr (std::is_same_v<W, f16_weights>)
                    to = read_words<BYTES, ALIGN>(at.row + (size_t)index * BYTES);
                else
                    to = round_to_halves(load_octet<W, ALIGN>(at.row, index, tables).at);
            }
        });
    }

    __device__ __forceinline__ half_octet halves(uint32_t octet) const {
        return octets[octet];
    }
};

DEVICE uint32_t scale_pair(float d, int32_t sub_scale) {
    float scale = GAIN * d * (float)sub_scale;
    return round_pair(scale, scale);
}

/* A unit has only three magnitudes. Scaling those, and then looking them up, saves a third of the
 * instructions of a type whose experts are bound by them. */
struct iq2_xxs_family {
    signed_levels levels;
    uint32_t picks[UNIT_OCTETS];

    template <bool ALIGNED, uint32_t COUNT, typename Places>
    DEVICE void load(iq2_xxs_family (&units)[COUNT], tensor_type, Places places,
                     const lookup_tables &tables) {
        constexpr reader<ALIGN_OF<iq2_xxs_weights, ALIGNED>> READER = {};
#pragma unroll
        for (uint32_t i = 0; i < COUNT; i++) {
            unit_place at = places(i);
            const block_iq2_xxs *block = (const block_iq2_xxs *)at.row + at.unit() / SUPER_UNITS;
            words<2> data = read_words<8>(READER, &block->units[at.unit() % SUPER_UNITS]);
            float d = read_half(READER, &block->scale) * 0.125f;
            uint32_t scale = scale_pair(d, (int32_t)(data[1] >> 28) * 2 + 1);
            units[i].levels.set(fma_pairs(round_pair(8, 25), scale, 0),
                                fma_pairs(round_pair(43, 0), scale, 0));
#pragma unroll
            for (uint32_t e = 0; e < UNIT_OCTETS; e++)
                units[i].picks[e] = look_up_entry(tables.words, data[0], e) |
                                    (spread_seven_signs(data[1] >> 7 * e & 127) & 0x44444444);
        }
    }

    __device__ __forceinline__ half_octet halves(uint32_t octet) const {
        return levels.look_up(picks[octet]);
    }
};

/* Four units of Q2_K lie in the same 32 bytes. In place of the n-th, a lane takes the n-th octet of
 * each, and so loads only eight of the bytes. The inputs must be in SLICED_ORDER. */
struct q2_k_family {
    words<2> codes;
    uint32_t scalings[UNIT_OCTETS]; /* the pair of each octet's scale and offset */

    /* From the pair of the block's d and m, and a byte of sub-scale and sub-minimum in both halves.
     * Under an exponent of 2^10 those two are s and 16 b. */
    DEVICE uint32_t scaling_of(uint32_t block_scales, uint32_t subs) {
        uint32_t gained = fma_pairs((subs & 0x00f0000f) | 0x64006400, round_pair(GAIN, -GAIN / 16),
                                    round_pair(-1024 * GAIN, 1024 * GAIN / 16));
        return fma_pairs(block_scales, gained, 0);
    }

    template <bool ALIGNED, uint32_t COUNT, typename Places>
    DEVICE void load(q2_k_family (&units)[COUNT], tensor_type, Places places,
                     const lookup_tables &) {
        constexpr uint32_t ALIGN = ALIGN_OF<q2_k_weights, ALIGNED>;
#pragma unroll
        for (uint32_t i = 0; i < COUNT; i++) {
            unit_place at = places(i);
            const block_q2_k *block = (const block_q2_k *)at.row + at.unit() / SUPER_UNITS;
            uint32_t u = at.unit() % SUPER_UNITS;
            uint32_t block_scales = read_words<4, ALIGN>(&block->scale)[0];
            words<2> subs = read_words<8, ALIGN>(&block->subs[u / 4 * 8]);
            units[i].codes = read_words<8, ALIGN>(&block->codes[u / 4][u % 4 * 8]);
#pragma unroll
            for (uint32_t k = 0; k < 2; k++) {
                uint32_t own = subs[k] >> u % 4 / 2 * 8;
                units[i].scalings[2 * k] = scaling_of(block_scales, pick_bytes<0x0000>(own, 0));
                units[i].scalings[2 * k + 1] = scaling_of(block_scales, pick_bytes<0x2222>(own, 0));
            }
        }
    }

    /* Under the right exponent, a code is the whole part of a half where it lies. */
    __device__ __forceinline__ half_octet halves(uint32_t octet) const {
        uint32_t mask = 0x00030003 << 2 * octet, exponents = 0x64006400 - octet * 0x08000800;
        half_octet pairs = {{pick_bytes<0x1100>(codes[0], 0), pick_bytes<0x3322>(codes[0], 0),
                             pick_bytes<0x1100>(codes[1], 0), pick_bytes<0x3322>(codes[1], 0)}};
#pragma unroll
        for (uint32_t &pair : pairs.at)
            pair = fma_pairs(subtract_pairs((pair & mask) | exponents, exponents),
                             twice(scalings[octet], 0), twice(scalings[octet], 1));
        return pairs;
    }
};

/* Every other quantised type. */
struct codes_family {
    template <typename W>
    static constexpr bool HAS =
        W::QUANTISED && !std::is_same_v<W, iq2_xxs_weights> && !std::is_same_v<W, q2_k_weights>;

    words<8> raised;
    uint32_t scales[2], offsets[2]; /* a pair for each half of the unit */

    template <bool ALIGNED, uint32_t COUNT, typename Places>
    DEVICE void load(codes_family (&units)[COUNT], tensor_type type, Places places,
                     const lookup_tables &tables) {
        with_member<codes_family>(type, [&](auto weights) {
            using W = decltype(weights);
#pragma unroll
            for (uint32_t i = 0; i < COUNT; i++) {
                unit_place at = places(i);
                packed_unit unit = load_unit<W, ALIGN_OF<W, ALIGNED>>(at.row, at.unit(), tables);
                for (uint32_t k = 0; k < 8; k++) units[i].raised[k] = raise_codes(unit.codes[k]);
                for (uint32_t half = 0; half < 2; half++) {
                    units[i].scales[half] = scale_pair(unit.d, unit.sub_scales[half]);
                    units[i].offsets[half] =
                        W::HAS_MINIMUM ? scale_pair(-unit.m, unit.sub_minimums[half]) : 0;
                }
            }
        });
    }

    __device__ __forceinline__ half_octet halves(uint32_t octet) const {
        return scale_raised_codes(raised[2 * octet], raised[2 * octet + 1], scales[octet / 2],
                                  offsets[octet / 2]);
    }
};

static inline column_order order_of(tensor_type type) {
    return type == TYPE_Q2_K ? SLICED_ORDER : HELD_ORDER;
}

/* As fill_tables(). */
template <uint32_t THREADS>
DEVICE void fill_family_tables(tensor_type type, lookup_tables &tables) {
    if (type == TYPE_IQ2_XXS)
        fill_tables<iq2_xxs_weights, THREADS>(type, tables);
    else if (is_quantised(type) && type != TYPE_Q2_K)
        with_member<codes_family>(
            type, [&](auto weights) { fill_tables<decltype(weights), THREADS>(type, tables); });
}

template <typename Use>
DEVICE void with_family(tensor_type type, Use use) {
    if (type == TYPE_IQ2_XXS)
        use(iq2_xxs_family());
    else if (type == TYPE_Q2_K)
        use(q2_k_family());
    else if (is_quantised(type))
        use(codes_family());
    else
        use(float_family());
}
