/* Instructions by which lanes see each other. */
#include "tests/radeon/instructions/table.h"
#include "tests/radeon/machine/fault.h"

#include <bit>

namespace radeon {
namespace {

using enum operand_type;

/* The hardware gives zero for an idle lane, where NVIDIA's gives anything. No kernel may ask. */
void shuffle(wave &own, const step &now) {
    source<u32> addresses(own, now.operands[1]), values(own, now.operands[2]);
    lanes taken = {};
    own.for_active_lanes([&](u32 lane) {
        u32 other = (addresses[lane] + now.offsets[0]) / 4 % LANES;
        if (!(own.exec() >> other & 1))
            fail("a shuffle: lane %u reads lane %u, which is idle", lane, other);
        taken[lane] = values[other];
    });
    write_word(own, now.operands[0], 0, taken);
}

/* Each lane reads one of the other row of 16, which its nibble of two scalars names. */
void permute_across_rows(wave &own, const step &now) {
    constexpr u32 ROW = 16;
    source<u32> values(own, now.operands[1]);
    u64 picks = scalar_word(own, now.operands[2]) | u64{scalar_word(own, now.operands[3])} << 32;
    lanes taken = {};
    own.for_active_lanes([&](u32 lane) {
        u32 other = (~lane & ROW) + (picks >> lane % ROW * 4) % ROW;
        if (!(own.exec() >> other & 1))
            fail("a permutation: lane %u reads lane %u, which is idle", lane, other);
        taken[lane] = values[other];
    });
    write_word(own, now.operands[0], 0, taken);
}

void read_first_lane(wave &own, const step &now) {
    u32 lane = std::countr_zero(own.exec()) % LANES;
    write_scalar(own, now.operands[0], source<u32>(own, now.operands[1])[lane]);
}

/* These two ignore the mask. The compiler keeps scalars in spare lanes with them. */
void read_lane(wave &own, const step &now) {
    u32 lane = scalar_word(own, now.operands[2]) % LANES;
    write_scalar(own, now.operands[0], source<u32>(own, now.operands[1])[lane]);
}

void write_lane(wave &own, const step &now) {
    u32 lane = scalar_word(own, now.operands[2]) % LANES;
    own.vgpr[now.operands[0].index][lane] = scalar_word(own, now.operands[1]);
}

void count_lower_lanes(wave &own, const step &now) {
    source<u32> masks(own, now.operands[1]), added(own, now.operands[2]);
    lanes counts;
    for (u32 lane = 0; lane < LANES; lane++)
        counts[lane] = std::popcount(masks[lane] & ((1u << lane) - 1)) + added[lane];
    write_word(own, now.operands[0], 0, counts);
}

} // namespace

void define_cross_lane(table &known) {
    known.add("ds_bpermute_b32", {shuffle, {B32, B32, B32}, "offset"});
    known.add("v_permlanex16_b32", {permute_across_rows, {B32, B32, B32, B32}});
    known.add("v_readfirstlane_b32", {read_first_lane, {B32, B32}});
    known.add("v_readlane_b32", {read_lane, {B32, B32, B32}});
    known.add("v_writelane_b32", {write_lane, {B32, B32, B32}});
    known.add("v_mbcnt_lo_u32_b32", {count_lower_lanes, {B32, B32, B32}});
    known.vector("v_mbcnt_hi_u32_b32", [](u32, u32 added) { return added; });
}

} // namespace radeon
