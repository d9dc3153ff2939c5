#include "tests/gpu_shim/script.h"

#include <cstdlib>
#include <map>
#include <sstream>

namespace shim {
namespace {

uint64_t number_in(const std::string &word) {
    size_t equals = word.find('=');
    if (equals == std::string::npos) return 1;
    return std::stoull(word.substr(equals + 1)) << (word.back() == 'G'   ? 30
                                                    : word.back() == 'M' ? 20
                                                    : word.back() == 'K' ? 10
                                                                         : 0);
}

#define FIELD(type, name) {#name, &type::name}

/* An unknown name throws, which ends the test. */
uint64_t &field(script &whole, const std::string &name) {
    const std::map<std::string, uint64_t script::*> of_whole = {FIELD(script, pin_limit),
                                                                FIELD(script, all_or_no_code),
                                                                FIELD(script, event_lag),
                                                                FIELD(script, miscompiled),
                                                                FIELD(script, idle),
                                                                FIELD(script, version),
                                                                FIELD(script, host_kernarg_ns),
                                                                FIELD(script, vram_kernarg_ns),
                                                                FIELD(script, vram_kernarg_host_ns),
                                                                FIELD(script, vram_kernarg_loses),
                                                                FIELD(script, vram_kernarg_aborts),
                                                                FIELD(script, keeps_budget),
                                                                FIELD(script, mistimes_copies),
                                                                FIELD(script, largest_allocation),
                                                                FIELD(script, pinnable),
                                                                FIELD(script, commit),
                                                                FIELD(script, habits_untold)};
    const std::map<std::string, uint64_t card::*> of_card = {
        FIELD(card, vram),          FIELD(card, carve_out), FIELD(card, desktop),
        FIELD(card, latecomer),     FIELD(card, phantom),   FIELD(card, integrated),
        FIELD(card, spills),        FIELD(card, no_sysfs),  FIELD(card, foreign),
        FIELD(card, lifetime),      FIELD(card, budget),    FIELD(card, squeezed),
        FIELD(card, squeezed_from), FIELD(card, shared)};
    if (of_whole.count(name)) return whole.*of_whole.at(name);
    return whole.cards.at(whole.cards.size() - 1).*of_card.at(name);
}

script parse(const char *text) {
    if (!text) return {{{"host"}}};
    script whole;
    std::istringstream words(text);
    for (std::string word; words >> word;)
        if (word.rfind("gfx", 0) == 0)
            whole.cards.push_back({word});
        else
            field(whole, word.substr(0, word.find('='))) = number_in(word);
    return whole;
}

} // namespace

script &the_script() {
    static script whole = parse(getenv("DS4P_SHIM_SCRIPT"));
    return whole;
}

} // namespace shim
