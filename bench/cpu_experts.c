/* Times the CPU's experts as the pager launches them, and its loop for each block type.
 *
 *     bench_cpu_experts [--threads N] [--only TEXT]
 *
 * An expert is cold in RAM, in huge pages, and launches are a layer's time apart. Threads are
 * pinned to the first of the allowed processors. $DS4P_CPU_ISA chooses the instruction set. */
#include "bench/timer.h"
#include "kernels/cpu/counter.h"
#include "kernels/cpu/device.h"

#include <err.h>
#include <getopt.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define MIB ((size_t)1 << 20)
#define WEIGHT_BYTES (1024 * MIB) /* several times any cache */
#define BUFFER_BYTES (16 * MIB)   /* each of x, out and scratch */
#define GAP_SECONDS 150e-6
#define CASE_SECONDS 0.1

enum { MOST_TRIALS = 200, READ_PIECE = 16384 };

struct model {
    enum tensor_type gate_type, down_type;
    uint32_t width, hidden;
};

static const struct model V4 = {TYPE_IQ2_XXS, TYPE_Q2_K, 4096, 2048};
static const struct model GPT_OSS = {TYPE_MXFP4, TYPE_MXFP4, 2880, 2880};
static const struct model GRANITE = {TYPE_Q4_K, TYPE_Q6_K, 1024, 512};

struct test_case {
    const char *name;
    const struct model *model;
    uint32_t jobs, uses; /* of each job */
    uint32_t gated_rows; /* if the operation ends at the hidden values */
};

static const struct test_case CASES[] = {
    {"V4, 512 hidden values", &V4, 1, 1, 512},
    {"V4, 2048 hidden values", &V4, 1, 1, 2048},
    {"V4, 1 expert", &V4, 1, 1, 0},
    {"V4, 3 experts", &V4, 3, 1, 0},
    {"V4, 1 expert, 2 uses", &V4, 1, 2, 0},
    {"V4, 1 expert, 4 uses", &V4, 1, 4, 0},
    {"V4, 1 expert, 8 uses", &V4, 1, 8, 0},
    {"V4, 32 experts, 2 uses", &V4, 32, 2, 0},
    {"gpt-oss, 1 expert", &GPT_OSS, 1, 1, 0},
    {"gpt-oss, 1 expert, 4 uses", &GPT_OSS, 1, 4, 0},
    {"Granite, 8 experts", &GRANITE, 8, 1, 0},
};

struct bench {
    struct cpu_device *cpu;
    cpu_set_t allowed;
    uint8_t *weights;
    size_t next_weights;
    float *x, *out;
    void *scratch;
    const char *only;
};

static void pin_thread(void *user, uint32_t thread) {
    const cpu_set_t *allowed = user;
    uint32_t skipped = thread % (uint32_t)CPU_COUNT(allowed);
    size_t processor = 0;
    while (!CPU_ISSET(processor, allowed) || skipped-- > 0) processor++;
    cpu_set_t own;
    CPU_ZERO(&own);
    CPU_SET(processor, &own);
    if (sched_setaffinity(0, sizeof own, &own) != 0) err(1, "pinning a thread");
}

static void *huge_pages(size_t bytes) {
    void *memory = aligned_alloc(2 * MIB, bytes);
    if (!memory) err(1, "allocating RAM");
    madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

/* Bytes of 0x60 to 0x7b make every type's scales finite and normal. */
static void fill_mebibyte(void *weights, uint32_t index) {
    uint64_t state = index + 1, *words = (uint64_t *)weights + index * MIB / 8;
    for (size_t i = 0; i < MIB / 8; i++)
        words[i] = (next_random(&state) & 0x1b1b1b1b1b1b1b1b) | 0x6060606060606060;
}

static void fill_buffers(struct bench *bench) {
    bench->weights = huge_pages(WEIGHT_BYTES);
    bench->x = huge_pages(BUFFER_BYTES);
    bench->out = huge_pages(BUFFER_BYTES);
    bench->scratch = huge_pages(BUFFER_BYTES);
    pool_run(bench->cpu->pool, WEIGHT_BYTES / MIB, fill_mebibyte, bench->weights);
    uint64_t state = 1;
    for (size_t i = 0; i < BUFFER_BYTES / sizeof(float); i++)
        bench->x[i] = (float)(int32_t)next_random(&state) * 0x1p-31f;
}

static uint8_t *take_weights(struct bench *bench, size_t bytes) {
    if (bench->next_weights + bytes > WEIGHT_BYTES) bench->next_weights = 0;
    bench->next_weights += bytes;
    return bench->weights + bench->next_weights - bytes;
}

static int by_value(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

/* Returns the bytes of weights that it read. */
typedef size_t trial(struct bench *, const struct test_case *);

static void time_case(struct bench *bench, const struct test_case *test, trial *run) {
    if (!strstr(test->name, bench->only)) return;
    double seconds[MOST_TRIALS], deadline = monotonic_seconds() + CASE_SECONDS;
    size_t count = 0, bytes;
    do {
        double start, due = monotonic_seconds() + GAP_SECONDS;
        do start = monotonic_seconds();
        while (start < due);
        bytes = run(bench, test);
        seconds[count++] = monotonic_seconds() - start;
    } while (count < MOST_TRIALS && monotonic_seconds() < deadline);
    qsort(seconds, count, sizeof *seconds, by_value);
    printf("%-28s %7.2f %8.1f %8.1f %8.1f %6.1f\n", test->name, (double)bytes / 1e6,
           seconds[0] * 1e6, seconds[count / 2] * 1e6, seconds[count * 9 / 10] * 1e6,
           (double)bytes / seconds[count / 2] / 1e9);
}

static size_t gate_bytes(const struct model *model, uint32_t rows) {
    return type_bytes(model->gate_type, (size_t)model->width * rows);
}

static size_t down_bytes(const struct model *model) {
    return type_bytes(model->down_type, (size_t)model->width * model->hidden);
}

static size_t launch_experts(struct bench *bench, const struct test_case *test) {
    const struct model *model = test->model;
    struct op op = {.kind = OP_EXPERTS, .scratch = bench->scratch};
    op.experts = (struct experts_op){.x = bench->x,
                                     .out = bench->out,
                                     .tokens = test->uses,
                                     .top_k = test->jobs,
                                     .width = model->width,
                                     .hidden = test->gated_rows ? test->gated_rows : model->hidden,
                                     .gate_type = model->gate_type,
                                     .up_type = model->gate_type,
                                     .down_type = model->down_type,
                                     .limit = 10,
                                     .ends_at_hidden = test->gated_rows > 0,
                                     .job_count = test->jobs};
    size_t gate = gate_bytes(model, op.experts.hidden);
    size_t bytes = 2 * gate + (test->gated_rows ? 0 : down_bytes(model));
    uint32_t uses[EXPERTS_MAX_JOBS * DECODE_MAX_TOKENS];
    for (uint32_t j = 0; j < test->jobs; j++) {
        const uint8_t *weights = take_weights(bench, bytes);
        op.experts.jobs[j] = (struct expert_job){weights, weights + gate, weights + 2 * gate,
                                                 .first = j * test->uses, .count = test->uses};
        for (uint32_t t = 0; t < test->uses; t++) uses[j * test->uses + t] = t * test->jobs + j;
    }
    op.experts.uses = uses;
    must(cpu_backend()->launch(&bench->cpu->device, NULL, &op));
    return bytes * test->jobs;
}

static void read_piece(void *bytes, uint32_t index) {
    const volatile uint8_t *piece = (uint8_t *)bytes + (size_t)index * READ_PIECE;
    for (size_t i = 0; i < READ_PIECE; i += 64) (void)piece[i];
}

static size_t only_read(struct bench *bench, const struct test_case *test) {
    const struct model *model = test->model;
    size_t bytes = test->jobs * (2 * gate_bytes(model, model->hidden) + down_bytes(model));
    pool_run(bench->cpu->pool, (uint32_t)(bytes / READ_PIECE), read_piece,
             take_weights(bench, bytes));
    return bytes;
}

static bool is_block_type(uint32_t id) {
    return type_has_kernels(type_info(id)) && type_info(id)->unpack;
}

static void time_experts(struct bench *bench) {
    printf("%-28s %7s %8s %8s %8s %6s\n", "", "MB", "least us", "median", "90%", "GB/s");
    time_case(bench, &(struct test_case){"V4, only reading 1 expert", &V4, 1, 1, 0}, only_read);
    time_case(bench, &(struct test_case){"V4, only reading 8", &V4, 8, 1, 0}, only_read);
    for (size_t i = 0; i < sizeof CASES / sizeof *CASES; i++)
        time_case(bench, &CASES[i], launch_experts);
    for (uint32_t id = 0; id < TYPE_ID_LIMIT; id++) {
        if (!is_block_type(id)) continue;
        char name[64];
        snprintf(name, sizeof name, "expert of type %s", type_info(id)->name);
        /* NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): it is a block type. */
        struct model model = {id, id, V4.width, V4.hidden};
        time_case(bench, &(struct test_case){name, &model, 1, 1, 0}, launch_experts);
    }
}

/* The best of many short trials, which other programs seldom all disturb. */
static double products_a_second(struct bench *bench, struct matrix run, uint32_t inputs) {
    const struct cpu_kernels *kernels = bench->cpu->kernels;
    bool tailored = kernels->tailored.round && kernels->tailored.type == run.type;
    struct batch batch = {.count = inputs};
    for (size_t i = 0; i < inputs; i++) {
        struct rounded_tile *row =
            (struct rounded_tile *)bench->scratch + i * run.cols / TILE_VALUES;
        (tailored ? kernels->tailored.round : kernels->round)(bench->x + i * run.cols, run.cols,
                                                              row);
        batch.inputs[i] = row;
    }
    double least = INFINITY;
    for (int i = 0; i < MOST_TRIALS; i++) {
        float out[BATCH_INPUTS][RUN_ROWS];
        double start = monotonic_seconds();
        (tailored ? kernels->tailored.multiply : kernels->multiply_rounded)(&run, &batch, out);
        least = fmin(least, monotonic_seconds() - start);
    }
    return (double)run.rows * run.cols * inputs / least;
}

static void time_loops(struct bench *bench) {
    static const struct {
        uint32_t cols, inputs;
    } SHAPES[] = {{4096, 1}, {4096, 2}, {4096, 4}, {4096, 8}, {1024, 1}, {512, 1}, {1024, 16}};
    enum { SHAPE_COUNT = sizeof SHAPES / sizeof *SHAPES };
    printf("\nBillions of products a second on one thread, in cache, by columns x inputs\n%-16s",
           "");
    for (size_t s = 0; s < SHAPE_COUNT; s++)
        printf(" %4u x %-2u", SHAPES[s].cols, SHAPES[s].inputs);
    putchar('\n');
    for (uint32_t id = 0; id < TYPE_ID_LIMIT; id++) {
        if (!is_block_type(id)) continue;
        char name[64];
        snprintf(name, sizeof name, "loop of %s", type_info(id)->name);
        if (!strstr(name, bench->only)) continue;
        printf("%-16s", name);
        for (size_t s = 0; s < SHAPE_COUNT; s++) {
            /* NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): it is a block type. */
            struct matrix run = {bench->weights, id, RUN_ROWS, .cols = SHAPES[s].cols};
            printf(" %9.1f", products_a_second(bench, run, SHAPES[s].inputs) / 1e9);
        }
        putchar('\n');
    }
}

int main(int argc, char **argv) {
    static const struct option options[] = {
        {"threads", required_argument, NULL, 't'}, {"only", required_argument, NULL, 'o'}, {0}};
    const char *usage = "usage: bench_cpu_experts [--threads N] [--only TEXT]";
    struct bench bench = {.only = ""};
    if (sched_getaffinity(0, sizeof bench.allowed, &bench.allowed) != 0) err(1, "finding cores");
    struct device_settings settings = {(uint32_t)CPU_COUNT(&bench.allowed), pin_thread,
                                       &bench.allowed};
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == 't')
            settings.threads = (uint32_t)strtoul(optarg, NULL, 10);
        else if (option == 'o')
            bench.only = optarg;
        else
            errx(2, "%s", usage);
    }
    if (optind < argc || settings.threads == 0) errx(2, "%s", usage);

    struct device *device;
    must(cpu_backend()->open(0, &settings, &device));
    pin_thread(&bench.allowed, 0);
    bench.cpu = (struct cpu_device *)device;
    fill_buffers(&bench);
    printf("%s, %s, %u threads\n", device->info.name, device->info.architecture, settings.threads);
    time_experts(&bench);
    time_loops(&bench);
    cpu_backend()->close(device);
    void *buffers[] = {bench.weights, bench.x, bench.out, bench.scratch};
    for (size_t i = 0; i < 4; i++) free(buffers[i]);
    return 0;
}
