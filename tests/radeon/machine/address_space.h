/* The memory that kernels can address. Bounds are exact, to the byte. */
#pragma once

#include <cstdint>
#include <map>

namespace radeon {

enum class access : uint8_t { READ, WRITE };

struct region {
    uint64_t address, bytes;
    uint8_t *contents;
    bool writable;

    bool holds(uint64_t first, uint64_t count) const {
        return first >= address && count <= bytes && first - address <= bytes - count;
    }
};

class address_space {
  public:
    void map(const region &added);
    region unmap(uint64_t address);

    /* The contents of a span, or null unless one region holds it all and allows the access. */
    uint8_t *find(uint64_t address, uint64_t bytes, access kind) {
        if (!recent.holds(address, bytes)) recent = nearest(address);
        bool allowed = recent.holds(address, bytes) && (kind == access::READ || recent.writable);
        return allowed ? recent.contents + (address - recent.address) : nullptr;
    }

    /* The same, but it fails with the reason. */
    uint8_t *require(uint64_t address, uint64_t bytes, access kind);

  private:
    region nearest(uint64_t address) const;

    std::map<uint64_t, region> regions;
    region recent = {};
};

/* Shows the host's own bytes to kernels, to be read only, for as long as it lives. */
class mapped_constants {
  public:
    mapped_constants(address_space &into, void *contents, uint64_t bytes)
        : address((uintptr_t)contents), memory(into) {
        memory.map({address, bytes, (uint8_t *)contents, false});
    }

    mapped_constants(const mapped_constants &) = delete;

    ~mapped_constants() {
        memory.unmap(address);
    }

    const uint64_t address;

  private:
    address_space &memory;
};

} // namespace radeon
