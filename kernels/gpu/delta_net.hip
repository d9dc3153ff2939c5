/* The gated delta net. One kernel prepares every token's q, k and v at once. A second takes the
 * tokens in turn with S in registers, kept as [value][key]: no value's row of S depends on
 * another's, so the rows fill the card, and a chunk's size cannot change a bit. */
#include "kernels/delta_net_math.h"
#include "kernels/gpu/primitives/collective.h"
#include "kernels/gpu/primitives/quads.h"

namespace {

constexpr uint32_t THREADS = 128, EARLIER = DELTA_TAPS - 1;
constexpr uint32_t RUN_TOKENS = 16; /* that a warp convolves, and a block stages */
constexpr uint32_t TEAM = 8;        /* lanes that share a row of S */
constexpr uint32_t LANE_QUADS = DELTA_MAX_HEAD_SIZE / 4 / TEAM, BLOCK_ROWS = THREADS / TEAM;

static_assert(DELTA_MAX_HEAD_SIZE <= 4 * WARP, "a lane convolves one quad of a head");
static_assert(RUN_TOKENS >= EARLIER, "only the first run touches the history");

/* The inputs at `column` of a head, which for a negative token are in the history. */
DEVICE float4 input_quad(const delta_net_op &op, const delta_source &source, int32_t token,
                         uint32_t column, size_t channel) {
    if (token >= 0) return load_quad(source.inputs + token * source.stride + column);
    if (op.position == 0) return zero_quad();
    return load_quad(op.history + (token + (int32_t)EARLIER) * delta_channels(&op) + channel);
}

DEVICE float convolved(float4 taps, float first, float second, float third, float fourth) {
    float sum = add_dot(0.0f, taps, make_float4(first, second, third, fourth));
    return sum * sigmoid(sum);
}

/* The grid is (runs of tokens, sets of heads), with a warp for each head. */
template <bool HAS_FLOOR>
__global__ void __launch_bounds__(THREADS) convolve_kernel(delta_net_op op, float *scratch) {
    fetch_arguments(op, scratch);
    uint32_t head = blockIdx.y * (THREADS / WARP) + threadIdx.x / WARP, lane = threadIdx.x % WARP;
    bool real_head = head < 2 * op.key_heads + op.value_heads, real = lane * 4 < op.size;
    size_t channel = real_head && real ? (size_t)head * op.size + lane * 4 : 0;
    uint32_t column = real ? lane * 4 : 0;
    delta_source source = delta_source_of(&op, HAS_FLOOR, real_head ? head : 0);
    float4 taps[4];
#pragma unroll
    for (uint32_t i = 0; i < 4; i++)
        taps[i] = load_weight_quad(source.taps + (size_t)(column + i) * DELTA_TAPS);
    await_inputs();
    if (!real_head) return;

    uint32_t first = blockIdx.x * RUN_TOKENS, end = min(first + RUN_TOKENS, op.tokens);
    auto input = [&](uint32_t token, uint32_t back) {
        return real ? input_quad(op, source, (int32_t)token - (int32_t)back, column, channel)
                    : zero_quad();
    };
    float4 a = input(first, 3), b = input(first, 2), c = input(first, 1);
    if (first == 0 && real) {
        float4 latest[EARLIER] = {input(op.tokens, 3), input(op.tokens, 2), input(op.tokens, 1)};
#pragma unroll
        for (uint32_t i = 0; i < EARLIER; i++)
            store_quad(op.history + i * delta_channels(&op) + channel, latest[i]);
    }
    if (head >= 2 * op.key_heads && first + lane < end) {
        uint32_t value_head = head - 2 * op.key_heads;
        delta_scratch_rates(&op, HAS_FLOOR,
                            scratch)[(size_t)(first + lane) * op.value_heads + value_head] =
            delta_rates_of(&op, HAS_FLOOR, first + lane, value_head);
    }
    for (uint32_t token = first; token < end; token++) {
        float4 d = input(token, 0);
        float4 y = make_float4(
            convolved(taps[0], a.x, b.x, c.x, d.x), convolved(taps[1], a.y, b.y, c.y, d.y),
            convolved(taps[2], a.z, b.z, c.z, d.z), convolved(taps[3], a.w, b.w, c.w, d.w));
        float scale = delta_head_scale(&op, head, lanes_sum(add_dot(0.0f, y, y)));
        if (real) store_quad(scratch + token * delta_channels(&op) + channel, scaled(y, scale));
        if (HAS_FLOOR && real && head < op.value_heads) {
            auto kept = [&](uint32_t i) {
                return delta_channel_kept(&op, token, head, column + i);
            };
            store_quad(delta_scratch_kept(&op, scratch) + (size_t)token * op.value_heads * op.size +
                           channel,
                       make_float4(kept(0), kept(1), kept(2), kept(3)));
        }
        a = b, b = c, c = d;
    }
}

/* A lane's share of a vector along the keys; zero past the end of a head. */
struct key_vector {
    float4 quads[LANE_QUADS];

    DEVICE uint32_t column_of(uint32_t i) {
        return (i * TEAM + threadIdx.x % TEAM) * 4;
    }

    DEVICE key_vector load(const float *from, uint32_t size) {
        key_vector loaded;
#pragma unroll
        for (uint32_t i = 0; i < LANE_QUADS; i++)
            loaded.quads[i] = column_of(i) < size ? load_quad(from + column_of(i)) : zero_quad();
        return loaded;
    }

    __device__ __forceinline__ void store(float *to, uint32_t size) const {
#pragma unroll
        for (uint32_t i = 0; i < LANE_QUADS; i++)
            if (column_of(i) < size) store_quad(to + column_of(i), quads[i]);
    }

    __device__ __forceinline__ float dot(const key_vector &other) const {
        float sum = 0.0f;
#pragma unroll
        for (uint32_t i = 0; i < LANE_QUADS; i++) sum += add_dot(0.0f, quads[i], other.quads[i]);
        return lanes_sum<TEAM>(sum);
    }
};

/* A run of tokens' inputs for a block, which waits for memory once a run, not once a token. */
template <bool HAS_FLOOR>
struct alignas(16) staged_run {
    enum { QUERY, KEY, KEPT };
    float vectors[RUN_TOKENS][2 + HAS_FLOOR][DELTA_MAX_HEAD_SIZE];
    float values[RUN_TOKENS][BLOCK_ROWS];
    delta_rates rates[RUN_TOKENS];

    /* A warp takes a token at a time. Its loads go out together, so those past the end repeat. */
    __device__ __forceinline__ void fill(const delta_net_op &op, float *scratch, uint32_t first,
                                         uint32_t head) {
        uint32_t lane = threadIdx.x % WARP, column = min(lane * 4, op.size - 4);
        uint32_t keys = op.key_heads * op.size, row = lane % BLOCK_ROWS;
#pragma unroll
        for (uint32_t round = 0; round < RUN_TOKENS; round += THREADS / WARP) {
            uint32_t at = round + threadIdx.x / WARP;
            size_t token = min(first + at, op.tokens - 1), own = token * op.value_heads + head;
            const float *all = scratch + token * delta_channels(&op);
            const float *query = all + (size_t)delta_key_head(&op, head) * op.size + column;
            store_quad(&vectors[at][QUERY][(size_t)lane * 4], load_quad(query));
            store_quad(&vectors[at][KEY][(size_t)lane * 4], load_quad(query + keys));
            if constexpr (HAS_FLOOR)
                store_quad(&vectors[at][KEPT][(size_t)lane * 4],
                           load_quad(delta_scratch_kept(&op, scratch) + own * op.size + column));
            float value = all[2 * keys + head * op.size + blockIdx.x * BLOCK_ROWS + row];
            delta_rates both = delta_scratch_rates(&op, HAS_FLOOR, scratch)[own];
            if (lane < BLOCK_ROWS) values[at][row] = value;
            if (lane == 0) rates[at] = both;
        }
    }

    /* Advances the lane's row of S by a token, and returns that row's output. */
    __device__ __forceinline__ float follow(key_vector &state, uint32_t at, uint32_t size) const {
        if constexpr (HAS_FLOOR) {
            key_vector kept = key_vector::load(vectors[at][KEPT], size);
#pragma unroll
            for (uint32_t i = 0; i < LANE_QUADS; i++)
                state.quads[i] = scaled(state.quads[i], kept.quads[i]);
        }
        key_vector key = key_vector::load(vectors[at][KEY], size);
        delta_rates now = rates[at];
        float change = (values[at][threadIdx.x / TEAM] - now.kept * state.dot(key)) * now.learned;
#pragma unroll
        for (uint32_t i = 0; i < LANE_QUADS; i++)
            state.quads[i] = add_scaled(scaled(state.quads[i], now.kept), change, key.quads[i]);
        return state.dot(key_vector::load(vectors[at][QUERY], size));
    }
};

/* The grid is (sets of rows, value heads). */
template <bool HAS_FLOOR>
__global__ void __launch_bounds__(THREADS) follow_kernel(delta_net_op op, float *scratch) {
    fetch_arguments(op, scratch);
    __shared__ staged_run<HAS_FLOOR> run;
    await_inputs();
    uint32_t head = blockIdx.y, row = blockIdx.x * BLOCK_ROWS + threadIdx.x / TEAM;
    float *home = op.state + ((size_t)head * op.size + row) * op.size;
    key_vector state = key_vector::load(home, op.position == 0 ? 0 : op.size);
    for (uint32_t first = 0; first < op.tokens; first += RUN_TOKENS) {
        if (first > 0) __syncthreads(); /* the previous run's readers */
        run.fill(op, scratch, first, head);
        __syncthreads();
        for (uint32_t token = first; token < min(first + RUN_TOKENS, op.tokens); token++) {
            float result = run.follow(state, token - first, op.size);
            if (threadIdx.x % TEAM == 0)
                op.out[((size_t)token * op.value_heads + head) * op.size + row] = result;
        }
    }
    state.store(home, op.size);
}

} // namespace

device_fault launch_delta_net(const queue &on, const op &work) {
    const delta_net_op &net = work.delta_net;
    float *scratch = static_cast<float *>(work.scratch);
    dim3 runs(divide_up(net.tokens, RUN_TOKENS),
              divide_up(2 * net.key_heads + net.value_heads, THREADS / WARP));
    bool has_floor = net.decay_floor < 0.0f;
    TRY(launch(on, has_floor ? convolve_kernel<true> : convolve_kernel<false>, runs, THREADS, net,
               scratch));
    /* Blocks that start early crowd into the first processors that are free, and these last long.
     */
    queue evenly = on;
    evenly.starts_early &= net.tokens <= RUN_TOKENS;
    return launch(evenly, has_floor ? follow_kernel<true> : follow_kernel<false>,
                  dim3(net.size / BLOCK_ROWS, net.value_heads), THREADS, net, scratch);
}
