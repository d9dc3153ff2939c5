/* A workgroup's LDS. It remembers which wave has read and written each byte since the last barrier,
 * so a race is found whichever wave happens to run first. */
#pragma once

#include "tests/radeon/machine/fault.h"
#include "tests/radeon/machine/wave.h"

#include <cstring>

namespace radeon {

class local_data_share {
  public:
    static constexpr uint32_t CAPACITY = 65536;

    /* For a new workgroup. The contents start as NaNs. */
    void reset(uint32_t bytes) {
        if (bytes > CAPACITY) fail("the kernel wants %u bytes of LDS", bytes);
        size = bytes;
        memset(contents, 0xff, size);
        pass_barrier();
    }

    void pass_barrier() {
        memset(readers, NOBODY, size);
        memset(writers, NOBODY, size);
    }

    template <uint32_t BYTES>
    const uint8_t *read(const wave &by, uint32_t address) {
        check_bounds(address, BYTES);
        for_pieces<BYTES>(address, [&](auto before, uint32_t at) {
            if (others_among<sizeof before>(writers + at, mark_of(by))) race("reads", "wrote", at);
            memcpy(&before, readers + at, sizeof before);
            auto after = before == NOBODY || before == mark_of(by) ? mark_of(by) : SEVERAL;
            memcpy(readers + at, &after, sizeof after);
        });
        return contents + address;
    }

    template <uint32_t BYTES>
    uint8_t *write(const wave &by, uint32_t address) {
        check_bounds(address, BYTES);
        for_pieces<BYTES>(address, [&](auto piece, uint32_t at) {
            if (others_among<sizeof piece>(writers + at, mark_of(by))) race("writes", "wrote", at);
            if (others_among<sizeof piece>(readers + at, mark_of(by))) race("writes", "read", at);
        });
        memset(writers + address, mark_of(by), BYTES);
        return contents + address;
    }

    /* A word, for an atomic operation. These race with all but each other. */
    uint8_t *update(const wave &by, uint32_t address) {
        check_bounds(address, 4);
        bool alone = !others_among<4>(writers + address, mark_of(by));
        if (!alone && others_among<4>(writers + address, ATOMICS))
            race("updates", "wrote", address);
        if (others_among<4>(readers + address, mark_of(by))) race("updates", "read", address);
        memset(writers + address, ATOMICS, 4);
        return contents + address;
    }

  private:
    static constexpr uint8_t NOBODY = 0, ATOMICS = 254, SEVERAL = 255;

    template <uint32_t BYTES>
    struct marks {
        typedef uint8_t type __attribute__((vector_size(BYTES)));
    };

    static uint8_t mark_of(const wave &by) {
        return by.index + 1;
    }

    /* Vectors come only in powers of two. */
    template <uint32_t BYTES, typename Visit>
    static void for_pieces(uint32_t address, Visit visit) {
        constexpr uint32_t PIECE = BYTES & -BYTES;
        for (uint32_t i = 0; i < BYTES; i += PIECE)
            visit(typename marks<PIECE>::type{}, address + i);
    }

    template <uint32_t BYTES>
    static bool others_among(const uint8_t *first, uint8_t own) {
        typename marks<BYTES>::type found;
        memcpy(&found, first, BYTES);
        auto foreign = found != NOBODY && found != own;
        uint64_t words[2] = {};
        memcpy(words, &foreign, BYTES);
        return words[0] | words[1];
    }

    void check_bounds(uint32_t address, uint32_t bytes) const {
        if ((uint64_t)address + bytes > size)
            fail("out of bounds: %u bytes at offset %d of the LDS, which has %u", bytes,
                 (int32_t)address, size);
    }

    [[noreturn]] static void race(const char *does, const char *did, uint32_t address) {
        fail("an LDS race: it %s byte %u, which another wave %s with no barrier between", does,
             address, did);
    }

    uint32_t size = 0;
    uint8_t contents[CAPACITY], readers[CAPACITY], writers[CAPACITY];
};

} // namespace radeon
