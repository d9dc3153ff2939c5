/* DeepSeek V4's attention over a window and compressed rows. */
#include "kernels/gpu/attention/matrix.h"
#include "kernels/gpu/attention/split.h"
#include "kernels/gpu/attention/tiled.h"
#include "kernels/gpu/deepseek4_rows.h"

namespace {

/* Codes and halves take the same instructions, so that lanes stay together and loads overlap. */
struct fp8_format {
    uint32_t plain, scales_offset;

    struct raw {
        uint2 first, second; /* eight codes and eight bytes to ignore, or eight halves */
        uint8_t scale;
    };

    __device__ raw fetch(const uint8_t *row, uint32_t column) const {
        bool coded = column < plain;
        const uint2 *at =
            reinterpret_cast<const uint2 *>(row + (coded ? column : 2 * column - plain));
        return {at[0], at[1], row[coded ? scales_offset + column / V4_FP8_GROUP : 0]};
    }

    /* Takes the codes in the low two bytes. One bit lower in a half, E4M3 is 1/256 of its value. */
    DEVICE uint32_t as_halves(uint32_t codes) {
        uint32_t pair = (codes & 0xff) << 8 | (codes & 0xff00) << 16;
        return (pair & 0x80008000) | (pair >> 1 & 0x3f803f80);
    }

    /* The eight values, without their scale. */
    DEVICE uint4 unscaled_halves(const raw &from, bool coded) {
        uint2 first = from.first, second = from.second;
#if defined(__CUDACC__)
        /* A pick of 8 or more spreads its byte's sign. Selecting would cost nvcc a branch. */
        auto pair = [coded](uint32_t low, uint32_t high, uint32_t picks) {
            return permute(low, high, coded ? picks : 0x7654) * (coded ? 128 : 1) &
                   (coded ? 0xbf80bf80 : ~0u);
        };
        return make_uint4(pair(first.x, first.x, 0x9180), pair(first.x, first.y, 0xb3a2),
                          pair(first.y, second.x, 0x9180), pair(first.y, second.y, 0xb3a2));
#else
        return make_uint4(
            coded ? as_halves(first.x) : first.x, coded ? as_halves(first.x >> 16) : first.y,
            coded ? as_halves(first.y) : second.x, coded ? as_halves(first.y >> 16) : second.y);
#endif
    }

    __device__ quad_pair expand(const raw &from, uint32_t column) const {
        bool coded = column < plain;
        uint4 pairs = unscaled_halves(from, coded);
        float factor = coded ? v4_scale_value(from.scale) * 256.0f : 1.0f;
        return {scaled(quad_from_halves(pairs.x, pairs.y), factor),
                scaled(quad_from_halves(pairs.z, pairs.w), factor)};
    }

    __device__ half_octet halves(const raw &from, uint32_t column) const {
        if (column >= plain) return {{from.first.x, from.first.y, from.second.x, from.second.y}};
        /* A group with a larger scale has values beyond a half's range. */
        float factor = v4_scale_value(min((uint32_t)from.scale, 127u + 7)) * 256.0f;
        auto pair = [factors = round_pair(factor, factor)](uint32_t codes) {
            return fma_pairs(as_halves(codes), factors, 0);
        };
        return {{pair(from.first.x), pair(from.first.x >> 16), pair(from.first.y),
                 pair(from.first.y >> 16)}};
    }
};

/* A token's keys are its window, oldest first, and then its compressed rows. */
template <typename Format>
struct windowed : attention_shape {
    static constexpr uint32_t MAX_SPLITS = V4_ATTENTION_SPLITS;
    static constexpr bool KEYS_ARE_VALUES = true, KEYS_ARE_PREFIXES = false;
    static constexpr bool PREPARES_QUERIES = true;

    static constexpr bool IS_V4 = std::is_same_v<Format, fp8_format>;

    Format format;
    v4_attention_op op;

    __host__ __device__ uint32_t run() const {
        return IS_V4 || op.run == 0 ? 1 : op.run;
    }

    __host__ __device__ uint32_t window_end(uint32_t token) const {
        return op.position + (op.is_block ? op.tokens : token + 1);
    }

    __host__ __device__ uint32_t window_count(uint32_t token) const {
        uint32_t seen = window_end(token);
        return seen < op.span ? seen : op.span;
    }

    __host__ __device__ uint32_t key_count(uint32_t token) const {
        return window_count(token) + v4_compressed_count(&op, token, run());
    }

    __device__ const uint8_t *key_row(uint32_t token, uint32_t, uint32_t key) const {
        uint32_t recent = window_count(token);
        if (key < recent) return v4_row(&op.window, window_end(token) - recent + key);
        return v4_row(&op.compressed, v4_compressed_row(&op, token, run(), key - recent));
    }

    __device__ bool knows_rows() const {
        return !op.chosen;
    }

    __device__ void prefetch_key(const uint8_t *key) const {
        prefetch(key, v4_row_bytes(&op.window));
    }

    __device__ quad_turns turns(uint32_t token, uint32_t column) const {
        return turns_at(column, op.window, op.frequencies, (float)(op.position + token));
    }

    __device__ float query_factor(float squares) const {
        return !IS_V4 && op.keeps_lengths ? 1.0f : inverse_rms(squares, size, op.epsilon);
    }

    __device__ float4 prepared(float4 quad, float squares, uint32_t token, uint32_t column) const {
        return turned(scaled(quad, query_factor(squares)), column, op.window, op.frequencies,
                      (float)(op.position + token));
    }

    __device__ float sink(uint32_t head) const {
        return IS_V4 || op.sinks ? op.sinks[head] : -INFINITY;
    }

    __device__ float4 finished(float4 quad, uint32_t token, uint32_t column) const {
        return turned(quad, column, op.window, op.frequencies, -(float)(op.position + token));
    }
};

template <typename Format>
device_fault attend(const queue &on, const op &work, Format format) {
    const v4_attention_op &op = work.v4_attention;
    uint32_t size = op.window.size;
    windowed<Format> problem = {
        {op.q, op.q, op.tokens, op.heads, size, op.heads, v4_attention_scale(&op)}, format, op};
    if (work.arithmetic == ARITHMETIC_DECODE)
        return attend_in_splits<WARP, V4_MAX_HEAD_SIZE / WARP / 8>(on, problem, work.scratch);
    if constexpr (FITS_HALVES<Format>)
        if (work.arithmetic == ARITHMETIC_MATRIX)
            return attend_by_matrices<V4_MAX_HEAD_SIZE / 128>(on, problem);
    if constexpr (std::is_same_v<Format, half_format>)
        return "rows of halves need decode or matrix arithmetic";
    else
        return attend_in_tiles<V4_MAX_HEAD_SIZE / WARP / 4>(on, problem);
}

} // namespace

device_fault launch_v4_attention(const queue &on, const op &work) {
    const v4_rows &window = work.v4_attention.window;
    if (window.format == V4_ROWS_FLOAT) return attend(on, work, float_format{});
    if (v4_is_half(&window)) return attend(on, work, half_format{});
    return attend(on, work, fp8_format{window.size - window.rotary, v4_scales_offset(&window)});
}
