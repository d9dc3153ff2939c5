#include "tests/offload/rig.h"

#include "machine/devices.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { READBACK_BYTES = 8 << 20, MARGIN = 64, LONGEST_KERNEL_MICROSECONDS = 300 };

const struct model_shape SMALL_MODEL = {
    .layers = 4, .experts = 12, .top_k = 3, .parts = 3, .part_bytes = 5003, .size_classes = 1};

/* ---- The model ---- */

/* As in a real file, a layer has a tensor for each part, and an expert is a slice of each. The
 * first starts a file, and the last ends one. */
static void lay_out(struct rig *rig, const struct model_shape *shape) {
    for (uint32_t layer = 0; layer < shape->layers; layer++)
        for (uint32_t part = 0; part < shape->parts; part++) {
            uint32_t file = (layer + part) % RIG_FILES;
            uint64_t bytes = shape->part_bytes * (1 + layer % shape->size_classes);
            uint64_t start = rig->file_bytes[file], stride = shape->overlapping ? 40 : bytes;
            for (uint32_t id = 0; id < shape->experts; id++)
                rig->ranges[(layer * shape->experts + id) * shape->parts + part] =
                    (ds4p_range){file, start + id * stride, bytes};
            rig->file_bytes[file] = start + (shape->experts - 1) * stride + bytes;
        }
}

void rig_write_files(const struct rig *rig) {
    for (int i = 0; i < RIG_FILES; i++) {
        FILE *file = create_file(rig->paths[i]);
        assert_int_equal(fwrite(rig->contents[i], 1, rig->file_bytes[i], file), rig->file_bytes[i]);
        assert_int_equal(fclose(file), 0);
    }
}

static void make_model(struct rig *rig, const struct model_shape *shape) {
    rig->ranges = calloc((size_t)shape->layers * shape->experts * shape->parts, sizeof(ds4p_range));
    lay_out(rig, shape);
    rig->folder = make_folder();
    for (int i = 0; i < RIG_FILES; i++) {
        /* Not UTF-8, as a user's may not be. */
        assert_true(asprintf(&rig->paths[i], "%s/mod\xe8le %d", rig->folder, i) > 0);
        rig->contents[i] = malloc(rig->file_bytes[i] + 1);
        for (uint64_t at = 0; at < rig->file_bytes[i]; at++)
            rig->contents[i][at] = (unsigned char)random_below(&rig->random, 256);
    }
    rig_write_files(rig);
    rig->layout = (ds4p_layout){.size = sizeof(ds4p_layout),
                                .paths = (const char *const *)rig->paths,
                                .file_count = RIG_FILES,
                                .layers = shape->layers,
                                .experts = shape->experts,
                                .top_k = shape->top_k,
                                .parts = shape->parts,
                                .ranges = rig->ranges};
}

struct rig *rig_create(const struct model_shape *shape) {
    struct rig *rig = calloc(1, sizeof *rig);
    make_model(rig, shape);
    const char *name = getenv("DS4P_TEST_DEVICE");
    ds4p_device_options options = {
        .size = sizeof options, .name = name ? name : "cpu", .threads = 1};
    ds4p_error error;
    assert_ok(ds4p_device_open(&options, &rig->handle, &error));
    rig->device = device_of(rig->handle);
    rig->backend = rig->device->backend;
    for (size_t i = 0; i < COUNT_OF(rig->streams); i++)
        assert_null(rig->backend->stream_create(rig->device, &rig->streams[i]));
    rig->stream = rig->streams[0];
    assert_null(rig->backend->alloc_shared(rig->device, READBACK_BYTES, (void **)&rig->readback));
    return rig;
}

void rig_destroy(struct rig *rig) {
    rig_close(rig);
    rig->device->backend = rig->backend;
    rig->backend->free_shared(rig->device, rig->readback);
    for (size_t i = 0; i < COUNT_OF(rig->streams); i++)
        rig->backend->stream_destroy(rig->device, rig->streams[i]);
    ds4p_device_close(rig->handle);
    for (int i = 0; i < RIG_FILES; i++) {
        free(rig->paths[i]);
        free(rig->contents[i]);
    }
    remove_folder(rig->folder);
    free(rig->ranges);
    free(rig);
}

int rig_set_up(void **state) {
    *state = rig_create(&SMALL_MODEL);
    return 0;
}

int rig_tear_down(void **state) {
    rig_destroy(*state);
    return 0;
}

/* ---- The pager ---- */

static void count_fallback(void *rig, const char *message) {
    ((struct rig *)rig)->fallbacks_told += *message != '\0';
}

ds4p_status rig_try_open(struct rig *rig, ds4p_pager_options options, ds4p_error *error) {
    rig_close(rig);
    options.size = sizeof options;
    options.on_fallback = count_fallback;
    options.user = rig;
    rig->fallbacks_told = 0;
    return ds4p_pager_open(rig->handle, &rig->layout, &options, &rig->pager, error);
}

void rig_open(struct rig *rig, ds4p_pager_options options) {
    ds4p_error error;
    assert_ok(rig_try_open(rig, options, &error));
}

/* In this order, since closing must itself wait for what reads the slots. */
void rig_close(struct rig *rig) {
    ds4p_pager_close(rig->pager);
    rig->pager = NULL;
    rig_verify(rig);
}

static void assert_holds(const struct rig *rig, const unsigned char *got, const ds4p_range *range) {
    if (memcmp(got, rig->contents[range->file] + range->offset, range->bytes) != 0)
        fail_msg("range %td was delivered wrong", range - rig->ranges);
}

void rig_verify(struct rig *rig) {
    for (size_t i = 0; i < COUNT_OF(rig->streams); i++)
        assert_null(rig->backend->stream_sync(rig->device, rig->streams[i]));
    for (uint32_t i = 0; i < rig->check_count; i++)
        assert_holds(rig, rig->checks[i].got, rig->checks[i].range);
    rig->check_count = 0;
    rig->readback_used = 0;
}

/* The margins are read too, so that a sanitizer sees if they are not the lease's to read. */
static void queue_check(struct rig *rig, const unsigned char *part, const ds4p_range *range) {
    size_t margin = rig->layout.bank_of_part ? 0 : MARGIN, bytes = margin + range->bytes + margin;
    if (rig->check_count == RIG_MAX_CHECKS || rig->readback_used + bytes > READBACK_BYTES)
        rig_verify(rig);
    unsigned char *to = rig->readback + rig->readback_used;
    assert_null(
        rig->backend->copy(rig->device, rig->stream, COPY_TO_HOST, to, part - margin, bytes));
    rig->readback_used += bytes;
    rig->checks[rig->check_count++] = (struct pending_check){to + margin, range};
}

static const char *address_in_bank(const struct rig *rig, uint32_t layer, uint32_t slot,
                                   const ds4p_range *ranges, uint32_t part) {
    const uint32_t *bank_of_part = rig->layout.bank_of_part;
    ds4p_bank bank = {.size = sizeof bank};
    ds4p_error error;
    assert_ok(ds4p_pager_bank(rig->pager, layer, bank_of_part[part], &bank, &error));
    assert_in_range(slot, 0, bank.slots - 1);
    const char *address = (const char *)bank.memory + slot * bank.row_bytes;
    for (uint32_t earlier = 0; earlier < part; earlier++)
        if (bank_of_part[earlier] == bank_of_part[part]) address += ranges[earlier].bytes;
    return address;
}

static void check_expert(struct rig *rig, uint32_t layer, const ds4p_expert *expert) {
    const ds4p_layout *layout = &rig->layout;
    const ds4p_range *range =
        &rig->ranges[((size_t)layer * layout->experts + expert->id) * layout->parts];
    for (uint32_t part = 0; part < layout->parts; part++, range++) {
        if (layout->bank_of_part && expert->tier == DS4P_TIER_VRAM)
            assert_ptr_equal(expert->parts[part],
                             address_in_bank(rig, layer, expert->slot, range - part, part));
        else
            assert_int_equal((uintptr_t)expert->parts[part] % 256, range->offset % 256);
        if (expert->tier == DS4P_TIER_VRAM)
            queue_check(rig, expert->parts[part], range);
        else
            assert_holds(rig, expert->parts[part], range);
    }
}

ds4p_lease *rig_acquire(struct rig *rig, ds4p_request request) {
    ds4p_lease *lease;
    ds4p_error error;
    assert_ok(ds4p_pager_acquire(rig->pager, &request, &lease, &error));
    return lease;
}

ds4p_status rig_take(struct rig *rig, ds4p_lease *lease, uint32_t layer,
                     const ds4p_expert *const **group, uint32_t *count, ds4p_error *error) {
    ds4p_status status = ds4p_lease_next(lease, rig->stream, group, count, error);
    if (*count && !random_below(&rig->delays, 8)) {
        struct op busy = {.kind = OP_DELAY,
                          .delay = {random_below(&rig->delays, LONGEST_KERNEL_MICROSECONDS)}};
        assert_null(rig->backend->launch(rig->device, rig->stream, &busy));
    }
    for (uint32_t i = 0; i < *count; i++) check_expert(rig, layer, (*group)[i]);
    return status;
}

ds4p_status rig_finish(struct rig *rig, ds4p_lease *lease, uint32_t layer, uint32_t count,
                       ds4p_error *error) {
    ds4p_status status;
    const ds4p_expert *const *group;
    uint64_t indices = 0;
    for (uint32_t taken; !(status = rig_take(rig, lease, layer, &group, &taken, error)) && taken;)
        for (uint32_t i = 0; i < taken; i++) indices += UINT64_C(1) << group[i]->index;
    if (status != DS4P_OK) {
        ds4p_lease_release(lease, rig->stream, NULL);
        return status;
    }
    assert_int_equal(__builtin_popcountll(indices), count);
    return ds4p_lease_release(lease, rig->stream, error);
}

ds4p_status rig_try_use(struct rig *rig, ds4p_request request, ds4p_error *error) {
    ds4p_lease *lease;
    ds4p_status status = ds4p_pager_acquire(rig->pager, &request, &lease, error);
    return status ? status : rig_finish(rig, lease, request.layer, request.count, error);
}

void rig_use(struct rig *rig, ds4p_request request) {
    ds4p_error error;
    assert_ok(rig_try_use(rig, request, &error));
}

void rig_hint(struct rig *rig, ds4p_request request) {
    ds4p_error error;
    assert_ok(ds4p_pager_hint(rig->pager, &request, &error));
}

void rig_decode(struct rig *rig, uint32_t tokens) {
    const ds4p_layout *layout = &rig->layout;
    for (uint32_t step = 0; step < tokens * layout->layers; step++) {
        uint32_t ids[RIG_MAX_IDS];
        random_ids(&rig->random, ids, layout->top_k, layout->experts);
        rig_use(rig, (ds4p_request){.size = sizeof(ds4p_request),
                                    .layer = step % layout->layers,
                                    .ids = ids,
                                    .count = layout->top_k});
    }
}

ds4p_status rig_try_fill(struct rig *rig, ds4p_error *error) {
    ds4p_pager_start_fill(rig->pager);
    uint64_t done = 0, total = 0, before;
    ds4p_status status;
    do {
        before = done;
        status = ds4p_pager_wait_fill(rig->pager, 0.001, &done, &total, error);
        assert_in_range(done, before, total);
    } while (status == DS4P_OK && done < total);
    return status;
}

uint32_t rig_count_in(struct rig *rig, ds4p_tier tier) {
    uint32_t count = 0;
    for (uint32_t layer = 0; layer < rig->layout.layers; layer++)
        for (uint32_t id = 0; id < rig->layout.experts; id++)
            count += ds4p_pager_locate(rig->pager, layer, id) == tier;
    return count;
}

/* ---- The report ---- */

static char *report_text(struct rig *rig) {
    char *text;
    ds4p_error error;
    assert_ok(ds4p_pager_report(rig->pager, &text, &error));
    return text;
}

double number_in(const char *text, const char *path) {
    char steps[64], *rest = steps;
    json_t *report = json_loads(text, 0, NULL), *value = report;
    snprintf(steps, sizeof steps, "%s", path);
    for (const char *step; (step = strsep(&rest, "."));)
        value = json_is_array(value) ? json_array_get(value, strtoul(step, NULL, 10))
                                     : json_object_get(value, step);
    if (!value) fail_msg("the report has no %s", path);
    double number = json_is_array(value)     ? (double)json_array_size(value)
                    : json_is_boolean(value) ? json_is_true(value)
                                             : json_number_value(value);
    json_decref(report);
    return number;
}

double rig_number(struct rig *rig, const char *path) {
    char *text = report_text(rig);
    double number = number_in(text, path);
    ds4p_free(text);
    return number;
}

void rig_assert_reports(struct rig *rig, const char *words) {
    char *text = report_text(rig);
    assert_mentions(text, words);
    ds4p_free(text);
}
