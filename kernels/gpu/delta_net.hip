/* The gated delta net. One kernel prepares every token's q, k and v at once. A second takes the
 * tokens in turn with S in registers, kept as [value][key]: no value's row of S depends on
 * another's, so the rows fill the card, and a chunk's size cannot change a bit. */
#include "kernels/delta_net_math.h"
#include "kernels/gpu/primitives/collective.h"
#include "kernels/gpu/primitives/quads.h"

namespace {

constexpr uint32_t THREADS = 128, EARLIER = DELTA_TAPS - 1;
constexpr uint32_t RUN_TOKENS = 16; /* that a warp convolves */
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

struct token_inputs {
    key_vector q, k, kept; /* the last only with a floor */
    float v;
    delta_rates rates;
};

template <bool HAS_FLOOR>
DEVICE token_inputs load_token(const delta_net_op &op, float *scratch, size_t token, uint32_t head,
                               uint32_t row) {
    const float *q = scratch + token * delta_channels(&op);
    const float *k = q + op.key_heads * op.size, *v = k + op.key_heads * op.size;
    uint32_t key_at = delta_key_head(&op, head) * op.size;
    const float *kept =
        delta_scratch_kept(&op, scratch) + (token * op.value_heads + head) * op.size;
    return {key_vector::load(q + key_at, op.size), key_vector::load(k + key_at, op.size),
            key_vector::load(kept, HAS_FLOOR ? op.size : 0), v[head * op.size + row],
            delta_scratch_rates(&op, HAS_FLOOR, scratch)[token * op.value_heads + head]};
}

/* The grid is (sets of rows, value heads). */
template <bool HAS_FLOOR>
__global__ void __launch_bounds__(THREADS) follow_kernel(delta_net_op op, float *scratch) {
    fetch_arguments(op, scratch);
    await_inputs();
    uint32_t head = blockIdx.y, row = blockIdx.x * BLOCK_ROWS + threadIdx.x / TEAM;
    float *home = op.state + ((size_t)head * op.size + row) * op.size;
    key_vector state = key_vector::load(home, op.position == 0 ? 0 : op.size);
    token_inputs next = load_token<HAS_FLOOR>(op, scratch, 0, head, row);
    for (uint32_t token = 0; token < op.tokens; token++) {
        token_inputs now = next;
        if (token + 1 < op.tokens) next = load_token<HAS_FLOOR>(op, scratch, token + 1, head, row);
        if constexpr (HAS_FLOOR) {
#pragma unroll
            for (uint32_t i = 0; i < LANE_QUADS; i++)
                state.quads[i] = scaled(state.quads[i], now.kept.quads[i]);
        }
        float change = (now.v - now.rates.kept * state.dot(now.k)) * now.rates.learned;
#pragma unroll
        for (uint32_t i = 0; i < LANE_QUADS; i++)
            state.quads[i] =
                add_scaled(scaled(state.quads[i], now.rates.kept), change, now.k.quads[i]);
        float result = state.dot(now.q);
        if (threadIdx.x % TEAM == 0)
            op.out[((size_t)token * op.value_heads + head) * op.size + row] = result;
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
    return launch(on, has_floor ? follow_kernel<true> : follow_kernel<false>,
                  dim3(net.size / BLOCK_ROWS, net.value_heads), THREADS, net, scratch);
}
