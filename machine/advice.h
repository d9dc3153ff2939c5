/* Advice for `doctor`: a JSON array of {"level": "problem" or "note", "text": ...}. */
#pragma once

#include <jansson.h>

/* A problem keeps a card from being used, or makes answers wrong. */
enum advice_level { ADVICE_NOTE, ADVICE_PROBLEM };

__attribute__((format(printf, 3, 4))) void advice_add(json_t *advice, enum advice_level level,
                                                      const char *format, ...);

/* What follows from an inventory (inventory.h). A new reference. */
json_t *advice_for(const json_t *inventory);
