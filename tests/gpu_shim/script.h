/* The machine that the shim pretends to be, from $DS4P_SHIM_SCRIPT. A word such as gfx1100 adds a
 * card. NAME=NUMBER sets a field below, of the latest card or of the whole; NAME alone sets 1. A
 * number may end in K, M or G:
 *
 *     gfx1036 foreign vram=512M gfx1100 vram=24G desktop=2G pin_limit=8M
 *
 * Without a script there is one card of 4 GiB, with no flaws. */
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace shim {

struct card {
    std::string architecture;
    uint64_t vram = uint64_t{4} << 30; /* the total that HIP gives */
    uint64_t carve_out = 0;            /* the total that amdgpu gives, if it differs */
    uint64_t desktop = 0;              /* in use, unknown to hipMemGetInfo() if there is a sysfs */
    uint64_t latecomer = 0;            /* the desktop's too, from the first hipMalloc() on */
    uint64_t phantom = 0;              /* free according to hipMemGetInfo() alone */
    uint64_t integrated = 0;
    uint64_t spills = 0;   /* hipMalloc() takes system memory when VRAM is full */
    uint64_t no_sysfs = 0; /* as under WSL */
    uint64_t foreign = 0;  /* the module has no code for it, and selecting it aborts */
    /* After so many launches, not counting those that time one, nothing runs and waits fail. */
    uint64_t lifetime = UINT64_MAX;
    /* The system's budget, as under Windows, where there is no sysfs. It is `squeezed` from so many
     * launches on, counted likewise. */
    uint64_t budget = 0, squeezed = 0, squeezed_from = UINT64_MAX;
    uint64_t shared = 0; /* the host's RAM that the system lets it reach */

    uint64_t used = 0, spilled = 0, launches = 0;
};

struct script {
    std::vector<card> cards;
    uint64_t pin_limit = UINT64_MAX;
    uint64_t all_or_no_code = 0; /* a foreign card keeps the others' code from loading */
    uint64_t event_lag = 0;      /* queries that find a recorded event not yet fired */
    uint64_t miscompiled = 0;    /* the N-th kernel to be used does nothing */
    uint64_t idle = 0;           /* no kernel does anything */
    uint64_t version = 60342134; /* of the runtime */
    /* What a launch costs, by where HIP_FORCE_DEV_KERNARG puts its arguments. With these, events
     * see no other time pass. */
    uint64_t host_kernarg_ns = 0, vram_kernarg_ns = 0;
    uint64_t vram_kernarg_host_ns = 0; /* what it costs the host to put them in VRAM */
    uint64_t vram_kernarg_loses = 0;   /* with them in VRAM, one launch in twenty does nothing */
    uint64_t vram_kernarg_aborts = 0;  /* or any launch ends the process */

    /* As in struct video_habits. An allocation above the largest goes to system memory, and events
     * that are mistimed say that no copy takes any time. */
    uint64_t keeps_budget = 0, mistimes_copies = 0;
    uint64_t largest_allocation = 0, pinnable = 0, commit = 0;
    uint64_t habits_untold = 0; /* video_memory_habits() keeps quiet about those two flaws */
};

script &the_script();

} // namespace shim
