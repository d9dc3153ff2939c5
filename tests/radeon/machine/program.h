/* Decoded machine code. An instruction becomes one step, several, or none if it only waits. */
#pragma once

#include "tests/radeon/machine/wave.h"

#include <string>
#include <vector>

namespace radeon {

struct operand {
    enum : uint8_t { ABSENT, VECTOR, SCALAR, CONSTANT } kind = ABSENT;
    uint8_t words = 1;
    uint16_t index = 0; /* of its first register */
    uint64_t constant = 0;

    /* The part of a register that it stands for. */
    uint8_t shift = 0, bits = 32;
    bool sign_extended = false; /* as a source */
    bool widened = false;       /* a source that is a half, where a float is wanted */
    bool pads = false;          /* a destination that clears the rest of its register */

    /* Absolute value and negation, as masks for a source's last word. */
    uint32_t cleared = 0, flipped = 0;
    bool plain = true; /* none of the above matters */
};

using handler = void (*)(wave &, const step &);

struct step {
    handler execute = nullptr;
    operand operands[5];        /* in the listing's order */
    int32_t offsets[2] = {};    /* as written; a branch's is in steps */
    uint8_t signed_sources = 0; /* of v_dot4_i32_iu8 */
    uint32_t instruction = 0;   /* the index of the one that it came from */
    mutable bool reached = false;
};

struct program {
    struct instruction {
        uint64_t address; /* in the code object */
        uint32_t first_step;
        std::string text;
    };

    uint64_t load_address = 0;
    std::vector<instruction> instructions;
    std::vector<step> steps;

    /* The index of the step at which a jump to `address` goes on. */
    uint32_t step_at(uint64_t address) const;

    /* A '1' or a '0' for each instruction that does more than wait. */
    std::string reach() const;
};

} // namespace radeon
