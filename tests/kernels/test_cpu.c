/* What is particular to the CPU backend, and the loading of the others. */
#include "kernels/cpu/errand.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/pool.h"
#include "kernels/formats/floats.h"
#include "tests/kernels/harness.h"
#include "tests/kernels/random.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { THREADS = 6, MAX_TASKS = 50, JOBS = 2000 };

static void count_run(void *context, uint32_t index) {
    ((uint32_t *)context)[index]++;
}

/* Returns its argument if every task of every job ran once. */
static void *run_many_jobs(void *pool) {
    for (uint32_t job = 0; job < JOBS; job++) {
        uint32_t runs[MAX_TASKS] = {0}, count = job % MAX_TASKS;
        pool_run(pool, count, count_run, runs);
        for (uint32_t i = 0; i < MAX_TASKS; i++)
            if (runs[i] != (i < count)) return NULL;
    }
    return pool;
}

static void every_task_runs_once_with_two_callers(void **state) {
    (void)state;
    struct pool *pool = pool_create(&(struct device_settings){.threads = THREADS});
    pthread_t other;
    assert_int_equal(pthread_create(&other, NULL, run_many_jobs, pool), 0);
    void *results[2] = {run_many_jobs(pool)};
    pthread_join(other, &results[1]);
    assert_true(results[0] && results[1]);
    pool_destroy(pool);
}

/* Each task adds up all that the stage before wrote, so one that starts early is short. */
struct relay {
    uint32_t counts[POOL_MAX_STAGES];
    uint32_t values[POOL_MAX_STAGES][MAX_TASKS];
    atomic_bool strayed;
};

static void relay_span(struct relay *relay, uint32_t stage, uint32_t first, uint32_t count) {
    uint32_t sum = 1;
    for (uint32_t s = 0; s < stage; s++)
        for (uint32_t i = 0; i < relay->counts[s]; i++) sum += relay->values[s][i];
    for (uint32_t i = first; i < first + count; i++) relay->values[stage][i] += sum;
    if (count == 0 || count > SPAN_TASKS) relay->strayed = true;
}

#define RELAY_STAGE(stage)                                                                         \
    static void relay_##stage(void *context, uint32_t first, uint32_t count) {                     \
        relay_span(context, stage, first, count);                                                  \
    }
RELAY_STAGE(0)
RELAY_STAGE(1)
RELAY_STAGE(2)
RELAY_STAGE(3)

static void prefetch_last_stage(void *context, uint32_t task) {
    struct relay *relay = context;
    if (task >= relay->counts[3]) relay->strayed = true;
}

static void stages_run_in_order_even_if_some_are_empty(void **state) {
    (void)state;
    struct pool *pool = pool_create(&(struct device_settings){.threads = THREADS});
    for (uint32_t job = 0; job < JOBS; job++) {
        struct relay relay = {.counts = {job % 3, job % MAX_TASKS, job % 7, job % 41}};
        const struct stage stages[] = {{relay.counts[0], relay_0, NULL},
                                       {relay.counts[1], relay_1, NULL},
                                       {relay.counts[2], relay_2, NULL},
                                       {relay.counts[3], relay_3, prefetch_last_stage}};
        pool_run_stages(pool, stages, POOL_MAX_STAGES, &relay);
        for (uint32_t s = 0, sum = 1; s < POOL_MAX_STAGES; sum += sum * relay.counts[s++])
            for (uint32_t i = 0; i < MAX_TASKS; i++)
                assert_int_equal(relay.values[s][i], i < relay.counts[s] ? sum : 0);
        assert_false(relay.strayed);
    }
    pool_destroy(pool);
}

struct meeting {
    pthread_barrier_t barrier;
    pthread_t threads[THREADS];
};

static void meet(void *context, uint32_t index) {
    struct meeting *meeting = context;
    meeting->threads[index] = pthread_self();
    pthread_barrier_wait(&meeting->barrier);
}

/* Each task blocks until every thread holds one, so a lost wake-up hangs the test. */
static void sleeping_workers_all_wake_and_the_caller_takes_part(void **state) {
    (void)state;
    struct pool *pool = pool_create(&(struct device_settings){.threads = THREADS});
    assert_non_null(pool);
    struct meeting meeting;
    pthread_barrier_init(&meeting.barrier, NULL, THREADS);
    for (useconds_t pause = 0; pause < 2500; pause += 100) {
        usleep(pause);
        pool_run(pool, THREADS, meet, &meeting);
        int on_caller = 0;
        for (int i = 0; i < THREADS; i++)
            on_caller += !!pthread_equal(meeting.threads[i], pthread_self());
        assert_int_equal(on_caller, 1);
    }
    pool_destroy(pool);
    pthread_barrier_destroy(&meeting.barrier);
}

struct delegated_meeting {
    struct pool *pool;
    struct meeting meeting;
    sem_t begun;
};

static void hold_meeting(void *context) {
    struct delegated_meeting *delegated = context;
    sem_post(&delegated->begun);
    pool_run(delegated->pool, THREADS, meet, &delegated->meeting);
}

/* It hangs unless a worker begins alone, and the meeting needs the thread that joins. */
static void delegated_work_begins_without_its_caller_who_then_takes_part(void **state) {
    (void)state;
    struct delegated_meeting delegated = {
        .pool = pool_create(&(struct device_settings){.threads = THREADS})};
    pthread_barrier_init(&delegated.meeting.barrier, NULL, THREADS);
    sem_init(&delegated.begun, 0, 0);
    for (useconds_t pause = 0; pause < 2500; pause += 100) {
        usleep(pause);
        pool_delegate(delegated.pool, hold_meeting, &delegated);
        sem_wait(&delegated.begun);
        pool_join(delegated.pool);
        assert_int_equal(sem_trywait(&delegated.begun), -1);
    }
    pool_destroy(delegated.pool);
    sem_destroy(&delegated.begun);
    pthread_barrier_destroy(&delegated.meeting.barrier);
}

/* The second operation reads what the first wrote, while a stream competes for the threads. */
static void errands_run_in_order_with_or_without_workers(void **state) {
    (void)state;
    const struct backend *backend = cpu_backend();
    for (uint32_t threads = 0; threads <= THREADS; threads += 2) {
        struct device *device = NULL;
        struct stream *stream = NULL;
        assert_no_fault(backend->open(0, &(struct device_settings){.threads = threads}, &device));
        assert_no_fault(backend->stream_create(device, &stream));
        float x[MAX_TASKS], other[MAX_TASKS], two = 2;
        for (int i = 0; i < MAX_TASKS; i++) x[i] = -4;
        const struct op rival = {.kind = OP_RMS_NORM,
                                 .rms_norm = {x, NULL, other, MAX_TASKS, 1, 0, 0}};
        for (uint32_t errand = 0; errand < JOBS / 10; errand++) {
            float between[MAX_TASKS] = {0}, out[MAX_TASKS] = {0};
            const struct op ops[] = {
                {.kind = OP_RMS_NORM, .rms_norm = {x, NULL, between, MAX_TASKS, 1, 0, 0}},
                {.kind = OP_RMS_NORM, .rms_norm = {between, &two, out, MAX_TASKS, 1, 0, 0}},
                {.kind = OP_DELAY, .delay = {20}}};
            if (errand % 2) assert_no_fault(backend->launch(device, stream, &rival));
            cpu_errand_start(device, ops, COUNT_OF(ops));
            if (errand % 3) usleep(errand);
            assert_true(cpu_errand_join(device) >= 20e-6);
            for (int i = 0; i < MAX_TASKS; i++) assert_true(out[i] == -2);
        }
        backend->stream_destroy(device, stream);
        backend->close(device);
    }
}

struct gate {
    sem_t passes;
    atomic_uint arrived; /* a bit for each thread */
};

static void wait_at_gate(void *user, uint32_t thread) {
    struct gate *gate = user;
    atomic_fetch_or(&gate->arrived, 1u << thread);
    sem_wait(&gate->passes);
}

/* The stream's thread and the workers are all held as they start. */
static void stalled_threads_hold_up_no_caller(void **state) {
    (void)state;
    struct gate gate = {0};
    sem_init(&gate.passes, 0, 0);
    const struct backend *backend = cpu_backend();
    struct device *device = NULL;
    struct stream *stream = NULL;
    struct event *event = NULL;
    assert_no_fault(
        backend->open(0, &(struct device_settings){THREADS, wait_at_gate, &gate}, &device));
    assert_no_fault(backend->stream_create(device, &stream));
    assert_no_fault(backend->event_create(device, true, &event));

    float x[MAX_TASKS] = {[MAX_TASKS - 1] = 5}, queued[MAX_TASKS] = {0}, direct[MAX_TASKS] = {0};
    struct op op = {.kind = OP_RMS_NORM, .rms_norm = {x, NULL, queued, MAX_TASKS, 1, 0, 0}};
    assert_no_fault(backend->launch(device, stream, &op));
    assert_no_fault(backend->event_record(device, event, stream));
    op.rms_norm.out = direct;
    assert_no_fault(backend->launch(device, NULL, &op));
    bool fired = true;
    assert_no_fault(backend->event_query(device, event, &fired));
    assert_true(direct[MAX_TASKS - 1] == 1 && queued[MAX_TASKS - 1] == 0 && !fired);
    assert_non_null(backend->event_seconds(device, event, event, &(double){0}));

    for (int i = 0; i < THREADS; i++) sem_post(&gate.passes);
    backend->stream_destroy(device, stream);
    assert_true(queued[MAX_TASKS - 1] == 1);
    backend->event_destroy(device, event);
    backend->close(device);
    assert_int_equal(gate.arrived, (1u << THREADS) - 1);
    sem_destroy(&gate.passes);
}

/* Weights may end where a mapping does. Zero blocks give zero. */
static void products_read_nothing_past_their_weights(void **state) {
    (void)state;
    enum { ROOM = 1 << 16, ROWS = 2, MAX_COLS = 1024 };
    uint8_t *pages = mmap(NULL, 2L * ROOM, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(pages != MAP_FAILED && mprotect(pages + ROOM, ROOM, PROT_NONE) == 0);
    const struct cpu_kernels *levels[] = {&SCALAR_KERNELS, avx2_kernels(), avx512_kernels()};
    static const struct rounded_tile TILES[MAX_COLS / TILE_VALUES];
    static const float VALUES[MAX_COLS];
    for (size_t level = 0; level < COUNT_OF(levels) && levels[level]; level++)
        for (uint32_t t = 0; t < WEIGHT_TYPE_COUNT; t++)
            for (uint32_t cols = 8; cols <= MAX_COLS; cols *= 2) {
                struct matrix run = {.type = weight_type(t),
                                     .rows = ROWS,
                                     .cols = fitting_cols(weight_type(t), cols)};
                run.data = pages + ROOM - ROWS * type_bytes(run.type, run.cols);
                float out[1][RUN_ROWS] = {{NAN, NAN}};
                if (type_info(run.type)->unpack)
                    levels[level]->multiply_rounded(&run, &(struct batch){{TILES}, .count = 1},
                                                    out);
                else
                    levels[level]->multiply_floats(&run, &(struct batch){{VALUES}, 1, cols > 64, 0},
                                                   out);
                assert_true(out[0][0] == 0 && out[0][1] == 0);
                const struct tailored_product *tailored = &levels[level]->tailored;
                if (tailored->round && tailored->type == run.type)
                    tailored->multiply(&run, &(struct batch){{TILES}, .count = 1}, out);
            }
    munmap(pages, 2L * ROOM);
}

/* Ordinary values of every size, among the special ones. */
static float awkward_value(uint32_t *state, uint32_t rarity) {
    static const float SPECIAL[] = {0, -0.0f, INFINITY, -INFINITY, NAN, 7, -7, 87, -88, 0x1p-140f};
    *state = *state * 1664525 + 1013904223;
    if ((*state >> 8) % rarity == 0) return SPECIAL[(*state >> 20) % COUNT_OF(SPECIAL)];
    return ldexpf((float)(int32_t)*state, (int)(*state >> 4 & 15) - 38);
}

static void rounding_and_activation_have_the_scalar_bits_on_any_values(void **state) {
    (void)state;
    enum { TILES = 3, COLS = TILES * TILE_VALUES };
    const struct cpu_kernels *vectors[] = {avx2_kernels(), avx512_kernels()};
    if (!vectors[0]) skip();
    uint32_t random = 1;
    for (uint32_t trial = 0; trial < 960; trial++) {
        float x[COLS], up[COLS], hidden[2][COLS] = {0};
        for (size_t i = 0; i < COLS; i++) {
            x[i] = awkward_value(&random, 100) * (i / UNIT_VALUES % 5 ? 1 : 0x1p-108f);
            up[i] = awkward_value(&random, 10);
        }
        struct rounded_tile tiles[2][TILES];
        uint32_t cols = (trial % (COLS / UNIT_VALUES) + 1) * UNIT_VALUES;
        for (size_t l = 0; l < COUNT_OF(vectors) && vectors[l]; l++) {
            memset(tiles, 1, sizeof tiles);
            scalar_round(8 << l, x, cols, tiles[0]);
            vectors[l]->round(x, cols, tiles[1]);
            assert_memory_equal(tiles[0], tiles[1], sizeof tiles[0]);
        }
        for (size_t l = 0; l < 2; l++)
            (l ? vectors[0] : &SCALAR_KERNELS)
                ->activate(trial % 2 ? ACTIVATION_SWIGLU : ACTIVATION_SHIFTED_GEGLU, x, up,
                           trial % 3 ? 7 : INFINITY, COLS - trial % 11, hidden[l]);
        for (size_t i = 0; i < COLS; i++)
            assert_true(isnan(hidden[0][i]) ? isnan(hidden[1][i])
                                            : float_bits(hidden[0][i]) == float_bits(hidden[1][i]));
    }
}

/* A type without a vector loop would take that one. */
static void the_scalar_loop_reads_the_strips_of_avx2(void **state) {
    (void)state;
    enum { COLS = 2 * TILE_VALUES + 9 * UNIT_VALUES, BLOCK_BYTES = 2 + UNIT_VALUES };
    uint8_t weights[COLS / UNIT_VALUES * BLOCK_BYTES];
    float x[COLS], out[2][RUN_ROWS];
    for (size_t i = 0; i < sizeof weights; i++) weights[i] = (uint8_t)(i * i % 61);
    for (size_t i = 0; i < COLS; i++) x[i] = sinf((float)i);
    for (size_t l = 0; l < 2; l++) {
        struct rounded_tile tiles[3];
        scalar_round(8 << l, x, COLS, tiles);
        scalar_multiply_rounded(8 << l, &(struct matrix){weights, TYPE_Q8_0, 1, .cols = COLS},
                                &(struct batch){{tiles}, .count = 1}, &out[l]);
    }
    assert_true(out[0][0] == out[1][0] && out[0][0] != 0);
}

/* Only the tokens that jobs use are rounded, and with this many they are found in groups. */
static void an_expert_finds_its_few_tokens_among_many(void **state) {
    (void)state;
    enum { TOKENS = 700, TOP_K = 2, SIZE = UNIT_VALUES, USES = 4 };
    static const uint32_t CHOSEN[USES] = {TOKENS * TOP_K - 1, 0, 5, 771};
    static float x[TOKENS][SIZE], out[TOKENS * TOP_K][SIZE];
    uint8_t weights[SIZE * (2 + SIZE)];
    for (size_t i = 0; i < sizeof weights; i++) weights[i] = (uint8_t)(i * i % 31);
    for (size_t t = 0; t < TOKENS; t++)
        for (size_t i = 0; i < SIZE; i++) x[t][i] = sinf((float)(t * SIZE + i));
    struct op op = {.kind = OP_EXPERTS,
                    .experts = {x[0], out[0], CHOSEN, TOKENS, TOP_K, SIZE, SIZE, TYPE_Q8_0,
                                TYPE_Q8_0, TYPE_Q8_0, .limit = INFINITY, .job_count = 1,
                                .jobs = {{weights, weights, weights, .count = USES}}}};
    struct device *device = NULL;
    const struct backend *backend = cpu_backend();
    assert_no_fault(backend->open(0, &(struct device_settings){.threads = 3}, &device));
    assert_no_fault(backend->alloc(device, op_scratch_bytes(&op), &op.scratch));
    memset(op.scratch, 0xff, op_scratch_bytes(&op));
    assert_no_fault(backend->launch(device, NULL, &op));
    op.experts.uses = NULL;
    op.experts.tokens = op.experts.top_k = op.experts.jobs[0].count = 1;
    for (size_t i = 0; i < USES; i++) {
        alignas(16) float alone[SIZE];
        op.experts.x = x[CHOSEN[i] / TOP_K];
        op.experts.out = alone;
        assert_no_fault(backend->launch(device, NULL, &op));
        assert_true(isnormal(alone[0]));
        assert_memory_equal(out[CHOSEN[i]], alone, sizeof alone);
    }
    backend->free(device, op.scratch);
    backend->close(device);
}

static void halves_round_to_nearest_even(void **state) {
    (void)state;
    for (uint16_t half = 0; half < 0x7c00; half++) {
        float low = float_from_half(half),
              high = half == 0x7bff ? 65536 : float_from_half(half + 1);
        float tie = (low + high) / 2;
        assert_int_equal(half_from_float(-low), half | 0x8000);
        assert_int_equal(half_from_float(nextafterf(tie, 0)), half);
        assert_int_equal(half_from_float(tie), half + half % 2);
        assert_int_equal(half_from_float(nextafterf(tie, INFINITY)), half + 1);
    }
    assert_int_equal(half_from_float(-1e30f), 0xfc00);
    assert_true(isnan(float_from_half(half_from_float(NAN))));
}

static void assert_fault_says(device_fault fault, const char *words) {
    if (!fault || !strstr(fault, words)) fail_msg("\"%s\" lacks \"%s\"", fault ? fault : "", words);
}

static void bad_requests_are_refused_by_name(void **state) {
    (void)state;
    struct device *device = NULL;
    const struct device_settings settings = {0};
    assert_fault_says(cpu_backend()->open(3, &settings, &device), "no CPU device 3");
    setenv("DS4P_CPU_ISA", "sse", 1);
    assert_fault_says(cpu_backend()->open(0, &settings, &device), "DS4P_CPU_ISA is \"sse\"");
    unsetenv("DS4P_CPU_ISA");
    assert_no_fault(cpu_backend()->open(0, &settings, &device));
    assert_fault_says(cpu_backend()->alloc(device, SIZE_MAX, &(void *){NULL}), "out of memory");
    cpu_backend()->close(device);
}

static void an_absent_module_is_told_from_a_broken_one(void **state) {
    (void)state;
    char folder[] = "/tmp/ds4p-modules-XXXXXX", path[64];
    assert_non_null(mkdtemp(folder));
    setenv("DS4P_MODULE_PATH", folder, 1);
    snprintf(path, sizeof path, "%s/libds4pager-hip.so", folder);
    const struct backend *backend = NULL;
    bool built = true;
    assert_fault_says(backend_load(DEVICE_HIP, &backend, &built), path);
    assert_false(built);

    assert_int_equal(close(creat(path, 0600)), 0);
    assert_fault_says(backend_load(DEVICE_HIP, &backend, &built), "cannot load");
    assert_true(built);
    unlink(path);
    rmdir(folder);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_task_runs_once_with_two_callers),
        cmocka_unit_test(stages_run_in_order_even_if_some_are_empty),
        cmocka_unit_test(sleeping_workers_all_wake_and_the_caller_takes_part),
        cmocka_unit_test(delegated_work_begins_without_its_caller_who_then_takes_part),
        cmocka_unit_test(errands_run_in_order_with_or_without_workers),
        cmocka_unit_test(stalled_threads_hold_up_no_caller),
        cmocka_unit_test(products_read_nothing_past_their_weights),
        cmocka_unit_test(rounding_and_activation_have_the_scalar_bits_on_any_values),
        cmocka_unit_test(the_scalar_loop_reads_the_strips_of_avx2),
        cmocka_unit_test(an_expert_finds_its_few_tokens_among_many),
        cmocka_unit_test(halves_round_to_nearest_even),
        cmocka_unit_test(bad_requests_are_refused_by_name),
        cmocka_unit_test(an_absent_module_is_told_from_a_broken_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
