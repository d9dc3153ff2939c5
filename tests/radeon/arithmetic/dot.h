/* Sums of products of halves, as Radeons round them. Factors are halves, already widened.
 *
 * Neither generation is IEEE. Both cut each term to whole units of a common grid, add the integers,
 * and round the total to nearest even. AMD fitted these rules to a W7900 and an R9700:
 * https://github.com/ROCm/rocm-systems/issues/12056. A NaN's payload is not followed. */
#pragma once

#include "tests/radeon/arithmetic/bits.h"

#include <algorithm>

namespace radeon {

/* Finer than the grid of any product but zero. */
constexpr int32_t NO_GRID = -100;
/* Bits that the grid keeps below the leading one of the sum. */
constexpr int32_t SUM_BITS = 26;

/* The exponent of the unit that a product asks for. */
inline int32_t product_grid(float a, float b) {
    int32_t grid = std::max(exponent_of(a), -14) + std::max(exponent_of(b), -14) - 24;
    return a * b == 0 ? NO_GRID : grid;
}

/* One step of v_dot2_f32_f16 and of WMMA on gfx11. A term whose sign is not that of `sum` counts
 * one unit too low, even if it is zero. */
inline float rdna3_dot2(float a0, float b0, float a1, float b1, float sum) {
    float first = a0 * b0, second = a1 * b1, plain = sum + first + second;
    bool finite = std::fabs(plain) < INFINITY;
    int32_t products = std::max(product_grid(a0, b0), product_grid(a1, b1));
    int32_t grid = std::max(products, exponent_of(sum) - SUM_BITS);
    uint32_t sign = cast_bits<uint32_t>(sum) & SIGN_BIT;
    auto units = [&](float term) {
        auto whole = (int32_t)(finite ? std::fabs(term) * power_of_two(-grid) : 0.0f);
        return whole ^ ((int32_t)(cast_bits<uint32_t>(term) ^ sign) >> 31);
    };
    int32_t total = units(sum) + units(first) + units(second);
    float rounded = (float)(sign ? -total : total) * power_of_two(grid);
    return !finite ? plain : products == NO_GRID ? flush_denormal(sum) + 0.0f : rounded;
}

/* Two products, each floored to the coarser of their grids. */
struct rdna4_pair {
    float plain;
    int32_t grid, units;

    rdna4_pair() : plain(0), grid(NO_GRID), units(0) {}

    rdna4_pair(float a0, float b0, float a1, float b1)
        : plain(a0 * b0 + a1 * b1), grid(std::max(product_grid(a0, b0), product_grid(a1, b1))) {
        float scale = power_of_two(-grid);
        bool finite = std::fabs(plain) < INFINITY;
        units = (int32_t)std::floor(finite ? a0 * b0 * scale : 0.0f) +
                (int32_t)std::floor(finite ? a1 * b1 * scale : 0.0f);
    }

    int32_t floored_to(int32_t coarser) const {
        return units >> std::min(coarser - grid, 31);
    }
};

/* One step on gfx12: two pairs for WMMA, and one for v_dot2_f32_f16. A sum of less than a unit is
 * dropped, whatever its sign. */
inline float rdna4_dot(rdna4_pair first, rdna4_pair second, float sum) {
    float plain = sum + first.plain + second.plain;
    bool finite = std::fabs(plain) < INFINITY;
    int32_t products = std::max(first.grid, second.grid);
    int32_t grid = std::max(products, exponent_of(sum) - SUM_BITS);
    float own = sum * power_of_two(-grid);
    int32_t total = (int32_t)std::floor((finite & (std::fabs(own) >= 1)) ? own : 0.0f) +
                    first.floored_to(grid) + second.floored_to(grid);
    float rounded = (float)total * power_of_two(grid);
    return !finite ? plain : products == NO_GRID ? sum + 0.0f : rounded;
}

} // namespace radeon
