/* Several residual streams behind gates, and the n-gram memory that is added to them, under the
 * conventions of ops.h, which includes this file. Backends agree on them closely, not to the bit.
 *
 * Streams are [tokens][count][width], and `width` is a multiple of 8. */
#pragma once

enum { NGRAM_TAPS = 4 };

/* For each stream i:
 *
 *   X[i]      = X[i] + 2 * sigmoid(gates[i]) * y       or y, without gates; or X[i], without y
 *   normed[i] = X[i] / sqrt(mean(X[i] * X[i]) + epsilon) * norm[i] */
struct stream_merge_op {
    float *streams;
    const float *y;     /* [tokens][width], or NULL */
    const float *gates; /* [tokens][count], or NULL */
    const float *norm;  /* [count][width] */
    float *normed;      /* may be `streams` */
    uint32_t tokens, count, width;
    uint32_t normed_gap; /* floats left alone between two streams of `normed`; a multiple of 8 */
    float epsilon;
};

/* out = the mean over the streams of sigmoid(gates) * streams, value by value. */
struct stream_blend_op {
    const float *streams, *gates;
    float *out; /* [tokens][width] */
    uint32_t tokens, count, width;
};

/* For each stream i, with s = keys[i] . queries[i] / sqrt(width):
 *
 *   keys[i] = recall_gate(s) * values
 *   X[i]    = X[i] + keys[i] */
struct ngram_recall_op {
    float *streams, *keys;
    const float *queries;
    const float *values; /* [tokens][width] */
    uint32_t tokens, count, width;
};

/* With a = NGRAM_TAPS - 1, the token at position p adds to each channel of `out`
 * silu(the sum of taps[k] * x at position p - (a - k) * dilation). Before position 0, x is zero. */
struct ngram_convolve_op {
    const float *x;       /* [tokens][channels] */
    const float *earlier; /* [ring][channels]: x before the first token, position p at p % ring */
    const float *taps;    /* [channels][NGRAM_TAPS] */
    float *out;           /* [tokens][channels] */
    uint32_t tokens, position, channels, dilation, ring;
};
