/* Times the matrix kernels against the device's own ceilings.
 *
 *     bench_kernels [--device hip:0] [--only TEXT] [--types] [--json]
 *
 * With --types it compares the block types instead, by the weights a second that they decode.
 *
 * Each case is launched many times in a row, every time on other weights, so that none come from a
 * cache. A time includes the gap between launches, as in decoding, but not the host's share. */
#include "bench/timer.h"

#include <err.h>
#include <getopt.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MIB ((size_t)1 << 20)
#define POOL_BYTES (1280 * MIB) /* of weights: many times any GPU's cache */
#define HOST_BYTES (128 * MIB)
#define BUFFER_BYTES (64 * MIB) /* each of x, out and scratch */

enum { MOST_LAUNCHES = 100, WEIGHT_GAP = 96 };

struct shape {
    enum tensor_type type;
    uint32_t rows;
};

/* Products of one input. Or, if `experts` is set, the types of gate and up and of down, each with
 * the rows of gate. */
struct test_case {
    const char *name;
    uint32_t cols;
    struct shape shapes[MATMUL_MAX_PRODUCTS];
    uint32_t groups, experts, tokens; /* 0 for the usual */
    struct planar form;               /* of planar products, without its steps */
};

static const struct test_case model_cases[] = {
    {.name = "V4 attention inputs",
     .cols = 4096,
     .shapes = {{TYPE_Q8_0, 1024},
                {TYPE_Q8_0, 512},
                {TYPE_F16, 1024},
                {TYPE_F16, 1024},
                {TYPE_F16, 256},
                {TYPE_F16, 256},
                {TYPE_F16, 64}}},
    {.name = "V4 queries", .cols = 1024, .shapes = {{TYPE_Q8_0, 32768}}},
    {.name = "V4 grouped output", .cols = 4096, .shapes = {{TYPE_Q8_0, 8192}}, .groups = 8},
    {.name = "V4 output", .cols = 8192, .shapes = {{TYPE_Q8_0, 4096}}},
    {.name = "V4 router", .cols = 4096, .shapes = {{TYPE_F16, 256}}},
    {"V4 shared expert", 4096, {{TYPE_Q8_0, 2048}, {TYPE_Q8_0, 2048}}, .experts = 1},
    {"V4 1 expert, 2-bit", 4096, {{TYPE_IQ2_XXS, 2048}, {TYPE_Q2_K, 2048}}, .experts = 1},
    {"V4 3 experts, 2-bit", 4096, {{TYPE_IQ2_XXS, 2048}, {TYPE_Q2_K, 2048}}, .experts = 3},
    {"V4 6 experts, 2-bit", 4096, {{TYPE_IQ2_XXS, 2048}, {TYPE_Q2_K, 2048}}, .experts = 6},
    {"V4 6 experts, Q4_K", 4096, {{TYPE_Q4_K, 2048}, {TYPE_Q4_K, 2048}}, .experts = 6},
    {"V4 6 experts, MXFP4", 4096, {{TYPE_MXFP4, 2048}, {TYPE_MXFP4, 2048}}, .experts = 6},
    {.name = "V4 head", .cols = 4096, .shapes = {{TYPE_Q8_0, 129280}}},
    {.name = "Qwen3 q, k and v",
     .cols = 2048,
     .shapes = {{TYPE_Q4_K, 4096}, {TYPE_Q4_K, 512}, {TYPE_Q6_K, 512}}},
    {.name = "Qwen3 output", .cols = 4096, .shapes = {{TYPE_Q4_K, 2048}}},
    {.name = "Qwen3 router", .cols = 2048, .shapes = {{TYPE_F32, 128}}},
    {"Qwen3 8 experts", 2048, {{TYPE_Q4_K, 768}, {TYPE_Q6_K, 768}}, .experts = 8},
    {.name = "Qwen3 head", .cols = 2048, .shapes = {{TYPE_Q6_K, 151936}}},
    {"FP8 by tensor", 4096, {{TYPE_F8_E4M3, 16384}}, .form = {.values = NUMBER_E4M3}},
    {"FP8 in blocks",
     4096,
     {{TYPE_F8_E4M3, 16384}},
     .form = {NUMBER_E4M3, NUMBER_F32, .row_shift = 7, .col_shift = 7}},
    {"MXFP8", 4096, {{TYPE_MXFP8, 16384}}, .form = {.values = NUMBER_MXFP8}},
    {"planar MXFP4",
     4096,
     {{TYPE_MXFP4, 16384}},
     .form = {NUMBER_E2M1, NUMBER_E8M0, .col_shift = 5}},
    {"V4 output, 4 tokens", 8192, {{TYPE_Q8_0, 4096}}, .tokens = 4},
    {"V4 output, 512 tokens", 8192, {{TYPE_Q8_0, 4096}}, .tokens = 512},
    {"V4 compressor, 512 tokens", 4096, {{TYPE_F16, 1024}}, .tokens = 512},
    {"V4 6 experts, 96 tokens",
     4096,
     {{TYPE_IQ2_XXS, 2048}, {TYPE_Q2_K, 2048}},
     .experts = 6,
     .tokens = 96},
};

struct bench {
    struct timer timer;
    struct test_case test; /* the one being timed */
    void *host, *pool, *x, *out, *scratch;
    size_t next_weights; /* an offset into the pool */
    double ceiling;      /* VRAM bytes a second */
    const char *only;
    json_t *results; /* NULL to print a table */
};

static void copy(struct bench *bench, enum copy_direction direction, void *to, const void *from,
                 size_t bytes) {
    must(bench->timer.backend->copy(bench->timer.device, bench->timer.stream, direction, to, from,
                                    bytes));
}

static void fill_buffers(struct bench *bench) {
    const struct backend *backend = bench->timer.backend;
    bench->host = aligned_alloc(4096, HOST_BYTES);
    if (!bench->host) err(1, "allocating RAM");
    /* With the top bit of every exponent clear, these are finite weights of any type. */
    uint64_t state = 1, *words = bench->host;
    for (size_t i = 0; i < HOST_BYTES / 8; i++) words[i] = next_random(&state) & 0xbfffbfffbfffbfff;
    must(backend->pin(bench->timer.device, bench->host, HOST_BYTES));
    must(backend->alloc(bench->timer.device, POOL_BYTES, &bench->pool));
    must(backend->alloc(bench->timer.device, BUFFER_BYTES, &bench->x));
    must(backend->alloc(bench->timer.device, BUFFER_BYTES, &bench->out));
    must(backend->alloc(bench->timer.device, BUFFER_BYTES, &bench->scratch));
    for (size_t at = 0; at < POOL_BYTES; at += HOST_BYTES)
        copy(bench, COPY_TO_DEVICE, (char *)bench->pool + at, bench->host, HOST_BYTES);
    must(backend->stream_sync(bench->timer.device, bench->timer.stream));

    float *values = bench->host;
    for (size_t i = 0; i < BUFFER_BYTES / 4; i++)
        values[i] = (float)(int32_t)next_random(&state) * 0x1p-31f;
    copy(bench, COPY_TO_DEVICE, bench->x, values, BUFFER_BYTES);
}

static void close_device(struct bench *bench) {
    const struct backend *backend = bench->timer.backend;
    void *buffers[] = {bench->pool, bench->x, bench->out, bench->scratch};
    for (size_t i = 0; i < 4; i++) backend->free(bench->timer.device, buffers[i]);
    backend->unpin(bench->timer.device, bench->host);
    free(bench->host);
    timer_close(&bench->timer);
}

/* The next stretch of the pool. Like an expert in its slot, it is aligned to only 32 bytes. */
static const void *take_weights(struct bench *bench, struct shape shape, uint32_t cols) {
    size_t bytes = type_bytes(shape.type, (size_t)shape.rows * cols);
    if (bench->next_weights + WEIGHT_GAP + bytes + WEIGHT_GAP > POOL_BYTES) bench->next_weights = 0;
    bench->next_weights += WEIGHT_GAP + bytes;
    return (char *)bench->pool + bench->next_weights - bytes;
}

static uint32_t at_least_1(uint32_t count) {
    return count ? count : 1;
}

/* Any scales take the last of its bytes. */
static void make_planar(struct matrix *weights, struct planar form) {
    size_t bytes = type_bytes(weights->type, (size_t)weights->rows * weights->cols);
    form.row_step = weights->cols;
    form.col_step = 1;
    form.scale_step = form.scales ? weights->cols >> form.col_shift : 0;
    bytes -= (size_t)(weights->rows >> form.row_shift) * form.scale_step *
             (form.scales == NUMBER_F32 ? 4 : 1);
    weights->type = TYPE_F32;
    weights->planar = form;
    weights->scaling = (struct scaling){(const char *)weights->data + bytes, 1};
}

static struct matmul_op make_matmul(struct bench *bench, const struct test_case *test) {
    struct matmul_op op = {.x = bench->x,
                           .tokens = at_least_1(test->tokens),
                           .groups = at_least_1(test->groups),
                           .scale = 1};
    float *out = bench->out;
    for (; op.count < MATMUL_MAX_PRODUCTS && test->shapes[op.count].rows; op.count++) {
        struct shape shape = test->shapes[op.count];
        struct matrix weights = {.data = take_weights(bench, shape, test->cols),
                                 .type = shape.type,
                                 .rows = shape.rows,
                                 .cols = test->cols};
        if (test->form.values) make_planar(&weights, test->form);
        op.products[op.count] = (struct product){weights, out};
        out += (size_t)op.tokens * shape.rows;
    }
    return op;
}

static struct experts_op make_experts(struct bench *bench, const struct test_case *test) {
    struct shape gate = test->shapes[0], down = test->shapes[1];
    struct experts_op op = {.x = bench->x,
                            .out = bench->out,
                            .tokens = at_least_1(test->tokens),
                            .top_k = test->experts,
                            .width = test->cols,
                            .hidden = gate.rows,
                            .gate_type = gate.type,
                            .up_type = gate.type,
                            .down_type = down.type,
                            .limit = 10,
                            .job_count = test->experts};
    for (uint32_t i = 0; i < op.job_count; i++) {
        op.jobs[i] = (struct expert_job){.first = i * op.tokens, .count = op.tokens};
        op.jobs[i].gate = take_weights(bench, gate, test->cols);
        op.jobs[i].up = take_weights(bench, gate, test->cols);
        op.jobs[i].down = take_weights(bench, down, test->cols);
    }
    return op;
}

static size_t weight_bytes(const struct test_case *test) {
    size_t bytes = 0;
    for (uint32_t i = 0; i < MATMUL_MAX_PRODUCTS && test->shapes[i].rows; i++) {
        size_t copies = test->experts && i == 0 ? 2 : 1;
        bytes +=
            copies * type_bytes(test->shapes[i].type, (size_t)test->shapes[i].rows * test->cols);
    }
    return bytes * at_least_1(test->experts);
}

static void launch_case(void *context) {
    struct bench *bench = context;
    const struct test_case *test = &bench->test;
    struct op op = {.kind = test->experts ? OP_EXPERTS : OP_MATMUL, .scratch = bench->scratch};
    op.arithmetic = test->tokens > DECODE_MAX_TOKENS ? ARITHMETIC_MATRIX : ARITHMETIC_DECODE;
    if (test->experts)
        op.experts = make_experts(bench, test);
    else
        op.matmul = make_matmul(bench, test);
    if (op_scratch_bytes(&op) > BUFFER_BYTES) errx(1, "%s needs more scratch", test->name);
    must(bench->timer.backend->launch(bench->timer.device, bench->timer.stream, &op));
}

/* Either half of the pool holds the same bytes as the other, so this changes nothing. */
static void copy_within(void *context) {
    struct bench *bench = context;
    copy(bench, COPY_WITHIN_DEVICE, bench->pool, (char *)bench->pool + POOL_BYTES / 2,
         POOL_BYTES / 2);
}

static void copy_in(void *context) {
    struct bench *bench = context;
    copy(bench, COPY_TO_DEVICE, bench->x, bench->host, BUFFER_BYTES);
}

static void report(struct bench *bench, const char *name, size_t bytes, double seconds) {
    double rate = (double)bytes / seconds, share = rate / bench->ceiling;
    if (!bench->results) {
        printf("%-28s %9.1f %10.1f %8.0f %7.0f%%\n", name, (double)bytes / 1e6, seconds * 1e6,
               rate / 1e9, share * 100);
        return;
    }
    json_t *row = json_pack("{s:s, s:I, s:f, s:f}", "name", name, "bytes", (json_int_t)bytes,
                            "seconds", seconds, "share_of_ceiling", share);
    if (json_array_append_new(bench->results, row) != 0) errx(1, "cannot record %s", name);
}

static void time_ceilings(struct bench *bench) {
    double seconds = timer_seconds(&bench->timer, copy_within, bench, 8);
    bench->ceiling = (double)POOL_BYTES / seconds;
    report(bench, "VRAM copy, read + written", POOL_BYTES, seconds);
    report(bench, "pinned RAM to VRAM", BUFFER_BYTES,
           timer_seconds(&bench->timer, copy_in, bench, 2));
}

static double case_seconds(struct bench *bench, struct test_case test) {
    size_t repeats = 2 * POOL_BYTES / weight_bytes(&test) / at_least_1(test.tokens) + 2;
    if (repeats > MOST_LAUNCHES) repeats = MOST_LAUNCHES;
    bench->test = test;
    return timer_seconds(&bench->timer, launch_case, bench, repeats);
}

static void time_case(struct bench *bench, const struct test_case *test) {
    size_t bytes = weight_bytes(test);
    if (bytes == 0 || !strstr(test->name, bench->only)) return;
    report(bench, test->name, bytes, case_seconds(bench, *test));
}

/* One large matrix of every type that can be multiplied. */
static void time_types(struct bench *bench) {
    for (uint32_t id = 0; id < TYPE_ID_LIMIT; id++) {
        const struct type_info *type = type_info(id);
        if (!type_has_kernels(type)) continue;
        uint32_t rows = type->block_values == 1 ? 32768 : 131072;
        char name[64];
        snprintf(name, sizeof name, "%s, %u x 4096", type->name, rows);
        /* NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): it can be multiplied. */
        time_case(bench, &(struct test_case){.name = name, .cols = 4096, .shapes = {{id, rows}}});
    }
}

/* Weights a second, on six of V4's experts and on a matrix as large as its head. */
struct type_rates {
    double experts, matrix;
};

static struct type_rates time_type(struct bench *bench, enum tensor_type type) {
    enum { COLS = 4096, HIDDEN = 2048, EXPERTS = 6, ROWS = 131072 };
    struct test_case experts = {
        "experts", COLS, {{type, HIDDEN}, {type, HIDDEN}}, .experts = EXPERTS};
    struct test_case matrix = {.name = "matrix", .cols = COLS, .shapes = {{type, ROWS}}};
    return (struct type_rates){3.0 * EXPERTS * HIDDEN * COLS / case_seconds(bench, experts),
                               (double)ROWS * COLS / case_seconds(bench, matrix)};
}

static void report_type(struct bench *bench, const struct type_info *type, struct type_rates rates,
                        struct type_rates q4_k) {
    double bits = 8.0 * type->block_bytes / type->block_values;
    if (!bench->results) {
        printf("%-28s %5.2f %10.0f %7.0f%% %10.0f %7.0f%%\n", type->name, bits, rates.experts / 1e9,
               rates.experts / q4_k.experts * 100, rates.matrix / 1e9,
               rates.matrix / q4_k.matrix * 100);
        return;
    }
    json_t *row = json_pack("{s:s, s:f, s:f, s:f}", "name", type->name, "bits", bits,
                            "experts_weights_per_second", rates.experts,
                            "matrix_weights_per_second", rates.matrix);
    if (json_array_append_new(bench->results, row) != 0) errx(1, "cannot record %s", type->name);
}

static void compare_types(struct bench *bench) {
    if (!bench->results)
        printf("%-28s %5s %10s %8s %10s %8s\n", "10^9 weights a second", "bits", "6 experts",
               "of Q4_K", "1 matrix", "of Q4_K");
    struct type_rates q4_k = time_type(bench, TYPE_Q4_K);
    for (uint32_t id = 0; id < TYPE_ID_LIMIT; id++) {
        const struct type_info *type = type_info(id);
        if (!type || !type->unpack || !strstr(type->name, bench->only)) continue;
        /* NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): it can be multiplied. */
        report_type(bench, type, id == TYPE_Q4_K ? q4_k : time_type(bench, id), q4_k);
    }
}

static void time_cases(struct bench *bench) {
    if (!bench->results)
        printf("%-28s %9s %10s %8s %8s\n", bench->timer.device->info.name, "MB", "us", "GB/s",
               "ceiling");
    time_ceilings(bench);
    time_types(bench);
    for (size_t i = 0; i < sizeof model_cases / sizeof *model_cases; i++)
        time_case(bench, &model_cases[i]);
}

static void print_json(const struct bench *bench) {
    const struct device_info *info = &bench->timer.device->info;
    json_t *document = json_pack("{s:i, s:s, s:s, s:o}", "version", 1, "device", info->name,
                                 "architecture", info->architecture, "results", bench->results);
    if (json_dumpf(document, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(4)) != 0)
        errx(1, "cannot write the results");
    json_decref(document);
    putchar('\n');
}

int main(int argc, char **argv) {
    static const struct option options[] = {{"device", required_argument, NULL, 'd'},
                                            {"only", required_argument, NULL, 'o'},
                                            {"types", no_argument, NULL, 't'},
                                            {"json", no_argument, NULL, 'j'},
                                            {0}};
    const char *usage = "usage: bench_kernels [--device hip:0] [--only TEXT] [--types] [--json]";
    const char *device = "hip:0";
    struct bench bench = {.only = ""};
    bool json = false, types = false;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == 'd')
            device = optarg;
        else if (option == 'o')
            bench.only = optarg;
        else if (option == 't')
            types = true;
        else if (option == 'j')
            json = true;
        else
            errx(2, "%s", usage);
    }
    if (optind < argc) errx(2, "%s", usage);

    bench.timer = timer_open(device);
    fill_buffers(&bench);
    if (json) bench.results = json_array();
    if (types)
        compare_types(&bench);
    else
        time_cases(&bench);
    if (json) print_json(&bench);
    close_device(&bench);
    return 0;
}
