/* LLVM's programs are the disassembler and the reader of metadata. */
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace radeon {

struct llvm_tools {
    std::filesystem::path programs;
    std::filesystem::path cache; /* of their output; processes may share it */

    /* What `program option FILE` prints, for a file that holds `elf`. */
    std::string output(const char *program, const char *option, std::string_view elf) const;
};

} // namespace radeon
