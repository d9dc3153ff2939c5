#include "tests/radeon/instructions/operands.h"

namespace radeon {

void apply_source_modifiers(const operand &how, bool last_word, const lanes &from, lanes &to) {
    uint32_t up = 32 - how.shift - how.bits, down = 32 - how.bits;
    uint32_t kept = how.sign_extended ? ~0u : ~0u >> down;
    uint32_t cleared = last_word ? how.cleared : 0, flipped = last_word ? how.flipped : 0;
    lanes value = from;
    for (uint32_t &word : value) word = (uint32_t)((int32_t)(word << up) >> down) & kept;
    if (how.widened)
        for (uint32_t &word : value) word = to_bits(widen_half(word));
    for (uint32_t &word : value) word = (word & ~cleared) ^ flipped;
    to = value;
}

void merge_result(const operand &how, uint32_t exec, const lanes &result, lanes &to) {
    uint32_t shift = how.shift, part = ~0u >> (32 - how.bits) << shift;
    uint32_t kept = how.pads ? 0 : ~part;
    lanes merged;
    for (uint32_t lane = 0; lane < LANES; lane++) {
        uint32_t changed = (to[lane] & kept) | (result[lane] << shift & part);
        merged[lane] = exec & source<bool>::LANE_BITS[lane] ? changed : to[lane];
    }
    to = merged;
}

} // namespace radeon
