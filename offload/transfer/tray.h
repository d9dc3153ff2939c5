/* VRAM outside the slots for the card's share of a split expert: the tail of each of its parts. It
 * is laid out as a slot is, so that an upload of that expert can start from it. */
#pragma once

#include "offload/cache/catalog.h"
#include "offload/transfer/lane.h"

struct tray {
    char *memory; /* NULL while it holds nothing */
    uint32_t key;
    uint64_t heads[DS4P_MAX_PARTS]; /* the first bytes of each part, which it lacks */
    uint64_t ticket;                /* of the copy that fills it */
};

/* To fill it from the expert's slot in RAM. */
struct span_list tray_filling(const struct tray *tray, const struct image *image, uint32_t parts,
                              const char *ram_slot);

/* To fill a slot in VRAM from it, and with the heads from RAM. */
struct span_list tray_completing(const struct tray *tray, const struct image *image, uint32_t parts,
                                 const char *ram_slot, char *vram_slot);
