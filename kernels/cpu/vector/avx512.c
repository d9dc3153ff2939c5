/* Products with quantised weights in AVX-512 with VNNI, VBMI and GFNI, as on Ice Lake, Zen 4 and
 * later: sixteen units at a time. */
#include "kernels/cpu/vector/tuning.h"

#include "kernels/cpu/kernels.h"

#ifdef __x86_64__
#define LANES 16
#define TARGET AVX2_TARGET ",avx512f,avx512bw,avx512vl,avx512vnni,avx512vbmi,gfni"
#define X86(intrinsic) _mm512_##intrinsic
#define native_words __m512i
#define native_floats __m512
#define TAILORED_UNPACK unpack_iq2_xxs_by_value
#include "kernels/cpu/vector/multiply.h"

#include <pthread.h>

VECTOR words load_quads(const void *first, struct strides strides) {
    const uint8_t *low = first, *high = low + strides.eight;
    __m512i quads = _mm512_broadcast_i32x4(_mm_loadu_si128(first));
    if (strides.eight)
        quads = _mm512_mask_broadcast_i32x4(quads, 0xff00, _mm_loadu_si128((const void *)high));
    if (!strides.quad) return (words)quads;
    quads = _mm512_inserti32x4(quads, _mm_loadu_si128((const void *)(low + strides.quad)), 1);
    return (words)_mm512_inserti32x4(quads, _mm_loadu_si128((const void *)(high + strides.quad)),
                                     3);
}

/* A word is broadcast as it is loaded, and a halfword is not. */
VECTOR floats load_pairs_of_halves(const void *first, size_t stride) {
    return _mm512_cvtph_ps(
        _mm256_blend_epi32(_mm256_set1_epi32((int)word_at(first)),
                           _mm256_set1_epi32((int)word_at((const uint8_t *)first + stride)), 0xf0));
}

VECTOR floats load_block_scales(const void *first, size_t stride) {
    return _mm512_moveldup_ps(load_pairs_of_halves(first, stride));
}

VECTOR void load_scales_and_minimums(const void *first, size_t stride, struct weight_tile *tile) {
    floats pairs = load_pairs_of_halves(first, stride);
    tile->d = _mm512_moveldup_ps(pairs);
    tile->m = _mm512_movehdup_ps(pairs);
}

VECTOR words load_widened(const void *first, size_t stride) {
    return (words)_mm512_cvtepu8_epi16(
        _mm256_loadu2_m128i((const void *)((const uint8_t *)first + stride), first));
}

VECTOR floats floats_from_low_halves(words halves) {
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)halves));
}

/* Four vectors hold the sixteen exponents, each in another word. */
VECTOR floats load_powers_of_two(const void *blocks) {
    const __m512i_u *vectors = blocks;
    __m512i merged = vectors[0];
    UNROLLED for (int i = 1; i < 4; i++) merged =
        _mm512_mask_mov_epi32(merged, (__mmask16)(0x1111 << i), vectors[i]);
    words places = lane_numbers() * (uint32_t)sizeof(struct block_mxfp4);
    words exponents =
        (words)_mm512_maskz_permutexvar_epi8(0x1111111111111111, (__m512i)places, merged);
    return _mm512_scalef_ps(_mm512_set1_ps(1), to_floats(exponents - 128));
}

/* The quads of a table are alike, so the bits that choose among them do no harm. */
VECTOR words look_up_nibbles(words table, words bytes) {
    return (words)_mm512_permutexvar_epi8((__m512i)bytes, (__m512i)table);
}

VECTOR words add_products(words sum, const struct weight_tile *tile, int first, int count,
                          const words q[UNIT_WORDS]) {
    UNROLLED for (int j = first; j < first + count; j++) sum =
        (words)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)tile->codes[j], (__m512i)q[j]);
    return sum;
}

VECTOR words scaled_halves(const struct weight_tile *tile, const words q[UNIT_WORDS]) {
    words low = without_excess(tile, add_products(each_word(0), tile, 0, 4, q));
    words high = add_products(each_word(0), tile, 4, 4, q);
    words scales = tile->sub_scales;
    if (16 * tile->largest_code * 127 > INT16_MAX)
        return low * (words)((ints)(scales << 16) >> 16) +
               without_excess(tile, high) * (words)((ints)scales >> 16);
    return dot_int16_pairs(select_bits(each_word(0xffff), low, high << (16 - tile->excess)),
                           scales);
}

VECTOR floats unit_sums(const struct weight_tile *tile, const words q[UNIT_WORDS], words q_sums) {
    words biases = each_int16(-tile->bias), sum = {0};
    if (tile->scaling == SCALED_BY_HALF) {
        sum = scaled_halves(tile, q);
        if (tile->bias)
            sum = (words)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)q_sums,
                                             (__m512i)multiply_int16(tile->sub_scales, biases));
        return to_floats(sum);
    }
    if (tile->bias) sum = tile->bias_is_in_sums ? q_sums : dot_int16_pairs(q_sums, biases);
    floats unscaled = to_floats(add_products(sum, tile, 0, UNIT_WORDS, q));
    if (tile->scaling == UNSCALED) return unscaled;
    /* Both factors are exact, so this rounds as the integer product would. */
    return unscaled * to_floats(tile->sub_scales);
}

/* The codes stay where they are in their bytes; only their sums are shifted down. */
VECTOR void set_two_bit_codes(struct weight_tile *tile, const uint8_t rows[2][32],
                              size_t block_bytes) {
    tile->has_excess = true;
    tile->excess = lane_numbers() % 4 * 2;
    tile->largest_code = 3;
    __m512i near = _mm512_loadu_si512(rows),
            far = _mm512_loadu_si512((const uint8_t *)rows + block_bytes);
    UNROLLED for (int j = 0; j < UNIT_WORDS; j++) tile->codes[j] =
        (words)_mm512_permutex2var_epi32(near, (__m512i)(lane_numbers() / 4 * 8 + j), far) &
        each_byte(3) << tile->excess;
}

VECTOR void take_codes_as_signed(struct weight_tile *tile) {
    tile->bias = 128;
    tile->largest_code = 255;
    UNROLLED for (int j = 0; j < UNIT_WORDS; j++) tile->codes[j] ^= each_byte(128);
}

VECTOR void negate_codes(struct weight_tile *tile, words signs) {
    tile->bias = 64;
    tile->largest_code += 64;
    __m512i bias = (__m512i)each_byte(64);
    UNROLLED for (int j = 0; j < UNIT_WORDS; j++) {
        __m512i codes = (__m512i)tile->codes[j];
        __mmask64 negated = _mm512_test_epi8_mask((__m512i)repeat_byte(signs, j / 2),
                                                  (__m512i)each_word(0x08040201u << j % 2 * 4));
        tile->codes[j] = (words)_mm512_mask_sub_epi8(bias | codes, negated, bias, codes);
    }
}

VECTOR words gather(const uint32_t *table, words indices) {
    return (words)_mm512_i32gather_epi32((__m512i)indices, table, sizeof *table);
}

enum { IQ2_XXS_BIAS = 64 };

/* IQ2_XXS recast for byte permutes, which look up 64 values at once without touching memory.
 * Values i and i + 4 of an entry travel together as pair i: 2 bits for each magnitude, and a bit
 * for each sign. */
static struct {
    alignas(64) uint8_t magnitudes[2][IQ2_XXS_ENTRIES]; /* of pairs 0 and 1, and of 2 and 3 */
    uint8_t values[2][64]; /* the biased first and second of a pair, by signs << 4 | magnitudes */
    uint8_t values_by_signs_last[2][64]; /* the same by magnitudes << 2 | signs */
} pairs;

static void tabulate_pairs(void) {
    static const int MAGNITUDES[4] = {8, 25, 43};
    for (int i = 0; i < 8; i++) {
        int pair = i % 4, second = i / 4;
        for (int entry = 0; entry < IQ2_XXS_ENTRIES; entry++) {
            int rank = (uint8_t)(iq2_xxs_codebook()[entry] >> 8 * i) / 16;
            pairs.magnitudes[pair / 2][entry] |= rank << (pair % 2 * 4 + second * 2);
        }
    }
    for (int second = 0; second < 2; second++)
        for (int index = 0; index < 64; index++) {
            int sign = 1 - 2 * bit_field(index, 4 + second, 1);
            pairs.values[second][index] =
                IQ2_XXS_BIAS + sign * MAGNITUDES[bit_field(index, second, 2)];
            pairs.values_by_signs_last[second][index % 16 * 4 + index / 16] =
                pairs.values[second][index];
        }
}

/* Each look-up ignores the bits of an index that its table does not need. */
VECTOR words look_up_64(const uint8_t *table, words indices) {
    return (words)_mm512_permutexvar_epi8((__m512i)indices, _mm512_load_si512(table));
}

/* Masked permutes from one vector cost Intel's processors less than permutes from two. */
VECTOR words look_up_256(const uint8_t *table, words indices) {
    __mmask64 upper = _mm512_movepi8_mask((__m512i)indices),
              odd = _mm512_movepi8_mask((__m512i)add_bytes(indices, indices));
    __mmask64 masks[] = {odd, upper, _kand_mask64(odd, upper)};
    __m512i values = (__m512i)look_up_64(table, indices);
    UNROLLED for (size_t i = 0; i < 3; i++) values = _mm512_mask_permutexvar_epi8(
        values, masks[i], (__m512i)indices, _mm512_load_si512(table + 64 * (i + 1)));
    return (words)values;
}

/* Byte i of each word starts at bit first + i * step of that word. */
VECTOR words cut_into_bytes(words source, int first, int step) {
    words starts = lane_numbers() % 2 * each_byte(32) + each_byte(64 + first) + step * 0x03020100u;
    return (words)_mm512_multishift_epi64_epi8((__m512i)starts, (__m512i)source);
}

/* Sixteen bits from each pair of bytes: pairs 0 and 2 of a word, then 1 and 3. */
VECTOR void join_bytes(words low, words high, words joined[2]) {
    joined[0] = select_bits(each_int16(255), low, high << 8);
    joined[1] = select_bits(each_int16(255), low >> 8, high);
}

/* From 64 bytes in each block: the first word of each unit's two, or the second. */
VECTOR words every_other_word(const void *field, size_t block_bytes, int half) {
    return (words)_mm512_permutex2var_epi32(
        _mm512_loadu_si512(field), (__m512i)(lane_numbers() * 2 + half),
        _mm512_loadu_si512((const uint8_t *)field + block_bytes));
}

/* A byte for each entry of a unit. */
struct iq2_xxs_entries {
    words magnitudes[2], seven_signs;
};

VECTOR struct iq2_xxs_entries start_iq2_xxs(const struct block_iq2_xxs *block,
                                            struct weight_tile *tile) {
    *tile = (struct weight_tile){
        .bias = IQ2_XXS_BIAS, .largest_code = IQ2_XXS_BIAS + 43, .scaling = SCALED_BY_UNIT};
    words entries = every_other_word(block->units, sizeof *block, 0);
    words fields = every_other_word(block->units, sizeof *block, 1);
    tile->sub_scales = fields >> 27 | 1;
    tile->d = load_block_scales(&block->scale, sizeof *block);
    return (struct iq2_xxs_entries){
        {look_up_256(pairs.magnitudes[0], entries), look_up_256(pairs.magnitudes[1], entries)},
        cut_into_bytes(fields, 0, 7)};
}

/* Bit i of each byte becomes the parity of the bits that byte 7 - i of `matrix` selects. So 0x7f
 * gives the eighth sign. */
VECTOR words mix_bits(words bytes, uint64_t matrix) {
    return (words)_mm512_gf2p8affine_epi64_epi8((__m512i)bytes, _mm512_set1_epi64((int64_t)matrix),
                                                0);
}

VECTOR void unpack_iq2_xxs(const void *blocks, struct weight_tile *tile) {
    struct iq2_xxs_entries entries = start_iq2_xxs(blocks, tile);
    words signs_by_pair = mix_bits(entries.seven_signs, 0x011002200440087f), magnitudes[2];
    join_bytes(entries.magnitudes[0], entries.magnitudes[1], magnitudes);
    UNROLLED for (int j = 0; j < UNIT_WORDS; j += 2) {
        int e = j / 2;
        words indices = select_bits(each_byte(15), cut_into_bytes(magnitudes[e % 2], e / 2 * 16, 4),
                                    cut_into_bytes(signs_by_pair, 8 * e - 4, 2));
        tile->codes[j] = look_up_64(pairs.values[0], indices);
        tile->codes[j + 1] = look_up_64(pairs.values[1], indices);
    }
    tile->d *= 0.125f;
}

/* The tailored product has value j of each of a unit's four entries in word j, so that no byte of
 * the weights changes its place. The inputs also take over the bias and the eighth. */
__attribute__((target(TARGET))) static void round_by_value(const float *x, uint32_t cols,
                                                           struct rounded_tile *tiles) {
    avx2_round_in_sixteens(x, cols, tiles);
    for (uint32_t first = 0; first < cols; first += TILE_VALUES, tiles++) {
        words *strip = (words *)tiles, joined[2][2][2];
        UNROLLED for (int half = 0; half < 2; half++) {
            join_bytes(strip[half], strip[2 + half], joined[half][0]);
            join_bytes(strip[4 + half], strip[6 + half], joined[half][1]);
        }
        UNROLLED for (int j = 0; j < UNIT_WORDS; j++) {
            words front = joined[j / 4][0][j % 2], back = joined[j / 4][1][j % 2];
            strip[j] =
                j % 4 < 2 ? (front & 0xffff) | back << 16 : front >> 16 | (back & 0xffff0000);
        }
        /* No dx is small enough for this to round. */
        strip[ROUNDED_DX] = (words)((floats)strip[ROUNDED_DX] * 0.125f);
        strip[ROUNDED_SUMS] = dot_int16_pairs(strip[ROUNDED_SUMS], each_int16(-IQ2_XXS_BIAS));
    }
}

VECTOR void unpack_iq2_xxs_by_value(const void *blocks, struct weight_tile *tile) {
    struct iq2_xxs_entries entries = start_iq2_xxs(blocks, tile);
    tile->bias_is_in_sums = true;
    UNROLLED for (int i = 0; i < 2; i++) {
        /* Those of the even pair go to bits 4 and 5, and of the odd to bits 0 and 1. */
        words signs = mix_bits(entries.seven_signs, i ? 0x087f000004400000 : 0x0220000001100000);
        words even = select_bits(each_byte(15), entries.magnitudes[i], signs);
        words odd = select_bits(each_byte(3), signs, entries.magnitudes[i] >> 2);
        UNROLLED for (int second = 0; second < 2; second++) {
            tile->codes[4 * second + 2 * i] = look_up_64(pairs.values[second], even);
            tile->codes[4 * second + 2 * i + 1] =
                look_up_64(pairs.values_by_signs_last[second], odd);
        }
    }
}

__attribute__((target(TARGET))) static void multiply_iq2_xxs_by_value(const struct matrix *run,
                                                                      const struct batch *batch,
                                                                      float out[][RUN_ROWS]) {
    struct format format = {TYPE_IQ2_XXS, 2 * sizeof(struct block_iq2_xxs), .may_end_short = true,
                            .is_tailored = true};
    multiply_run(format, run, batch, out);
}

enum { IQ3_BIAS = 64 };

/* An IQ3 codebook recast likewise. */
struct iq3_tables {
    alignas(64) uint8_t picks[2][IQ3_S_ENTRIES]; /* of values 0 and 1, and of 2 and 3 */
    uint8_t values[64];                          /* biased, by sign << 3 | pick */
};

static struct iq3_tables iq3_s_tables, iq3_xxs_tables;

static void tabulate_iq3(const uint32_t *codebook, int entries, struct palette_unit unit,
                         struct iq3_tables *tables) {
    for (int entry = 0; entry < entries; entry++)
        for (uint32_t i = 0; i < 4; i++)
            tables->picks[i / 2][entry] |= word_field(codebook[entry], i, 8) << i % 2 * 4;
    for (uint32_t index = 0; index < 64; index++)
        tables->values[index] =
            (uint8_t)(IQ3_BIAS + word_field(unit.levels[index / 4 % 4], index % 4, 8));
}

static void tabulate(void) {
    tabulate_pairs();
    tabulate_iq3(iq3_s_codebook(), IQ3_S_ENTRIES, iq3_s_palette(&(struct block_iq3_s){0}, 0),
                 &iq3_s_tables);
    tabulate_iq3(iq3_xxs_codebook(), IQ3_XXS_ENTRIES,
                 iq3_xxs_palette(&(struct block_iq3_xxs){0}, 0), &iq3_xxs_tables);
}

/* Byte e of picks[0] and picks[1] is entry e's of that half of a unit. */
VECTOR void set_iq3_half(struct weight_tile *tile, const struct iq3_tables *tables, int half,
                         const words picks[2], words signs) {
    tile->bias = IQ3_BIAS;
    tile->largest_code = 2 * IQ3_BIAS;
    words joined[2];
    join_bytes(picks[0], picks[1], joined);
    UNROLLED for (int e = 0; e < 4; e++) {
        int j = 4 * half + e;
        tile->codes[j] = look_up_64(
            tables->values, select_bits(each_byte(7), cut_into_bytes(joined[e % 2], e / 2 * 16, 4),
                                        cut_into_bytes(signs, 4 * j - 3, 1)));
    }
}

VECTOR void set_iq3_s_codes(struct weight_tile *tile, const struct block_iq3_s *block,
                            words signs) {
    words high = repeat_byte(unit_bytes(block->high, sizeof *block), 0);
    UNROLLED for (int half = 0; half < 2; half++) {
        words low = every_other_word(block->low, sizeof *block, half), picks[2];
        __mmask64 is_high =
            _mm512_test_epi8_mask((__m512i)high, (__m512i)each_word(0x08040201u << 4 * half));
        UNROLLED for (int i = 0; i < 2; i++) picks[i] =
            (words)_mm512_mask_blend_epi8(is_high, (__m512i)look_up_256(iq3_s_tables.picks[i], low),
                                          (__m512i)look_up_256(iq3_s_tables.picks[i] + 256, low));
        set_iq3_half(tile, &iq3_s_tables, half, picks, signs);
    }
}

VECTOR void set_iq3_xxs_codes(struct weight_tile *tile, const struct block_iq3_xxs *block,
                              words signs) {
    UNROLLED for (int half = 0; half < 2; half++) {
        words entries = every_other_word(block->entries, sizeof *block, half), picks[2];
        UNROLLED for (int i = 0; i < 2; i++) picks[i] =
            look_up_256(iq3_xxs_tables.picks[i], entries);
        set_iq3_half(tile, &iq3_xxs_tables, half, picks, signs);
    }
}

const struct cpu_kernels *avx512_kernels(void) {
    static const struct cpu_kernels kernels = {
        "avx512", avx2_round_in_sixteens,
        .tailored = {TYPE_IQ2_XXS, round_by_value, multiply_iq2_xxs_by_value},
        .multiply_rounded = multiply_rounded, AVX2_FLOAT_KERNELS};
    static pthread_once_t tabulated = PTHREAD_ONCE_INIT;
    if (!avx2_kernels() || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512vl") || !__builtin_cpu_supports("avx512vnni") ||
        !__builtin_cpu_supports("avx512vbmi") || !__builtin_cpu_supports("gfni"))
        return NULL;
    pthread_once(&tabulated, tabulate);
    return &kernels;
}
#else
const struct cpu_kernels *avx512_kernels(void) {
    return NULL;
}
#endif
