#include "runtime/text/grammar/matcher.h"

#include <stdlib.h>
#include <string.h>

/* An ambiguous grammar can have any number of paths. Dropping some, as also happens if memory runs
 * out, narrows what may follow and never admits more. */
enum { MOST_VISITS = 1 << 16 };

struct visit {
    uint32_t round, frame;
};

static void go(struct matcher *matcher, node_id node, uint32_t frame) {
    if (node != NEVER) (void)list_push(&matcher->pending, ((struct place){node, frame}));
}

/* Follows the pending places as far as they go without a byte. */
static void settle(struct matcher *matcher, place_list *settled) {
    settled->count = 0;
    matcher->round++;
    for (int visits = 0; matcher->pending.count > 0 && visits < MOST_VISITS; visits++) {
        struct place place = matcher->pending.items[--matcher->pending.count];
        struct visit *visit = &matcher->visits[place.node];
        if (visit->round == matcher->round && visit->frame == place.frame) continue;
        *visit = (struct visit){matcher->round, place.frame};
        const struct node *node = &matcher->grammar->nodes.items[place.node];
        if (node->kind == NODE_EITHER) {
            go(matcher, node->next, place.frame);
            go(matcher, node->other, place.frame);
        } else if (node->kind == NODE_CALL) {
            if (list_push(&matcher->frames, ((struct place){node->next, place.frame})))
                go(matcher, node->other, matcher->frames.count);
        } else if (node->kind == NODE_RETURN && place.frame > 0) {
            struct place caller = matcher->frames.items[place.frame - 1];
            go(matcher, caller.node, caller.frame);
        } else {
            (void)list_push(settled, place);
        }
    }
    matcher->pending.count = 0;
}

static void note_first_bytes(struct matcher *matcher) {
    memset(matcher->may_start, 0, sizeof matcher->may_start);
    for (size_t i = 0; i < matcher->places.count; i++) {
        const struct node *node = &matcher->grammar->nodes.items[matcher->places.items[i].node];
        if (node->kind == NODE_BYTES)
            memset(matcher->may_start + node->low, true, node->high - node->low + 1);
    }
}

bool matcher_init(struct matcher *matcher, const struct grammar *grammar, node_id start) {
    *matcher = (struct matcher){.grammar = grammar,
                                .visits = calloc(grammar->nodes.count, sizeof *matcher->visits)};
    if (!matcher->visits) return false;
    go(matcher, start, 0);
    settle(matcher, &matcher->places);
    note_first_bytes(matcher);
    return true;
}

void matcher_free(struct matcher *matcher) {
    free(matcher->places.items);
    free(matcher->frames.items);
    free(matcher->trials[0].items);
    free(matcher->trials[1].items);
    free(matcher->pending.items);
    free(matcher->visits);
}

bool matcher_may_end(const struct matcher *matcher) {
    for (size_t i = 0; i < matcher->places.count; i++)
        if (matcher->places.items[i].node == RETURN) return true;
    return false;
}

/* Where the bytes lead, in one of the `trials`; or NULL. */
static place_list *follow(struct matcher *matcher, const char *bytes, size_t length,
                          bool is_control) {
    if (length == 0 || !matcher->may_start[(uint8_t)bytes[0]]) return NULL;
    place_list *from = &matcher->places;
    for (size_t at = 0; at < length && from->count > 0; at++) {
        uint8_t byte = bytes[at];
        for (size_t i = 0; i < from->count; i++) {
            const struct node *node = &matcher->grammar->nodes.items[from->items[i].node];
            if (node->kind == NODE_BYTES && byte >= node->low && byte <= node->high &&
                (node->is_markup || !is_control))
                go(matcher, node->next, from->items[i].frame);
        }
        from = &matcher->trials[at % 2];
        settle(matcher, from);
    }
    return from->count > 0 ? from : NULL;
}

bool matcher_allows(struct matcher *matcher, const char *bytes, size_t length, bool is_control) {
    size_t frames = matcher->frames.count;
    bool allows = follow(matcher, bytes, length, is_control);
    matcher->frames.count = frames;
    return allows;
}

bool matcher_take(struct matcher *matcher, const char *bytes, size_t length, bool is_control) {
    place_list *reached = follow(matcher, bytes, length, is_control);
    if (!reached) return false;
    place_list spare = matcher->places;
    matcher->places = *reached;
    *reached = spare;
    note_first_bytes(matcher);
    return true;
}
