/* The state of one wave of 32 lanes. */
#pragma once

#include <array>
#include <cstdint>

namespace radeon {

constexpr uint32_t LANES = 32, ALL_LANES = ~0u;

enum class generation : uint8_t { RDNA2, RDNA3, RDNA4 };

/* A vector register. */
struct alignas(64) lanes : std::array<uint32_t, LANES> {};

/* The hardware's numbers, then a pair that takes what is written to `null`. */
enum scalar_register : uint16_t {
    VCC = 106,
    TTMP0 = 108,
    M0 = 125,
    EXEC = 126,
    DISCARDED = 128,
    SCALAR_REGISTERS = 130
};

/* Beyond the hardware's 256, for a result that must wait for another step to read its inputs. */
constexpr uint16_t HELD_RESULT = 256;

struct step;
class address_space;
class local_data_share;

struct wave {
    lanes vgpr[HELD_RESULT + 1];
    uint32_t sgpr[SCALAR_REGISTERS];
    bool scc;

    const step *next;
    enum : uint8_t { RUNNING, AT_BARRIER, ENDED } state;
    bool signalled; /* between the two halves of RDNA4's barrier */
    uint8_t index;  /* in its workgroup */

    generation hardware;
    const struct program *code;
    address_space *memory;
    local_data_share *lds;

    uint32_t exec() const {
        return sgpr[EXEC];
    }

    template <typename Visit>
    void for_active_lanes(Visit visit) const {
        if (exec() == ALL_LANES)
            for (uint32_t lane = 0; lane < LANES; lane++) visit(lane);
        else
            for (uint32_t left = exec(); left; left &= left - 1) visit(__builtin_ctz(left));
    }
};

} // namespace radeon
