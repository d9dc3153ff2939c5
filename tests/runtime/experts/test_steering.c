/* Steering against a simulated machine: a bus and a CPU of given speeds, and a clock. */
#include "runtime/experts/assignment.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static const double EXPERT_BYTES = 7e6, COPY_SECONDS = 140e-6, LAYER_SECONDS = 150e-6;
enum { LAYERS = 40000 };

struct machine {
    struct steering steering;
    double now;
    uint64_t layers;
};

struct cpu {
    double seconds; /* for an expert */
    double stall_seconds;
    uint32_t layers_between_stalls;
};

static const struct conditions IDLE_BUS = {.links = {{.bytes_per_second = 50e9}}};

static struct layer_misses on_one_link(uint32_t misses) {
    return (struct layer_misses){.on = {{misses}}, .expert_bytes = EXPERT_BYTES};
}

static uint32_t cpu_share(const struct steering *steering, uint32_t misses, struct conditions bus) {
    return steering_cpu_share(steering, on_one_link(misses), &bus).whole.misses[0];
}

static struct steering having_seen(double cpu_seconds) {
    struct steering steering = {.mode = DS4P_SWITCH_AUTO};
    steering_observe(&steering, EXPERT_BYTES, cpu_seconds, 0);
    return steering;
}

/* The time that so many layers take, with none to three misses each. */
static double decode(struct machine *machine, struct cpu cpu, uint32_t layers) {
    double start = machine->now;
    for (uint32_t layer = 0; layer < layers; layer++) {
        uint32_t misses = layer % 4;
        uint32_t share =
            steering_assign(&machine->steering, on_one_link(misses), &IDLE_BUS, machine->now)
                .whole.misses[0];
        assert_true(share <= misses);
        double computing = share * cpu.seconds;
        if (share && cpu.layers_between_stalls &&
            ++machine->layers % cpu.layers_between_stalls == 0)
            computing += cpu.stall_seconds;
        machine->now += LAYER_SECONDS + fmax(computing, (misses - share) * COPY_SECONDS);
        if (share)
            steering_observe(&machine->steering, share * EXPERT_BYTES, computing, machine->now);
    }
    return machine->now - start;
}

static double decode_in_mode(ds4p_switch mode, struct cpu cpu) {
    return decode(&(struct machine){.steering.mode = mode}, cpu, LAYERS);
}

static double better_forced_mode(struct cpu cpu) {
    return fmin(decode_in_mode(DS4P_SWITCH_ON, cpu), decode_in_mode(DS4P_SWITCH_OFF, cpu));
}

static void auto_is_never_far_behind_the_better_forced_mode(void **state) {
    (void)state;
    const struct cpu cpus[] = {
        {.seconds = 40e-6},
        {.seconds = 140e-6},
        {.seconds = 400e-6},
        {.seconds = 5e-3},
        {.seconds = 100e-6, .stall_seconds = 4e-3, .layers_between_stalls = 5},    /* busy */
        {.seconds = 100e-6, .stall_seconds = 80e-3, .layers_between_stalls = 100}, /* on a quota */
    };
    for (size_t i = 0; i < sizeof cpus / sizeof *cpus; i++)
        assert_true(decode_in_mode(DS4P_SWITCH_AUTO, cpus[i]) < 1.05 * better_forced_mode(cpus[i]));
}

static void a_cpu_as_quick_as_the_bus_shares_the_work(void **state) {
    (void)state;
    struct cpu cpu = {.seconds = COPY_SECONDS};
    assert_true(decode_in_mode(DS4P_SWITCH_AUTO, cpu) < 0.85 * better_forced_mode(cpu));
}

static void a_cpu_that_is_free_again_is_used_again(void **state) {
    (void)state;
    struct machine machine = {.steering.mode = DS4P_SWITCH_AUTO};
    struct cpu busy = {.seconds = 2e-3}, idle = {.seconds = 40e-6};
    decode(&machine, busy, LAYERS);
    assert_int_equal(cpu_share(&machine.steering, 3, IDLE_BUS), 0);
    decode(&machine, idle, 2 * LAYERS);
    assert_int_equal(cpu_share(&machine.steering, 2, IDLE_BUS), 2);
}

static void a_queue_on_the_bus_sends_more_to_the_cpu(void **state) {
    (void)state;
    struct steering steering = having_seen(2 * COPY_SECONDS);
    struct conditions queued = IDLE_BUS;
    queued.links[0].backlog_seconds = 3.5 * COPY_SECONDS;
    assert_int_equal(cpu_share(&steering, 1, IDLE_BUS), 0);
    assert_int_equal(cpu_share(&steering, 1, queued), 1);
}

static void a_queue_for_the_cpu_sends_more_to_the_bus(void **state) {
    (void)state;
    struct steering steering = having_seen(COPY_SECONDS / 2);
    struct layer_misses misses = on_one_link(3);
    assert_int_equal(steering_cpu_share(&steering, misses, &IDLE_BUS).whole.misses[0], 2);
    misses.cpu_backlog_seconds = 1.3 * COPY_SECONDS;
    assert_int_equal(steering_cpu_share(&steering, misses, &IDLE_BUS).whole.misses[0], 1);
}

static void a_cpu_that_is_slow_to_start_gets_much_or_nothing(void **state) {
    (void)state;
    struct steering steering = {.mode = DS4P_SWITCH_AUTO};
    for (int i = 0; i < 100; i++) {
        double experts = i % 2 ? 0.2 : 1;
        steering_observe(&steering, experts * EXPERT_BYTES, (1 + 0.5 * experts) * COPY_SECONDS, 0);
    }
    struct layer_misses one = on_one_link(1);
    one.splittable = 0.6;
    struct cpu_share share = steering_cpu_share(&steering, one, &IDLE_BUS);
    assert_true(share.split == 0 && share.whole.misses[0] == 0);
    assert_int_equal(cpu_share(&steering, 7, IDLE_BUS), 4);
}

static void the_cpu_takes_from_the_link_that_would_end_last(void **state) {
    (void)state;
    struct steering steering = having_seen(2 * COPY_SECONDS);
    struct layer_misses one_each = {.on = {{1, 1}}, .expert_bytes = EXPERT_BYTES};
    struct conditions equal = {.links = {{50e9, 0, 0}, {50e9, 0, 0}}},
                      narrow = {.links = {{50e9, 0, 0}, {6e9, 0, 0}}};
    struct by_link share = steering_cpu_share(&steering, one_each, &equal).whole;
    assert_int_equal(share.misses[0] + share.misses[1], 0);
    share = steering_cpu_share(&steering, one_each, &narrow).whole;
    assert_int_equal(share.misses[0], 0);
    assert_int_equal(share.misses[1], 1);
}

static struct cpu_share share_of_splittable(double cpu_seconds, uint32_t count,
                                            const uint32_t *uses) {
    struct steering steering = having_seen(cpu_seconds);
    struct layer_misses misses = {{{count}}, EXPERT_BYTES, uses, .splittable = 0.6};
    return steering_cpu_share(&steering, misses, &IDLE_BUS);
}

static void a_split_makes_the_bus_and_the_cpu_end_together(void **state) {
    (void)state;
    const struct {
        double cpu_seconds;
        uint32_t misses;
    } cases[] = {
        {COPY_SECONDS, 1}, {COPY_SECONDS, 3}, {2 * COPY_SECONDS, 1}, {3 * COPY_SECONDS, 2}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct cpu_share share = share_of_splittable(cases[i].cpu_seconds, cases[i].misses, NULL);
        double taken = share.whole.misses[0] + share.split;
        assert_true(share.split > 0);
        assert_true(fabs(taken * cases[i].cpu_seconds - (cases[i].misses - taken) * COPY_SECONDS) <
                    0.2 * COPY_SECONDS);
    }
}

static void nothing_is_split_that_would_not_end_sooner(void **state) {
    (void)state;
    assert_true(share_of_splittable(COPY_SECONDS, 2, NULL).split == 0);
    assert_true(share_of_splittable(COPY_SECONDS / 5, 1, NULL).split == 0);
    assert_true(share_of_splittable(50 * COPY_SECONDS, 1, NULL).split == 0);
}

static void an_expert_of_many_uses_is_left_whole_to_the_bus(void **state) {
    (void)state;
    struct cpu_share share =
        share_of_splittable(COPY_SECONDS, 4, (const uint32_t[]){1, 20, 20, 20});
    assert_int_equal(share.whole.misses[0], 1);
    assert_true(share.split == 0);
}

/* Three misses in RAM. Returns a bit for each that the CPU takes. */
static int taken_of(int staged_bits, double cpu_seconds, double staged_slowness) {
    static struct expert_groups groups = {.use_count = {1, 1, 1}};
    static struct assignment assignment;
    double speed = EXPERT_BYTES / COPY_SECONDS;
    assignment = (struct assignment){.ids = (const uint32_t[]){0, 1, 2}, .count = 3};
    assignment.conditions.links[0] = (struct link){speed, 0, speed / staged_slowness};
    for (int i = 0; i < 3; i++)
        assignment.standings[i] =
            (struct standing){.tier = DS4P_TIER_RAM, .staged = staged_bits >> i & 1};
    struct steering steering = having_seen(cpu_seconds);
    steering.next_trial_at = INFINITY;
    assignment_share(&assignment, &groups, &steering,
                     (struct cpu_terms){.expert_bytes = EXPERT_BYTES}, 0);
    return assignment.on_host[0] | assignment.on_host[1] << 1 | assignment.on_host[2] << 2;
}

static void the_cpu_takes_the_experts_that_are_not_pinned(void **state) {
    (void)state;
    for (int bit = 1; bit <= 4; bit *= 2)
        assert_int_equal(taken_of(bit, 1.5 * COPY_SECONDS, 2), bit);
}

static void slow_staged_copies_make_a_slow_cpu_worth_using(void **state) {
    (void)state;
    assert_int_equal(taken_of(0, 4 * COPY_SECONDS, 8), 0);
    assert_int_equal(taken_of(3, 4 * COPY_SECONDS, 1), 0);
    assert_int_equal(taken_of(3, 4 * COPY_SECONDS, 8), 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(auto_is_never_far_behind_the_better_forced_mode),
        cmocka_unit_test(a_cpu_as_quick_as_the_bus_shares_the_work),
        cmocka_unit_test(a_cpu_that_is_free_again_is_used_again),
        cmocka_unit_test(a_queue_on_the_bus_sends_more_to_the_cpu),
        cmocka_unit_test(a_cpu_that_is_slow_to_start_gets_much_or_nothing),
        cmocka_unit_test(a_queue_for_the_cpu_sends_more_to_the_bus),
        cmocka_unit_test(the_cpu_takes_from_the_link_that_would_end_last),
        cmocka_unit_test(a_split_makes_the_bus_and_the_cpu_end_together),
        cmocka_unit_test(nothing_is_split_that_would_not_end_sooner),
        cmocka_unit_test(an_expert_of_many_uses_is_left_whole_to_the_bus),
        cmocka_unit_test(the_cpu_takes_the_experts_that_are_not_pinned),
        cmocka_unit_test(slow_staged_copies_make_a_slow_cpu_worth_using),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
