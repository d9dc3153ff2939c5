#include "tests/radeon/arithmetic/alu.h"
#include "tests/radeon/instructions/table.h"

namespace radeon {
namespace {

template <typename T>
flagged<T> nonzero(T value) {
    return {value, value != 0};
}

flagged<u32> carried(u64 sum) {
    return {(u32)sum, sum >> 32 != 0};
}

flagged<u32> overflowed(i64 sum) {
    return {(u32)sum, sum != (i32)sum};
}

template <typename T>
flagged<T> first_if(bool chosen, T a, T b) {
    return {chosen ? a : b, chosen};
}

void define_moves(table &known) {
    known.scalar("s_mov_b32", [](u32 a) { return a; });
    known.scalar("s_mov_b64", [](u64 a) { return a; });
    known.scalar("s_movk_i32 s_sext_i32_i16", [](i16 a) { return (i32)a; });
    known.scalar("s_sext_i32_i8", [](u32 a) { return bit_field((i32)a, 0, 8); });
    known.scalar("s_cselect_b32", [](u32 a, u32 b, bool scc) { return scc ? a : b; });
    known.scalar("s_cselect_b64", [](u64 a, u64 b, bool scc) { return scc ? a : b; });
    known.scalar("s_pack_ll_b32_b16", [](u32 a, u32 b) { return (a & 0xffff) | b << 16; });
}

void define_integers(table &known) {
    known.scalar("s_add_u32 s_add_co_u32", [](u32 a, u32 b) { return carried((u64)a + b); });
    known.scalar("s_sub_u32 s_sub_co_u32", [](u32 a, u32 b) { return carried((u64)a - b); });
    known.scalar("s_addc_u32 s_add_co_ci_u32",
                 [](u32 a, u32 b, bool scc) { return carried((u64)a + b + scc); });
    known.scalar("s_subb_u32 s_sub_co_ci_u32",
                 [](u32 a, u32 b, bool scc) { return carried((u64)a - b - scc); });
    known.scalar("s_add_i32 s_add_co_i32", [](i32 a, i32 b) { return overflowed((i64)a + b); });
    known.scalar("s_sub_i32 s_sub_co_i32", [](i32 a, i32 b) { return overflowed((i64)a - b); });
    known.scalar("s_addk_i32 s_addk_co_i32", [](i16 k, i32 d) { return overflowed((i64)d + k); });
    known.scalar("s_add_nc_u64", [](u64 a, u64 b) { return a + b; });
    known.scalar("s_sub_nc_u64", [](u64 a, u64 b) { return a - b; });
    known.scalar("s_lshl1_add_u32", [](u32 a, u32 b) { return carried(((u64)a << 1) + b); });
    known.scalar("s_lshl2_add_u32", [](u32 a, u32 b) { return carried(((u64)a << 2) + b); });
    known.scalar("s_lshl3_add_u32", [](u32 a, u32 b) { return carried(((u64)a << 3) + b); });
    known.scalar("s_lshl4_add_u32", [](u32 a, u32 b) { return carried(((u64)a << 4) + b); });
    known.scalar("s_mul_i32", [](u32 a, u32 b) { return a * b; });
    known.scalar("s_mulk_i32", [](i16 k, u32 d) { return d * (u32)k; });
    known.scalar("s_mul_u64", [](u64 a, u64 b) { return a * b; });
    known.scalar("s_mul_hi_u32", [](u32 a, u32 b) { return (u32)((u64)a * b >> 32); });
    known.scalar("s_mul_hi_i32", [](i32 a, i32 b) { return (i32)((i64)a * b >> 32); });
    known.scalar("s_min_u32", [](u32 a, u32 b) { return first_if(a < b, a, b); });
    known.scalar("s_min_i32", [](i32 a, i32 b) { return first_if(a < b, a, b); });
    known.scalar("s_max_u32", [](u32 a, u32 b) { return first_if(a >= b, a, b); });
    known.scalar("s_max_i32", [](i32 a, i32 b) { return first_if(a >= b, a, b); });
}

void define_bits(table &known) {
    known.scalar("s_not_b32", [](u32 a) { return nonzero(~a); });
    known.scalar("s_and_b32", [](u32 a, u32 b) { return nonzero(a & b); });
    known.scalar("s_or_b32", [](u32 a, u32 b) { return nonzero(a | b); });
    known.scalar("s_xor_b32", [](u32 a, u32 b) { return nonzero(a ^ b); });
    known.scalar("s_nand_b32", [](u32 a, u32 b) { return nonzero(~(a & b)); });
    known.scalar("s_nor_b32", [](u32 a, u32 b) { return nonzero(~(a | b)); });
    known.scalar("s_xnor_b32", [](u32 a, u32 b) { return nonzero(~(a ^ b)); });
    known.scalar("s_and_not1_b32 s_andn2_b32", [](u32 a, u32 b) { return nonzero(a & ~b); });
    known.scalar("s_or_not1_b32 s_orn2_b32", [](u32 a, u32 b) { return nonzero(a | ~b); });
    known.scalar("s_and_b64", [](u64 a, u64 b) { return nonzero(a & b); });
    known.scalar("s_or_b64", [](u64 a, u64 b) { return nonzero(a | b); });
    known.scalar("s_xor_b64", [](u64 a, u64 b) { return nonzero(a ^ b); });
    known.scalar("s_lshl_b32", [](u32 a, u32 n) { return nonzero(a << n % 32); });
    known.scalar("s_lshr_b32", [](u32 a, u32 n) { return nonzero(a >> n % 32); });
    known.scalar("s_ashr_i32", [](i32 a, u32 n) { return nonzero(a >> n % 32); });
    known.scalar("s_lshl_b64", [](u64 a, u32 n) { return nonzero(a << n % 64); });
    known.scalar("s_lshr_b64", [](u64 a, u32 n) { return nonzero(a >> n % 64); });
    known.scalar("s_bfm_b32", [](u32 width, u32 n) { return ((1u << width % 32) - 1) << n % 32; });
    known.scalar("s_bfe_u32",
                 [](u32 a, u32 b) { return nonzero(bit_field(a, b % 32, b >> 16 & 127)); });
    known.scalar("s_bfe_i32",
                 [](i32 a, u32 b) { return nonzero(bit_field(a, b % 32, b >> 16 & 127)); });
    known.scalar("s_bitset0_b32", [](u32 n, u32 d) { return d & ~(1u << n % 32); });
    known.scalar("s_bitset1_b32", [](u32 n, u32 d) { return d | 1u << n % 32; });
    known.scalar("s_bitcmp0_b32", [](u32 a, u32 n) { return (a >> n % 32 & 1) == 0; });
    known.scalar("s_bitcmp1_b32", [](u32 a, u32 n) { return (a >> n % 32 & 1) == 1; });
    known.scalar("s_bcnt1_i32_b32", [](u32 a) { return nonzero(std::popcount(a)); });
    known.scalar("s_brev_b32", [](u32 a) { return reverse_bits(a); });
    known.scalar("s_clz_i32_u32 s_flbit_i32_b32", [](u32 a) { return leading_zeros(a); });
    known.scalar("s_ctz_i32_b32 s_ff1_i32_b32", [](u32 a) { return trailing_zeros(a); });
}

/* From RDNA3.5 on. */
void define_floats(table &known) {
    known.scalar("s_add_f32", [](float a, float b) { return a + b; });
    known.scalar("s_sub_f32", [](float a, float b) { return a - b; });
    known.scalar("s_mul_f32", [](float a, float b) { return a * b; });
    known.scalar("s_fmac_f32 s_fmaak_f32 s_fmamk_f32",
                 [](float a, float b, float c) { return std::fma(a, b, c); });
    known.scalar("s_max_f32 s_max_num_f32", [](float a, float b) { return greater_of(a, b); });
    known.scalar("s_min_f32 s_min_num_f32", [](float a, float b) { return lesser_of(a, b); });
    known.scalar("s_rndne_f32", [](float a) { return std::nearbyint(a); });
    known.scalar("s_trunc_f32", [](float a) { return std::trunc(a); });
    known.scalar("s_cvt_f32_i32", [](i32 a) { return (float)a; });
    known.scalar("s_cvt_f32_u32", [](u32 a) { return (float)a; });
    known.scalar("s_cvt_i32_f32", [](float a) { return truncate_to_signed(a); });
    known.scalar("s_cvt_u32_f32", [](float a) { return truncate_to_unsigned(a); });
    known.scalar("s_cvt_f32_f16", [](half a) { return (float)a; });
    known.scalar("s_cvt_f16_f32", [](float a) { return half::nearest(a); });
}

} // namespace

void define_scalar_arithmetic(table &known) {
    define_moves(known);
    define_integers(known);
    define_bits(known);
    define_floats(known);
}

} // namespace radeon
