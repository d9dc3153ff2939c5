/* Times products of several rows: drafts and short prompts under decode arithmetic, and longer
 * prompts under matrix arithmetic.
 *
 *     bench_rows [DEVICE [TEXT]]
 *
 * Only the cases whose table or name holds TEXT are timed. Every launch has other weights, so that
 * none come from a cache. */
#include "bench/timer.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MIB ((size_t)1 << 20)
#define POOL_BYTES (1024 * MIB)
#define HOST_BYTES (32 * MIB)
#define BUFFER_BYTES (512 * MIB) /* each of x, out and scratch */
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

enum { LAUNCHES = 8, WEIGHT_GAP = 96, TOP_K = 6, COLUMNS = 7, MOST_TOKENS = 4096 };

struct shape {
    enum tensor_type type;
    uint32_t rows;
};

/* Products of one input. Or, if `top_k` is set, the types of gate and up and of down, each with the
 * rows of gate. */
struct test_case {
    const char *name;
    uint32_t cols, groups, top_k;
    struct shape shapes[MATMUL_MAX_PRODUCTS];
};

static const struct test_case CASES[] = {
    {"attention inputs",
     4096,
     1,
     0,
     {{TYPE_Q8_0, 1024},
      {TYPE_Q8_0, 512},
      {TYPE_F16, 1024},
      {TYPE_F16, 1024},
      {TYPE_F16, 256},
      {TYPE_F16, 256}}},
    {"queries", 1024, 1, 0, {{TYPE_Q8_0, 32768}}},
    {"grouped output", 4096, 8, 0, {{TYPE_Q8_0, 8192}}},
    {"output", 8192, 1, 0, {{TYPE_Q8_0, 4096}}},
    {"router", 4096, 1, 0, {{TYPE_F16, 256}}},
    {"BF16, 8192 x 4096", 4096, 1, 0, {{TYPE_BF16, 8192}}},
    {"shared expert", 4096, 1, 1, {{TYPE_Q8_0, 2048}, {TYPE_Q8_0, 2048}}},
    {"experts, 2-bit", 4096, 1, TOP_K, {{TYPE_IQ2_XXS, 2048}, {TYPE_Q2_K, 2048}}},
    {"experts, Q4_K", 4096, 1, TOP_K, {{TYPE_Q4_K, 2048}, {TYPE_Q4_K, 2048}}},
    {"experts, MXFP4", 4096, 1, TOP_K, {{TYPE_MXFP4, 2048}, {TYPE_MXFP4, 2048}}},
    {"experts, IQ3_S", 4096, 1, TOP_K, {{TYPE_IQ3_S, 2048}, {TYPE_IQ3_S, 2048}}},
};

static const struct table {
    const char *name;
    enum arithmetic arithmetic;
    uint32_t tokens[COLUMNS];
} TABLES[] = {{"decode", ARITHMETIC_DECODE, {1, 2, 4, 8, 64, 128}},
              {"matrix", ARITHMETIC_MATRIX, {16, 32, 64, 128, 512, 1024, MOST_TOKENS}}};

struct bench {
    struct timer timer;
    void *pool, *x, *out, *scratch, *uses;
    size_t next_weights; /* an offset into the pool */
    const struct test_case *test;
    struct op op; /* all but its weights */
};

static void upload(struct bench *bench, void *to, const void *from, size_t bytes) {
    struct timer *timer = &bench->timer;
    must(timer->backend->copy(timer->device, timer->stream, COPY_TO_DEVICE, to, from, bytes));
    must(timer->backend->stream_sync(timer->device, timer->stream));
}

/* A new buffer of `bytes` that repeats the HOST_BYTES of `host`. */
static void *repeated(struct bench *bench, const void *host, size_t bytes) {
    struct timer *timer = &bench->timer;
    void *buffer;
    must(timer->backend->alloc(timer->device, bytes, &buffer));
    upload(bench, buffer, host, HOST_BYTES);
    for (size_t at = HOST_BYTES; at < bytes; at += HOST_BYTES)
        must(timer->backend->copy(timer->device, timer->stream, COPY_WITHIN_DEVICE,
                                  (char *)buffer + at, buffer, HOST_BYTES));
    return buffer;
}

static void fill_buffers(struct bench *bench) {
    void *host = malloc(HOST_BYTES);
    if (!host) err(1, "allocating RAM");
    /* With the top bit of every exponent clear, these are finite weights of any type. */
    uint64_t state = 1, *words = host;
    for (size_t i = 0; i < HOST_BYTES / 8; i++) words[i] = next_random(&state) & 0xbfffbfffbfffbfff;
    bench->pool = repeated(bench, host, POOL_BYTES);
    float *values = host;
    for (size_t i = 0; i < HOST_BYTES / 4; i++)
        values[i] = (float)(int32_t)next_random(&state) * 0x1p-31f;
    bench->x = repeated(bench, host, BUFFER_BYTES);
    bench->out = repeated(bench, host, BUFFER_BYTES);
    bench->scratch = repeated(bench, host, BUFFER_BYTES);
    bench->uses = repeated(bench, host, HOST_BYTES);
    free(host);
}

/* Gives the operation the first lease of a layer: at most EXPERTS_MAX_JOBS of the experts that its
 * tokens choose at random. A few tokens are neighbours in a text, and choose among few experts. */
static void route(struct bench *bench, struct experts_op *op) {
    static uint32_t chosen[MOST_TOKENS * TOP_K], uses[MOST_TOKENS * TOP_K];
    uint32_t choices = op->tokens <= DECODE_MAX_TOKENS ? 7 : 43; /* for each of a token's uses */
    uint32_t total = op->tokens * op->top_k, listed = 0;
    uint64_t state = 0x9e3779b97f4a7c15;
    for (uint32_t use = 0; use < total; use++)
        chosen[use] = next_random(&state) % choices * op->top_k + use % op->top_k;
    for (uint32_t e = 0; e < choices * op->top_k && op->job_count < EXPERTS_MAX_JOBS; e++) {
        uint32_t first = listed;
        for (uint32_t use = 0; use < total; use++)
            if (chosen[use] == e) uses[listed++] = use;
        if (listed > first)
            op->jobs[op->job_count++] =
                (struct expert_job){.first = first, .count = listed - first};
    }
    upload(bench, bench->uses, uses, listed * sizeof *uses);
    op->uses = bench->uses;
}

static struct experts_op make_experts(struct bench *bench, uint32_t tokens) {
    const struct test_case *test = bench->test;
    struct experts_op op = {.x = bench->x,
                            .out = bench->out,
                            .tokens = tokens,
                            .top_k = test->top_k,
                            .width = test->cols,
                            .hidden = test->shapes[0].rows,
                            .gate_type = test->shapes[0].type,
                            .up_type = test->shapes[0].type,
                            .down_type = test->shapes[1].type,
                            .limit = 10};
    if (test->top_k > 1)
        route(bench, &op);
    else
        op.jobs[op.job_count++].count = tokens;
    return op;
}

static struct matmul_op make_matmul(struct bench *bench, uint32_t tokens) {
    const struct test_case *test = bench->test;
    struct matmul_op op = {.x = bench->x, .tokens = tokens, .groups = test->groups, .scale = 1};
    float *out = bench->out;
    for (; op.count < MATMUL_MAX_PRODUCTS && test->shapes[op.count].rows; op.count++) {
        struct shape shape = test->shapes[op.count];
        op.products[op.count] =
            (struct product){{.type = shape.type, .rows = shape.rows, .cols = test->cols}, out};
        out += (size_t)tokens * shape.rows;
    }
    return op;
}

/* The next stretch of the pool. Like an expert in its slot, it is aligned to only 32 bytes. */
static const void *take_weights(struct bench *bench, uint32_t which) {
    struct shape shape = bench->test->shapes[which];
    size_t bytes = type_bytes(shape.type, (size_t)shape.rows * bench->test->cols);
    if (bench->next_weights + WEIGHT_GAP + bytes + WEIGHT_GAP > POOL_BYTES) bench->next_weights = 0;
    bench->next_weights += WEIGHT_GAP + bytes;
    return (char *)bench->pool + bench->next_weights - bytes;
}

static void launch_case(void *context) {
    struct bench *bench = context;
    struct op *op = &bench->op;
    for (uint32_t i = 0; op->kind == OP_MATMUL && i < op->matmul.count; i++)
        op->matmul.products[i].weights.data = take_weights(bench, i);
    for (uint32_t i = 0; op->kind == OP_EXPERTS && i < op->experts.job_count; i++) {
        op->experts.jobs[i].gate = take_weights(bench, 0);
        op->experts.jobs[i].up = take_weights(bench, 0);
        op->experts.jobs[i].down = take_weights(bench, 1);
    }
    must(bench->timer.backend->launch(bench->timer.device, bench->timer.stream, op));
}

/* Prints the microseconds of a launch, or of one of its routed experts. */
static void time_cell(struct bench *bench, enum arithmetic arithmetic, uint32_t tokens) {
    const struct test_case *test = bench->test;
    if (arithmetic == ARITHMETIC_DECODE && tokens > DECODE_MAX_TOKENS && !test->top_k) return;
    struct op *op = &bench->op;
    *op = (struct op){.kind = test->top_k ? OP_EXPERTS : OP_MATMUL,
                      .arithmetic = arithmetic,
                      .scratch = bench->scratch};
    if (test->top_k)
        op->experts = make_experts(bench, tokens);
    else
        op->matmul = make_matmul(bench, tokens);
    if (op_scratch_bytes(op) > BUFFER_BYTES) errx(1, "%s needs more scratch", test->name);
    uint32_t jobs = test->top_k ? op->experts.job_count : 1;
    size_t repeats = tokens > 128 ? 1 : jobs > TOP_K ? LAUNCHES / 2 : 2 * LAUNCHES;
    printf(" %8.2f", timer_seconds(&bench->timer, launch_case, bench, repeats) * 1e6 / jobs);
}

static void time_table(struct bench *bench, const struct table *table, const char *only) {
    bool headed = false;
    for (bench->test = CASES; bench->test < CASES + COUNT_OF(CASES); bench->test++) {
        if (!strstr(table->name, only) && !strstr(bench->test->name, only)) continue;
        if (!headed) {
            printf("%s, us by tokens", table->name);
            for (int i = 0; i < COLUMNS && table->tokens[i]; i++) printf(" %8u", table->tokens[i]);
            putchar('\n');
            headed = true;
        }
        printf("%-20s", bench->test->name);
        for (int i = 0; i < COLUMNS && table->tokens[i]; i++)
            time_cell(bench, table->arithmetic, table->tokens[i]);
        putchar('\n');
        fflush(stdout);
    }
}

int main(int argc, char **argv) {
    if (argc > 3) errx(2, "usage: bench_rows [DEVICE [TEXT]]");
    static struct bench bench;
    bench.timer = timer_open(argc > 1 ? argv[1] : "hip:0");
    fill_buffers(&bench);
    for (size_t i = 0; i < COUNT_OF(TABLES); i++)
        time_table(&bench, &TABLES[i], argc > 2 ? argv[2] : "");
    void *buffers[] = {bench.pool, bench.x, bench.out, bench.scratch, bench.uses};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        bench.timer.backend->free(bench.timer.device, buffers[i]);
    timer_close(&bench.timer);
    return 0;
}
