/* The operations of DeepSeek V4 and the models that follow it, under the conventions of ops.h,
 * which includes this file.
 *
 * N(x) is x / sqrt(mean(x * x) + epsilon). R(p, x) turns the last `rotary` values of x in adjacent
 * pairs, pair i by the float product p * frequencies[i]. deepseek4_math.h has the scalar steps and
 * the layout of rounded rows. Backends agree on these operations closely, not to the bit. */
#pragma once

enum {
    V4_MAX_STREAMS = 4,
    V4_MAX_HEAD_SIZE = 512,
    V4_MAX_INDEX_SIZE = 128,
    V4_MAX_INDEX_HEADS = 64,
    /* What op_scratch_bytes() allows for. */
    V4_MIX_SLICE = 128,       /* columns of the streams that share partial sums */
    V4_MIX_STRIPS = 4,        /* parts of a slice, which for one token may have sums of their own */
    V4_MIX_SUMS = 25,         /* for each slice of each token */
    V4_INDEX_TILE = 128,      /* tokens whose scores are held at once */
    V4_ATTENTION_SPLITS = 12, /* partial results for each head, under ARITHMETIC_DECODE */
};

enum v4_mix_stage {
    V4_MIX_FIRST,  /* every stream starts as y */
    V4_MIX_MIDDLE, /* y is merged into the streams */
    V4_MIX_LAST,   /* likewise, but fn gives only `pre`, and `gates` is left alone */
};

/* The hyper-connection between two sublayers. With n = count, and X the streams:
 *
 *   X[j]   = post[j] * y + the sum of C[i][j] * X[i]       post and C as found in `gates`
 *   m      = fn . N(all of X as one vector)
 *   pre[i] = v4_pre_gate(m[i], ...)
 *   gates  = v4_merge_gates(m, ...)
 *   x      = N(the sum of pre[i] * X[i]) * norm
 *
 * The product with fn never rounds its input. With `later_pre`, as in V4.1, pre is only left there,
 * and x is made with `earlier_pre`, or without that from X[0] alone. */
struct v4_mix_op {
    const float *y;    /* [tokens][width] */
    float *streams;    /* [tokens][n][width] */
    float *gates;      /* [tokens][n + n * n]: post, then C */
    float *x;          /* [tokens][width]; not y */
    struct matrix fn;  /* F32, F16 or BF16; (2 + n) * n rows, or n if last; on a 16-byte boundary */
    const float *base; /* [fn.rows] */
    const float *scale; /* [3], or [1] if last */
    const float *norm;  /* [width]; or NULL, to leave x as the sum */
    uint32_t tokens, width, count, sinkhorn_iterations;
    enum v4_mix_stage stage;
    float epsilon, gate_epsilon;
    /* Unless its top_k is 0, this gives y. Its `out` is y, which a backend need not write. */
    struct combine_op mixture;
    const float *earlier_pre; /* [tokens][n] */
    float *later_pre;         /* the same; not `earlier_pre` */
};

/* The mean of each token's streams. What lies between the rows of `out` is left alone. */
struct v4_mean_op {
    const float *streams; /* [tokens][count][width] */
    float *out;           /* [tokens][out_stride] */
    uint32_t tokens, width, count;
    uint32_t out_stride; /* a multiple of 4, as `width` is */
};

enum v4_row_format {
    V4_ROWS_FLOAT,
    V4_ROWS_FP8, /* the rotary part as halves; size - rotary is a multiple of V4_FP8_GROUP */
    V4_ROWS_FP4, /* after the Hadamard transform; size is a power of two */
    /* Only a v4_key_op writes the rest. */
    V4_ROWS_PLAIN_FP4, /* without the transform */
    V4_ROWS_HALF,
    V4_ROWS_FP8_IN_HALF, /* halves that hold what v4_through_fp8() gives */
    V4_ROWS_FP4_IN_HALF, /* likewise for v4_through_fp4() */
};

/* Keys kept between steps, v4_row_bytes() apart. Row i is at place i % capacity, which wraps only
 * for a window. `size` and `rotary` are multiples of 32. */
struct v4_rows {
    void *data;
    enum v4_row_format format;
    uint32_t size, rotary, capacity;
};

/* Pools each block of `ratio` positions into a row. Row j takes, in rising order of position t:
 *
 *   if `overlap`:  the first halves of block j - 1, if there is one, then the second of block j
 *   otherwise:     all of block j
 *
 * Each channel is a v4_pool of values[t] with the scores gates[t] + bias[t % ratio]. The means u
 * are stored as R(ratio * j, N(u) * norm) by the step that holds the block's last position.
 *
 * A row that a step begins but does not finish waits in pools[j % 2]. One row may leave its pool
 * where an earlier row of the same step finds its own, so take those rows in rising order. */
struct v4_compressor {
    const float *values, *gates; /* [tokens][(1 + overlap) * rows.size] */
    const float *bias;           /* [ratio][(1 + overlap) * rows.size] */
    const float *norm;           /* [rows.size] */
    struct v4_pool *pools;       /* [2][rows.size] */
    struct v4_rows rows;
    uint32_t ratio;
    bool overlap;
};

/* What a layer keeps of its tokens. For the token at position p, window row p becomes
 * R(p, N(kv) * kv_norm), and each compressor advances. `tokens` is at most window.capacity. */
struct v4_store_op {
    const float *kv;          /* [tokens][window.size] */
    const float *kv_norm;     /* [window.size] */
    const float *frequencies; /* [rotary / 2] */
    struct v4_rows window;    /* floats or FP8 */
    struct v4_compressor compressors[2];
    uint32_t compressor_count;
    uint32_t tokens, position;
    float epsilon;
};

/* Row j, from `first` on, becomes R(ratio * j, u), where u is x; or with `norm`, N(x) * norm; or
 * with `bias` too, N(x - its mean) * norm + bias. */
struct v4_key_op {
    const float *x;           /* [count][rows.size]; may be the rows, if they are floats */
    const float *norm, *bias; /* [rows.size], or NULL */
    const float *frequencies; /* [rotary / 2] */
    struct v4_rows rows;      /* not V4_ROWS_FP8 or V4_ROWS_FP4 */
    uint32_t first, count, ratio;
    float epsilon;
};

/* For each block of `ratio` positions that the tokens finish, a row of `out`. Each channel is a
 * v4_pool of values[t] with the scores gates[t] + bias[t % ratio]. Positions before the first token
 * are read from the ring, where the last tokens are then left. */
struct block_pool_op {
    const float *values, *gates; /* [tokens][size] */
    const float *bias;           /* [ratio][size], or NULL */
    float *ring;                 /* [ring_rows][2][size]: position p at p % ring_rows */
    float *out;                  /* [blocks][size] */
    uint32_t tokens, position, size, ratio;
    uint32_t ring_rows; /* at least ratio - 1 */
};

/* Rows go in groups of `size`, and a group scores as its best visible row. */
struct v4_candidates {
    uint32_t
        *lists; /* [tokens][count]: the best groups, always with the newest, as rows are listed */
    uint32_t count; /* 0 if there are none; else (count - 1) * size is at least top_k - 1 */
    uint32_t size;
    bool are_named; /* the operation writes the lists; otherwise it chooses only within them */
};

/* The token at position p sees the first n = (p + 1) / ratio rows. Each query head becomes
 * a = R(p, head), then, if the rows are FP4, is treated and rounded as they were. Row j scores
 * the sum over heads of weight * max(0, a . row j). The min(n, top_k) rows with the highest
 * v4_score_rank() are listed in rising order; the lowest row wins a tie. The rest of a token's
 * list is left alone. */
struct v4_index_op {
    float *q;                 /* [tokens][heads][rows.size]; destroyed */
    const float *weights;     /* [tokens][heads]; for float rows, NULL stands for ones */
    const float *frequencies; /* [rotary / 2] */
    uint32_t *chosen;         /* [tokens][top_k] */
    struct v4_rows rows;      /* floats or FP4 */
    uint32_t tokens, position, heads, ratio, top_k;
    struct v4_candidates candidates;
};

/* The token at position p attends to window rows p - span + 1 to p, from 0 at the earliest, and to
 * compressed rows: the first n = (p + 1) / ratio, or the first min(n, top_k) in its list. A list
 * of 0 to n - 1 gives the same bits as no list. Each row is both key and value for every head:
 *
 *   q    = R(p, N(head))
 *   e[k] = exp(q . k / sqrt(size))
 *   head = R(-p, the sum of e[k] * k / (exp(sink) + the sum of e[k])) */
struct v4_attention_op {
    float *q;                  /* [tokens][heads][window.size]; replaced by the result */
    const float *sinks;        /* [heads] */
    const float *frequencies;  /* [rotary / 2] */
    const uint32_t *chosen;    /* [tokens][top_k], or NULL */
    struct v4_rows window;     /* its capacity is at least span + tokens - 1 */
    struct v4_rows compressed; /* stored as the window is; unused if ratio is 0 */
    uint32_t tokens, position, heads, span, ratio, top_k;
    float epsilon;
    /* Every token sees the window rows that the last does, and so depends on their number. */
    bool is_block;

    /* FP8 rows allow none of the rest, nor a span of 0, nor NULL for the sinks. */
    bool keeps_lengths; /* q = R(p, head) */
    float scale;        /* unless zero, it replaces 1 / sqrt(size) */
    /* Unless zero, the lists name runs of so many rows, and an unfinished run is always seen. */
    uint32_t run;
};
