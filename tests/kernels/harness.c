#include "tests/kernels/harness.h"

#include "kernels/arithmetic.h"
#include "tests/kernels/random.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { POISON = 0xff, GUARD_BYTES = 256, MAX_BUFFERS = 1024, MAX_CHAIN = 6 };
enum { DEVICE_ARENA, SHARED_ARENA, ARENAS };

struct buffer {
    size_t start, bytes;
    bool output, holds_addresses;
    uint8_t *mirror; /* while an operation runs */
};

/* Buffers and their guards lie end to end in `host`, and at the same offsets in `mirror`. */
struct arena {
    size_t capacity, used;
    uint8_t *host, *mirror;
    uint8_t *before; /* `host` as the last operation found it */
    struct buffer buffers[MAX_BUFFERS];
    size_t count;
};

/* Operations that are handed over together. */
struct chain {
    struct op ops[MAX_CHAIN];
    uint32_t count;
};

static struct arena arenas[ARENAS] = {{.capacity = 48 << 20}, {.capacity = 4 << 20}};
static struct device *tested, *reference;
static struct stream *stream;
static char description[256];

void check_no_fault(device_fault fault, const char *file, int line) {
    if (!fault) return;
    print_error("%s: %s\n", description, fault);
    _fail(file, line);
}

void describe_case(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(description, sizeof description, format, arguments);
    va_end(arguments);
}

struct device *tested_device(void) {
    return tested;
}

bool device_is_emulated(void) {
    return strstr(tested->info.name, "shim");
}

static void *take(struct arena *arena, size_t bytes, bool output) {
    size_t start = arena->used ? arena->used : GUARD_BYTES;
    size_t end = start + (bytes + GUARD_BYTES - 1) / GUARD_BYTES * GUARD_BYTES + GUARD_BYTES;
    assert_true(end <= arena->capacity && arena->count < MAX_BUFFERS);
    memset(arena->host + arena->used, POISON, end - arena->used);
    arena->used = end;
    arena->buffers[arena->count++] = (struct buffer){start, bytes, output, false, NULL};
    return arena->host + start;
}

void *new_input(size_t bytes) {
    return take(&arenas[DEVICE_ARENA], bytes, false);
}

void *new_output(size_t bytes) {
    return take(&arenas[DEVICE_ARENA], bytes, true);
}

void *new_shared(size_t bytes) {
    return take(&arenas[SHARED_ARENA], bytes, true);
}

void *new_addresses(size_t bytes) {
    struct arena *own = &arenas[DEVICE_ARENA];
    void *memory = take(own, bytes, true);
    own->buffers[own->count - 1].holds_addresses = true;
    return memory;
}

void *output_from(const void *content, size_t bytes) {
    return memcpy(new_output(bytes), content, bytes);
}

void release_buffers(void) {
    for (int a = 0; a < ARENAS; a++) arenas[a].used = arenas[a].count = 0;
}

bool is_poisoned(const void *memory, size_t bytes) {
    const uint8_t *first = memory;
    return !bytes || (*first == POISON && memcmp(first, first + 1, bytes - 1) == 0);
}

static void assert_only_outputs_changed(const struct arena *arena) {
    size_t from = 0;
    for (size_t i = 0; i <= arena->count; i++) {
        if (i < arena->count && !arena->buffers[i].output) continue;
        size_t to = i < arena->count ? arena->buffers[i].start : arena->used;
        if (memcmp(arena->host + from, arena->before + from, to - from) != 0)
            fail_msg("%s: an input or guard changed, before buffer %zu (scratch is last)",
                     description, i);
        if (i < arena->count) from = to + arena->buffers[i].bytes;
    }
}

enum direction { TO_MIRRORS, TO_HOST };

/* Any word that points into a buffer is taken for a pointer. */
static void translate(void *words, size_t bytes, const struct arena *arena, enum direction way) {
    for (uint8_t *at = words; at < (uint8_t *)words + bytes; at += sizeof(uintptr_t)) {
        uintptr_t word;
        memcpy(&word, at, sizeof word);
        for (const struct buffer *in = arena->buffers; in < arena->buffers + arena->count; in++) {
            uint8_t *host = arena->host + in->start;
            size_t offset = word - (uintptr_t)(way == TO_HOST ? in->mirror : host);
            uint8_t *other = way == TO_HOST ? host : in->mirror;
            if (offset <= in->bytes) memcpy(at, &(uint8_t *){other + offset}, sizeof word);
        }
    }
}

static void translate_tables(const struct arena *arena, enum direction way) {
    for (const struct buffer *in = arena->buffers; in < arena->buffers + arena->count; in++)
        if (in->holds_addresses) translate(arena->host + in->start, in->bytes, arena, way);
}

static void point_at_mirrors(struct chain *chain, const struct arena *arena) {
    translate(chain->ops, chain->count * sizeof *chain->ops, arena, TO_MIRRORS);
    translate_tables(arena, TO_MIRRORS);
}

static void copy(enum copy_direction direction, void *to, const void *from, size_t bytes) {
    assert_no_fault(tested->backend->copy(tested, stream, direction, to, from, bytes));
}

static void find_mirrors(struct arena *arena) {
    for (size_t i = 0; i < arena->count; i++)
        arena->buffers[i].mirror = arena->mirror + arena->buffers[i].start;
}

static void launch_between_guards(struct chain *chain, struct arena *own) {
    find_mirrors(own);
    point_at_mirrors(chain, own);
    copy(COPY_TO_DEVICE, own->mirror, own->host, own->used);
    assert_no_fault(device_launch_chain(tested, stream, chain->ops, chain->count));
    copy(COPY_TO_HOST, own->host, own->mirror, own->used);
    assert_no_fault(tested->backend->stream_sync(tested, stream));
}

/* The Radeon interpreter stops at any byte outside an allocation, and so sees stray reads too. */
static void launch_on_exact_allocations(struct chain *chain, struct arena *own) {
    const struct backend *backend = tested->backend;
    struct buffer *end = own->buffers + own->count;
    for (struct buffer *each = own->buffers; each < end; each++) {
        size_t bytes = each->bytes ? each->bytes : 1;
        assert_no_fault(backend->alloc(tested, bytes, (void **)&each->mirror));
    }
    point_at_mirrors(chain, own);
    for (struct buffer *each = own->buffers; each < end; each++)
        copy(COPY_TO_DEVICE, each->mirror, own->host + each->start, each->bytes);
    assert_no_fault(device_launch_chain(tested, stream, chain->ops, chain->count));
    for (struct buffer *each = own->buffers; each < end; each++) {
        copy(COPY_TO_HOST, own->host + each->start, each->mirror, each->bytes);
        assert_no_fault(backend->stream_sync(tested, stream));
        backend->free(tested, each->mirror);
    }
}

static void launch_on_mirrors(struct chain *chain) {
    struct arena *shared = &arenas[SHARED_ARENA];
    find_mirrors(shared);
    point_at_mirrors(chain, shared);
    memcpy(shared->mirror, shared->host, shared->used);
    if (strstr(tested->info.name, "Interpreted"))
        launch_on_exact_allocations(chain, &arenas[DEVICE_ARENA]);
    else
        launch_between_guards(chain, &arenas[DEVICE_ARENA]);
    translate_tables(&arenas[DEVICE_ARENA], TO_HOST);
    memcpy(shared->host, shared->mirror, shared->used);
}

static void launch_on_reference(struct chain *chain) {
    assert_no_fault(device_launch_chain(reference, NULL, chain->ops, chain->count));
}

static void run_guarded(const struct op *ops, uint32_t count, void (*launch)(struct chain *)) {
    struct arena *own = &arenas[DEVICE_ARENA];
    size_t used = own->used, bytes = 0;
    struct chain chain = {.count = count};
    assert_in_range(count, 1, MAX_CHAIN);
    for (uint32_t i = 0; i < count; i++)
        if (op_scratch_bytes(ops + i) > bytes) bytes = op_scratch_bytes(ops + i);
    void *scratch = new_output(bytes);
    for (uint32_t i = 0; i < count; i++) {
        chain.ops[i] = ops[i];
        chain.ops[i].scratch = scratch;
    }
    for (int a = 0; a < ARENAS; a++) memcpy(arenas[a].before, arenas[a].host, arenas[a].used);
    launch(&chain);
    for (int a = 0; a < ARENAS; a++) assert_only_outputs_changed(&arenas[a]);
    own->used = used;
    own->count--;
}

void run_tested(const struct op *op) {
    run_guarded(op, 1, launch_on_mirrors);
}

void run_reference(const struct op *op) {
    run_guarded(op, 1, launch_on_reference);
}

/* A copy of every buffer. */
struct snapshot {
    uint8_t *of[ARENAS];
};

static struct snapshot take_snapshot(void) {
    struct snapshot taken;
    for (int a = 0; a < ARENAS; a++)
        taken.of[a] = memcpy(test_malloc(arenas[a].used + 1), arenas[a].host, arenas[a].used);
    return taken;
}

/* These two free the snapshot. */
static void restore(struct snapshot taken) {
    for (int a = 0; a < ARENAS; a++) {
        memcpy(arenas[a].host, taken.of[a], arenas[a].used);
        test_free(taken.of[a]);
    }
}

static void assert_same_outputs(struct snapshot expected) {
    for (int a = 0; a < ARENAS; a++) {
        for (size_t i = 0; i < arenas[a].count; i++) {
            struct buffer each = arenas[a].buffers[i];
            if (!each.output) continue;
            assert_same_bits((float *)(arenas[a].host + each.start),
                             (float *)(expected.of[a] + each.start), each.bytes / sizeof(float));
        }
        test_free(expected.of[a]);
    }
}

void assert_matches_reference(const struct op *op) {
    struct snapshot start = take_snapshot();
    run_reference(op);
    struct snapshot expected = take_snapshot();
    restore(start);
    run_tested(op);
    assert_same_outputs(expected);
}

uint64_t assert_chain_matches_its_operations(const struct op *chain, uint32_t count) {
    struct snapshot start = take_snapshot();
    for (uint32_t i = 0; i < count; i++) run_tested(chain + i);
    struct snapshot expected = take_snapshot();
    restore(start);
    uint64_t before = device_launches(tested);
    run_guarded(chain, count, launch_on_mirrors);
    assert_same_outputs(expected);
    return device_launches(tested) - before;
}

void assert_same_bits(const float *actual, const float *expected, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (float_bits(actual[i]) != float_bits(expected[i]) &&
            !(isnan(actual[i]) && isnan(expected[i])))
            fail_msg("%s: value %zu of %zu is %a (%g), not %a (%g)", description, i, count,
                     actual[i], actual[i], expected[i], expected[i]);
}

void assert_near(double actual, double expected, double tolerance, size_t index) {
    if (!(fabs(actual - expected) <= tolerance))
        fail_msg("%s: value %zu is %.9g, not within %.3g of %.9g", description, index, actual,
                 tolerance, expected);
}

int start_kernel_test(void **state) {
    (void)state;
    release_buffers();
    restart_random();
    tested->portable_tiles = false;
    describe_case("%s", tested->info.id);
    return 0;
}

void run_in_each_tile_form(void **state) {
    CMUnitTestFunction test = *(CMUnitTestFunction *)*state;
    test(state);
    if (tested->info.kind == DEVICE_CPU || device_is_emulated()) return;
    print_message("Again, with portable tiles\n");
    start_kernel_test(state);
    tested->portable_tiles = true;
    test(state);
}

static void require(device_fault fault) {
    if (!fault) return;
    fprintf(stderr, "cannot set up the device: %s\n", fault);
    exit(EXIT_FAILURE);
}

static struct device *open_cpu(const char *instruction_set, uint32_t threads) {
    struct device *device = NULL;
    setenv("DS4P_CPU_ISA", instruction_set, 1);
    require(cpu_backend()->open(0, &(struct device_settings){.threads = threads}, &device));
    return device;
}

static struct device *open_gpu(const char *name) {
    bool hip = strncmp(name, "hip", 3) == 0, built;
    if (!hip && strncmp(name, "cuda", 4) != 0)
        require("DS4P_TEST_DEVICE must be cpu, hip:N or cuda:N");
    const char *colon = strchr(name, ':');
    const struct backend *backend = NULL;
    struct device *device = NULL;
    require(backend_load(hip ? DEVICE_HIP : DEVICE_CUDA, &backend, &built));
    require(backend->open(colon ? strtoul(colon + 1, NULL, 10) : 0, &(struct device_settings){0},
                          &device));
    return device;
}

/* Closes the device afterwards. */
static int run_on(struct device *device, const struct CMUnitTest *tests, size_t count) {
    const struct backend *backend = device->backend;
    struct arena *own = &arenas[DEVICE_ARENA], *shared = &arenas[SHARED_ARENA];
    tested = device;
    require(backend->stream_create(device, &stream));
    require(backend->alloc(device, own->capacity, (void **)&own->mirror));
    require(backend->alloc_shared(device, shared->capacity, (void **)&shared->mirror));
    print_message("On %s, %s\n", device->info.id, device->info.architecture);
    int failures = _cmocka_run_group_tests(device->info.architecture, tests, count, NULL, NULL);
    backend->stream_destroy(device, stream);
    backend->free(device, own->mirror);
    backend->free_shared(device, shared->mirror);
    backend->close(device);
    return failures;
}

static int run_on_each_instruction_set(const struct CMUnitTest *tests, size_t count) {
    static const char *const SETS[] = {"scalar", "avx2", "avx512"};
    int failures = 0;
    for (size_t i = 0; i < COUNT_OF(SETS); i++) {
        struct device *device = open_cpu(SETS[i], 3);
        if (strcmp(device->info.architecture, SETS[i]) == 0) {
            failures += run_on(device, tests, count);
        } else {
            print_message("[  SKIPPED ] this processor lacks %s\n", SETS[i]);
            device->backend->close(device);
        }
    }
    return failures;
}

int run_kernel_tests(const struct CMUnitTest *tests, size_t count) {
    for (int a = 0; a < ARENAS; a++) {
        arenas[a].host = aligned_alloc(GUARD_BYTES, arenas[a].capacity);
        arenas[a].before = malloc(arenas[a].capacity);
        if (!arenas[a].host || !arenas[a].before) require("out of memory");
    }
    reference = open_cpu("scalar", 1);
    const char *name = getenv("DS4P_TEST_DEVICE");
    bool on_cpu = !name || !*name || strcmp(name, "cpu") == 0;
    int failures =
        on_cpu ? run_on_each_instruction_set(tests, count) : run_on(open_gpu(name), tests, count);
    reference->backend->close(reference);
    for (int a = 0; a < ARENAS; a++) {
        free(arenas[a].host);
        free(arenas[a].before);
    }
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
