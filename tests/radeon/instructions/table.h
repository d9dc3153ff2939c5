/* The instructions that the interpreter knows. Most are one line, in the file for their kind:
 *
 *     known.vector("v_xad_u32", [](u32 a, u32 b, u32 c) { return (a ^ b) + c; });
 *
 * The function's types say how to read and write the operands. A bool is SCC, or a lane's bit of a
 * mask. A last parameter that the listing leaves out is VCC if it is a bool, and else the
 * destination. The decoder derives the v_dual_, v_pk_, v_cmpx_ and _sdwa forms. */
#pragma once

#include "tests/radeon/instructions/operands.h"

#include <string_view>
#include <unordered_map>
#include <utility>

namespace radeon {

using u16 = uint16_t;
using i16 = int16_t;
using u32 = uint32_t;
using i32 = int32_t;
using u64 = uint64_t;
using i64 = int64_t;

/* It decides what a constant means, and where the sign is. */
enum class operand_type : uint8_t { MASK, B16, F16, B32, B64, I64, F64 };

template <typename T>
constexpr operand_type TYPE_OF = std::is_same_v<T, bool>     ? operand_type::MASK
                                 : std::is_same_v<T, half>   ? operand_type::F16
                                 : std::is_same_v<T, double> ? operand_type::F64
                                 : std::is_same_v<T, i64>    ? operand_type::I64
                                 : sizeof(T) == 8            ? operand_type::B64
                                 : sizeof(T) == 2            ? operand_type::B16
                                                             : operand_type::B32;

struct definition {
    handler execute; /* null if it changes nothing here */
    std::vector<operand_type> operands = {};
    std::string_view modifiers = {}; /* those that its handler follows or may ignore */
    bool branches = false;
};

/* The handlers and operands of an instruction that is a function without captures. */
template <typename Function, typename Call = decltype(&Function::operator())>
struct semantics;

template <typename Function, typename Result, typename... Sources>
struct semantics<Function, Result (Function::*)(Sources...) const> {
    template <size_t... I>
    static void in_lanes(wave &own, const step &now, std::index_sequence<I...>) {
        [&](const source<Sources> &...sources) {
            result<Result> results;
            for (uint32_t lane = 0; lane < LANES; lane++)
                results.set(lane, Function{}(sources[lane]...));
            results.write(own, now.operands);
        }({own, now.operands[result<Result>::DESTINATIONS + I]}...);
    }

    __attribute__((flatten)) static void vector(wave &own, const step &now) {
        in_lanes(own, now, std::index_sequence_for<Sources...>());
    }

    template <typename T>
    static T scalar_source(const wave &own, const operand &from) {
        if constexpr (std::is_same_v<T, bool>)
            return own.scc;
        else
            return read_scalar<T>(own, from);
    }

    template <size_t... I>
    static void once(wave &own, const step &now, std::index_sequence<I...>) {
        constexpr bool COMPARES = std::is_same_v<Result, bool>;
        Result found = Function{}(scalar_source<Sources>(own, now.operands[!COMPARES + I])...);
        if constexpr (COMPARES) {
            own.scc = found;
        } else if constexpr (result<Result>::DESTINATIONS == 2) {
            write_scalar(own, now.operands[0], found.value);
            own.scc = found.flag;
        } else {
            write_scalar(own, now.operands[0], found);
        }
    }

    static void scalar(wave &own, const step &now) {
        once(own, now, std::index_sequence_for<Sources...>());
    }

    static std::vector<operand_type> operands() {
        if constexpr (result<Result>::DESTINATIONS == 2)
            return {TYPE_OF<decltype(Result::value)>, operand_type::MASK, TYPE_OF<Sources>...};
        else
            return {TYPE_OF<Result>, TYPE_OF<Sources>...};
    }
};

class table {
  public:
    /* `names` are separated by spaces, since the generations spell some differently. An instruction
     * with the clamp modifier is another one, named NAME:clamp. */
    void add(std::string_view names, const definition &meaning);

    template <typename Function>
    void vector(std::string_view names, Function) {
        add(names, {semantics<Function>::vector, semantics<Function>::operands()});
    }

    template <typename Function>
    void scalar(std::string_view names, Function) {
        std::vector<operand_type> operands = semantics<Function>::operands();
        std::erase(operands, operand_type::MASK);
        add(names, {semantics<Function>::scalar, operands});
    }

    /* Null for an unknown instruction. */
    const definition *find(const std::string &name) const;

  private:
    std::unordered_map<std::string, definition> definitions;
};

const table &known_instructions();

/* Splits at spaces. */
std::vector<std::string_view> words_of(std::string_view text);

void define_comparisons(table &known);
void define_cross_lane(table &known);
void define_dot_products(table &known);
void define_flow(table &known);
void define_memory(table &known);
void define_scalar_arithmetic(table &known);
void define_vector_floats(table &known);
void define_vector_integers(table &known);

} // namespace radeon
