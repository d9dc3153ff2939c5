/* Times prompts on a model of make_model.py. README.md describes the parts. */
#include "base/clock.h"
#include "base/units.h"
#include "ds4pager/engine.h"

#include <getopt.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    FIRST_PLANTED = 1000,
    /* Tokens, before --shrink. */
    PREFILL = 4096,
    LONG = 32768,
    TURN = 1000,
    HISTORY = 60000,
    BEFORE_ADDITION = 500,
    ADDITION = 32,
    LEAD_IN = 900,
    SAMPLE = 100,
    PASSES_TEXT = 1000,
    LEAST_CONTEXT = 8192,
};

enum { MOST_ROWS = 8 };

enum part {
    PART_PREFILL,
    PART_SEEDING,
    PART_ADDITION,
    PART_DECODE,
    PART_LONG,
    PART_TURN,
    PART_PASSES,
    PARTS
};

static const char *const part_names[PARTS] = {"prefill", "seeding", "addition", "decode",
                                              "long",    "turn",    "passes"};

struct bench {
    bool wanted[PARTS];
    uint32_t shrink, history;
    ds4p_device_options device;
    ds4p_engine_options options;

    ds4p_model *model;
    ds4p_device *handle;
    ds4p_engine *engine;
    bool knows_text, exceeded_plan;
    ds4p_token *tokens;
    unsigned seed;
};

struct counters {
    double seconds, copied, read, uses, hits, misses, peak;
};

static void check(ds4p_status status, const ds4p_error *error) {
    if (status == DS4P_OK) return;
    fprintf(stderr, "bench_prompts: %s\n", error->message);
    exit(1);
}

static uint32_t scaled(const struct bench *bench, uint32_t tokens) {
    return (tokens + bench->shrink - 1) / bench->shrink;
}

/* ---- Measuring ---- */

static double number_at(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

static double misses_in(const json_t *phase) {
    return number_at(phase, "uses") - number_at(phase, "vram_hits");
}

static struct counters read_counters(const struct bench *bench) {
    char *text;
    ds4p_error error;
    check(ds4p_engine_report(bench->engine, &text, &error), &error);
    json_t *report = json_loads(text, 0, NULL);
    const json_t *decode = json_object_get(report, "decode");
    const json_t *device = json_object_get(report, "device");
    double ours = number_at(device, "peak_bytes"), driver = number_at(device, "peak_driver_bytes");
    struct counters counters = {.seconds = clock_seconds(),
                                .copied = number_at(report, "bytes_copied"),
                                .read = number_at(report, "bytes_read"),
                                .uses = number_at(decode, "uses"),
                                .hits = number_at(decode, "vram_hits"),
                                .misses = misses_in(decode) +
                                          misses_in(json_object_get(report, "prefill")),
                                .peak = ours > driver ? ours : driver};
    json_decref(report);
    ds4p_free(text);
    return counters;
}

static void print_since(const struct bench *bench, const char *name, uint32_t tokens,
                        struct counters before) {
    struct counters after = read_counters(bench);
    double seconds = after.seconds - before.seconds, uses = after.uses - before.uses;
    printf("%-24s %7u %7u %8.3f %9.1f %9.2f %8.2f", name,
           ds4p_engine_position(bench->engine) - tokens, tokens, seconds, ratio(tokens, seconds),
           (after.copied - before.copied) / 1e9, (after.read - before.read) / 1e9);
    if (uses > 0) printf(" %8.1f%%", 100 * (after.hits - before.hits) / uses);
    printf("\n");
    fflush(stdout);
}

static void evaluate(struct bench *bench, const ds4p_token *tokens, uint32_t count) {
    ds4p_batch batch = {.size = sizeof batch, .tokens = tokens, .count = count};
    ds4p_error error;
    check(ds4p_engine_eval(bench->engine, &batch, &error), &error);
}

/* `uniform` seeded ids, and then `planted` tokens of the model's text from the `first`. */
static void time_prompt(struct bench *bench, const char *name, uint32_t uniform, uint32_t first,
                        uint32_t planted) {
    bool small = ds4p_model_describe(bench->model)->vocabulary < 128000;
    uint32_t least = small ? 300 : 3000, choices = (small ? FIRST_PLANTED : 128000) - least;
    for (uint32_t i = 0; i < uniform; i++)
        bench->tokens[i] = (ds4p_token)(least + (uint32_t)rand_r(&bench->seed) % choices);
    for (uint32_t i = 0; i < planted; i++)
        bench->tokens[uniform + i] = (ds4p_token)(FIRST_PLANTED + first + i);
    struct counters before = read_counters(bench);
    evaluate(bench, bench->tokens, uniform + planted);
    print_since(bench, name, uniform + planted, before);
}

static void time_decode(struct bench *bench, const char *name, uint32_t first, uint32_t count) {
    struct counters before = read_counters(bench);
    for (uint32_t i = 0; i < count; i++)
        evaluate(bench, &(ds4p_token){(ds4p_token)(FIRST_PLANTED + first + i)}, 1);
    print_since(bench, name, count, before);
    bench->knows_text = true;
}

/* ---- Loading ---- */

static void unload(struct bench *bench) {
    double peak = read_counters(bench).peak;
    double planned = (double)ds4p_engine_describe(bench->engine)->vram_bytes;
    printf("peak on the device %.0f MiB, planned %.0f MiB\n", peak / (1 << 20),
           planned / (1 << 20));
    bench->exceeded_plan |= peak > planned;
    ds4p_engine_close(bench->engine);
}

/* The policy remembers what followed what, so one that has met the text would flatter itself. */
static void load_afresh(struct bench *bench) {
    if (bench->engine && !bench->knows_text) return;
    if (bench->engine) unload(bench);
    bench->knows_text = false;
    ds4p_error error;
    double start = clock_seconds();
    check(ds4p_engine_open(bench->model, bench->handle, &bench->options, &bench->engine, &error),
          &error);
    double loaded = clock_seconds();
    check(ds4p_engine_wait_fill(bench->engine, &error), &error);
    const ds4p_engine_plan *plan = ds4p_engine_describe(bench->engine);
    printf(
        "%s: %u device slots, %u RAM slots, chunks of %u that borrow %s; loaded in %.1f s, filled "
        "in %.1f s\n",
        ds4p_device_describe(bench->handle)->name, plan->vram_slots, plan->ram_slots, plan->batch,
        format_size((double)plan->borrowed_bytes).text, loaded - start, clock_seconds() - loaded);
    printf("%-24s %7s %7s %8s %9s %9s %8s %9s\n", "", "after", "tokens", "seconds", "tokens/s",
           "copied GB", "read GB", "hits");
}

/* ---- The parts ---- */

static void prompt_and_decode(struct bench *bench, const char *name, uint32_t tokens) {
    uint32_t lead_in = scaled(bench, LEAD_IN);
    load_afresh(bench);
    ds4p_engine_reset(bench->engine);
    time_prompt(bench, name, scaled(bench, tokens) - lead_in, 0, lead_in);
    time_decode(bench, "  then decode", lead_in, scaled(bench, SAMPLE));
}

static void add_and_decode(struct bench *bench) {
    uint32_t lead_in = scaled(bench, LEAD_IN);
    load_afresh(bench);
    ds4p_engine_reset(bench->engine);
    if (bench->wanted[PART_ADDITION]) {
        uint32_t before = scaled(bench, BEFORE_ADDITION);
        time_decode(bench, "decode before addition", 0, before);
        time_prompt(bench, "addition", 0, before, ADDITION);
    }
    if (!bench->wanted[PART_DECODE]) return;
    uint32_t done = ds4p_engine_position(bench->engine);
    if (done < lead_in) time_decode(bench, "decode", done, lead_in - done);
    time_decode(bench, "  then decode", lead_in, scaled(bench, SAMPLE));
}

static void take_turn(struct bench *bench) {
    uint32_t history = scaled(bench, bench->history);
    if (ds4p_engine_position(bench->engine) > history) ds4p_engine_reset(bench->engine);
    uint32_t missing = history - ds4p_engine_position(bench->engine);
    if (missing > 0) time_prompt(bench, "history", missing, 0, 0);
    time_prompt(bench, "turn", scaled(bench, TURN), 0, 0);
}

static void ignore_logits(void *user, size_t index, const float *logits) {
    (void)user, (void)index, (void)logits;
}

/* Returns the seconds of one pass. Every row gives its logits, as it would to check a draft. */
static double time_passes(struct bench *bench, uint32_t rows, double single) {
    uint32_t count = scaled(bench, PASSES_TEXT) / MOST_ROWS * MOST_ROWS;
    for (uint32_t i = 0; i < count; i++) bench->tokens[i] = (ds4p_token)(FIRST_PLANTED + i);
    if (ds4p_engine_describe(bench->engine)->vram_slots <
        ds4p_model_describe(bench->model)->total_experts)
        load_afresh(bench);
    ds4p_engine_reset(bench->engine);
    ds4p_batch batch = {.size = sizeof batch, .count = rows, .on_logits = ignore_logits};
    ds4p_error error;
    struct counters before = read_counters(bench);
    for (batch.tokens = bench->tokens; batch.tokens < bench->tokens + count; batch.tokens += rows)
        check(ds4p_engine_eval(bench->engine, &batch, &error), &error);
    struct counters after = read_counters(bench);
    bench->knows_text = true;
    double seconds = (after.seconds - before.seconds) * rows / count;
    printf("passes of %u: %.3f ms each, %.2f times one row's; %.2f misses a token\n", rows,
           1e3 * seconds, single > 0 ? seconds / single : 1,
           (after.misses - before.misses) / count);
    fflush(stdout);
    return seconds;
}

static void compare_passes(struct bench *bench) {
    double single = time_passes(bench, 1, 0);
    for (uint32_t rows = 2; rows <= MOST_ROWS; rows *= 2) time_passes(bench, rows, single);
}

static void run_parts(struct bench *bench) {
    load_afresh(bench);
    if (bench->wanted[PART_PREFILL]) time_prompt(bench, "prefill", scaled(bench, PREFILL), 0, 0);
    if (bench->wanted[PART_SEEDING]) prompt_and_decode(bench, "seeding", PREFILL);
    if (bench->wanted[PART_ADDITION] || bench->wanted[PART_DECODE]) add_and_decode(bench);
    if (bench->wanted[PART_LONG]) prompt_and_decode(bench, "long", LONG);
    if (bench->wanted[PART_TURN]) take_turn(bench);
    if (bench->wanted[PART_PASSES]) compare_passes(bench);
    unload(bench);
}

static uint32_t context_needed(const struct bench *bench) {
    uint32_t context = LEAST_CONTEXT, turn = bench->history + 2 * TURN;
    if (bench->wanted[PART_LONG]) context = LONG + 2 * SAMPLE;
    if (bench->wanted[PART_TURN] && turn > context) context = turn;
    return scaled(bench, context);
}

/* ---- The command line ---- */

static _Noreturn void usage(void) {
    fprintf(
        stderr,
        "usage: bench_prompts [--device NAME] [--vram SIZE] [--ram SIZE] "
        "[--vram-slots N] [--batch N] [--threads N]\n"
        "       [--policy NAME] [--strict] [--history N] [--shrink N] MODEL [PART...]\n"
        "parts: prefill seeding addition decode long turn passes; by default, all but the last\n");
    exit(2);
}

static uint64_t quantity(const char *text, int64_t most) {
    int64_t value;
    if (!parse_size(text, &value) || value < 1 || value > most) usage();
    return (uint64_t)value;
}

static void read_options(struct bench *bench, int argc, char **argv) {
    static const struct option options[] = {{"device", 1, NULL, 'd'},
                                            {"vram", 1, NULL, 'v'},
                                            {"ram", 1, NULL, 'r'},
                                            {"vram-slots", 1, NULL, 'n'},
                                            {"batch", 1, NULL, 'b'},
                                            {"threads", 1, NULL, 't'},
                                            {"policy", 1, NULL, 'p'},
                                            {"strict", 0, NULL, 's'},
                                            {"history", 1, NULL, 'h'},
                                            {"shrink", 1, NULL, 'k'},
                                            {0}};
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) switch (option) {
        case 'd':
            bench->device.name = optarg;
            break;
        case 't':
            bench->device.threads = quantity(optarg, INT32_MAX);
            break;
        case 'v':
            bench->options.vram_bytes = quantity(optarg, INT64_MAX);
            break;
        case 'r':
            bench->options.ram_bytes = quantity(optarg, INT64_MAX);
            break;
        case 'n':
            bench->options.vram_slots = quantity(optarg, INT32_MAX);
            break;
        case 'b':
            bench->options.batch = quantity(optarg, INT32_MAX);
            break;
        case 'p':
            bench->options.policy = optarg;
            break;
        case 's':
            bench->options.strict = true;
            break;
        case 'h':
            bench->history = quantity(optarg, INT32_MAX);
            break;
        case 'k':
            bench->shrink = quantity(optarg, ADDITION);
            break;
        default:
            usage();
        }
}

static void read_parts(struct bench *bench, int count, char **names) {
    for (int part = 0; part < PARTS; part++)
        bench->wanted[part] = count == 0 && part != PART_PASSES;
    for (int i = 0; i < count; i++) {
        int part = 0;
        while (part < PARTS && strcmp(names[i], part_names[part]) != 0) part++;
        if (part == PARTS) usage();
        bench->wanted[part] = true;
    }
}

int main(int argc, char **argv) {
    struct bench bench = {.shrink = 1,
                          .history = HISTORY,
                          .seed = 1,
                          .device = {.size = sizeof bench.device},
                          .options = {.size = sizeof bench.options,
                                      .prefetch = DS4P_PREFETCH_EXACT,
                                      .draft = DS4P_SWITCH_OFF}};
    read_options(&bench, argc, argv);
    if (optind == argc) usage();
    read_parts(&bench, argc - optind - 1, argv + optind + 1);
    bench.options.context = context_needed(&bench);

    bench.tokens = calloc(bench.options.context, sizeof *bench.tokens);
    if (!bench.tokens) check(DS4P_NO_MEMORY, &(ds4p_error){.message = "out of memory."});

    ds4p_error error;
    check(ds4p_model_open(argv[optind], &bench.model, &error), &error);
    check(ds4p_device_open(&bench.device, &bench.handle, &error), &error);
    run_parts(&bench);
    ds4p_device_close(bench.handle);
    ds4p_model_close(bench.model);
    free(bench.tokens);
    return bench.exceeded_plan;
}
