/* Loads and stores: scalar, global and LDS. */
#include "tests/radeon/instructions/table.h"
#include "tests/radeon/machine/address_space.h"
#include "tests/radeon/machine/local_data_share.h"

#include <algorithm>

namespace radeon {
namespace {

using enum operand_type;

constexpr std::string_view CACHE_HINTS_AND_OFFSET = "offset glc slc dlc th scope";

/* Whole registers. */
template <u32 WORDS>
struct words {
    static constexpr u32 BYTES = 4 * WORDS;

    static void load(lanes *to, u32 lane, const uint8_t *from) {
        for (size_t i = 0; i < WORDS; i++) memcpy(&to[i][lane], from + 4 * i, 4);
    }

    static void store(const lanes *from, u32 lane, uint8_t *to) {
        for (size_t i = 0; i < WORDS; i++) memcpy(to + 4 * i, &from[i][lane], 4);
    }
};

/* A byte or two, extended to the part of a register that PART masks. */
template <typename T, u32 PART = 0xffffffff>
struct narrow {
    static constexpr u32 BYTES = sizeof(T), SHIFT = PART & 1 ? 0 : 16;

    static void load(lanes *to, u32 lane, const uint8_t *from) {
        T value;
        memcpy(&value, from, BYTES);
        (*to)[lane] = ((*to)[lane] & ~PART) | ((u32)(i32)value << SHIFT & PART);
    }

    static void store(const lanes *from, u32 lane, uint8_t *to) {
        u32 value = (*from)[lane] >> SHIFT;
        memcpy(to, &value, BYTES);
    }
};

constexpr u32 LOW = 0x0000ffff, HIGH = 0xffff0000;

/* Calls visit(lane, contents) for each active lane. `base` is absent or "off" unless the address is
 * an offset from it. */
template <typename Visit>
void for_global_spans(wave &own, const step &now, const operand &address, const operand &base,
                      u32 bytes, access kind, Visit visit) {
    if (own.exec() == 0) return;
    u64 start = (base.kind == operand::SCALAR ? read_scalar<u64>(own, base) : 0) + now.offsets[0];
    const lanes &low = own.vgpr[address.index], &high = own.vgpr[address.index + 1];
    u64 addresses[LANES], least = UINT64_MAX, greatest = 0;
    u32 wide = address.words == 2 ? ~0u : 0;
    for (u32 lane = 0; lane < LANES; lane++)
        addresses[lane] = start + (low[lane] | (u64)(high[lane] & wide) << 32);
    own.for_active_lanes([&](u32 lane) {
        least = std::min(least, addresses[lane]);
        greatest = std::max(greatest, addresses[lane]);
    });
    /* Nearly always, one look-up serves all lanes. */
    bool near = greatest - least <= UINT32_MAX;
    if (uint8_t *all = near ? own.memory->find(least, greatest - least + bytes, kind) : nullptr)
        own.for_active_lanes([&](u32 lane) { visit(lane, all + (addresses[lane] - least)); });
    else
        own.for_active_lanes(
            [&](u32 lane) { visit(lane, own.memory->require(addresses[lane], bytes, kind)); });
}

template <typename Format>
void load_global(wave &own, const step &now) {
    lanes *to = &own.vgpr[now.operands[0].index];
    for_global_spans(own, now, now.operands[1], now.operands[2], Format::BYTES, access::READ,
                     [to](u32 lane, const uint8_t *from) { Format::load(to, lane, from); });
}

template <typename Format>
void store_global(wave &own, const step &now) {
    const lanes *from = &own.vgpr[now.operands[1].index];
    for_global_spans(own, now, now.operands[0], now.operands[2], Format::BYTES, access::WRITE,
                     [from](u32 lane, uint8_t *to) { Format::store(from, lane, to); });
}

/* The form that returns what the word held. */
void add_global(wave &own, const step &now) {
    const lanes values = own.vgpr[now.operands[2].index];
    lanes &before = own.vgpr[now.operands[0].index];
    for_global_spans(own, now, now.operands[1], now.operands[3], sizeof(u32), access::WRITE,
                     [&](u32 lane, uint8_t *word) {
                         memcpy(&before[lane], word, sizeof(u32));
                         u32 sum = before[lane] + values[lane];
                         memcpy(word, &sum, sizeof sum);
                     });
}

local_data_share &lds_of(const wave &own) {
    if (own.signalled) fail("an LDS race: an access between a barrier's signal and its wait");
    return *own.lds;
}

/* At COUNT offsets, which are in units of STRIDE bytes. */
template <typename Format, u32 COUNT = 1, u32 STRIDE = 1>
void load_local(wave &own, const step &now) {
    local_data_share &lds = lds_of(own);
    const lanes addresses = own.vgpr[now.operands[1].index];
    for (u32 i = 0; i < COUNT; i++) {
        lanes *to = &own.vgpr[now.operands[0].index + i * Format::BYTES / 4];
        u32 offset = now.offsets[i] * STRIDE;
        own.for_active_lanes([&](u32 lane) {
            Format::load(to, lane, lds.read<Format::BYTES>(own, addresses[lane] + offset));
        });
    }
}

template <typename Format, u32 COUNT = 1, u32 STRIDE = 1>
void store_local(wave &own, const step &now) {
    local_data_share &lds = lds_of(own);
    const lanes &addresses = own.vgpr[now.operands[0].index];
    for (u32 i = 0; i < COUNT; i++) {
        const lanes *from = &own.vgpr[now.operands[1 + i].index];
        u32 offset = now.offsets[i] * STRIDE;
        own.for_active_lanes([&](u32 lane) {
            Format::store(from, lane, lds.write<Format::BYTES>(own, addresses[lane] + offset));
        });
    }
}

void add_local(wave &own, const step &now) {
    source<u32> addresses(own, now.operands[0]), values(own, now.operands[1]);
    own.for_active_lanes([&](u32 lane) {
        uint8_t *word = lds_of(own).update(own, addresses[lane] + now.offsets[0]);
        u32 sum;
        memcpy(&sum, word, sizeof sum);
        sum += values[lane];
        memcpy(word, &sum, sizeof sum);
    });
}

/* A constant offset has a sign, and one in a register has none. The hardware ignores the low bits
 * of each term. */
const uint8_t *scalar_span(wave &own, const step &now, u32 bytes) {
    const operand &offset = now.operands[2];
    u64 aligned = ~(u64)(std::min(bytes, 4u) - 1);
    u64 added = offset.kind == operand::SCALAR ? own.sgpr[offset.index] : offset.constant;
    u64 address = (read_scalar<u64>(own, now.operands[1]) & aligned) + (added & aligned) +
                  (now.offsets[0] & aligned);
    return own.memory->require(address, bytes, access::READ);
}

void load_scalar_words(wave &own, const step &now) {
    u32 bytes = 4 * now.operands[0].words;
    memcpy(&own.sgpr[now.operands[0].index], scalar_span(own, now, bytes), bytes);
}

template <typename T>
void load_scalar_narrow(wave &own, const step &now) {
    T value;
    memcpy(&value, scalar_span(own, now, sizeof value), sizeof value);
    write_scalar(own, now.operands[0], (i32)value);
}

/* Each format has three spellings: the current one, and RDNA2's for global memory and for LDS. A
 * flat address is taken to be global; one that leads to the LDS is out of bounds. */
template <typename Format>
void define_load(table &known, const std::string &name, const std::string &older,
                 const std::string &local) {
    known.add("global_load_" + name + " global_load_" + older,
              {load_global<Format>, {B32, B32, B64}, CACHE_HINTS_AND_OFFSET});
    known.add("flat_load_" + name + " flat_load_" + older,
              {load_global<Format>, {B32, B64}, CACHE_HINTS_AND_OFFSET});
    known.add("ds_load_" + local + " ds_read_" + local, {load_local<Format>, {B32, B32}, "offset"});
}

template <typename Format>
void define_store(table &known, const std::string &name, const std::string &older,
                  const std::string &local) {
    known.add("global_store_" + name + " global_store_" + older,
              {store_global<Format>, {B32, B32, B64}, CACHE_HINTS_AND_OFFSET});
    known.add("flat_store_" + name + " flat_store_" + older,
              {store_global<Format>, {B64, B32}, CACHE_HINTS_AND_OFFSET});
    known.add("ds_store_" + local + " ds_write_" + local,
              {store_local<Format>, {B32, B32}, "offset"});
}

template <u32 WORDS>
void define_words(table &known, const std::string &name, const std::string &older) {
    define_load<words<WORDS>>(known, name, older, name);
    define_store<words<WORDS>>(known, name, older, name);
}

template <u32 WORDS, u32 STRIDE>
void define_two_addresses(table &known, const std::string &name, const std::string &older) {
    known.add("ds_load_" + name + " ds_read" + older,
              {load_local<words<WORDS>, 2, 4 * WORDS * STRIDE>, {B32, B32}, "offset0 offset1"});
    known.add(
        "ds_store_" + name + " ds_write" + older,
        {store_local<words<WORDS>, 2, 4 * WORDS * STRIDE>, {B32, B32, B32}, "offset0 offset1"});
}

void define_narrow(table &known) {
    define_load<narrow<uint8_t>>(known, "u8", "ubyte", "u8");
    define_load<narrow<int8_t>>(known, "i8", "sbyte", "i8");
    define_load<narrow<u16>>(known, "u16", "ushort", "u16");
    define_load<narrow<i16>>(known, "i16", "sshort", "i16");
    define_load<narrow<uint8_t, LOW>>(known, "d16_u8", "ubyte_d16", "u8_d16");
    define_load<narrow<int8_t, LOW>>(known, "d16_i8", "sbyte_d16", "i8_d16");
    define_load<narrow<u16, LOW>>(known, "d16_b16", "short_d16", "u16_d16");
    define_load<narrow<uint8_t, HIGH>>(known, "d16_hi_u8", "ubyte_d16_hi", "u8_d16_hi");
    define_load<narrow<int8_t, HIGH>>(known, "d16_hi_i8", "sbyte_d16_hi", "i8_d16_hi");
    define_load<narrow<u16, HIGH>>(known, "d16_hi_b16", "short_d16_hi", "u16_d16_hi");
    define_store<narrow<uint8_t>>(known, "b8", "byte", "b8");
    define_store<narrow<u16>>(known, "b16", "short", "b16");
    define_store<narrow<uint8_t, HIGH>>(known, "d16_hi_b8", "byte_d16_hi", "b8_d16_hi");
    define_store<narrow<u16, HIGH>>(known, "d16_hi_b16", "short_d16_hi", "b16_d16_hi");
}

void define_scalar_load(table &known, std::string_view names, handler load) {
    known.add(names, {load, {B32, B64, B32}, CACHE_HINTS_AND_OFFSET});
}

} // namespace

void define_memory(table &known) {
    define_words<1>(known, "b32", "dword");
    define_words<2>(known, "b64", "dwordx2");
    define_words<3>(known, "b96", "dwordx3");
    define_words<4>(known, "b128", "dwordx4");
    define_narrow(known);
    define_two_addresses<1, 1>(known, "2addr_b32", "2_b32");
    define_two_addresses<2, 1>(known, "2addr_b64", "2_b64");
    define_two_addresses<1, 64>(known, "2addr_stride64_b32", "2st64_b32");
    define_two_addresses<2, 64>(known, "2addr_stride64_b64", "2st64_b64");
    known.add("global_atomic_add_u32 global_atomic_add",
              {add_global, {B32, B32, B32, B64}, CACHE_HINTS_AND_OFFSET});
    known.add("ds_add_u32", {add_local, {B32, B32}, "offset"});

    define_scalar_load(known,
                       "s_load_b32 s_load_b64 s_load_b96 s_load_b128 s_load_b256 s_load_b512 "
                       "s_load_dword s_load_dwordx2 s_load_dwordx4 s_load_dwordx8 s_load_dwordx16",
                       load_scalar_words);
    define_scalar_load(known, "s_load_u8", load_scalar_narrow<uint8_t>);
    define_scalar_load(known, "s_load_i8", load_scalar_narrow<int8_t>);
    define_scalar_load(known, "s_load_u16", load_scalar_narrow<u16>);
    define_scalar_load(known, "s_load_i16", load_scalar_narrow<i16>);
}

} // namespace radeon
