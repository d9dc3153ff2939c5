/* A made-up model in real files, a pager over it, and a caller that checks every byte lent. */
#pragma once

#include "kernels/device.h"
#include "tests/offload/testing.h"

enum { RIG_FILES = 2, RIG_MAX_IDS = 32, RIG_MAX_CHECKS = 256 };

struct model_shape {
    uint32_t layers, experts, top_k, parts;
    uint64_t part_bytes;
    uint32_t size_classes; /* layer L's parts are 1 + L % size_classes times as large */
    bool overlapping;      /* each expert shares most of its bytes with the next */
};

/* 4 layers of 12 experts, top 3, with parts that start at odd offsets. */
extern const struct model_shape SMALL_MODEL;

struct rig {
    char *folder, *paths[RIG_FILES];
    unsigned char *contents[RIG_FILES];
    uint64_t file_bytes[RIG_FILES];
    ds4p_range *ranges;
    ds4p_layout layout;

    ds4p_device *handle;
    struct device *device;
    const struct backend *backend; /* the real one, whatever a test puts in the device */
    struct stream *streams[2], *stream;
    ds4p_pager *pager;
    uint64_t random;
    uint64_t delays; /* apart from `random`, since timing decides how many are drawn */
    _Atomic uint32_t fallbacks_told;

    /* Device memory is read on `stream`, late, as a kernel would; rig_verify() compares it. */
    unsigned char *readback;
    size_t readback_used;
    struct pending_check {
        const unsigned char *got;
        const ds4p_range *range;
    } checks[RIG_MAX_CHECKS];
    uint32_t check_count;
};

/* On $DS4P_TEST_DEVICE, or the CPU. */
struct rig *rig_create(const struct model_shape *shape);
void rig_destroy(struct rig *rig);

/* A test whose state is a rig of SMALL_MODEL. */
#define RIGGED(test) cmocka_unit_test_setup_teardown(test, rig_set_up, rig_tear_down)
int rig_set_up(void **state);
int rig_tear_down(void **state);

/* Writes the files, again if need be, in place. */
void rig_write_files(const struct rig *rig);

/* Closes the pager first, if one is open. `size` and the callback are filled in. */
ds4p_status rig_try_open(struct rig *rig, ds4p_pager_options options, ds4p_error *error);
void rig_open(struct rig *rig, ds4p_pager_options options);
void rig_close(struct rig *rig);

ds4p_lease *rig_acquire(struct rig *rig, ds4p_request request);

/* Takes the next group, and checks it or queues its check. */
ds4p_status rig_take(struct rig *rig, ds4p_lease *lease, uint32_t layer,
                     const ds4p_expert *const **group, uint32_t *count, ds4p_error *error);

/* Takes what is left and releases the lease. `count` experts must remain, unless it fails. */
ds4p_status rig_finish(struct rig *rig, ds4p_lease *lease, uint32_t layer, uint32_t count,
                       ds4p_error *error);

/* Acquires and finishes. */
ds4p_status rig_try_use(struct rig *rig, ds4p_request request, ds4p_error *error);
void rig_use(struct rig *rig, ds4p_request request);

void rig_hint(struct rig *rig, ds4p_request request);

/* Decodes with random routing. */
void rig_decode(struct rig *rig, uint32_t tokens);

/* Waits for the streams, and makes the queued checks. */
void rig_verify(struct rig *rig);

ds4p_status rig_try_fill(struct rig *rig, ds4p_error *error);

/* How many experts ds4p_pager_locate() finds in a tier. */
uint32_t rig_count_in(struct rig *rig, ds4p_tier tier);

/* From the report, by a path such as "decode.uses". Booleans are 0 or 1, and arrays their length.
 */
double rig_number(struct rig *rig, const char *path);
double number_in(const char *text, const char *path);
void rig_assert_reports(struct rig *rig, const char *words);

#define assert_reported(rig, path, expected)                                                       \
    assert_int_equal((uint64_t)rig_number(rig, path), expected)

/* A decode request for the ids listed. */
#define REQUEST(layer_index, ...)                                                                  \
    ((ds4p_request){.size = sizeof(ds4p_request),                                                  \
                    .layer = (layer_index),                                                        \
                    .ids = (const uint32_t[]){__VA_ARGS__},                                        \
                    .count = sizeof((const uint32_t[]){__VA_ARGS__}) / sizeof(uint32_t)})

/* Options with so many slots of VRAM, of RAM, and any other fields. */
#define SLOTS(vram, ...) ((ds4p_pager_options){.vram_slots = (vram), .ram_slots = __VA_ARGS__})
