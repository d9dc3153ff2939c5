/* Steering against a simulated machine: a bus and a CPU of given speeds, and a clock. */
#include "runtime/experts/steering.h"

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

static const struct conditions IDLE_BUS = {.links = {{50e9, 0}}};

static struct by_link on_one_link(uint32_t misses) {
    return (struct by_link){{misses}};
}

static uint32_t cpu_share(const struct steering *steering, uint32_t misses, struct conditions bus) {
    return steering_cpu_share(steering, on_one_link(misses), EXPERT_BYTES, &bus).misses[0];
}

/* The time that so many layers take, with none to three misses each. */
static double decode(struct machine *machine, struct cpu cpu, uint32_t layers) {
    double start = machine->now;
    for (uint32_t layer = 0; layer < layers; layer++) {
        uint32_t misses = layer % 4;
        uint32_t share = steering_assign(&machine->steering, on_one_link(misses), EXPERT_BYTES,
                                         &IDLE_BUS, machine->now)
                             .misses[0];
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
    struct steering steering = {.mode = DS4P_SWITCH_AUTO};
    steering_observe(&steering, EXPERT_BYTES, 2 * COPY_SECONDS, 0);
    struct conditions queued = IDLE_BUS;
    queued.links[0].queued_copies = 4;
    assert_int_equal(cpu_share(&steering, 1, IDLE_BUS), 0);
    assert_int_equal(cpu_share(&steering, 1, queued), 1);
}

static void the_cpu_takes_from_the_link_that_would_end_last(void **state) {
    (void)state;
    struct steering steering = {.mode = DS4P_SWITCH_AUTO};
    steering_observe(&steering, EXPERT_BYTES, 2 * COPY_SECONDS, 0);
    struct by_link one_each = {{1, 1}};
    struct conditions equal = {.links = {{50e9, 0}, {50e9, 0}}},
                      narrow = {.links = {{50e9, 0}, {6e9, 0}}};
    struct by_link share = steering_cpu_share(&steering, one_each, EXPERT_BYTES, &equal);
    assert_int_equal(share.misses[0] + share.misses[1], 0);
    share = steering_cpu_share(&steering, one_each, EXPERT_BYTES, &narrow);
    assert_int_equal(share.misses[0], 0);
    assert_int_equal(share.misses[1], 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(auto_is_never_far_behind_the_better_forced_mode),
        cmocka_unit_test(a_cpu_as_quick_as_the_bus_shares_the_work),
        cmocka_unit_test(a_cpu_that_is_free_again_is_used_again),
        cmocka_unit_test(a_queue_on_the_bus_sends_more_to_the_cpu),
        cmocka_unit_test(the_cpu_takes_from_the_link_that_would_end_last),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
