#include "offload/counters/uses.h"

json_t *report_uses(const uint64_t *found) {
    json_int_t vram = (json_int_t)found[DS4P_TIER_VRAM];
    json_int_t ram = (json_int_t)found[DS4P_TIER_RAM];
    json_int_t disk = (json_int_t)found[DS4P_TIER_DISK];
    return json_pack("{sI sI sI sI}", "uses", vram + ram + disk, "vram_hits", vram, "ram_hits", ram,
                     "disk_reads", disk);
}

json_t *report_card_tally(const struct card_tally *tally) {
    return json_pack("{sI sI}", "hits", (json_int_t)tally->hits, "misses",
                     (json_int_t)tally->misses);
}
