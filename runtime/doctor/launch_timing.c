/* Times a launch whose kernel has to read its arguments. The ceilings' least kernel reads a few
 * bytes of them; a product looks up its part first, and so waits wherever the runtime keeps them.
 */
#include "ds4pager/engine.h"

#include "base/clock.h"
#include "base/error.h"
#include "kernels/formats/q8_0.h"
#include "machine/devices.h"
#include "machine/stopwatch.h"

#include <math.h>
#include <string.h>

enum {
    PARTS = 6, /* as many as the experts that V4 uses in a layer */
    ROWS = 8,
    COLS = 256,
    LAUNCHES = 32,
    MOST_TRIALS = 32,
    HEAD_START_US = 2000, /* in which the host queues them all */
    HALF_ONE = 0x3c00,
    INPUT = 127, /* survives rounding to 8 bits */
};

static const double ENOUGH_SECONDS = 0.1;

struct operands {
    float x[COLS];
    float out[PARTS][ROWS];
    struct block_q8_0 weights[ROWS * COLS / UNIT_VALUES];
};

struct rig {
    struct device *device;
    struct stopwatch watch;
    struct operands *on_device, on_host;
    struct op op;
};

static void fill_operands(struct operands *operands) {
    for (size_t i = 0; i < COLS; i++) operands->x[i] = INPUT;
    memset(operands->out, 0, sizeof operands->out);
    for (size_t i = 0; i < sizeof operands->weights / sizeof *operands->weights; i++) {
        operands->weights[i].scale = HALF_ONE;
        memset(operands->weights[i].codes, 1, sizeof operands->weights[i].codes);
    }
}

static struct op product_of(struct operands *operands) {
    struct op op = {
        .kind = OP_MATMUL,
        .arithmetic = ARITHMETIC_DECODE,
        .matmul = {.x = operands->x, .tokens = 1, .groups = 1, .accumulate = true, .count = PARTS}};
    for (size_t i = 0; i < PARTS; i++)
        op.matmul.products[i] = (struct product){
            {.data = operands->weights, .type = TYPE_Q8_0, .rows = ROWS, .cols = COLS},
            operands->out[i]};
    return op;
}

/* Each launch has a scale of its own, so one that saw another's arguments spoils the sum. */
static bool has_every_scale(const struct operands *operands) {
    const int scales = LAUNCHES * (LAUNCHES + 1) / 2;
    for (size_t part = 0; part < PARTS; part++)
        for (size_t row = 0; row < ROWS; row++)
            if (!(fabsf(operands->out[part][row] / (INPUT * COLS) - (float)scales) < 0.5f))
                return false;
    return true;
}

static ds4p_status transfer(struct rig *rig, enum copy_direction direction, struct operands *to,
                            const struct operands *from, ds4p_error *error) {
    const struct backend *backend = rig->device->backend;
    TRY(check_device(backend->copy(rig->device, rig->watch.stream, direction, to, from, sizeof *to),
                     error));
    return check_device(backend->stream_sync(rig->device, rig->watch.stream), error);
}

/* In decoding the host runs ahead of the card. Without a head start, its own cost would be timed.
 */
static ds4p_status run_trial(struct rig *rig, bool head_start, double *seconds, ds4p_error *error) {
    struct device *device = rig->device;
    const struct backend *backend = device->backend;
    fill_operands(&rig->on_host);
    TRY(transfer(rig, COPY_TO_DEVICE, rig->on_device, &rig->on_host, error));
    struct op delay = {.kind = OP_DELAY, .delay = {HEAD_START_US}};
    if (head_start) TRY(check_device(backend->launch(device, rig->watch.stream, &delay), error));
    TRY(check_device(backend->event_record(device, rig->watch.start, rig->watch.stream), error));
    for (int launch = 1; launch <= LAUNCHES; launch++) {
        rig->op.matmul.scale = (float)launch;
        TRY(check_device(backend->launch(device, rig->watch.stream, &rig->op), error));
    }
    TRY(check_device(backend->event_record(device, rig->watch.end, rig->watch.stream), error));
    TRY(transfer(rig, COPY_TO_HOST, &rig->on_host, rig->on_device, error));
    if (!has_every_scale(&rig->on_host))
        return fail(error, DS4P_DEVICE, "the products that were timed on %s came out wrong.",
                    device->info.id);
    return check_device(backend->event_seconds(device, rig->watch.start, rig->watch.end, seconds),
                        error);
}

static ds4p_status time_launches(struct rig *rig, double *best, ds4p_error *error) {
    struct device *device = rig->device;
    const struct backend *backend = device->backend;
    TRY(stopwatch_open(&rig->watch, device, error));
    TRY(check_device(backend->alloc(device, sizeof *rig->on_device, (void **)&rig->on_device),
                     error));
    rig->op = product_of(rig->on_device);
    TRY(check_device(backend->alloc(device, op_scratch_bytes(&rig->op), &rig->op.scratch), error));

    /* This may load the kernel, so the clock starts after it. */
    TRY(run_trial(rig, false, best, error));
    double deadline = clock_seconds() + ENOUGH_SECONDS;
    for (int trial = 0; trial < MOST_TRIALS && clock_seconds() < deadline; trial++) {
        double seconds;
        TRY(run_trial(rig, true, &seconds, error));
        *best = fmin(*best, seconds);
    }
    *best = fmax(*best, 1e-9) / LAUNCHES;
    return DS4P_OK;
}

ds4p_status ds4p_device_time_launch(ds4p_device *device, double *seconds, ds4p_error *error) {
    struct rig rig = {.device = device_of(device)};
    const struct backend *backend = rig.device->backend;
    ds4p_status status = time_launches(&rig, seconds, error);
    stopwatch_close(&rig.watch, rig.device);
    if (rig.on_device) backend->free(rig.device, rig.on_device);
    if (rig.op.scratch) backend->free(rig.device, rig.op.scratch);
    return status;
}

const char *ds4p_device_runtime(const ds4p_device *device) {
    return device_of(device)->info.runtime;
}
