#include "kernels/check/check.h"

#include "kernels/check/cases.h"
#include "kernels/cpu/operations.h"
#include "platform/memory.h"

#include <stdio.h>
#include <stdlib.h>

/* Parts of an output's largest value. Rounding explains several times less than these, and a wrong
 * kernel gives far more. */
static const double CLOSE = 2e-3, ROUGH = 3e-2;

static const struct pass {
    const char *name;
    enum arithmetic arithmetic;
    uint32_t tokens;
    bool in_quick;
} PASSES[] = {
    {"decode", ARITHMETIC_DECODE, 1, true},
    {"3 tokens", ARITHMETIC_DECODE, 3, false},
    {"prompt", ARITHMETIC_MATRIX, 17, true},
    {"unrounded", ARITHMETIC_FLOAT, 2, false},
};

struct checker {
    struct device *device;
    const struct check_scope *scope;
    struct stream *stream;
    void *memory; /* on the device */
    struct pool *pool;
    uint8_t *images[2];
};

/* Returns the number of operations. */
static uint32_t build(const struct check_case *sample, const struct pass *pass,
                      enum tensor_type type, struct specimen *specimen, struct op *ops) {
    uint32_t count = sample->chain ? sample->chain : 1;
    for (uint32_t i = 0; i < count; i++)
        ops[i] = (struct op){.kind = sample->kind, .arithmetic = pass->arithmetic};
    sample->build(specimen, ops, pass->tokens, type);
    size_t bytes = 0;
    for (uint32_t i = 0; i < count; i++)
        if (op_scratch_bytes(ops + i) > bytes) bytes = op_scratch_bytes(ops + i);
    void *scratch = specimen_scratch(specimen, bytes);
    for (uint32_t i = 0; i < count; i++) ops[i].scratch = scratch;
    return count;
}

static device_fault run_on_device(const struct checker *checker, const struct op *ops,
                                  uint32_t count, const struct specimen *specimen) {
    struct device *device = checker->device;
    const struct backend *backend = device->backend;
    struct stream *stream = checker->stream;
    device_fault fault = backend->copy(device, stream, COPY_TO_DEVICE, specimen->base,
                                       specimen->image, specimen->used);
    if (!fault) fault = device_launch_chain(device, stream, ops, count);
    if (!fault)
        fault = backend->copy(device, stream, COPY_TO_HOST, specimen->image, specimen->base,
                              specimen->used);
    return fault ? fault : backend->stream_sync(device, stream);
}

static double tolerance_of(const struct check_case *sample, const struct pass *pass) {
    if (sample->rounds_rows || (sample->uses_tiles && pass->arithmetic == ARITHMETIC_MATRIX))
        return ROUGH;
    return sample->is_product && pass->arithmetic == ARITHMETIC_DECODE ? 0 : CLOSE;
}

static enum substitute substitute_for(const struct check_case *sample, const struct pass *pass) {
    if (pass->arithmetic == ARITHMETIC_MATRIX && sample->uses_tiles) return SUBSTITUTE_TILES;
    if (pass->arithmetic == ARITHMETIC_DECODE && (sample->is_product || sample->chain))
        return SUBSTITUTE_VECTORS;
    return SUBSTITUTE_NONE;
}

static bool has_weights(const struct check_case *sample) {
    return (sample->is_product && !sample->is_planar) || sample->has_float_weights;
}

static void check_one(const struct checker *checker, const struct check_case *sample,
                      const struct pass *pass, enum tensor_type type) {
    struct check_result result = {.substitute = substitute_for(sample, pass)};
    snprintf(result.name, sizeof result.name, "%s%s%s, %s", sample->name,
             has_weights(sample) ? " " : "", has_weights(sample) ? type_info(type)->name : "",
             pass->name);
    struct specimen reference = {.image = checker->images[0], .base = checker->images[0]};
    struct specimen tested = {.image = checker->images[1], .base = checker->memory};
    struct op ops[CHECK_MAX_CHAIN];
    uint32_t count = build(sample, pass, type, &reference, ops);
    for (uint32_t i = 0; i < count; i++) cpu_execute(checker->pool, &SCALAR_KERNELS, ops + i);
    build(sample, pass, type, &tested, ops);
    device_fault fault = run_on_device(checker, ops, count, &tested);
    double distance = specimen_distance(&tested, &reference);
    result.passed = !fault && distance <= tolerance_of(sample, pass);
    if (fault) {
        snprintf(result.flaw, sizeof result.flaw, "%s", fault);
        checker->device->backend->stream_sync(checker->device, checker->stream);
    } else if (!result.passed) {
        snprintf(result.flaw, sizeof result.flaw, "off by %.2g, where %.2g is allowed", distance,
                 tolerance_of(sample, pass));
    }
    checker->scope->on_result(checker->scope->user, &result);
}

static bool is_left_out(const struct check_scope *scope, const struct check_case *sample,
                        const struct pass *pass) {
    if (sample->chain && pass->tokens > 1) return true;
    if (!scope->quick) return false;
    if (!pass->in_quick || (sample->is_planar && !scope->planar)) return true;
    /* A prompt's experts take the scalar reference long, and use the kernel of matmul. */
    if (sample->kind == OP_EXPERTS && pass->arithmetic == ARITHMETIC_MATRIX) return true;
    return substitute_for(sample, pass) == SUBSTITUTE_NONE;
}

static void check_case(const struct checker *checker, const struct check_case *sample) {
    for (const struct pass *pass = PASSES; pass < PASSES + sizeof PASSES / sizeof *PASSES; pass++) {
        if (is_left_out(checker->scope, sample, pass)) continue;
        if (!has_weights(sample)) check_one(checker, sample, pass, TYPE_F32);
        for (uint32_t type = 0; has_weights(sample) && type < TYPE_ID_LIMIT; type++) {
            const struct type_info *info =
                checker->scope->types >> type & 1 ? type_info(type) : NULL;
            if (type_has_kernels(info) && (sample->is_product || !info->unpack))
                /* NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): type_info() knows
                 */
                check_one(checker, sample, pass, type);
        }
    }
}

device_fault check_kernels(struct device *device, const struct check_scope *scope) {
    const struct backend *backend = device->backend;
    struct checker checker = {
        .device = device,
        .scope = scope,
        .pool = pool_create(&(struct device_settings){.threads = 1}),
        .images = {aligned_allocate(256, SPECIMEN_BYTES), aligned_allocate(256, SPECIMEN_BYTES)}};
    bool ready = checker.pool && checker.images[0] && checker.images[1];
    device_fault fault = ready ? NULL : "out of host memory for checking the kernels";
    if (!fault) fault = backend->stream_create(device, &checker.stream);
    if (!fault) fault = backend->alloc(device, SPECIMEN_BYTES, &checker.memory);
    for (size_t i = 0; !fault && i < CHECK_CASE_COUNT; i++) check_case(&checker, &CHECK_CASES[i]);
    if (checker.stream) backend->stream_destroy(device, checker.stream);
    if (checker.memory) backend->free(device, checker.memory);
    if (checker.pool) pool_destroy(checker.pool);
    aligned_free(checker.images[0]);
    aligned_free(checker.images[1]);
    return fault;
}
