#include "tests/radeon/instructions/table.h"

namespace radeon {
namespace {

/* A relation is the set of outcomes in which it holds. */
enum outcome : u32 { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

template <u32 RELATION, typename T>
bool related(T a, T b) {
    bool less = a < b, equal = a == b, greater = a > b, unordered = !(less | equal | greater);
    return (RELATION & LESS && less) | (RELATION & EQUAL && equal) |
           (RELATION & GREATER && greater) | (RELATION & UNORDERED && unordered);
}

template <u32 RELATION, typename T>
void define_for_type(table &known, const std::string &suffix) {
    auto compare = [](T a, T b) { return related<RELATION>(a, b); };
    known.vector("v_cmp_" + suffix, compare);
    known.scalar("s_cmp_" + suffix, compare);
}

template <u32 RELATION>
void define_for_floats(table &known, const std::string &name) {
    define_for_type<RELATION, float>(known, name + "_f32");
    define_for_type<RELATION, half>(known, name + "_f16");
}

template <u32 RELATION>
void define_for_integers(table &known, const std::string &name) {
    define_for_type<RELATION, u16>(known, name + "_u16");
    define_for_type<RELATION, i16>(known, name + "_i16");
    define_for_type<RELATION, u32>(known, name + "_u32");
    define_for_type<RELATION, i32>(known, name + "_i32");
    define_for_type<RELATION, u64>(known, name + "_u64");
    define_for_type<RELATION, i64>(known, name + "_i64");
    known.scalar("s_cmpk_" + name + "_u32",
                 [](u32 a, u16 k) { return related<RELATION, u32>(a, k); });
    known.scalar("s_cmpk_" + name + "_i32",
                 [](i32 a, i16 k) { return related<RELATION, i32>(a, k); });
}

template <u32 RELATION>
void define_relation(table &known, const std::string &name) {
    define_for_integers<RELATION>(known, name);
    define_for_floats<RELATION>(known, name);
    define_for_floats<RELATION ^ (LESS | EQUAL | GREATER | UNORDERED)>(known, "n" + name);
}

/* Two kinds of NaN, then from negative infinity up to positive. */
u32 float_class(u32 bits) {
    u32 magnitude = bits & ~SIGN_BIT;
    u32 size = (magnitude > 0) + (magnitude >= 0x00800000) + (magnitude >= 0x7f800000);
    return magnitude > 0x7f800000 ? magnitude >> 22 & 1 : bits & SIGN_BIT ? 5 - size : 6 + size;
}

} // namespace

void define_comparisons(table &known) {
    define_relation<LESS>(known, "lt");
    define_relation<EQUAL>(known, "eq");
    define_relation<GREATER>(known, "gt");
    define_relation<LESS | EQUAL>(known, "le");
    define_relation<GREATER | EQUAL>(known, "ge");
    define_relation<LESS | GREATER>(known, "lg");
    define_for_integers<LESS | GREATER>(known, "ne");
    define_for_floats<LESS | EQUAL | GREATER>(known, "o");
    define_for_floats<UNORDERED>(known, "u");
    known.vector("v_cmp_class_f32",
                 [](u32 a, u32 classes) { return (classes >> float_class(a) & 1) != 0; });
}

} // namespace radeon
