/* The one interpreted Radeon of a process. tests/radeon/interpreter.py sets its variables:
 *
 *   DS4P_RADEON_TARGET       gfx1100 or another of MODELS
 *   DS4P_RADEON_LLVM         the folder of llvm-objdump and llvm-readelf
 *   DS4P_RADEON_CACHE        a folder for their output
 *   DS4P_RADEON_REACH        if set, a folder in which to record the instructions that ran
 *   DS4P_RADEON_BACKWARDS    if set, workgroups and waves run in the opposite order */
#pragma once

#include "tests/radeon/code/code_object.h"
#include "tests/radeon/machine/dispatch.h"

#include <memory>
#include <mutex>

namespace radeon {

struct card_model {
    const char *target, *name;
    generation hardware;
    int processors; /* as HIP counts them: pairs of compute units */
};

/* Prints the reason and ends the process, so that no fallback can hide it. */
[[noreturn]] void stop(const std::string &reason);

class card {
  public:
    static constexpr uint64_t VRAM_BYTES = 4ull << 30;

    /* Guards everything else. */
    std::mutex lock;
    const card_model &model;

    /* It is never destroyed, since modules call in while the process exits. */
    static card &instance();

    uint64_t free_bytes() const {
        return VRAM_BYTES - used;
    }

    /* New memory holds NaNs. The host cannot address VRAM. Each gives null if there is no room. */
    void *allocate_vram(uint64_t bytes);
    void *allocate_shared(uint64_t bytes);
    bool release(void *address);
    uint8_t *contents_of_vram(const void *address, uint64_t bytes, access kind);

    void register_kernel(const void *handle, const char *bundle, const char *name);
    bool has_code_for(const void *handle) const;
    /* False for a shape that the hardware would refuse. */
    bool run(const void *handle, extent grid, extent block, void *const *arguments);

    /* For each kernel a line: its object's number, its name, and program::reach() or "-". */
    void record_reach() const;

  private:
    struct registered_kernel {
        const char *bundle;
        std::string name;
        size_t object_number;
        const kernel *loaded = nullptr;
    };

    card();
    void *allocate(uint64_t bytes, uint64_t address);

    llvm_tools llvm;
    bool backwards;
    address_space memory;
    uint64_t used = 0, next_vram_address;
    std::map<const char *, std::unique_ptr<code_object>> objects;
    std::map<const void *, registered_kernel> kernels;
};

} // namespace radeon
