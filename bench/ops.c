/* Times the operations other than matrix products, at the shapes of DeepSeek V4 Flash and
 * Qwen3-30B-A3B.
 *
 *     bench_ops [DEVICE]
 *
 * Launches take their operands from a pool in turn, so that none is in a cache. In a real step
 * the activations would be. */
#include "bench/timer.h"
#include "kernels/deepseek4_math.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MIB ((size_t)1 << 20)
#define POOL_BYTES (512 * MIB)
#define FILL_BYTES (8 * MIB)
#define SCRATCH_BYTES (64 * MIB)

enum { PROMPT_TOKENS = 512, DECODE_REPEATS = 50, PROMPT_REPEATS = 2 };
enum { WIDTH = 4096, HEADS = 64, HEAD_SIZE = 512, INDEX_SIZE = 128, ROTARY = 64 };
enum { SPAN = 128, RATIO = 4, TOP_ROWS = 512, EXPERTS = 256, TOP_EXPERTS = 6 };
enum { QWEN_WIDTH = 2048, QWEN_HEADS = 32, QWEN_KV_HEADS = 4, QWEN_HEAD_SIZE = 128 };

/* Random operands, handed out in a circle. */
struct pool {
    char *memory;
    size_t next;
};

struct bench {
    struct timer timer;
    /* `bytes` are finite as halves, as FP8 codes and as scales. */
    struct pool floats, bytes;
    void *scratch;
    uint32_t *chosen, *ids;
    struct op (*make)(struct bench *);
    uint32_t tokens, position;
};

static void *take(struct pool *pool, size_t bytes) {
    bytes = (bytes + 255) / 256 * 256;
    if (pool->next + bytes > POOL_BYTES) pool->next = 0;
    pool->next += bytes;
    return pool->memory + pool->next - bytes;
}

static float *floats(struct bench *b, size_t rows, size_t cols) {
    return take(&b->floats, rows * cols * sizeof(float));
}

static float *activations(struct bench *b, size_t cols) {
    return floats(b, b->tokens, cols);
}

static struct v4_rows rows(struct bench *b, enum v4_row_format format, uint32_t count) {
    uint32_t size = format == V4_ROWS_FP4 ? INDEX_SIZE : HEAD_SIZE;
    struct v4_rows made = {NULL, format, size, ROTARY, count};
    made.data = take(&b->bytes, (size_t)count * v4_row_bytes(&made));
    return made;
}

static struct v4_rows compressed(struct bench *b, enum v4_row_format format) {
    return rows(b, format, (b->position + b->tokens) / RATIO);
}

static struct op v4_mix(struct bench *b) {
    size_t n = V4_MAX_STREAMS, products = (2 + n) * n;
    struct matrix fn = {.data = take(&b->bytes, products * n * WIDTH * 2),
                        .type = TYPE_F16,
                        .rows = products,
                        .cols = n * WIDTH};
    return (struct op){.kind = OP_V4_MIX,
                       .v4_mix = {.y = activations(b, WIDTH),
                                  .streams = activations(b, n * WIDTH),
                                  .gates = activations(b, n + n * n),
                                  .x = activations(b, WIDTH),
                                  .fn = fn,
                                  .base = floats(b, 1, products),
                                  .scale = floats(b, 1, 3),
                                  .norm = floats(b, 1, WIDTH),
                                  .tokens = b->tokens,
                                  .width = WIDTH,
                                  .count = n,
                                  .sinkhorn_iterations = 20,
                                  .stage = V4_MIX_MIDDLE,
                                  .epsilon = 1e-6f,
                                  .gate_epsilon = 1e-6f}};
}

static struct v4_compressor compressor(struct bench *b, enum v4_row_format format) {
    struct v4_rows kept = compressed(b, format);
    size_t width = (size_t)2 * kept.size;
    return (struct v4_compressor){activations(b, width),
                                  activations(b, width),
                                  floats(b, RATIO, width),
                                  floats(b, 1, kept.size),
                                  take(&b->floats, width * sizeof(struct v4_pool)),
                                  kept,
                                  RATIO,
                                  true};
}

static struct op v4_store(struct bench *b) {
    return (struct op){.kind = OP_V4_STORE,
                       .v4_store = {activations(b, HEAD_SIZE),
                                    floats(b, 1, HEAD_SIZE),
                                    floats(b, 1, ROTARY),
                                    rows(b, V4_ROWS_FP8, SPAN + b->tokens),
                                    {compressor(b, V4_ROWS_FP8), compressor(b, V4_ROWS_FP4)},
                                    2,
                                    b->tokens,
                                    b->position,
                                    1e-6f}};
}

static struct op v4_index(struct bench *b) {
    return (struct op){.kind = OP_V4_INDEX,
                       .v4_index = {.q = activations(b, (size_t)HEADS * INDEX_SIZE),
                                    .weights = activations(b, HEADS),
                                    .frequencies = floats(b, 1, ROTARY),
                                    .chosen = b->chosen,
                                    .rows = compressed(b, V4_ROWS_FP4),
                                    .tokens = b->tokens,
                                    .position = b->position,
                                    .heads = HEADS,
                                    .ratio = RATIO,
                                    .top_k = TOP_ROWS}};
}

/* Reads the lists that v4_index() left. */
static struct op v4_attention(struct bench *b) {
    return (struct op){.kind = OP_V4_ATTENTION,
                       .v4_attention = {activations(b, (size_t)HEADS * HEAD_SIZE),
                                        floats(b, 1, HEADS), floats(b, 1, ROTARY), b->chosen,
                                        rows(b, V4_ROWS_FP8, SPAN + b->tokens),
                                        compressed(b, V4_ROWS_FP8), b->tokens, b->position, HEADS,
                                        SPAN, RATIO, TOP_ROWS, 1e-6f, .is_block = false}};
}

static struct op v4_route(struct bench *b) {
    return (struct op){.kind = OP_ROUTE,
                       .route = {activations(b, EXPERTS),
                                 floats(b, 1, EXPERTS),
                                 NULL,
                                 b->ids,
                                 activations(b, TOP_EXPERTS),
                                 b->tokens,
                                 EXPERTS,
                                 TOP_EXPERTS,
                                 SCORING_SQRT_SOFTPLUS,
                                 true,
                                 1.5f,
                                 {0},
                                 .moved = NULL}};
}

static struct op v4_combine(struct bench *b) {
    return (struct op){.kind = OP_COMBINE,
                       .combine = {activations(b, (size_t)TOP_EXPERTS * WIDTH), NULL, 0, NULL,
                                   activations(b, TOP_EXPERTS), activations(b, WIDTH),
                                   activations(b, WIDTH), b->tokens, TOP_EXPERTS, WIDTH, 1.0f,
                                   .accumulate = false}};
}

static struct op qwen_norm(struct bench *b) {
    return (struct op){.kind = OP_RMS_NORM,
                       .rms_norm = {activations(b, QWEN_WIDTH), floats(b, 1, QWEN_WIDTH),
                                    activations(b, QWEN_WIDTH), b->tokens, QWEN_WIDTH, 1e-6f, 0}};
}

static struct op qwen_attention(struct bench *b) {
    size_t bytes = (size_t)(b->position + b->tokens) * QWEN_KV_HEADS * QWEN_HEAD_SIZE * 2;
    size_t width = (size_t)QWEN_HEADS * QWEN_HEAD_SIZE;
    struct kv_cache cache = {take(&b->bytes, bytes), take(&b->bytes, bytes), TYPE_F16,
                             QWEN_KV_HEADS,          QWEN_HEAD_SIZE,         .ring = 0};
    return (struct op){.kind = OP_ATTENTION,
                       .attention = {activations(b, width), activations(b, width), cache, b->tokens,
                                     b->position, QWEN_HEADS, .scale = 0.1f}};
}

/* One row of Qwen3.5's logits, whatever the step. */
static struct op draft_peak(struct bench *b) {
    enum { VOCABULARY = 248320 };
    return (struct op){.kind = OP_PEAK,
                       .peak = {floats(b, 1, VOCABULARY), VOCABULARY, b->ids, (float *)b->ids + 1}};
}

static const struct {
    const char *name;
    struct op (*make)(struct bench *);
} cases[] = {
    {"V4 hyper-connection", v4_mix}, {"V4 store", v4_store},
    {"V4 indexer", v4_index},        {"V4 attention", v4_attention},
    {"V4 route", v4_route},          {"V4 combine", v4_combine},
    {"Qwen3 norm", qwen_norm},       {"Qwen3 attention", qwen_attention},
    {"Draft peak", draft_peak},
};

static const struct {
    uint32_t tokens, context;
} steps[] = {{1, 128},
             {1, 2048},
             {4, 2048},
             {8, 2048},
             {1, 32768},
             {1, 131072},
             {PROMPT_TOKENS, 4096},
             {PROMPT_TOKENS, 32768}};

static void launch_case(void *context) {
    struct bench *b = context;
    struct op op = b->make(b);
    op.arithmetic = b->tokens > DECODE_MAX_TOKENS ? ARITHMETIC_MATRIX : ARITHMETIC_DECODE;
    op.scratch = b->scratch;
    if (op_scratch_bytes(&op) > SCRATCH_BYTES) errx(1, "an operation needs more scratch");
    must(b->timer.backend->launch(b->timer.device, b->timer.stream, &op));
}

static void *allocate(struct timer *timer, size_t bytes) {
    void *memory;
    must(timer->backend->alloc(timer->device, bytes, &memory));
    return memory;
}

/* Words of random bits where `varying` has ones, and elsewhere those of `fixed`. */
static struct pool make_pool(struct timer *timer, uint32_t fixed, uint32_t varying) {
    struct pool pool = {allocate(timer, POOL_BYTES), 0};
    uint32_t *words = malloc(FILL_BYTES);
    if (!words) err(1, "allocating RAM");
    uint64_t state = 1;
    for (size_t i = 0; i < FILL_BYTES / 4; i++) words[i] = fixed | (next_random(&state) & varying);
    for (size_t at = 0; at < POOL_BYTES; at += FILL_BYTES)
        must(timer->backend->copy(timer->device, timer->stream, COPY_TO_DEVICE, pool.memory + at,
                                  words, FILL_BYTES));
    must(timer->backend->stream_sync(timer->device, timer->stream));
    free(words);
    return pool;
}

static void time_step(struct bench *b, uint32_t tokens, uint32_t context) {
    b->tokens = tokens;
    b->position = context - tokens;
    printf("%6u %8u", tokens, context);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        b->make = cases[i].make;
        size_t repeats = tokens <= DECODE_MAX_TOKENS ? DECODE_REPEATS : PROMPT_REPEATS;
        printf(" %*.1f", (int)strlen(cases[i].name) + 1,
               timer_seconds(&b->timer, launch_case, b, repeats) * 1e6);
    }
    putchar('\n');
}

int main(int argc, char **argv) {
    if (argc > 2) errx(2, "usage: bench_ops [DEVICE]");
    struct bench b = {.timer = timer_open(argc == 2 ? argv[1] : "hip:0")};
    const struct backend *backend = b.timer.backend;
    b.floats = make_pool(&b.timer, 0x3f000000, 0x807fffff);
    b.bytes = make_pool(&b.timer, 0x50505050, 0x2b2b2b2b);
    b.scratch = allocate(&b.timer, SCRATCH_BYTES);
    b.chosen = allocate(&b.timer, sizeof *b.chosen * PROMPT_TOKENS * TOP_ROWS);
    must(backend->alloc_shared(b.timer.device, sizeof *b.ids * PROMPT_TOKENS * TOP_EXPERTS,
                               (void **)&b.ids));

    printf("Microseconds on %s\ntokens  context", b.timer.device->info.name);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) printf("  %s", cases[i].name);
    putchar('\n');
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++)
        time_step(&b, steps[i].tokens, steps[i].context);

    void *buffers[] = {b.floats.memory, b.bytes.memory, b.scratch, b.chosen};
    for (size_t i = 0; i < 4; i++) backend->free(b.timer.device, buffers[i]);
    backend->free_shared(b.timer.device, b.ids);
    timer_close(&b.timer);
    return 0;
}
