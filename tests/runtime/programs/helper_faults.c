/* Fails a helper card at each of its calls in turn, and checks that the answer stays the same.
 *
 *     helper_faults MODEL.gguf MAIN HELPER MANNER STRIDE
 *
 * Of two helpers, as in `cpu,cpu`, the first fails. MANNER is `once`, `for-good` or `silently`: as
 * on a real card, work is still accepted but not done, and only waiting for it fails. Prints how
 * many runs there were, and how many dropped it. */
#include "ds4pager/engine.h"
#include "machine/devices.h"

#include <err.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define INJECTED "injected fault"

/* Decoding, a short prompt, and a long one that fetches experts from the helper. */
static const size_t STEPS[] = {1, 1, 2, 1, 12, 1, 1, 3, 1};
enum { STEP_COUNT = sizeof STEPS / sizeof *STEPS, CONTEXT = 32, CARD_SLOTS = 8, RAM_SLOTS = 6 };

static struct {
    const struct backend *real;
    atomic_int calls, first_failure;
    bool once, silently;
    atomic_int warnings;
} fake;

static bool fails(void) {
    int call = ++fake.calls, first = fake.first_failure;
    return first && (fake.once ? call == first : call >= first);
}

#define QUEUE(name, ...)                                                                           \
    (!fails() ? fake.real->name(device, __VA_ARGS__) : fake.silently ? NULL : INJECTED)

/* A real card whose waits fail has stopped, so these do wait. */
static device_fault after(device_fault fault) {
    return fails() ? INJECTED : fault;
}

static device_fault stream_sync(struct device *device, struct stream *stream) {
    return after(fake.real->stream_sync(device, stream));
}

static device_fault event_sync(struct device *device, struct event *event) {
    return after(fake.real->event_sync(device, event));
}

static device_fault event_query(struct device *device, struct event *event, bool *fired) {
    return after(fake.real->event_query(device, event, fired));
}

static device_fault stream_wait(struct device *device, struct stream *stream, struct event *event) {
    return QUEUE(stream_wait, stream, event);
}

static device_fault event_record(struct device *device, struct event *event, struct stream *on) {
    return QUEUE(event_record, event, on);
}

static device_fault copy(struct device *device, struct stream *stream,
                         enum copy_direction direction, void *to, const void *from, size_t bytes) {
    return QUEUE(copy, stream, direction, to, from, bytes);
}

static device_fault launch(struct device *device, struct stream *stream, const struct op *op) {
    return QUEUE(launch, stream, op);
}

static void wrap(struct device *device) {
    static struct backend wrapped;
    fake.real = device->backend;
    wrapped = *fake.real;
    wrapped.stream_sync = stream_sync;
    wrapped.event_sync = event_sync;
    wrapped.event_query = event_query;
    wrapped.stream_wait = stream_wait;
    wrapped.event_record = event_record;
    wrapped.copy = copy;
    wrapped.launch = launch;
    device->backend = &wrapped;
}

static ds4p_error error;

static void must(ds4p_status status) {
    if (status != DS4P_OK) errx(1, "failing call %d: %s", fake.first_failure, error.message);
}

static void on_fallback(void *user, const char *message) {
    (void)user;
    fake.warnings += strstr(message, "helper card") && strstr(message, INJECTED);
}

/* Writes the logits after each step. Calls are counted from the end of loading, and every other run
 * meets its failure while the tiers are still filling. */
static void run(const ds4p_model *model, ds4p_device *device, int number, int failure,
                float *logits) {
    static const ds4p_switch modes[] = {DS4P_SWITCH_OFF, DS4P_SWITCH_ON, DS4P_SWITCH_OFF};
    size_t vocabulary = ds4p_model_describe(model)->vocabulary;
    ds4p_engine_options options = {.size = sizeof options,
                                   .context = CONTEXT,
                                   .vram_slots = CARD_SLOTS,
                                   .helper_vram_slots =
                                       (const uint32_t[DS4P_MAX_HELPERS]){CARD_SLOTS, CARD_SLOTS},
                                   .ram_slots = RAM_SLOTS,
                                   .cpu_experts = modes[number % 3],
                                   .on_fallback = on_fallback};
    ds4p_engine *engine;
    fake.first_failure = fake.warnings = 0;
    must(ds4p_engine_open(model, device, &options, &engine, &error));
    if (number % 2) must(ds4p_engine_wait_fill(engine, &error));
    fake.calls = 0;
    fake.first_failure = failure;
    ds4p_token tokens[CONTEXT];
    for (size_t i = 0; i < CONTEXT; i++) tokens[i] = (ds4p_token)(i * 37 % vocabulary);
    for (size_t step = 0; step < STEP_COUNT; step++) {
        ds4p_batch batch = {.size = sizeof batch,
                            .tokens = tokens + ds4p_engine_position(engine),
                            .count = STEPS[step]};
        must(ds4p_engine_eval(engine, &batch, &error));
        memcpy(logits + step * vocabulary, ds4p_engine_logits(engine), vocabulary * sizeof *logits);
    }
    ds4p_engine_close(engine);
}

static ds4p_device *open_device(const char *names) {
    ds4p_device *device;
    ds4p_device_options cards = {.size = sizeof cards, .name = names, .threads = 1};
    must(ds4p_device_open(&cards, &device, &error));
    return device;
}

int main(int argc, char **argv) {
    if (argc != 6) errx(2, "usage: helper_faults MODEL.gguf MAIN HELPER MANNER STRIDE");
    fake.once = strcmp(argv[4], "once") == 0;
    fake.silently = strcmp(argv[4], "silently") == 0;
    int stride = (int)strtol(argv[5], NULL, 10), runs = 0, drops = 0;
    char names[64];
    snprintf(names, sizeof names, "%s,%s", argv[2], argv[3]);
    ds4p_model *model;
    must(ds4p_model_open(argv[1], &model, &error));
    ds4p_device *alone = open_device(argv[2]), *pair = open_device(names);
    wrap(device_of(ds4p_device_helper(pair, 0)));
    size_t bytes = sizeof(float) * STEP_COUNT * ds4p_model_describe(model)->vocabulary;
    float *expected = malloc(bytes), *actual = malloc(bytes);
    if (!expected || !actual) errx(1, "out of memory");
    run(model, alone, 0, 0, expected);

    run(model, pair, 0, 0, actual);
    for (int failure = 1, calls = fake.calls; failure <= calls; failure += stride, runs++) {
        run(model, pair, runs, failure, actual);
        if (memcmp(expected, actual, bytes) != 0)
            errx(1, "failing call %d changed the logits", failure);
        if (fake.warnings > 1) errx(1, "failing call %d gave %d warnings", failure, fake.warnings);
        drops += fake.warnings;
    }
    printf("%d %d\n", runs, drops);
    free(expected);
    free(actual);
    ds4p_device_close(pair);
    ds4p_device_close(alone);
    ds4p_model_close(model);
    return 0;
}
