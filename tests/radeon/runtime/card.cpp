#include "tests/radeon/runtime/card.h"

#include "tests/radeon/machine/fault.h"

extern "C" {
#include "platform/memory.h"
}

#include <cstring>
#include <cxxabi.h>
#include <fstream>
#include <unistd.h>

namespace radeon {
namespace {

constexpr card_model MODELS[] = {
    {"gfx1030", "RX 6900 XT", generation::RDNA2, 40},
    {"gfx1100", "RX 7900 XTX", generation::RDNA3, 48},
    {"gfx1101", "RX 7800 XT", generation::RDNA3, 30},
    {"gfx1102", "RX 7600", generation::RDNA3, 16},
    {"gfx1151", "8060S", generation::RDNA3, 20},
    {"gfx1200", "RX 9060 XT", generation::RDNA4, 16},
    {"gfx1201", "RX 9070 XT", generation::RDNA4, 32},
};

constexpr int FAULT_STATUS = 86;
/* VRAM lies above all that x86-64 can map, in allocations too far apart for a stray index. */
constexpr uint64_t VRAM_START = 1ull << 60, VRAM_SPACING = 1ull << 40;

const char *setting(const char *name) {
    const char *value = getenv(name);
    if (!value) stop(std::string(name) + " is not set. Run this by tests/radeon/interpreter.py");
    return value;
}

const card_model &find_model(const std::string &target) {
    for (const card_model &model : MODELS)
        if (model.target == target) return model;
    stop("there is no model of a " + target + " in tests/radeon/runtime/card.cpp");
}

std::string demangled(const std::string &name) {
    std::unique_ptr<char, void (*)(void *)> plain(
        abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), free);
    return plain ? plain.get() : name;
}

} // namespace

void stop(const std::string &reason) {
    fprintf(stderr, "Radeon interpreter: %s\n", reason.c_str());
    _Exit(FAULT_STATUS);
}

card::card()
    : model(find_model(setting("DS4P_RADEON_TARGET"))),
      llvm{setting("DS4P_RADEON_LLVM"), setting("DS4P_RADEON_CACHE")},
      backwards(getenv("DS4P_RADEON_BACKWARDS")), next_vram_address(VRAM_START) {}

card &card::instance() {
    static card &only = *new card;
    return only;
}

/* With `address` 0, the card sees it where the host does. */
void *card::allocate(uint64_t bytes, uint64_t address) {
    void *pages = region_reserve(bytes);
    if (!pages || !region_commit(pages, bytes)) {
        region_release(pages, bytes);
        return nullptr;
    }
    memset(pages, 0xff, bytes);
    if (!address) address = (uintptr_t)pages;
    memory.map({address, bytes, (uint8_t *)pages, true});
    return (void *)address; // NOLINT(performance-no-int-to-ptr)
}

void *card::allocate_vram(uint64_t bytes) {
    if (bytes > free_bytes()) return nullptr;
    void *address = allocate(bytes, next_vram_address += VRAM_SPACING);
    if (address) used += bytes;
    return address;
}

void *card::allocate_shared(uint64_t bytes) {
    return allocate(bytes, 0);
}

bool card::release(void *address) {
    region freed = memory.unmap((uintptr_t)address);
    if (freed.address >= VRAM_START) used -= freed.bytes;
    region_release(freed.contents, freed.bytes);
    return freed.contents;
}

uint8_t *card::contents_of_vram(const void *address, uint64_t bytes, access kind) {
    try {
        return memory.require((uintptr_t)address, bytes, kind);
    } catch (const fault &found) {
        stop(std::string(found.what()) + "\n  in a copy");
    }
}

void card::register_kernel(const void *handle, const char *bundle, const char *name) {
    objects.try_emplace(bundle);
    kernels[handle] = {bundle, name, objects.size()};
}

bool card::has_code_for(const void *handle) const {
    try {
        return !unbundle(kernels.at(handle).bundle, model.target).empty();
    } catch (const fault &found) {
        stop(found.what());
    }
}

bool card::run(const void *handle, extent grid, extent block, void *const *arguments) {
    registered_kernel &called = kernels.at(handle);
    try {
        std::unique_ptr<code_object> &object = objects.at(called.bundle);
        if (!object)
            object = std::make_unique<code_object>(unbundle(called.bundle, model.target),
                                                   model.hardware, llvm, memory);
        if (!called.loaded) called.loaded = &object->find(called.name);
        launch shape = {grid, block, arguments, backwards};
        if (!is_launchable(*called.loaded, shape)) return false;
        dispatch(*called.loaded, shape, memory);
        return true;
    } catch (const std::exception &found) {
        stop(found.what() + ("\n  in " + demangled(called.name)) + " for " + model.target);
    }
}

void card::record_reach() const {
    const char *folder = getenv("DS4P_RADEON_REACH");
    if (!folder) return;
    std::ofstream record(std::filesystem::path(folder) / std::to_string(getpid()), std::ios::app);
    for (const auto &[handle, entry] : kernels)
        record << entry.object_number << '\t' << demangled(entry.name) << '\t'
               << (entry.loaded ? entry.loaded->code.reach() : "-") << '\n';
}

} // namespace radeon
