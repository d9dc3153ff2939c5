#include "tests/radeon/instructions/table.h"

#include "tests/radeon/machine/fault.h"

namespace radeon {

std::vector<std::string_view> words_of(std::string_view text) {
    std::vector<std::string_view> words;
    for (size_t at = 0; (at = text.find_first_not_of(' ', at)) != text.npos;) {
        words.push_back(text.substr(at, text.find(' ', at) - at));
        at += words.back().size();
    }
    return words;
}

void table::add(std::string_view names, const definition &meaning) {
    for (std::string_view name : words_of(names))
        if (!definitions.emplace(name, meaning).second)
            fail("%s is defined twice", std::string(name).c_str());
}

const definition *table::find(const std::string &name) const {
    auto found = definitions.find(name);
    return found == definitions.end() ? nullptr : &found->second;
}

const table &known_instructions() {
    static const table all = [] {
        table known;
        define_comparisons(known);
        define_cross_lane(known);
        define_dot_products(known);
        define_flow(known);
        define_memory(known);
        define_scalar_arithmetic(known);
        define_vector_floats(known);
        define_vector_integers(known);
        return known;
    }();
    return all;
}

} // namespace radeon
