#include "tests/radeon/machine/address_space.h"

#include "tests/radeon/machine/fault.h"

#include <cinttypes>

namespace radeon {

void address_space::map(const region &added) {
    regions[added.address] = added;
}

/* The region is empty if none starts there. */
region address_space::unmap(uint64_t address) {
    recent = {};
    auto removed = regions.extract(address);
    return removed ? removed.mapped() : region{};
}

region address_space::nearest(uint64_t address) const {
    auto after = regions.upper_bound(address);
    if (after == regions.begin()) return after == regions.end() ? region{} : after->second;
    const region &before = std::prev(after)->second;
    uint64_t end = before.address + before.bytes;
    bool just_short =
        after != regions.end() && address >= end && after->first - address < address - end;
    return just_short ? after->second : before;
}

uint8_t *address_space::require(uint64_t address, uint64_t bytes, access kind) {
    if (uint8_t *found = find(address, bytes, kind)) return found;
    if (recent.holds(address, bytes)) fail("a write to constant memory");
    fail("out of bounds: a %s of %" PRIu64 " bytes at offset %" PRId64
         " of the nearest allocation, which has %" PRIu64,
         kind == access::READ ? "read" : "write", bytes, (int64_t)(address - recent.address),
         recent.bytes);
}

} // namespace radeon
