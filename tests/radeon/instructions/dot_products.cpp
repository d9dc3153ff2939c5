/* Dot products within a lane, and WMMA across a wave. */
#include "tests/radeon/arithmetic/dot.h"
#include "tests/radeon/instructions/table.h"
#include "tests/radeon/machine/fault.h"

#include <cstring>

namespace radeon {
namespace {

using enum operand_type;

template <bool SIGNED>
i32 byte_of(u32 word, u32 index) {
    return SIGNED ? (i32)(word << (24 - 8 * index)) >> 24 : (i32)(word >> 8 * index & 255);
}

template <bool FIRST_SIGNED, bool SECOND_SIGNED>
struct dot_bytes {
    u32 operator()(u32 a, u32 b, u32 sum) const {
        auto term = [&](u32 i) {
            return byte_of<FIRST_SIGNED>(a, i) * byte_of<SECOND_SIGNED>(b, i);
        };
        return sum + term(0) + term(1) + term(2) + term(3);
    }
};

void dot_bytes_of_either_sign(wave &own, const step &now) {
    constexpr handler FORMS[] = {
        semantics<dot_bytes<false, false>>::vector, semantics<dot_bytes<true, false>>::vector,
        semantics<dot_bytes<false, true>>::vector, semantics<dot_bytes<true, true>>::vector};
    FORMS[now.signed_sources & 3](own, now);
}

template <generation HARDWARE>
struct dot_halves {
    float operator()(u32 a, u32 b, float sum) const {
        float a0 = widen_half(a), b0 = widen_half(b);
        float a1 = widen_half(a >> 16), b1 = widen_half(b >> 16);
        if constexpr (HARDWARE == generation::RDNA4) return rdna4_dot({a0, b0, a1, b1}, {}, sum);
        if constexpr (HARDWARE == generation::RDNA3) return rdna3_dot2(a0, b0, a1, b1, sum);
        /* RDNA2's rounding has not been published. */
        return std::fma(a1, b1, std::fma(a0, b0, sum));
    }
};

void dot_halves_as_the_hardware_does(wave &own, const step &now) {
    constexpr handler FORMS[] = {semantics<dot_halves<generation::RDNA2>>::vector,
                                 semantics<dot_halves<generation::RDNA3>>::vector,
                                 semantics<dot_halves<generation::RDNA4>>::vector};
    FORMS[(size_t)own.hardware](own, now);
}

constexpr u32 TILE = 16, SUM_REGISTERS = 8;

/* By depth, and then by row of the first operand or column of the second. */
using matrix = std::array<std::array<float, TILE>, TILE>;

/* On RDNA3, lanes l and l + 16 both hold all of line l. On RDNA4 they take turns at four depths. */
matrix read_matrix(const wave &own, const operand &from) {
    bool repeated = own.hardware == generation::RDNA3;
    if (from.kind != operand::VECTOR || from.words != (repeated ? 8 : 4) || !from.plain)
        fail("this form of WMMA operand is not known");
    matrix values;
    for (u32 pair = 0; pair < TILE / 2; pair++) {
        const lanes &held = own.vgpr[from.index + (repeated ? pair : pair / 4 * 2 + pair % 2)];
        if (repeated && !std::equal(held.begin(), held.begin() + TILE, held.begin() + TILE))
            fail("a wrong tile layout: lanes 16 to 31 of a WMMA operand differ from lanes 0 to 15");
        const u32 *words = &held[repeated ? 0 : pair / 2 % 2 * TILE];
        for (u32 line = 0; line < TILE; line++) {
            values[(size_t)2 * pair][line] = widen_half(words[line]);
            values[(size_t)2 * pair + 1][line] = widen_half(words[line] >> 16);
        }
    }
    return values;
}

/* sums[row][column]. All rows take each step together, since one step must wait for the last. */
__attribute__((flatten)) void multiply_as_rdna3(const matrix &a, const matrix &b,
                                                matrix &__restrict sums) {
    for (u32 k = 0; k < TILE; k += 2)
        for (u32 i = 0; i < TILE; i++)
#pragma GCC unroll 1
            for (u32 j = 0; j < TILE; j++)
                sums[i][j] = rdna3_dot2(a[k][i], b[k][j], a[k + 1][i], b[k + 1][j], sums[i][j]);
}

__attribute__((flatten)) void multiply_as_rdna4(const matrix &a, const matrix &b,
                                                matrix &__restrict sums) {
    for (u32 k = 0; k < TILE; k += 4)
        for (u32 i = 0; i < TILE; i++)
#pragma GCC unroll 1
            for (u32 j = 0; j < TILE; j++)
                sums[i][j] =
                    rdna4_dot({a[k][i], b[k][j], a[k + 1][i], b[k + 1][j]},
                              {a[k + 2][i], b[k + 2][j], a[k + 3][i], b[k + 3][j]}, sums[i][j]);
}

void multiply_tiles(wave &own, const step &now) {
    if (own.exec() != ALL_LANES) fail("WMMA while some lanes are idle");
    bool rdna3 = own.hardware == generation::RDNA3;
    auto row_of = [&](u32 word, u32 side) { return rdna3 ? 2 * word + side : 8 * side + word; };
    const operand &added = now.operands[3];
    matrix sums;
    lanes room;
    for (u32 word = 0; word < SUM_REGISTERS; word++) {
        const lanes &held = read_word(own, added, added.kind == operand::VECTOR ? word : 0, room);
        for (u32 side = 0; side < 2; side++)
            memcpy(&sums[row_of(word, side)], &held[(size_t)side * TILE], sizeof sums[0]);
    }
    (rdna3 ? multiply_as_rdna3 : multiply_as_rdna4)(read_matrix(own, now.operands[1]),
                                                    read_matrix(own, now.operands[2]), sums);
    for (u32 word = 0; word < SUM_REGISTERS; word++)
        for (u32 side = 0; side < 2; side++)
            memcpy(&own.vgpr[now.operands[0].index + word][(size_t)side * TILE],
                   &sums[row_of(word, side)], sizeof sums[0]);
}

} // namespace

void define_dot_products(table &known) {
    known.vector("v_dot4_i32_i8 v_dot4c_i32_i8", dot_bytes<true, true>());
    known.vector("v_dot4_u32_u8", dot_bytes<false, false>());
    known.add("v_dot4_i32_iu8", {dot_bytes_of_either_sign, {B32, B32, B32, B32}, "neg_lo"});
    known.add("v_dot2_f32_f16 v_dot2acc_f32_f16 v_dot2c_f32_f16",
              {dot_halves_as_the_hardware_does, {B32, B32, B32, B32}});
    known.add("v_wmma_f32_16x16x16_f16", {multiply_tiles, {B32, B32, B32, B32}});
}

} // namespace radeon
