#include "runtime/experts/choice.h"

static const uint32_t UNCHOSEN = UINT32_MAX;

/* Ten microseconds or more, against one or two to ask after the event. The first query comes after
 * longer than a layer takes. */
enum { LOOKS_PER_QUERY = 1 << 14, LOOKS_UNAIDED = 1 << 20 };

void choice_expect(struct awaited *awaited, uint32_t *words, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) words[i] = UNCHOSEN;
    awaited->lists[awaited->count].words = words;
    awaited->lists[awaited->count++].count = count;
}

static bool have_arrived(const struct awaited *awaited, uint32_t lists, uint32_t looks) {
    for (uint32_t list = 0; list < lists; list++)
        for (uint32_t i = 0; i < awaited->lists[list].count; i++)
            while (__atomic_load_n(&awaited->lists[list].words[i], __ATOMIC_ACQUIRE) == UNCHOSEN)
                if (looks-- == 0) return false;
    return true;
}

device_fault choice_await(const struct awaited *awaited, uint32_t lists, struct device *device,
                          struct stream *stream, struct event *spare) {
    if (have_arrived(awaited, lists, LOOKS_UNAIDED)) return NULL;
    device_fault fault = device->backend->event_record(device, spare, stream);
    bool fired = false;
    while (!fault && !fired && !have_arrived(awaited, lists, LOOKS_PER_QUERY))
        fault = device->backend->event_query(device, spare, &fired);
    return fault;
}
