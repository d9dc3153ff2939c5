/* Takes histories to the archive and back. */
#pragma once

#include "runtime/sequence/prompt_cache.h"

/* Queues it for the disk, unless there is no archive, or it is private or there already. `sequence`
 * is the one whose live history it is, and has a place; or NULL for one that is held. */
void history_archive(struct prompt_cache *cache, struct history *history, ds4p_sequence *sequence);

/* Whether that would do anything. */
bool history_is_unarchived(struct prompt_cache *cache, struct history *history);

/* The nearest that a sequence can be put to `position` of it, from below. */
uint32_t archived_reachable(const struct prompt_cache *cache, const struct archived *archived,
                            uint32_t position);

/* How many pages they begin alike with, to the bit. */
uint32_t archived_same_pages(const struct archived *archived, const struct history *history);

/* Makes the sequence, which has room, that reachable prefix. If a file fails it is some shorter
 * one, and `archived` is no more. */
ds4p_status history_load(struct prompt_cache *cache, ds4p_sequence *sequence,
                         const struct archived *archived, uint32_t length, ds4p_error *error);
