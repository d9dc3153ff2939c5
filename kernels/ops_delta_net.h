/* The gated delta net, a recurrent stand-in for attention, under the conventions of ops.h, which
 * includes this file. Backends agree on it closely, not to the bit. */
#pragma once

enum {
    DELTA_TAPS = 4,
    DELTA_MAX_HEAD_SIZE = 128,
};

/* With L(x) = x / sqrt(sum(x * x) + 1e-6), each token does:
 *
 *   c       = silu(the sum of taps[i] * mixed[token - 3 + i])        channel by channel
 *   q, k, v = the three parts of c;  q = L(q) / sqrt(size) and k = L(k), head by head
 *
 * and then, for each value head h, with the q and k of head delta_key_head(h):
 *
 *   S   = S * exp(decay_rates[h] * softplus(alpha[h] + alpha_bias[h]))
 *   S   = S + k (outer) sigmoid(beta[h]) * (v - k . S)
 *   out = q . S
 *
 * With a `decay_floor`, as in Kimi's delta attention (arXiv 2510.26692), alpha and its bias have a
 * value for each channel i of the key, and S's row i is multiplied by
 *
 *   exp(decay_floor * sigmoid(-decay_rates[h] * (alpha[h][i] + alpha_bias[h][i])))
 *
 * At position 0, S and the earlier inputs count as zero, whatever their memory holds. */
struct delta_net_op {
    const float *mixed;                    /* [tokens][delta_channels()]: q, k, then v */
    const float *alpha, *beta;             /* [tokens][value_heads] */
    const float *taps;                     /* [delta_channels()][DELTA_TAPS] */
    const float *decay_rates, *alpha_bias; /* [value_heads] */
    float *history; /* [DELTA_TAPS - 1][delta_channels()]: the latest rows of `mixed` */
    float *state;   /* [value_heads][size * size]: each S, in an order of the backend's own */
    float *out;     /* [tokens][value_heads][size] */
    uint32_t tokens, position, key_heads, value_heads;
    uint32_t size;     /* of every head; a multiple of 16 */
    bool grouped;      /* the value heads of a key head are neighbours; otherwise they take turns */
    float decay_floor; /* negative, or zero for none */
    /* With a floor, there are as many key heads as value heads, and `mixed` and `taps` are only
     * q's.
     */
    const float *keys, *key_taps, *values, *value_taps;
};
