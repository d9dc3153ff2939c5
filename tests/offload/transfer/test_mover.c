/* mover_check() notices each way in which the mover's books can be wrong. */
#include "offload/state.h"
#include "tests/offload/rig.h"

/* The check passes, then fails with these words while `field` has this value. */
#define assert_noticed(mover, field, value, words)                                                 \
    do {                                                                                           \
        assert_null(mover_check(mover));                                                           \
        __typeof__(field) sound = (field);                                                         \
        (field) = (value);                                                                         \
        const char *broken = mover_check(mover);                                                   \
        (field) = sound;                                                                           \
        assert_non_null(broken);                                                                   \
        assert_mentions(broken, words);                                                            \
    } while (0)

static void set_ready_slabs(struct mover *mover, uint32_t count) {
    mover_lock(mover);
    mover->ready_slabs = count;
    mover_advance(mover);
    mover_unlock(mover);
}

static void each_broken_invariant_is_named(void **state) {
    struct rig *rig = *state;
    rig_open(rig, SLOTS(3, 12));
    struct mover *mover = &rig->pager->mover;
    assert_int_equal(mover->slabs[STORE_RAM].count, 1);
    rig_use(rig, REQUEST(0, 0));
    mover_lock(mover);
    assert_int_equal(mover_settle(mover, NULL), DS4P_OK);
    mover_unlock(mover);

    /* With its slab not ready, a miss stays a read with an upload behind it. */
    set_ready_slabs(mover, 0);
    ds4p_lease *lease = rig_acquire(rig, REQUEST(0, 1));
    mover_lock(mover);
    struct transfer *read = TAILQ_FIRST(&mover->waiting), *upload = TAILQ_NEXT(read, link);
    struct slot_traffic *resident =
        &mover->slots[STORE_MAIN][residency_find(mover->residency, 0).slot];
    assert_noticed(mover, read->after[DS4P_TIER_RAM], NULL, "chain");
    assert_noticed(mover, read->urgency, URGENCY_IDLE, "less urgent");
    assert_noticed(mover, upload->started, true, "out of turn");
    assert_noticed(mover, read->started, true, "wrong list");
    assert_noticed(mover, resident->writer, upload, "has ended");
    assert_noticed(mover, resident->spoiled, DAMAGE_FAILED, "spoiled");
    assert_noticed(mover, mover->active, 1, "count");
    mover_unlock(mover);

    set_ready_slabs(mover, 1);
    ds4p_error error;
    assert_ok(rig_finish(rig, lease, 0, 1, &error));
}

int main(void) {
    const struct CMUnitTest tests[] = {RIGGED(each_broken_invariant_is_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
