#include "runtime/hardware.h"

#include "base/bounds.h"
#include "base/error.h"

/* The driver's context, made when the card is opened. */
enum { USUAL_CONTEXT_BYTES = 512 << 20, MOST_CONTEXT_BYTES = 768 << 20 };

struct hardware hardware_of(const ds4p_device *device) {
    struct hardware hardware = {{*ds4p_device_describe(device)}, ds4p_available_ram()};
    for (uint32_t i = 0; i < hardware.cards[0].helper_count; i++)
        hardware.cards[i + 1] = *ds4p_device_describe(ds4p_device_helper(device, i));
    return hardware;
}

static ds4p_device_info described_card(const char *id, uint64_t total_bytes, uint64_t free_bytes) {
    return (ds4p_device_info){.id = id,
                              .total_bytes = total_bytes,
                              .free_bytes = less(free_bytes, USUAL_CONTEXT_BYTES),
                              .is_gpu = true};
}

ds4p_status hardware_described(const ds4p_machine *machine, struct hardware *hardware,
                               ds4p_error *error) {
    static const char *const ids[DS4P_MAX_HELPERS] = {"card 2", "card 3", "card 4", "card 5",
                                                      "card 6", "card 7", "card 8"};
    if (machine->helper_count > DS4P_MAX_HELPERS ||
        (machine->helper_count &&
         (!machine->helper_vram_bytes || !machine->helper_free_vram_bytes)))
        return fail(error, DS4P_INVALID,
                    "a machine can have up to %d helpers, and needs both sizes for each.",
                    DS4P_MAX_HELPERS);
    *hardware = (struct hardware){
        {described_card("the card described", machine->vram_bytes, machine->free_vram_bytes)},
        machine->available_ram_bytes};
    hardware->cards[0].helper_count = machine->helper_count;
    for (uint32_t i = 0; i < machine->helper_count; i++)
        hardware->cards[i + 1] = described_card(ids[i], machine->helper_vram_bytes[i],
                                                machine->helper_free_vram_bytes[i]);
    return DS4P_OK;
}

uint64_t card_context_bytes(const ds4p_device_info *card) {
    if (card->shares_host_memory) return 0;
    return smaller(less(card->total_bytes, card->free_bytes), MOST_CONTEXT_BYTES);
}

uint64_t card_usable_bytes(const ds4p_device_info *card) {
    return card->free_bytes + card_context_bytes(card);
}
