/* All that an engine may ask of the pager beyond ds4pager/pager.h, whose conventions hold here too.
 * It is the only header of offload/ that runtime/ includes, and it includes none of the others. */
#pragma once

#include "base/disk_block.h"
#include "base/json.h"
#include "kernels/device.h"
#include "machine/cards.h"
#include "machine/fallbacks.h"

/* ---- Planning and opening ---- */

/* In bytes or in experts, as in ds4p_pager_options. */
struct helper_budget {
    uint64_t bytes;
    uint32_t slots;
};

/* What the last of `count` helper cards would allocate; touches no file or device. */
ds4p_status pager_plan_helper(const ds4p_layout *layout, const ds4p_pager_options *options,
                              const struct helper_budget *helpers, uint32_t count,
                              ds4p_tier_plan *plan, ds4p_error *error);

/* The most that pager_take_loan() could give; touches no file or device. */
ds4p_status pager_plan_loan(const ds4p_layout *layout, const ds4p_pager_options *options,
                            uint64_t *bytes, ds4p_error *error);

/* ds4p_pager_open(), with a budget for each of the device's helpers. NULL leaves them out. It has a
 * live page only if it `is_published`. */
ds4p_status pager_open_for_engine(ds4p_device *device, const ds4p_layout *layout,
                                  const ds4p_pager_options *options,
                                  const struct helper_budget *helpers, bool is_published,
                                  ds4p_pager **pager, ds4p_error *error);

bool pager_reads_by_uring(const ds4p_pager *pager);

/* ---- Choosing who computes a miss ---- */

struct standing {
    ds4p_tier tier; /* where an expert is, or is on its way to */
    uint32_t card;  /* that holds it, or that it would be copied to */
    bool admitted;  /* the policy would copy it there even if the CPU computed it */
    bool staged;    /* it is in RAM that is not pinned for that card */
};

/* Speeds are as observed, and zero until they have been. */
struct link {
    double bytes_per_second;
    double backlog_seconds; /* that a new copy would wait */
    double staged_bytes_per_second;
};

struct conditions {
    struct link links[MAX_CARDS];
    double read_bytes_per_second;
};

/* Fetches nothing. `ids` are distinct, valid ids of the layer, and `any_card` is as the request's
 * will be. */
struct conditions pager_survey(ds4p_pager *pager, uint32_t layer, const uint32_t *ids,
                               uint32_t count, bool any_card, struct standing *standings);

/* ---- Leases in stages ----
 *
 * The stages of ds4p_pager_acquire(), so that an engine can put its own work first. Outside a sweep
 * the experts are placed as decoding's are, whatever phase they are counted under. */

/* While the engine has nothing to do: readies what a layer's survey and lease will need. */
void pager_get_ready(ds4p_pager *pager, uint32_t layer);

struct lease_terms {
    bool any_card;
    uint32_t drafted; /* the last so many experts are wanted only by drafts */
};

/* Starts no transfer. */
ds4p_status pager_pin(ds4p_pager *pager, const ds4p_request *request, struct lease_terms terms,
                      ds4p_lease **lease, ds4p_error *error);

/* Hands out, without waiting, those asked for `on_host` that are in RAM. Returns how many. */
uint32_t lease_take_on_host(ds4p_lease *lease, const ds4p_expert *const **experts);

/* Starts the transfers. Call it before ds4p_lease_next(). */
void lease_fetch(ds4p_lease *lease);

/* Sleeps until ds4p_lease_next() would not. */
void lease_await(ds4p_lease *lease);

/* Outside a sweep, once for each layer of a pass: tells the policy what its tokens chose, as
 * [tokens][top_k]. */
void lease_teach(ds4p_lease *lease, uint32_t layer, const uint32_t *chosen, uint32_t tokens);

/* As ds4p_lease_release(), with no fence: the kernels that used it must have ended. */
void lease_release_finished(ds4p_lease *lease);

/* ---- Layers that need no paging ---- */

typedef void resident_visitor(void *user, uint32_t id, const void *const *parts);

/* Zero, unless the main card has room for every expert of the layer's size, and all of the layer's
 * have arrived there. Two calls that give the same stamp show that none has left its slot between
 * them. This pins nothing. If the stamp is not zero, a `visit` is told where each expert lies. */
uint64_t pager_resident_stamp(ds4p_pager *pager, uint32_t layer, resident_visitor *visit,
                              void *user);

/* ---- Drafts ----
 *
 * The rows of a pass after its first may be drafts. Until one is kept, it is not counted or traced,
 * and the policy learns nothing from it. */

/* Before lease_teach(), for each layer: what the drafts from `first` on chose, as [drafts][top_k].
 */
void pager_hold_drafts(ds4p_pager *pager, uint32_t layer, const uint32_t *chosen, uint32_t first,
                       uint32_t drafts);

/* After the pass, for each in turn. */
void pager_keep_draft(ds4p_pager *pager, uint32_t index);

/* ---- Splitting an expert ----
 *
 * The main card may have the tail of each part of one expert that is lent on the host. They go to
 * a tray: the caller's VRAM, which no queued kernel may be using. If the expert is admitted, its
 * slot is filled from there, and only the heads cross the bus again. */

static inline uint64_t pager_tray_bytes(uint64_t expert_bytes) {
    return expert_bytes + (2 * DS4P_MAX_PARTS + 2) * (uint64_t)DISK_BLOCK;
}

/* Before lease_fetch(). `heads` are the bytes of each part to leave out, and `parts` gets where
 * each would begin. */
ds4p_status lease_fill_tray(ds4p_lease *lease, const ds4p_expert *expert, const uint64_t *heads,
                            void *memory, const void **parts, ds4p_error *error);
device_fault lease_order_after_tray(ds4p_lease *lease, ds4p_stream stream);

/* ---- Leases that span cards ----
 *
 * With `any_card` each expert may be on any card; a public request brings all to the main one.
 * Work for a helper goes on that card's own stream, which ds4p_lease_next() orders after its
 * copies, and must be over before the lease is released.
 *
 * A helper that fails is dropped. What a lease had there, or on its way from there, is fetched
 * again from RAM or the disk, and handed out as any other expert is. */

/* As ds4p_pager_hint(), which this is unless `any_card`. */
ds4p_status pager_hint(ds4p_pager *pager, const ds4p_request *request, bool any_card,
                       ds4p_error *error);

/* The main card has none. */
struct stream *pager_helper_stream(const ds4p_pager *pager, uint32_t card);

bool pager_has_dropped(ds4p_pager *pager, uint32_t card);

/* Of an expert that was handed out in VRAM. */
uint32_t lease_card_of(const ds4p_lease *lease, const ds4p_expert *expert);

/* Waits for the copies that a lease has made a card's streams wait for. False if they had ended
 * already. A fault drops a helper; on the main card it is left for those streams to meet. */
bool pager_await_copies(ds4p_pager *pager, uint32_t card);

/* Tells how a helper's work on the experts handed out so far has ended: with a fault, or NULL.
 * False if its results are void, and the lease will hand those experts out again. */
bool lease_settle_helper(ds4p_lease *lease, uint32_t card, device_fault fault);

/* ---- Prompts ----
 *
 * A sweep is a prompt's way through the layers, once for each chunk. The background fill waits
 * until it is over. */

void pager_begin_sweep(ds4p_pager *pager);

/* Release every lease first. */
void pager_end_sweep(ds4p_pager *pager);

/* Lends adjacent slots of the main card as plain memory, evicting the coldest experts. One loan at
 * a time, during a sweep, with no lease open. Any stream may use the memory at once. */
ds4p_status pager_take_loan(ds4p_pager *pager, uint64_t bytes, void **memory, ds4p_error *error);

/* Ends the loan, if there is one. The work that used the memory must have finished. */
void pager_return_loan(ds4p_pager *pager);

/* How many experts of this layer's size the main card holds now. */
uint32_t pager_vram_capacity(ds4p_pager *pager, uint32_t layer);

/* Starts to read those of the experts that are on disk, in order, as far ahead as is useful. They
 * wait in RAM until they are acquired or their layer is left. NULL `ids` are 0 to count - 1. False
 * if it stopped before the last. */
bool pager_read_ahead(ds4p_pager *pager, uint32_t layer, const uint32_t *ids, uint32_t count);

/* A layer's routing in one chunk. */
struct chunk_routing {
    uint32_t layer;
    const uint32_t *ids; /* the distinct experts */
    uint32_t count;
    const uint32_t *chosen; /* [tokens][top_k] */
    uint32_t tokens;
    size_t later_tokens; /* in the prompt's other chunks */
};

/* Lets the end of the prompt decide which experts stay. Call it before they are released. */
void pager_seed(ds4p_pager *pager, const struct chunk_routing *routing);
void pager_leave_layer(ds4p_pager *pager, uint32_t layer);

/* ---- The system's budget for VRAM ---- */

/* Between passes. Where the system keeps a budget, frees slots of the main card until it is met,
 * takes them again when there is room, and tells of what spills even so. */
ds4p_status pager_heed_budget(ds4p_pager *pager, ds4p_error *error);

/* ---- Sleeping ---- */

/* Moves the cards' experts to RAM, as far as it has room, and frees their slots. Nothing may be on
 * lease, or be asked for until it wakes. */
ds4p_status pager_sleep(ds4p_pager *pager, ds4p_error *error);

/* The same experts return in the background. After a failure it sleeps on. */
ds4p_status pager_wake(ds4p_pager *pager, ds4p_error *error);

/* ---- Reports and traces ---- */

/* How experts are being moved, and the slower ways that have had to be taken. */
struct pager_modes {
    const char *io;
    bool direct_io, pinned;
    const struct fallbacks *fallbacks;
};

struct pager_modes pager_modes(const ds4p_pager *pager);

/* `report` gives a new reference to merge into every report of the pager's, from any thread. */
void pager_add_engine_report(ds4p_pager *pager, json_t *(*report)(void *engine), void *engine);

/* `model` names the trace in its header. */
ds4p_status pager_start_trace(ds4p_pager *pager, const char *path, const char *model,
                              ds4p_error *error);

/* Decoding is traced from its requests, but a prompt's do not tell its tokens apart. `chosen` is
 * [tokens][top_k], for each layer in turn. */
void pager_record_prompt(ds4p_pager *pager, uint32_t layer, const uint32_t *chosen,
                         uint32_t tokens);

/* Does nothing unless a trace was started. Tells of any failure to write it. */
ds4p_status pager_end_trace(ds4p_pager *pager, ds4p_error *error);
