#include "tests/radeon/arithmetic/alu.h"
#include "tests/radeon/instructions/table.h"

#include <algorithm>

namespace radeon {
namespace {

using std::max;
using std::min;

flagged<u32> add(u32 a, u32 b, bool carry) {
    u32 partial = a + b, sum = partial + carry;
    return {sum, (bool)((partial < a) | (sum < partial))};
}

flagged<u32> subtract(u32 a, u32 b, bool borrow) {
    return {a - b - borrow, (bool)((a < b) | (a - b < borrow))};
}

u32 low24(u32 a) {
    return a & 0xffffff;
}

u32 signed24(u32 a) {
    return (u32)((i32)(a << 8) >> 8);
}

template <typename T>
T median(T a, T b, T c) {
    return max(min(a, b), min(max(a, b), c));
}

/* Selectors 0 to 7 take a byte, 8 to 11 spread the sign of an odd one, and the rest are constants.
 */
u32 select_byte(u32 high, u32 low, u32 selector) {
    u32 byte = selector < 8 ? selector : (2 * selector + 1) % 8;
    u32 found = (byte < 4 ? low : high) >> byte % 4 * 8 & 255;
    return selector < 8 ? found : selector < 12 ? (found >> 7) * 255 : selector == 12 ? 0 : 255;
}

u32 permute_bytes(u32 high, u32 low, u32 selectors) {
    return select_byte(high, low, selectors & 255) |
           select_byte(high, low, selectors >> 8 & 255) << 8 |
           select_byte(high, low, selectors >> 16 & 255) << 16 |
           select_byte(high, low, selectors >> 24) << 24;
}

void define_sums(table &known) {
    known.vector("v_add_nc_u32", [](u32 a, u32 b) { return a + b; });
    known.vector("v_sub_nc_u32", [](u32 a, u32 b) { return a - b; });
    known.vector("v_subrev_nc_u32", [](u32 a, u32 b) { return b - a; });
    known.vector("v_add_nc_u32:clamp", [](u32 a, u32 b) { return a + min(b, ~a); });
    known.vector("v_sub_nc_u32:clamp", [](u32 a, u32 b) { return a - min(a, b); });
    known.vector("v_add3_u32", [](u32 a, u32 b, u32 c) { return a + b + c; });
    known.vector("v_xad_u32", [](u32 a, u32 b, u32 c) { return (a ^ b) + c; });
    known.vector("v_lshl_add_u32", [](u32 a, u32 n, u32 c) { return (a << n % 32) + c; });
    known.vector("v_add_lshl_u32", [](u32 a, u32 b, u32 n) { return (a + b) << n % 32; });
    known.vector("v_add_co_u32", [](u32 a, u32 b) { return add(a, b, false); });
    known.vector("v_sub_co_u32", [](u32 a, u32 b) { return subtract(a, b, false); });
    known.vector("v_subrev_co_u32", [](u32 a, u32 b) { return subtract(b, a, false); });
    known.vector("v_add_co_ci_u32", [](u32 a, u32 b, bool c) { return add(a, b, c); });
    known.vector("v_sub_co_ci_u32", [](u32 a, u32 b, bool c) { return subtract(a, b, c); });
    known.vector("v_subrev_co_ci_u32", [](u32 a, u32 b, bool c) { return subtract(b, a, c); });
}

void define_products(table &known) {
    known.vector("v_mul_lo_u32", [](u32 a, u32 b) { return a * b; });
    known.vector("v_mul_hi_u32", [](u32 a, u32 b) { return (u32)((u64)a * b >> 32); });
    known.vector("v_mul_hi_i32", [](i32 a, i32 b) { return (i32)((i64)a * b >> 32); });
    known.vector("v_mul_u32_u24", [](u32 a, u32 b) { return low24(a) * low24(b); });
    known.vector("v_mul_i32_i24", [](u32 a, u32 b) { return signed24(a) * signed24(b); });
    known.vector("v_mul_hi_u32_u24",
                 [](u32 a, u32 b) { return (u32)((u64)low24(a) * low24(b) >> 32); });
    known.vector("v_mad_u32_u24", [](u32 a, u32 b, u32 c) { return low24(a) * low24(b) + c; });
    known.vector("v_mad_i32_i24",
                 [](u32 a, u32 b, u32 c) { return signed24(a) * signed24(b) + c; });
    known.vector("v_mad_u32_u16", [](u16 a, u16 b, u32 c) { return (u32)a * b + c; });
    known.vector("v_mad_i32_i16", [](i16 a, i16 b, u32 c) { return (u32)(a * b) + c; });
    known.vector("v_mad_u64_u32 v_mad_co_u64_u32", [](u32 a, u32 b, u64 c) {
        u64 sum = (u64)a * b + c;
        return flagged<u64>{sum, sum < c};
    });
}

void define_choices(table &known) {
    known.vector("v_mov_b32", [](u32 a) { return a; });
    known.vector("v_cndmask_b32", [](u32 a, u32 b, bool second) { return second ? b : a; });
    known.vector("v_min_u32", [](u32 a, u32 b) { return min(a, b); });
    known.vector("v_max_u32", [](u32 a, u32 b) { return max(a, b); });
    known.vector("v_min_i32", [](i32 a, i32 b) { return min(a, b); });
    known.vector("v_max_i32", [](i32 a, i32 b) { return max(a, b); });
    known.vector("v_min3_u32", [](u32 a, u32 b, u32 c) { return min(min(a, b), c); });
    known.vector("v_max3_u32", [](u32 a, u32 b, u32 c) { return max(max(a, b), c); });
    known.vector("v_med3_u32", [](u32 a, u32 b, u32 c) { return median(a, b, c); });
    known.vector("v_med3_i32", [](i32 a, i32 b, i32 c) { return median(a, b, c); });
}

void define_bits(table &known) {
    known.vector("v_not_b32", [](u32 a) { return ~a; });
    known.vector("v_and_b32", [](u32 a, u32 b) { return a & b; });
    known.vector("v_or_b32", [](u32 a, u32 b) { return a | b; });
    known.vector("v_xor_b32", [](u32 a, u32 b) { return a ^ b; });
    known.vector("v_xnor_b32", [](u32 a, u32 b) { return ~(a ^ b); });
    known.vector("v_or3_b32", [](u32 a, u32 b, u32 c) { return a | b | c; });
    known.vector("v_xor3_b32", [](u32 a, u32 b, u32 c) { return a ^ b ^ c; });
    known.vector("v_and_or_b32", [](u32 a, u32 b, u32 c) { return (a & b) | c; });
    known.vector("v_lshl_or_b32", [](u32 a, u32 n, u32 c) { return a << n % 32 | c; });
    known.vector("v_lshlrev_b32", [](u32 n, u32 a) { return a << n % 32; });
    known.vector("v_lshrrev_b32", [](u32 n, u32 a) { return a >> n % 32; });
    known.vector("v_ashrrev_i32", [](u32 n, i32 a) { return a >> n % 32; });
    known.vector("v_lshlrev_b64", [](u32 n, u64 a) { return a << n % 64; });
    known.vector("v_lshrrev_b64", [](u32 n, u64 a) { return a >> n % 64; });
    known.vector("v_ashrrev_i64", [](u32 n, i64 a) { return a >> n % 64; });
    known.vector("v_alignbit_b32",
                 [](u32 high, u32 low, u32 n) { return (u32)(((u64)high << 32 | low) >> n % 32); });
    known.vector("v_bfe_u32", [](u32 a, u32 at, u32 n) { return bit_field(a, at % 32, n % 32); });
    known.vector("v_bfe_i32", [](i32 a, u32 at, u32 n) { return bit_field(a, at % 32, n % 32); });
    known.vector("v_bfi_b32", [](u32 mask, u32 a, u32 b) { return (mask & a) | (~mask & b); });
    known.vector("v_bfrev_b32", [](u32 a) { return reverse_bits(a); });
    known.vector("v_bcnt_u32_b32", [](u32 a, u32 b) { return std::popcount(a) + b; });
    known.vector("v_clz_i32_u32 v_ffbh_u32", [](u32 a) { return leading_zeros(a); });
    known.vector("v_ctz_i32_b32 v_ffbl_b32", [](u32 a) { return trailing_zeros(a); });
    known.vector("v_perm_b32", [](u32 a, u32 b, u32 c) { return permute_bytes(a, b, c); });
}

/* The second spellings are those that follow v_pk_. */
void define_16_bits(table &known) {
    known.vector("v_mov_b16", [](u16 a) { return a; });
    known.vector("v_cndmask_b16", [](u16 a, u16 b, bool second) { return second ? b : a; });
    known.vector("v_cvt_u32_u16", [](u16 a) { return (u32)a; });
    known.vector("v_cvt_i32_i16", [](i16 a) { return (i32)a; });
    known.vector("v_not_b16", [](u16 a) { return (u16)~a; });
    known.vector("v_and_b16", [](u16 a, u16 b) { return (u16)(a & b); });
    known.vector("v_or_b16", [](u16 a, u16 b) { return (u16)(a | b); });
    known.vector("v_xor_b16", [](u16 a, u16 b) { return (u16)(a ^ b); });
    known.vector("v_add_nc_u16 v_add_u16", [](u16 a, u16 b) { return (u16)(a + b); });
    known.vector("v_sub_nc_u16 v_sub_i16", [](u16 a, u16 b) { return (u16)(a - b); });
    known.vector("v_mul_lo_u16", [](u16 a, u16 b) { return (u16)((u32)a * b); });
    known.vector("v_mad_u16", [](u16 a, u16 b, u16 c) { return (u16)((u32)a * b + c); });
    known.vector("v_min_u16", [](u16 a, u16 b) { return min(a, b); });
    known.vector("v_max_u16", [](u16 a, u16 b) { return max(a, b); });
    known.vector("v_lshlrev_b16", [](u16 n, u16 a) { return (u16)(a << n % 16); });
    known.vector("v_lshrrev_b16", [](u16 n, u16 a) { return (u16)(a >> n % 16); });
    known.vector("v_ashrrev_i16", [](u16 n, i16 a) { return (i16)(a >> n % 16); });
}

} // namespace

void define_vector_integers(table &known) {
    define_sums(known);
    define_products(known);
    define_choices(known);
    define_bits(known);
    define_16_bits(known);
}

} // namespace radeon
