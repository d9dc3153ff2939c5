/* Under Wine a program cannot await one of Linux's, so LLVM's output is made beforehand: beside
 * each NAME.elf in the cache lie NAME.llvm-objdump and NAME.llvm-readelf. */
#include "tests/radeon/code/llvm_tools.h"

#include "tests/radeon/machine/fault.h"

#include <fstream>

namespace radeon {
namespace {

std::string contents(const std::filesystem::path &file) {
    std::string text(file_size(file), '\0');
    std::ifstream(file, std::ios::binary).read(text.data(), (std::streamsize)text.size());
    return text;
}

} // namespace

std::string llvm_tools::output(const char *program, const char *, std::string_view elf) const {
    for (std::filesystem::path file : std::filesystem::directory_iterator(cache))
        if (file.extension() == ".elf" && file_size(file) == elf.size() && contents(file) == elf)
            return contents(file.replace_extension(program));
    fail("%s lacks this code object", cache.string().c_str());
}

} // namespace radeon
