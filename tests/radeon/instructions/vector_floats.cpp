#include "tests/radeon/arithmetic/alu.h"
#include "tests/radeon/instructions/table.h"

#include <algorithm>

namespace radeon {
namespace {

float median(float a, float b, float c) {
    float least = lesser_of(lesser_of(a, b), c);
    float middle = greater_of(lesser_of(a, b), lesser_of(greater_of(a, b), c));
    return ((a != a) | (b != b) | (c != c)) ? least : middle;
}

template <typename Real>
i32 binary_exponent(Real value) {
    int exponent = 0;
    if (std::isfinite(value)) std::frexp(value, &exponent);
    return exponent;
}

void define_exact(table &known) {
    known.vector("v_add_f32", [](float a, float b) { return a + b; });
    known.vector("v_sub_f32", [](float a, float b) { return a - b; });
    known.vector("v_subrev_f32", [](float a, float b) { return b - a; });
    known.vector("v_mul_f32", [](float a, float b) { return a * b; });
    known.vector("v_fma_f32 v_fmac_f32 v_fmaak_f32 v_fmamk_f32 v_fma_mix_f32",
                 [](float a, float b, float c) { return std::fma(a, b, c); });
    known.vector("v_rndne_f32", [](float a) { return std::nearbyint(a); });
    known.vector("v_trunc_f32", [](float a) { return std::trunc(a); });
    known.vector("v_floor_f32", [](float a) { return std::floor(a); });
    known.vector("v_ceil_f32", [](float a) { return std::ceil(a); });
    known.vector("v_fract_f32",
                 [](float a) { return std::min(a - std::floor(a), 0x1.fffffep-1f); });
    known.vector("v_ldexp_f32", [](float a, i32 n) {
        auto exponent = (u64)(std::clamp(n, -300, 300) + 1023);
        return (float)(a * cast_bits<double>(exponent << 52));
    });
    known.vector("v_frexp_mant_f32", [](float a) { return std::ldexp(a, -binary_exponent(a)); });
    known.vector("v_frexp_exp_i32_f32", [](float a) { return binary_exponent(a); });
    known.vector("v_frexp_exp_i32_f64", [](double a) { return binary_exponent(a); });
}

void define_extremes(table &known) {
    known.vector("v_max_f32 v_max_num_f32", [](float a, float b) { return greater_of(a, b); });
    known.vector("v_min_f32 v_min_num_f32", [](float a, float b) { return lesser_of(a, b); });
    known.vector("v_max3_f32 v_max3_num_f32",
                 [](float a, float b, float c) { return greater_of(greater_of(a, b), c); });
    known.vector("v_min3_f32 v_min3_num_f32",
                 [](float a, float b, float c) { return lesser_of(lesser_of(a, b), c); });
    known.vector("v_maxmin_f32 v_maxmin_num_f32",
                 [](float a, float b, float c) { return lesser_of(greater_of(a, b), c); });
    known.vector("v_minmax_f32 v_minmax_num_f32",
                 [](float a, float b, float c) { return greater_of(lesser_of(a, b), c); });
    known.vector("v_med3_f32 v_med3_num_f32",
                 [](float a, float b, float c) { return median(a, b, c); });
}

/* The hardware's are within a unit in the last place, by tables that are not published. These are
 * the host's, with the hardware's flushing. */
void define_approximations(table &known) {
    known.vector("v_rcp_f32 v_rcp_iflag_f32 v_s_rcp_f32",
                 [](float a) { return flush_denormal(1 / flush_denormal(a)); });
    known.vector("v_sqrt_f32 v_s_sqrt_f32", [](float a) { return std::sqrt(flush_denormal(a)); });
    known.vector("v_rsq_f32 v_s_rsq_f32",
                 [](float a) { return (float)(1 / std::sqrt((double)flush_denormal(a))); });
    known.vector("v_exp_f32 v_s_exp_f32", [](float a) { return flush_denormal(std::exp2(a)); });
    known.vector("v_log_f32 v_s_log_f32", [](float a) { return std::log2(flush_denormal(a)); });
}

/* The compiler's sequence is trusted to round correctly: its last instruction divides. */
void define_division(table &known) {
    known.vector("v_div_scale_f32", [](float a, float, float) { return flagged<float>{a, false}; });
    known.vector("v_div_fmas_f32", [](float a, float b, float c) { return std::fma(a, b, c); });
    known.vector("v_div_fixup_f32", [](float, float divisor, float a) { return a / divisor; });
}

void define_conversions(table &known) {
    known.vector("v_cvt_f32_i32", [](i32 a) { return (float)a; });
    known.vector("v_cvt_f32_u32", [](u32 a) { return (float)a; });
    known.vector("v_cvt_i32_f32", [](float a) { return truncate_to_signed(a); });
    known.vector("v_cvt_u32_f32", [](float a) { return truncate_to_unsigned(a); });
    known.vector("v_cvt_f32_ubyte0", [](u32 a) { return (float)(a & 255); });
    known.vector("v_cvt_f32_ubyte1", [](u32 a) { return (float)(a >> 8 & 255); });
    known.vector("v_cvt_f32_ubyte2", [](u32 a) { return (float)(a >> 16 & 255); });
    known.vector("v_cvt_f32_ubyte3", [](u32 a) { return (float)(a >> 24); });
    known.vector("v_cvt_f32_f16", [](half a) { return (float)a; });
    known.vector("v_cvt_f16_f32", [](float a) { return half::nearest(a); });
    known.vector("v_cvt_f64_f32", [](float a) { return (double)a; });
    known.vector("v_cvt_f32_f64", [](double a) { return (float)a; });
}

void define_halves(table &known) {
    known.vector("v_add_f16", [](half a, half b) { return half::nearest(a + b); });
    known.vector("v_sub_f16", [](half a, half b) { return half::nearest(a - b); });
    known.vector("v_mul_f16", [](half a, half b) { return half::nearest(a * b); });
    known.vector("v_fma_f16 v_fmac_f16",
                 [](half a, half b, half c) { return half::nearest((double)(a * b) + c); });
    known.vector("v_fma_mixlo_f16 v_fma_mixhi_f16",
                 [](float a, float b, float c) { return half::nearest(std::fma(a, b, c)); });
    known.vector("v_pack_b32_f16", [](half a, half b) { return a.bits | (u32)b.bits << 16; });
}

} // namespace

void define_vector_floats(table &known) {
    define_exact(known);
    define_extremes(known);
    define_approximations(known);
    define_division(known);
    define_conversions(known);
    define_halves(known);
}

} // namespace radeon
