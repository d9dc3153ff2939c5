#include "offload/transfer/tray.h"

/* Whole blocks travel faster, and those that touch go as one span. */
static void add_blocks(struct span_list *list, char *to, const char *from, uint64_t begin,
                       uint64_t end) {
    if (begin == end) return;
    list->useful_bytes += end - begin;
    begin -= begin % DISK_BLOCK;
    end = block_ceiling(end);
    struct span *next = &list->spans[list->count];
    if (list->count && !next[-1].within_device &&
        (char *)next[-1].to + next[-1].bytes == to + begin) {
        next[-1].bytes += end - begin;
    } else {
        *next = (struct span){.to = to + begin, .from = from + begin, .bytes = end - begin};
        list->count++;
    }
}

struct span_list tray_filling(const struct tray *tray, const struct image *image, uint32_t parts,
                              const char *ram_slot) {
    struct span_list list = {.is_partial = true};
    for (uint32_t part = 0; part < parts; part++)
        add_blocks(&list, tray->memory, ram_slot, image->part_at[part] + tray->heads[part],
                   image->part_at[part] + image->ranges[part].bytes);
    return list;
}

struct span_list tray_completing(const struct tray *tray, const struct image *image, uint32_t parts,
                                 const char *ram_slot, char *vram_slot) {
    struct span_list list = {.spans = {{vram_slot + image->begin, tray->memory + image->begin,
                                        image->end - image->begin, true}},
                             .count = 1,
                             .is_partial = true};
    for (uint32_t part = 0; part < parts; part++)
        add_blocks(&list, vram_slot, ram_slot, image->part_at[part],
                   image->part_at[part] + tray->heads[part]);
    return list;
}
