#include "tests/radeon/code/code_object.h"

#include "tests/radeon/code/decoder.h"
#include "tests/radeon/machine/fault.h"

#include <cstring>
#include <elf.h>
#include <sstream>

namespace radeon {
namespace {

template <typename T>
T read_at(const void *bytes, uint64_t offset) {
    T value;
    memcpy(&value, (const char *)bytes + offset, sizeof value);
    return value;
}

template <typename T>
std::vector<T> read_table(std::string_view elf, uint64_t offset, uint64_t count) {
    std::vector<T> entries(count);
    memcpy(entries.data(), elf.data() + offset, count * sizeof(T));
    return entries;
}

/* The notes are YAML with sorted keys, so an argument ends at its kind, and all that is wanted of a
 * kernel comes before its symbol. */
std::map<std::string, kernel_metadata> parse_notes(const std::string &notes) {
    std::map<std::string, kernel_metadata> all;
    kernel_metadata current;
    kernel_argument argument;
    std::istringstream words(notes);
    for (std::string key; words >> key;) {
        if (key == ".offset:") words >> argument.offset;
        if (key == ".size:") words >> argument.bytes;
        if (key == ".value_kind:" && words >> argument.kind) current.arguments.push_back(argument);
        if (key == ".max_flat_workgroup_size:") words >> current.most_threads;
        if (key == ".symbol:" && words >> key) std::swap(all[key], current);
    }
    return all;
}

} // namespace

std::string_view unbundle(const char *bundle, std::string_view target) {
    constexpr std::string_view MAGIC = "__CLANG_OFFLOAD_BUNDLE__";
    struct entry {
        uint64_t offset, bytes, name_bytes;
    };
    if (std::string_view(bundle, MAGIC.size()) != MAGIC)
        fail("the module's code is compressed. Build it without --offload-compress");
    uint64_t at = MAGIC.size() + sizeof(uint64_t);
    for (auto left = read_at<uint64_t>(bundle, MAGIC.size()); left > 0; left--) {
        auto found = read_at<entry>(bundle, at);
        at += sizeof found;
        if (std::string_view(bundle + at, found.name_bytes).ends_with(target))
            return {bundle + found.offset, found.bytes};
        at += found.name_bytes;
    }
    return {};
}

code_object::code_object(std::string_view file, generation built_for, const llvm_tools &llvm,
                         address_space &memory)
    : elf(file), hardware(built_for), listing(llvm.output("llvm-objdump", "-d", file)),
      metadata(parse_notes(llvm.output("llvm-readelf", "--notes", file))) {
    load_segments();
    read_sections();
    mapping.emplace(memory, image.data(), image.size());
}

void code_object::load_segments() {
    auto header = read_at<Elf64_Ehdr>(elf.data(), 0);
    for (const auto &segment : read_table<Elf64_Phdr>(elf, header.e_phoff, header.e_phnum)) {
        if (segment.p_type != PT_LOAD) continue;
        image.resize(std::max(image.size(), segment.p_vaddr + segment.p_memsz));
        memcpy(image.data() + segment.p_vaddr, elf.data() + segment.p_offset, segment.p_filesz);
    }
}

void code_object::read_sections() {
    constexpr uint32_t R_AMDGPU_RELATIVE64 = 13;
    auto header = read_at<Elf64_Ehdr>(elf.data(), 0);
    auto sections = read_table<Elf64_Shdr>(elf, header.e_shoff, header.e_shnum);
    for (const Elf64_Shdr &section : sections) {
        uint64_t count = section.sh_entsize ? section.sh_size / section.sh_entsize : 0;
        if (section.sh_type == SHT_SYMTAB)
            for (const auto &entry : read_table<Elf64_Sym>(elf, section.sh_offset, count))
                symbols[&elf[sections[section.sh_link].sh_offset + entry.st_name]] = {
                    entry.st_value, entry.st_size};
        if (section.sh_type != SHT_RELA) continue;
        for (const auto &entry : read_table<Elf64_Rela>(elf, section.sh_offset, count)) {
            if (ELF64_R_TYPE(entry.r_info) != R_AMDGPU_RELATIVE64) fail("an unknown relocation");
            uint64_t address = (uintptr_t)image.data() + entry.r_addend;
            memcpy(&image.at(entry.r_offset), &address, sizeof address);
        }
    }
}

/* A line is a tab, the instruction, "//", its address, and its encoding. Padding follows the last.
 */
std::vector<program::instruction> code_object::disassemble(const std::string &name) const {
    const symbol &code = symbols.at(name);
    std::vector<program::instruction> found;
    size_t end = listing.find('\n', listing.find("<" + name + ">:"));
    while (end != listing.npos && listing[end + 1] == '\t') {
        size_t start = end + 2;
        end = listing.find('\n', start);
        std::string line = listing.substr(start, end - start);
        size_t comment = line.find("//");
        uint64_t address = comment == line.npos ? 0 : strtoull(&line[comment + 2], nullptr, 16);
        if (address - code.address >= code.bytes) break;
        found.push_back({address, 0, line.substr(0, line.find_last_not_of(' ', comment - 1) + 1)});
    }
    if (found.empty()) fail("the disassembly lacks it");
    return found;
}

const kernel &code_object::find(const std::string &name) {
    if (auto known = kernels.find(name); known != kernels.end()) return known->second;
    std::string descriptor = name + ".kd";
    kernel made = {name,
                   hardware,
                   read_at<kernel_descriptor>(image.data(), symbols.at(descriptor).address),
                   metadata.at(descriptor),
                   {(uintptr_t)image.data(), disassemble(name), {}}};
    decode(made.code);
    return kernels[name] = std::move(made);
}

} // namespace radeon
