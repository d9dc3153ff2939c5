/* Reading and writing operands as C++ values. */
#pragma once

#include "tests/radeon/arithmetic/bits.h"
#include "tests/radeon/machine/program.h"

#include <type_traits>

namespace radeon {

/* Arithmetic on halves is done in floats or doubles, and rounded once. */
struct half {
    uint16_t bits;

    template <typename Real>
    static half nearest(Real value) {
        return {(uint16_t)round_to_half(value)};
    }

    operator float() const {
        return widen_half(bits);
    }
};

/* A result with a carry: to SCC from a scalar instruction, and to a mask from a vector one. */
template <typename T>
struct flagged {
    T value;
    bool flag;
};

template <typename T>
T from_bits(std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t> bits) {
    if constexpr (std::is_same_v<T, half>)
        return {(uint16_t)bits};
    else if constexpr (std::is_floating_point_v<T>)
        return cast_bits<T>(bits);
    else
        return (T)bits;
}

template <typename T>
auto to_bits(T value) {
    if constexpr (std::is_same_v<T, half>)
        return (uint32_t)value.bits;
    else if constexpr (sizeof(T) == 8)
        return cast_bits<uint64_t>(value);
    else if constexpr (sizeof(T) == 4)
        return cast_bits<uint32_t>(value);
    else
        return (uint32_t)(uint16_t)value;
}

inline uint32_t scalar_word(const wave &own, const operand &from, uint32_t word = 0) {
    return from.kind == operand::SCALAR ? own.sgpr[from.index + word]
                                        : (uint32_t)(from.constant >> 32 * word);
}

template <typename T>
T read_scalar(const wave &own, const operand &from) {
    uint64_t bits = scalar_word(own, from);
    if constexpr (sizeof(T) == 8) bits |= (uint64_t)scalar_word(own, from, 1) << 32;
    return from_bits<T>(bits);
}

template <typename T>
void write_scalar(wave &own, const operand &to, T value) {
    own.sgpr[to.index] = (uint32_t)to_bits(value);
    if constexpr (sizeof(T) == 8) own.sgpr[to.index + 1] = (uint32_t)(to_bits(value) >> 32);
}

void apply_source_modifiers(const operand &, bool last_word, const lanes &from, lanes &to);
void merge_result(const operand &, uint32_t exec, const lanes &result, lanes &to);

/* One word of an operand, in every lane. It lies in `room` unless it is a plain register. */
inline const lanes &read_word(const wave &own, const operand &from, uint32_t word, lanes &room) {
    const lanes *found = &room;
    if (from.kind == operand::VECTOR)
        found = &own.vgpr[from.index + word];
    else
        room.fill(scalar_word(own, from, word));
    if (from.plain) return *found;
    apply_source_modifiers(from, word + 1 == from.words, *found, room);
    return room;
}

/* To the active lanes. */
inline void write_word(wave &own, const operand &to, uint32_t word, const lanes &result) {
    if (to.kind == operand::SCALAR)
        own.sgpr[to.index + word] = result[0];
    else if (own.exec() == ALL_LANES && to.bits == 32)
        own.vgpr[to.index + word] = result;
    else
        merge_result(to, own.exec(), result, own.vgpr[to.index + word]);
}

/* Each lane's value of an operand. A bool is the lane's bit of a mask. */
template <typename T, size_t BYTES = sizeof(T)>
class source {
  public:
    source(const wave &own, const operand &from) : words(read_word(own, from, 0, room)) {}
    source(const source &) = delete;

    T operator[](uint32_t lane) const {
        return from_bits<T>(words[lane]);
    }

  private:
    lanes room;
    const lanes &words;
};

template <typename T>
class source<T, 8> {
  public:
    source(const wave &own, const operand &from)
        : low(read_word(own, from, 0, room[0])), high(read_word(own, from, 1, room[1])) {}
    source(const source &) = delete;

    T operator[](uint32_t lane) const {
        return from_bits<T>(low[lane] | (uint64_t)high[lane] << 32);
    }

  private:
    lanes room[2];
    const lanes &low, &high;
};

template <>
class source<bool> {
  public:
    source(const wave &own, const operand &from) : mask(scalar_word(own, from)) {}

    bool operator[](uint32_t lane) const {
        return mask & LANE_BITS[lane];
    }

    /* A table, since the compiler does not vectorise a shift by the lane's number everywhere. */
    static constexpr lanes LANE_BITS = [] {
        lanes bits = {};
        for (uint32_t lane = 0; lane < LANES; lane++) bits[lane] = 1u << lane;
        return bits;
    }();

  private:
    uint32_t mask;
};

/* Gathers each lane's result, so that no input is overwritten before all have been read. */
template <typename T>
struct result {
    static constexpr uint32_t DESTINATIONS = 1;
    lanes low, high;

    void set(uint32_t lane, T value) {
        low[lane] = (uint32_t)to_bits(value);
        if constexpr (sizeof(T) == 8) high[lane] = (uint32_t)(to_bits(value) >> 32);
    }

    void write(wave &own, const operand *to) const {
        write_word(own, *to, 0, low);
        if constexpr (sizeof(T) == 8) write_word(own, *to, 1, high);
    }
};

template <>
struct result<bool> {
    static constexpr uint32_t DESTINATIONS = 1;
    uint32_t mask = 0;

    void set(uint32_t lane, bool value) {
        mask |= source<bool>::LANE_BITS[lane] & -(uint32_t)value;
    }

    void write(wave &own, const operand *to) const {
        own.sgpr[to->index] = mask & own.exec();
    }
};

template <typename T>
struct result<flagged<T>> {
    static constexpr uint32_t DESTINATIONS = 2;
    result<T> values;
    result<bool> flags;

    void set(uint32_t lane, flagged<T> both) {
        values.set(lane, both.value);
        flags.set(lane, both.flag);
    }

    void write(wave &own, const operand *to) const {
        values.write(own, to);
        flags.write(own, to + 1);
    }
};

} // namespace radeon
