/* The machine code of one source file, for one target. */
#pragma once

#include "tests/radeon/code/llvm_tools.h"
#include "tests/radeon/machine/address_space.h"
#include "tests/radeon/machine/kernel.h"

#include <optional>

namespace radeon {

/* The ELF file for `target` in one of clang's offload bundles. It is empty if there is none. */
std::string_view unbundle(const char *bundle, std::string_view target);

class code_object {
  public:
    code_object(std::string_view file, generation, const llvm_tools &, address_space &);

    /* Decodes it on first use. */
    const kernel &find(const std::string &name);

  private:
    struct symbol {
        uint64_t address, bytes;
    };

    void load_segments();
    void read_sections();
    std::vector<program::instruction> disassemble(const std::string &name) const;

    std::string_view elf;
    generation hardware;
    std::string listing;
    std::vector<uint8_t> image;
    std::optional<mapped_constants> mapping;
    std::map<std::string, symbol> symbols;
    std::map<std::string, kernel_metadata> metadata;
    std::map<std::string, kernel> kernels;
};

} // namespace radeon
