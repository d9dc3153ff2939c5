/* The cards and the RAM that a plan is made for: this machine's, or those of one described. */
#pragma once

#include "ds4pager/engine.h"
#include "machine/cards.h"

struct hardware {
    ds4p_device_info cards[MAX_CARDS]; /* the first counts the others */
    uint64_t available_ram;
};

struct hardware hardware_of(const ds4p_device *device);

/* `machine` has been through struct_import(). */
ds4p_status hardware_described(const ds4p_machine *machine, struct hardware *hardware,
                               ds4p_error *error);

/* The VRAM that opening a card took: all that was in use by then, up to what a driver's context can
 * plausibly be. */
uint64_t card_context_bytes(const ds4p_device_info *card);

/* What was free before we opened it. */
uint64_t card_usable_bytes(const ds4p_device_info *card);
