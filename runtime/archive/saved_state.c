#include "runtime/archive/saved_state.h"

#include <stdlib.h>

struct saved_state *saved_state_create(struct state_part part, uint64_t id, size_t bytes,
                                       struct charge charge) {
    struct saved_state *saved = malloc(sizeof *saved + bytes);
    if (!saved) return NULL;
    *saved = (struct saved_state){part, id, 1, 1, bytes, charge};
    if (charge.account) *charge.account += charge.bytes;
    return saved;
}

struct saved_state *saved_state_share(struct saved_state *saved) {
    if (saved) saved->references++;
    return saved;
}

void saved_state_release(struct saved_state *saved) {
    if (!saved || --saved->references > 0) return;
    if (saved->charge.account) *saved->charge.account -= saved->charge.bytes;
    saved_state_disown(saved);
}

void saved_state_disown(struct saved_state *saved) {
    if (--saved->owners == 0) free(saved);
}
