#include "runtime/experts/choice.h"

static const uint32_t UNCHOSEN = UINT32_MAX;

/* Some tens of microseconds, against one or two to ask after the event. */
enum { LOOKS_PER_QUERY = 8192 };

void choice_expect(uint32_t *ids, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) ids[i] = UNCHOSEN;
}

device_fault choice_await(const uint32_t *ids, uint32_t count, struct device *device,
                          struct event *routed) {
    for (uint32_t arrived = 0, looks = 1; arrived < count; looks++) {
        arrived += __atomic_load_n(&ids[arrived], __ATOMIC_ACQUIRE) != UNCHOSEN;
        if (looks % LOOKS_PER_QUERY != 0) continue;
        bool fired = false;
        device_fault fault = device->backend->event_query(device, routed, &fired);
        if (fault || fired) return fault;
    }
    return NULL;
}
