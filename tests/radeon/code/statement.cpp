#include "tests/radeon/code/statement.h"

#include "tests/radeon/machine/fault.h"

namespace radeon {
namespace {

using enum operand_type;

bool strip(std::string_view &text, std::string_view front, std::string_view back = "") {
    if (!text.starts_with(front) || !text.ends_with(back)) return false;
    text = text.substr(front.size(), text.size() - front.size() - back.size());
    return true;
}

int64_t integer(std::string_view text) {
    std::string digits(text);
    char *end;
    auto value = (int64_t)strtoull(digits.c_str(), &end, 0);
    if (digits.empty() || *end) fail("unknown operand '%s'", digits.c_str());
    return value;
}

uint64_t constant(std::string_view text, operand_type type) {
    if (text.find('.') != text.npos) {
        double real = std::stod(std::string(text));
        if (type == B64 || type == I64 || type == F64) return to_bits(real);
        return type == F16 ? round_to_half(real) : to_bits((float)real);
    }
    auto value = (uint64_t)integer(text);
    bool literal_word = text.starts_with("0x") && value <= UINT32_MAX;
    if (literal_word && type == F64) return value << 32;
    return literal_word && type == I64 ? (uint64_t)(int32_t)value : value;
}

/* "v7", "s[2:3]" and the like. */
bool parse_register(std::string_view text, std::string_view prefix, uint32_t base, operand &to) {
    if (!strip(text, prefix) || text.empty() || !(isdigit(text[0]) || text[0] == '[')) return false;
    size_t colon = strip(text, "[", "]") ? text.find(':') : text.npos;
    int64_t first = integer(text.substr(0, colon));
    to.index = (uint16_t)(base + first);
    to.words = colon == text.npos ? 1 : (uint8_t)(integer(text.substr(colon + 1)) - first + 1);
    return true;
}

void parse_location(std::string_view text, operand_type type, operand &to) {
    static const std::map<std::string_view, uint16_t> NAMED = {
        {"vcc", VCC},   {"vcc_lo", VCC},   {"vcc_hi", VCC + 1},  {"m0", M0},
        {"exec", EXEC}, {"exec_lo", EXEC}, {"exec_hi", EXEC + 1}};
    to.kind = operand::SCALAR;
    to.words = type == B64 || type == I64 || type == F64 ? 2 : 1;
    if (auto named = NAMED.find(text); named != NAMED.end()) {
        to.index = named->second;
    } else if (parse_register(text, "v", 0, to)) {
        to.kind = operand::VECTOR;
    } else if (!parse_register(text, "s", 0, to) && !parse_register(text, "ttmp", TTMP0, to)) {
        /* As a source `null` is zero. As a destination it needs a place. */
        to.kind = operand::CONSTANT;
        to.index = DISCARDED;
        to.constant = text == "null" || text == "off" ? 0 : constant(text, type);
    }
}

} // namespace

statement::statement(std::string_view text) {
    std::vector<std::string_view> words = words_of(text);
    mnemonic = words.at(0);
    bool more_operands = true;
    for (size_t i = 1; i < words.size(); i++) {
        std::string_view word = words[i];
        if (more_operands) {
            more_operands = strip(word, "", ",");
            operands.push_back(word);
        } else {
            size_t colon = word.find(':');
            modifiers[word.substr(0, colon)] = colon == word.npos ? "" : word.substr(colon + 1);
        }
    }
}

std::optional<std::string_view> statement::take(std::string_view modifier) {
    auto found = modifiers.extract(modifier);
    return found ? std::optional(found.mapped()) : std::nullopt;
}

int32_t statement::take_number(std::string_view modifier) {
    return (int32_t)integer(take(modifier).value_or("0"));
}

uint32_t statement::take_bits(std::string_view modifier, uint32_t absent) {
    std::optional<std::string_view> list = take(modifier);
    if (!list) return absent;
    uint32_t bits = 0;
    for (size_t i = 1; i < list->size(); i += 2) bits |= (uint32_t)((*list)[i] == '1') << i / 2;
    return bits;
}

void narrow_to(operand &whole, uint32_t shift, uint32_t bits) {
    whole.shift = (uint8_t)shift;
    whole.bits = (uint8_t)bits;
    whole.plain = whole.plain && shift == 0 && bits >= 16;
}

operand parse_operand(std::string_view text, operand_type type) {
    operand parsed;
    bool short_type = type == B16 || type == F16;
    uint32_t sign = short_type ? 0x8000 : SIGN_BIT;
    bool number = text.size() > 1 && isdigit(text[1]);
    if (strip(text, "neg(", ")") || (!number && strip(text, "-"))) parsed.flipped = sign;
    if (strip(text, "|", "|")) parsed.cleared = sign;
    parsed.sign_extended = strip(text, "sext(", ")");
    parsed.plain = !parsed.flipped && !parsed.cleared && !parsed.sign_extended;
    strip(text, "lit(", ")");
    bool high = strip(text, "", ".h");
    if (strip(text, "", ".l") || high || short_type) narrow_to(parsed, high ? 16 : 0, 16);
    parse_location(text, type, parsed);
    return parsed;
}

} // namespace radeon
