/* Watching for the words that a GPU's route_ops write to shared memory. An id is one word, and so
 * needs no fence. Its arrival says nothing of the operation's other outputs. */
#pragma once

#include "kernels/device.h"

/* A layer's choice, and perhaps the flags of its move and a guess. */
struct awaited {
    uint32_t count;
    struct {
        const uint32_t *words;
        uint32_t count;
    } lists[3];
};

/* Adds a list, before the operation that fills it is launched. */
void choice_expect(struct awaited *, uint32_t *words, uint32_t count);

/* Waits for the first `lists` lists. If that takes long, it records `spare` on their stream, which
 * ends the wait on a card that has failed, or that holds its writes back. */
device_fault choice_await(const struct awaited *, uint32_t lists, struct device *, struct stream *,
                          struct event *spare);
