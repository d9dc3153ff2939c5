#include "tests/radeon/code/decoder.h"

#include "tests/radeon/code/statement.h"
#include "tests/radeon/machine/fault.h"

#include <algorithm>

namespace radeon {
namespace {

using enum operand_type;
using step_list = std::vector<step>;

bool replace(std::string &text, std::string_view old, std::string_view with = "") {
    size_t at = text.find(old);
    if (at != text.npos) text.replace(at, old.size(), with);
    return at != text.npos;
}

const definition &look_up(const std::string &name) {
    const definition *meaning = known_instructions().find(name);
    if (!meaning) fail("unknown instruction %s", name.c_str());
    return *meaning;
}

step with_operands(const definition &meaning, const statement &line,
                   const std::vector<operand_type> &types) {
    std::vector<std::string_view> texts = line.operands;
    if (!texts.empty() && texts.size() + 1 == types.size())
        texts.push_back(types.back() == MASK ? "vcc_lo" : texts[0]);
    if (texts.size() != types.size()) fail("unknown operands for %s", line.mnemonic.c_str());
    step made = {.execute = meaning.execute, .operands = {}};
    for (size_t i = 0; i < texts.size(); i++) made.operands[i] = parse_operand(texts[i], types[i]);
    return made;
}

/* op_sel has a bit for each source, and a last one for the destination. */
void select_halves(step &made, statement &line) {
    auto list = line.modifiers.find("op_sel");
    if (list == line.modifiers.end()) return;
    size_t count = list->second.size() / 2;
    uint32_t high = line.take_bits("op_sel");
    for (size_t i = 0; i < count; i++) {
        operand &selected = made.operands[i + 1 == count ? 0 : i + 1];
        if (!(high >> i & 1)) continue;
        if (selected.bits != 16) fail("unknown use of op_sel in %s", line.mnemonic.c_str());
        narrow_to(selected, 16, 16);
    }
}

/* RDNA2's SDWA selects a byte or a half of any operand. */
void select_sub_words(step &made, statement &line) {
    constexpr std::string_view SELECTORS[] = {"dst_sel", "src0_sel", "src1_sel"};
    for (size_t i = 0; i < 3; i++) {
        std::string_view part = line.take(SELECTORS[i]).value_or("DWORD");
        uint32_t bits = part.starts_with("BYTE") ? 8 : 16;
        if (part == "DWORD") continue;
        narrow_to(made.operands[i], (part.back() - '0') * bits, bits);
        made.operands[i].plain = false;
    }
    std::string_view unused = line.take("dst_unused").value_or("UNUSED_PAD");
    if (unused == "UNUSED_SEXT") fail("unknown modifier UNUSED_SEXT");
    made.operands[0].pads = unused == "UNUSED_PAD";
}

/* Each source of v_fma_mix is a float, or one half of a register. */
step mixed_precision(const definition &meaning, statement &line) {
    uint32_t high = line.take_bits("op_sel"), halves = line.take_bits("op_sel_hi");
    step made = with_operands(meaning, line, meaning.operands);
    for (size_t i = 0; i < 3; i++) {
        if (!(halves >> i & 1)) continue;
        operand &widened = made.operands[i + 1];
        widened.constant = parse_operand(line.operands[i + 1], F16).constant;
        narrow_to(widened, high >> i & 1 ? 16 : 0, 16);
        widened.widened = true;
        widened.plain = false;
    }
    if (line.mnemonic.starts_with("v_fma_mixhi")) narrow_to(made.operands[0], 16, 16);
    return made;
}

void take_accepted_modifiers(step &made, const definition &meaning, statement &line) {
    for (std::string_view name : words_of(meaning.modifiers)) {
        if (name.starts_with("offset"))
            made.offsets[name == "offset1"] = line.take_number(name);
        else if (name == "neg_lo")
            made.signed_sources = (uint8_t)line.take_bits(name);
        else
            line.take(name);
    }
}

void require_no_modifiers(const statement &line) {
    if (line.modifiers.empty()) return;
    fail("unknown modifier %s of %s", std::string(line.modifiers.begin()->first).c_str(),
         line.mnemonic.c_str());
}

/* Both read their inputs before either writes. */
step_list at_once(step first, const step &second) {
    operand result = first.operands[0];
    bool needed = std::any_of(second.operands + 1, std::end(second.operands), [&](auto &input) {
        return input.kind == operand::VECTOR && input.index == result.index;
    });
    if (!needed) return {first, second};
    first.operands[0].index = HELD_RESULT;
    handler move = look_up(result.bits == 32 ? "v_mov_b32" : "v_mov_b16").execute;
    return {first, second, {.execute = move, .operands = {result, first.operands[0]}}};
}

/* v_pk_NAME is v_NAME for each half of the destination. */
step_list packed(const definition &meaning, statement &line) {
    uint32_t high[] = {line.take_bits("op_sel"), line.take_bits("op_sel_hi", ~0u)};
    uint32_t negated[] = {line.take_bits("neg_lo"), line.take_bits("neg_hi")};
    require_no_modifiers(line);
    step halves[2];
    for (uint32_t side = 0; side < 2; side++) {
        halves[side] = with_operands(meaning, line, meaning.operands);
        narrow_to(halves[side].operands[0], 16 * side, 16);
        for (size_t i = 0; i + 1 < meaning.operands.size(); i++) {
            operand &input = halves[side].operands[i + 1];
            input.flipped = negated[side] >> i & 1 ? 0x8000 : 0;
            input.plain = !input.flipped;
            narrow_to(input, high[side] >> i & 1 ? 16 : 0, 16);
        }
    }
    return at_once(halves[0], halves[1]);
}

struct decoded {
    step_list steps;
    bool branches = false;
};

decoded decode_single(std::string_view text) {
    statement line(text);
    for (std::string_view encoding : {"_e32", "_e64"}) replace(line.mnemonic, encoding);
    std::string name = line.mnemonic;
    bool sub_words = replace(name, "_sdwa");
    replace(name, "v_dual_", "v_");
    if (replace(name, "v_cmpx_", "v_cmp_")) line.operands.insert(line.operands.begin(), "exec_lo");
    if (line.take("clamp")) name += ":clamp";
    if (std::string single = name; replace(single, "v_pk_", "v_") && name.ends_with("16"))
        if (const definition *meaning = known_instructions().find(single))
            return {packed(*meaning, line)};

    const definition &meaning = look_up(name);
    if (!meaning.execute) return {};
    step made = name.starts_with("v_fma_mix") ? mixed_precision(meaning, line)
                                              : with_operands(meaning, line, meaning.operands);
    if (sub_words) select_sub_words(made, line);
    select_halves(made, line);
    take_accepted_modifiers(made, meaning, line);
    require_no_modifiers(line);
    return {{made}, meaning.branches};
}

decoded decode_instruction(std::string_view text) {
    constexpr std::string_view BETWEEN_DUALS = " :: ";
    size_t split = text.find(BETWEEN_DUALS);
    if (split == text.npos) return decode_single(text);
    return {at_once(decode_single(text.substr(0, split)).steps.at(0),
                    decode_single(text.substr(split + BETWEEN_DUALS.size())).steps.at(0))};
}

/* A branch counts words from its own end. */
void aim_branch(program &code, uint32_t index) {
    step &branch = code.steps[index];
    int64_t words = (int16_t)branch.operands[0].constant + 1;
    uint64_t target = code.instructions[branch.instruction].address + 4 * words;
    branch.offsets[0] = (int32_t)(code.step_at(target) - index);
}

} // namespace

void decode(program &code) {
    std::map<std::string, std::string_view> unknown;
    std::vector<uint32_t> branches;
    for (uint32_t i = 0; i < code.instructions.size(); i++) {
        program::instruction &line = code.instructions[i];
        line.first_step = (uint32_t)code.steps.size();
        try {
            decoded found = decode_instruction(line.text);
            if (found.branches) branches.push_back(line.first_step);
            for (step &made : found.steps) made.instruction = i;
            code.steps.insert(code.steps.end(), found.steps.begin(), found.steps.end());
        } catch (const fault &reason) {
            unknown.emplace(reason.what(), line.text);
        }
    }
    std::string reasons;
    for (const auto &[reason, text] : unknown)
        reasons.append(reason).append(", as in: ").append(text).append("\n");
    if (!reasons.empty())
        throw fault(reasons + "  See tests/radeon/instructions/table.h to add it");
    for (uint32_t branch : branches) aim_branch(code, branch);
}

} // namespace radeon
