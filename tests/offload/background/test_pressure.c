/* Giving RAM back, on a machine whose /proc/meminfo the test writes. */
#include "offload/state.h"
#include "tests/offload/rig.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ALL = 48, KEPT = 24, PLENTY_MIB = 900, SCARCE_MIB = 100, PATIENCE_MILLISECONDS = 120000 };

/* By renaming, so that the pager never reads half a file. */
static void set_available(const struct rig *rig, int mebibytes) {
    char text[64], path[PATH_MAX];
    snprintf(text, sizeof text, "MemAvailable: %d kB\n", mebibytes << 10);
    snprintf(path, sizeof path, "%s/proc/meminfo", rig->folder);
    char *draft = write_text(rig->folder, "meminfo", text);
    assert_int_equal(rename(draft, path), 0);
    free(draft);
}

static struct rig *open_filled(void **state, bool strict) {
    struct rig *rig = *state;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/proc", rig->folder);
    assert_int_equal(mkdir(path, 0700), 0);
    set_available(rig, PLENTY_MIB);
    rig_open(rig, SLOTS(6, ALL));
    ds4p_error error;
    assert_ok(rig_try_fill(rig, &error));
    /* Only now, so that fallbacks of the real machine, such as from io_uring, do not count. */
    pressure_stop(&rig->pager->pressure);
    rig->pager->pressure = (struct pressure){0};
    rig->pager->fallbacks.strict = strict;
    rig->fallbacks_told = 0;
    assert_ok(pressure_start(&rig->pager->pressure, &rig->pager->fill, rig->folder, &error));
    return rig;
}

static size_t resident_pages(const struct rig *rig) {
    const struct slabs *slabs = &rig->pager->slabs[DS4P_TIER_RAM];
    size_t count = 0, page = (size_t)sysconf(_SC_PAGESIZE);
    for (const struct slab *slab = slabs->list; slab < slabs->list + slabs->count; slab++)
        for (size_t at = 0; at < slab_bytes(slab); at += page) {
            unsigned char resident;
            assert_int_equal(mincore(slab->memory + at, page, &resident), 0);
            count += resident & 1;
        }
    return count;
}

#define AWAIT(condition)                                                                           \
    for (int waited = 0; !(condition); waited += 5) {                                              \
        assert_true(waited < PATIENCE_MILLISECONDS);                                               \
        usleep(5000);                                                                              \
    }

static void ram_is_given_back_and_later_refilled(void **state) {
    struct rig *rig = open_filled(state, false);
    size_t pages = resident_pages(rig);
    rig_decode(rig, 3);
    assert_reported(rig, "tiers.ram.lent_slots", 0);

    set_available(rig, SCARCE_MIB);
    AWAIT((rig_decode(rig, 1), resident_pages(rig) == pages * KEPT / ALL));
    rig_decode(rig, 20);
    rig_verify(rig);
    assert_int_equal(resident_pages(rig), pages * KEPT / ALL);
    assert_reported(rig, "tiers.ram.lent_slots", ALL - KEPT);
    assert_true(rig_number(rig, "decode.disk_reads") > 0);
    AWAIT(rig->fallbacks_told == 1);
    rig_assert_reports(rig, "only 100 MiB of RAM left");

    set_available(rig, PLENTY_MIB);
    AWAIT(rig_number(rig, "tiers.ram.used_slots") == ALL && !rig_count_in(rig, DS4P_TIER_DISK));
    double reads = rig_number(rig, "decode.disk_reads");
    rig_decode(rig, 20);
    assert_reported(rig, "decode.disk_reads", reads);
    assert_int_equal(resident_pages(rig), pages);
}

static void a_slab_keeps_its_bytes_while_a_lease_holds_them(void **state) {
    struct rig *rig = open_filled(state, false);
    size_t pages = resident_pages(rig);
    uint32_t key = rig->pager->residency.tables[DS4P_TIER_RAM].key_of[ALL - 1];
    uint32_t layer = key / rig->layout.experts;
    ds4p_request request = REQUEST(layer, key % rig->layout.experts);
    request.on_host = (const bool[]){true};
    ds4p_lease *lease = rig_acquire(rig, request);

    set_available(rig, SCARCE_MIB);
    AWAIT(rig_number(rig, "tiers.ram.lent_slots") > 0);
    usleep(20000);
    assert_int_equal(resident_pages(rig), pages);
    ds4p_error error;
    assert_ok(rig_finish(rig, lease, layer, 1, &error));
    AWAIT(resident_pages(rig) == pages * KEPT / ALL);
}

static void strict_gives_the_ram_back_and_fails(void **state) {
    struct rig *rig = open_filled(state, true);
    size_t pages = resident_pages(rig);
    set_available(rig, SCARCE_MIB);
    AWAIT(resident_pages(rig) == pages * KEPT / ALL);
    ds4p_error error;
    assert_int_equal(rig_try_use(rig, REQUEST(0, 1), &error), DS4P_FALLBACK);
    assert_mentions(error.message, "--strict forbids a smaller RAM tier");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIGGED(ram_is_given_back_and_later_refilled),
        RIGGED(a_slab_keeps_its_bytes_while_a_lease_holds_them),
        RIGGED(strict_gives_the_ram_back_and_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
