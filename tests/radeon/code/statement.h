/* One instruction as llvm-objdump prints it, taken apart. */
#pragma once

#include "tests/radeon/instructions/table.h"

#include <map>
#include <optional>

namespace radeon {

struct statement {
    std::string mnemonic;
    std::vector<std::string_view> operands;
    std::map<std::string_view, std::string_view> modifiers; /* "offset:16", or just "clamp" */

    explicit statement(std::string_view text);

    /* Each of these removes the modifier, so that what is left was not understood. */
    std::optional<std::string_view> take(std::string_view modifier);
    int32_t take_number(std::string_view modifier);
    /* "[1,0,0]" gives 1. */
    uint32_t take_bits(std::string_view modifier, uint32_t absent = 0);
};

/* `type` says what a constant means and where a sign is. */
operand parse_operand(std::string_view text, operand_type type);

/* Makes an operand stand for a part of its register. */
void narrow_to(operand &, uint32_t shift, uint32_t bits);

} // namespace radeon
