/* Causal attention over a cache of keys and values. */
#include "kernels/gpu/attention/matrix.h"
#include "kernels/gpu/attention/split.h"
#include "kernels/gpu/attention/tiled.h"

namespace {

/* Unless PARTIAL, a token sees every position up to its own. */
template <typename Format, bool PARTIAL>
struct causal : attention_shape {
    static constexpr uint32_t MAX_SPLITS = ATTENTION_SPLITS;
    static constexpr bool KEYS_ARE_VALUES = false, KEYS_ARE_PREFIXES = !PARTIAL;
    static constexpr bool PREPARES_QUERIES = false;

    Format format;
    const uint8_t *keys, *values;
    const float *sinks;
    uint32_t position, groups, window, ring;
    chosen_blocks blocks;

    __host__ __device__ uint32_t key_count(uint32_t token) const {
        uint32_t seen = position + token + 1;
        if (PARTIAL && blocks.lists) return blocks.count * blocks.size + seen % blocks.size;
        return PARTIAL && window < seen ? window : seen;
    }

    __device__ const uint8_t *key_row([[maybe_unused]] uint32_t token, uint32_t group,
                                      uint32_t key) const {
        if constexpr (PARTIAL) {
            if (key < blocks.count * blocks.size)
                key = blocks.lists[(size_t)token * blocks.count + key / blocks.size] * blocks.size +
                      key % blocks.size;
            else
                key += position + token + 1 - key_count(token);
            if (ring) key %= ring;
        }
        return keys + ((size_t)key * groups + group) * (size / 8) * sizeof(typename Format::raw);
    }

    __device__ const uint8_t *value_row(const uint8_t *key) const {
        return values + (key - keys);
    }

    __device__ bool knows_rows() const {
        return !PARTIAL || !blocks.lists;
    }

    __device__ void prefetch_key(const uint8_t *key) const {
        uint32_t bytes = size / 8 * sizeof(typename Format::raw);
        prefetch(key, bytes);
        prefetch(value_row(key), bytes);
    }

    __device__ float sink(uint32_t head) const {
        return sinks ? sinks[head] : -INFINITY;
    }

    __device__ float4 finished(float4 result, uint32_t, uint32_t) const {
        return result;
    }
};

template <typename Format, bool PARTIAL>
device_fault attend(const queue &on, const op &work) {
    const attention_op &op = work.attention;
    const kv_cache &cache = op.cache;
    causal<Format, PARTIAL> problem = {{const_cast<float *>(op.q), op.out, op.tokens, op.heads,
                                        cache.head_size, op.heads / cache.kv_heads, op.scale},
                                       {},
                                       static_cast<const uint8_t *>(cache.keys),
                                       static_cast<const uint8_t *>(cache.values),
                                       op.sinks,
                                       op.position,
                                       cache.kv_heads,
                                       op.window,
                                       cache.ring,
                                       op.blocks.lists ? op.blocks : chosen_blocks{}};
    bool narrow = cache.head_size <= ATTENTION_MAX_HEAD_SIZE / 2;
    if constexpr (FITS_HALVES<Format>)
        if (work.arithmetic == ARITHMETIC_MATRIX)
            return narrow ? attend_by_matrices<1>(on, problem) : attend_by_matrices<2>(on, problem);
    if (work.arithmetic != ARITHMETIC_DECODE)
        return narrow ? attend_in_tiles<1>(on, problem) : attend_in_tiles<2>(on, problem);
    return narrow ? attend_in_splits<WARP / 2, 1>(on, problem, work.scratch)
                  : attend_in_splits<WARP, 1>(on, problem, work.scratch);
}

template <typename Format>
device_fault attend(const queue &on, const op &work) {
    bool is_partial = work.attention.window || work.attention.blocks.lists;
    return is_partial ? attend<Format, true>(on, work) : attend<Format, false>(on, work);
}

} // namespace

device_fault launch_attention(const queue &on, const op &work) {
    return work.attention.cache.type == TYPE_F16 ? attend<half_format>(on, work)
                                                 : attend<float_format>(on, work);
}
