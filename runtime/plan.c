#include "runtime/plan.h"

#include "base/bounds.h"
#include "base/error.h"
#include "base/units.h"
#include "offload/engine_side.h"
#include "runtime/buffers.h"
#include "runtime/network/weights.h"
#include "runtime/sequence/prompt_cache.h"
#include "runtime/stagger.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

enum {
    DEFAULT_CONTEXT = 8192,
    LARGEST_CONTEXT = 1 << 24,
    LARGEST_BATCH = 1 << 14,
    /* Each chunk of a prompt costs a pass over the experts. */
    GPU_BATCH = 8192,
    CPU_BATCH = 512,
    /* Scratch that is not borrowed displaces experts, so by default it gets no more than this part
     * of the budget. */
    SCRATCH_SHARE = 20,
    /* A RAM tier that only passes experts from the disk to the device, in tokens' worth. */
    STAGING_DEPTH = 8,
};

/* What a GPU driver adds to our allocations: kernel code, streams, and rounding up to pages. */
#define DRIVER_BYTES (64 * MIB)
/* A card keeps page tables for the RAM that is pinned: 8 bytes for each 4 KiB. */
enum { PINNED_PER_TABLE_BYTE = 512 };

struct planner {
    ds4p_layout layout;
    struct drafter_share share;
    struct network *network;
    const ds4p_device_info *device; /* the main card, which its helpers follow */
    const ds4p_engine_options *options;
    uint64_t available_ram;
    uint64_t commit_bytes;  /* to which default budgets keep, together; or 0 */
    uint64_t cache_bytes;   /* of the RAM, what default budgets leave for the prompt cache */
    ds4p_pager_plan limits; /* of which the least and full figures count */
    ds4p_engine_plan plan;
    bool staggers;
};

/* Rounded up, so that a budget of the size shown is enough. */
static struct label enough(uint64_t bytes) {
    return make_label("%lluM", (unsigned long long)((bytes + MIB - 1) / MIB));
}

static uint64_t spare_of(const struct planner *planner, uint64_t available) {
    uint64_t spare = available - smaller(larger(6 * GIB, available / 100 * 15), available / 2);
    /* Every token needs experts, and the cache may never fill. */
    return spare - smaller(planner->cache_bytes, spare / 4 * 3);
}

static uint64_t spare_ram(const struct planner *planner) {
    return spare_of(planner, planner->available_ram);
}

static uint64_t staging_bytes(const struct planner *planner) {
    return smaller(planner->limits.ram.least_bytes * STAGING_DEPTH, planner->limits.ram.full_bytes);
}

static uint64_t driver_bytes(const struct planner *planner, const ds4p_device_info *device) {
    if (device->shares_host_memory) return device->is_gpu ? DRIVER_BYTES : 0;
    uint64_t ram = planner->options->ram_bytes ? planner->options->ram_bytes : spare_ram(planner);
    return DRIVER_BYTES + card_context_bytes(device) +
           smaller(ram, planner->limits.ram.bytes) / PINNED_PER_TABLE_BYTE;
}

static uint64_t planned_for(const ds4p_engine_plan *plan, uint32_t card) {
    return card ? plan->helpers[card - 1].vram_bytes : plan->vram_bytes;
}

/* What the cards planned so far take of a device, which may be named more than once. */
static uint64_t planned_bytes(const struct planner *planner, const ds4p_device_info *device) {
    uint64_t bytes = 0;
    for (uint32_t card = 0; card <= planner->plan.helper_count; card++)
        if (strcmp(planner->device[card].id, device->id) == 0)
            bytes += planned_for(&planner->plan, card);
    return bytes;
}

static uint64_t planned_vram_bytes(const ds4p_engine_plan *plan) {
    uint64_t bytes = 0;
    for (uint32_t card = 0; card <= plan->helper_count; card++) bytes += planned_for(plan, card);
    return bytes;
}

/* A desktop's share of the card grows as windows open. */
static uint64_t desktop_bytes(uint64_t vram) {
    return smaller(vram / 24, GIB);
}

/* An integrated card has this much before it takes any of the host's RAM. */
static uint64_t carved_room(const ds4p_device_info *device) {
    return device->carved_bytes - desktop_bytes(device->carved_bytes);
}

static bool is_named_before(const struct planner *planner, uint32_t card) {
    for (uint32_t other = 0; other < card; other++)
        if (strcmp(planner->device[other].id, planner->device[card].id) == 0) return true;
    return false;
}

static uint64_t planned_host_bytes(const struct planner *planner) {
    uint64_t bytes = 0;
    for (uint32_t card = 0; card <= planner->plan.helper_count; card++) {
        const ds4p_device_info *device = &planner->device[card];
        if (device->shares_host_memory && !is_named_before(planner, card))
            bytes += less(planned_bytes(planner, device), carved_room(device));
    }
    return bytes;
}

static uint64_t room_on(const struct planner *planner, const ds4p_device_info *device) {
    return less(card_usable_bytes(device), planned_bytes(planner, device));
}

static uint64_t spare_commit(const struct planner *planner) {
    if (!planner->commit_bytes) return UINT64_MAX;
    return less(spare_of(planner, planner->commit_bytes), planned_vram_bytes(&planner->plan));
}

/* How much of the RAM tier every card can have pinned. */
static uint64_t pinnable_ram(const struct planner *planner) {
    uint64_t bytes = UINT64_MAX;
    for (uint32_t card = 0; card <= planner->plan.helper_count; card++) {
        const ds4p_device_info *device = &planner->device[card];
        uint64_t drawn = device->shares_host_memory
                             ? less(planned_bytes(planner, device), device->carved_bytes)
                             : 0;
        if (device->pinnable_bytes)
            bytes = smaller(bytes, less(device_pin_allowance(device->pinnable_bytes),
                                        drawn + planner->share.ram_bytes));
        if (device->shares_host_memory && device->budget_bytes)
            bytes = smaller(bytes, room_on(planner, device));
    }
    return bytes;
}

static uint64_t default_vram(const struct planner *planner, const ds4p_device_info *device) {
    uint64_t ram =
        planner->options->ram_bytes ? planner->options->ram_bytes : staging_bytes(planner);
    uint64_t free = less(room_on(planner, device), desktop_bytes(device->total_bytes));
    uint64_t promised = less(spare_commit(planner), ram);
    if (!device->shares_host_memory) return smaller(free, promised);
    /* Pinned RAM counts against an integrated card's budget. */
    if (device->budget_bytes) free = less(free, staging_bytes(planner));
    uint64_t shared = less(spare_ram(planner), planned_host_bytes(planner) + ram) +
                      less(carved_room(device), planned_bytes(planner, device));
    return smaller(device->is_gpu ? smaller(free, shared) : shared, promised);
}

static uint64_t default_ram(const struct planner *planner) {
    const ds4p_engine_plan *plan = &planner->plan;
    uint64_t spare =
        smaller(less(spare_ram(planner), planned_host_bytes(planner)), spare_commit(planner));
    /* RAM that is not pinned beats the disk, but is a fallback. The weights pass through some too.
     */
    if (planner->options->strict)
        spare = smaller(spare, device_pin_allowance(pinnable_ram(planner)));
    bool all_in_vram =
        plan->vram_slot_bytes >= planner->limits.vram.full_bytes && !plan->borrowed_bytes;
    return all_in_vram && !planner->options->ram_slots ? smaller(spare, staging_bytes(planner))
                                                       : spare;
}

static uint64_t fixed_bytes(const ds4p_engine_plan *plan) {
    return plan->weight_bytes + plan->state_bytes + plan->scratch_bytes + plan->driver_bytes +
           plan->draft_model_vram_bytes;
}

struct workspace plan_workspace(const ds4p_engine_plan *plan, const ds4p_engine_options *options,
                                uint32_t batch) {
    return (struct workspace){.context = plan->context,
                              .batch = batch,
                              .no_rounding = options->no_rounding,
                              .drafts = plan->drafter != DS4P_DRAFTER_NONE};
}

/* With scratch of its own for so many tokens. */
static void measure(struct planner *planner, uint32_t batch) {
    ds4p_engine_plan *plan = &planner->plan;
    struct buffers buffers = {0};
    buffers_measure(&buffers, planner->network, plan_workspace(plan, planner->options, batch));
    plan->state_bytes = buffers.workspace.state.arena.used;
    plan->scratch_bytes = buffers.workspace.scratch.used;
    if (planner->staggers)
        plan->scratch_bytes += stagger_scratch_bytes(
            planner->network, plan_workspace(plan, planner->options, batch), planner->device);
}

static bool fits(const struct planner *planner) {
    return fixed_bytes(&planner->plan) + planner->limits.vram.least_bytes <=
           planner->plan.vram_budget;
}

/* Plans for prompts to borrow the batch's scratch, if that leaves decoding more slots and the slots
 * can lend it. */
static ds4p_status try_borrowing(struct planner *planner, ds4p_error *error) {
    ds4p_engine_plan *plan = &planner->plan;
    ds4p_engine_plan owning = *plan;
    bool holds_all = fixed_bytes(plan) + planner->limits.vram.full_bytes <= plan->vram_budget;
    bool all_wanted = planner->limits.vram.bytes == planner->limits.vram.full_bytes;
    if (plan->batch <= OWN_BATCH || (holds_all && all_wanted)) return DS4P_OK;
    measure(planner, OWN_BATCH);
    uint64_t limit = 0;
    if (fits(planner)) {
        ds4p_pager_options options = plan_pager_options(plan, planner->options);
        options.ram_bytes = UINT64_MAX;
        TRY(pager_plan_loan(&planner->layout, &options, &limit, error));
    }
    if (owning.scratch_bytes <= limit)
        plan->borrowed_bytes = owning.scratch_bytes;
    else
        *plan = owning;
    return DS4P_OK;
}

static ds4p_status choose_batch(struct planner *planner, ds4p_error *error) {
    ds4p_engine_plan *plan = &planner->plan;
    uint32_t asked = planner->options->batch;
    uint32_t largest = planner->device->is_gpu ? GPU_BATCH : CPU_BATCH;
    for (plan->batch = smaller(asked ? asked : largest, plan->context);; plan->batch /= 2) {
        measure(planner, plan->batch);
        TRY(try_borrowing(planner, error));
        bool modest = plan->scratch_bytes <= plan->vram_budget / SCRATCH_SHARE && fits(planner);
        if (asked || plan->borrowed_bytes || modest || plan->batch <= OWN_BATCH) return DS4P_OK;
    }
}

static bool would_fit(const struct planner *planner, uint32_t context, uint32_t batch) {
    struct planner trial = *planner;
    trial.plan.context = context;
    measure(&trial, smaller(batch, context));
    return fits(&trial);
}

/* Names only what would be enough. */
static struct label advise_on_vram(const struct planner *planner, uint64_t needed) {
    const ds4p_engine_plan *plan = &planner->plan;
    const ds4p_device_info *device = planner->device;
    /* A card that is described by a budget alone grows with it. */
    bool is_described = plan->vram_budget == device->total_bytes;
    struct label more =
        needed <= card_usable_bytes(device) || is_described
            ? make_label("Give --vram %s or more", enough(needed).text)
        : needed > device->total_bytes ? make_label("Use a smaller model or more memory")
        : planner->options->vram_bytes
            ? make_label("Close other programs and give --vram %s", enough(needed).text)
            : make_label("Close other programs that use the device");
    const char *lower = would_fit(planner, plan->context, smaller(plan->batch, OWN_BATCH))
                            ? ", or lower --batch"
                        : would_fit(planner, 1, 1) ? ", or lower --ctx"
                                                   : "";
    return make_label("%s%s", more.text, lower);
}

static ds4p_status refuse_vram(const struct planner *planner, ds4p_error *error) {
    const ds4p_engine_plan *plan = &planner->plan;
    const ds4p_tier_plan *slots = &planner->limits.vram;
    uint64_t needed = fixed_bytes(plan) + slots->least_bytes;
    bool given = planner->options->vram_bytes != 0;
    bool is_gpu = planner->device->is_gpu;
    const char *budget = given    ? is_gpu ? "the VRAM budget" : "the budget for working memory"
                         : is_gpu ? "the free VRAM, less a reserve,"
                                  : "the available RAM, less a reserve,";
    return fail(error, DS4P_NO_MEMORY,
                "%s is %s, but this model needs at least %s on %s: %s of weights, %s for a context "
                "of %u token%s, %s of scratch and for the driver, and %s for %u expert%s. %s.",
                budget, format_size(plan->vram_budget).text, format_size(needed).text,
                planner->device->id,
                format_size(plan->weight_bytes + plan->draft_model_vram_bytes).text,
                format_size(plan->state_bytes).text, plan->context, plural(plan->context),
                format_size(plan->scratch_bytes + plan->driver_bytes).text,
                format_size(slots->least_bytes).text, slots->least_slots,
                plural(slots->least_slots), advise_on_vram(planner, needed).text);
}

/* The pager's plan for the tier budgets. An unset one is unlimited. */
static ds4p_status plan_tiers(const struct planner *planner, uint64_t vram, uint64_t ram,
                              ds4p_pager_plan *tiers, ds4p_error *error) {
    ds4p_pager_options options = {.size = sizeof options,
                                  .vram_bytes = vram ? vram : UINT64_MAX,
                                  .ram_bytes = ram ? ram : UINT64_MAX,
                                  .vram_slots = planner->options->vram_slots,
                                  .ram_slots = planner->options->ram_slots,
                                  .policy = planner->options->policy};
    *tiers = (ds4p_pager_plan){.size = sizeof *tiers};
    return ds4p_pager_make_plan(&planner->layout, &options, tiers, error);
}

static ds4p_status refuse_slots(uint32_t slots, uint64_t bytes, const ds4p_device_info *device,
                                uint32_t room, ds4p_error *error) {
    return fail(error, DS4P_NO_MEMORY,
                "--vram-slots %u takes %s, but %s has room for %u slot%s. Ask for fewer.", slots,
                format_size(bytes).text, device->id, room, plural(room));
}

static ds4p_status check_room(uint64_t bytes, const ds4p_device_info *device, uint64_t room,
                              ds4p_error *error) {
    if (bytes <= room) return DS4P_OK;
    return fail(error, DS4P_NO_MEMORY,
                "the plan takes %s on %s, which has %s free. Lower --vram, or leave it out to use "
                "what is free.",
                format_size(bytes).text, device->id, format_size(room).text);
}

static ds4p_status plan_vram(struct planner *planner, ds4p_error *error) {
    ds4p_engine_plan *plan = &planner->plan;
    const ds4p_engine_options *options = planner->options;
    plan->vram_budget =
        options->vram_bytes ? options->vram_bytes : default_vram(planner, planner->device);
    plan->weight_bytes = weights_bytes(planner->network);
    plan->driver_bytes = driver_bytes(planner, planner->device);
    TRY(choose_batch(planner, error));
    if (!fits(planner)) return refuse_vram(planner, error);

    ds4p_pager_plan tiers;
    TRY(plan_tiers(planner, plan->vram_budget - fixed_bytes(plan), 0, &tiers, error));
    plan->vram_slots = tiers.vram.slots;
    plan->vram_slot_bytes = tiers.vram.bytes;
    plan->vram_bytes = fixed_bytes(plan) + tiers.vram.bytes;
    if (options->vram_slots && !options->vram_bytes &&
        tiers.vram.slots < planner->limits.vram.slots)
        return refuse_slots(options->vram_slots, planner->limits.vram.bytes, planner->device,
                            tiers.vram.slots, error);
    return check_room(plan->vram_bytes, planner->device, card_usable_bytes(planner->device), error);
}

static uint64_t helper_fixed_bytes(const ds4p_helper_plan *helper) {
    return helper->weight_bytes + helper->scratch_bytes + helper->driver_bytes;
}

/* Plans the next one. */
static ds4p_status plan_helper(struct planner *planner, ds4p_error *error) {
    ds4p_engine_plan *plan = &planner->plan;
    const ds4p_engine_options *options = planner->options;
    uint32_t index = plan->helper_count;
    const ds4p_device_info *device = &planner->device[index + 1];
    uint64_t given = options->helper_vram_bytes ? options->helper_vram_bytes[index] : 0;
    uint64_t room = room_on(planner, device);
    ds4p_helper_plan *helper = &plan->helpers[index];
    helper->vram_budget = given ? given : default_vram(planner, device);
    helper->driver_bytes = driver_bytes(planner, device);
    helper_card_measure(planner->network, helper);
    plan->helper_count++;
    uint64_t needed = helper_fixed_bytes(helper) + planner->limits.vram.least_bytes;
    if (helper->vram_budget < needed)
        return fail(error, DS4P_NO_MEMORY,
                    "%s, a helper, has %s %s, but needs at least %s, for %u expert%s. %s, or leave "
                    "it out.",
                    device->id, given ? "a budget of" : "room for",
                    format_size(helper->vram_budget).text, format_size(needed).text,
                    planner->limits.vram.least_slots, plural(planner->limits.vram.least_slots),
                    given                            ? "Raise its --vram"
                    : planned_bytes(planner, device) ? "Give --vram a size for each device"
                                                     : "Close other programs that use it");

    struct helper_budget budgets[DS4P_MAX_HELPERS];
    plan_helper_budgets(plan, options, budgets);
    ds4p_pager_options paging = plan_pager_options(plan, options);
    paging.ram_bytes = UINT64_MAX;
    ds4p_tier_plan slots, wanted;
    TRY(pager_plan_helper(&planner->layout, &paging, budgets, index + 1, &slots, error));
    if (budgets[index].slots && !given) {
        budgets[index].bytes = UINT64_MAX;
        TRY(pager_plan_helper(&planner->layout, &paging, budgets, index + 1, &wanted, error));
        if (slots.slots < wanted.slots)
            return refuse_slots(budgets[index].slots, wanted.bytes, device, slots.slots, error);
    }
    helper->vram_slots = slots.slots;
    helper->vram_slot_bytes = slots.bytes;
    helper->vram_bytes = helper_fixed_bytes(helper) + slots.bytes;
    return check_room(helper->vram_bytes, device, room, error);
}

static const char *advise_on_ram(const struct planner *planner) {
    uint64_t least = planner->limits.ram.least_bytes, host = planned_host_bytes(planner);
    if (planner->options->ram_bytes && host + least <= planner->available_ram)
        return "Lower --ram, or leave it out to use what is available";
    if (planner->options->vram_bytes && host)
        return "Lower --vram, or leave it out to use what is available";
    return "Close other programs, or use a smaller model or more memory";
}

static ds4p_status plan_ram(struct planner *planner, ds4p_error *error) {
    ds4p_engine_plan *plan = &planner->plan;
    const ds4p_engine_options *options = planner->options;
    const ds4p_tier_plan *limits = &planner->limits.ram;
    plan->ram_budget = options->ram_bytes ? less(options->ram_bytes, plan->draft_model_ram_bytes)
                                          : larger(default_ram(planner), limits->least_bytes);
    if (plan->ram_budget < limits->least_bytes)
        return fail(error, DS4P_NO_MEMORY,
                    "the RAM budget is %s, but this model needs at least %s, for %u expert%s. Give "
                    "--ram %s or more.",
                    format_size(plan->ram_budget).text, format_size(limits->least_bytes).text,
                    limits->least_slots, plural(limits->least_slots),
                    enough(limits->least_bytes).text);

    ds4p_pager_plan tiers;
    TRY(plan_tiers(planner, 0, plan->ram_budget, &tiers, error));
    plan->ram_slots = tiers.ram.slots;
    plan->ram_slot_bytes = tiers.ram.bytes;
    if (options->ram_slots && !options->ram_bytes && tiers.ram.slots < limits->slots)
        return fail(error, DS4P_NO_MEMORY,
                    "--ram-slots %u takes %s, but there is room for %u slot%s. Ask for fewer.",
                    options->ram_slots, format_size(limits->bytes).text, tiers.ram.slots,
                    plural(tiers.ram.slots));
    plan->host_vram_bytes = planned_host_bytes(planner);
    plan->unpinned_bytes = less(tiers.ram.bytes, pinnable_ram(planner));
    uint64_t host = tiers.ram.bytes + plan->host_vram_bytes;
    if (host > planner->available_ram)
        return fail(error, DS4P_NO_MEMORY, "the plan takes %s of RAM, but %s is available. %s.",
                    format_size(host).text, format_size(planner->available_ram).text,
                    advise_on_ram(planner));
    return DS4P_OK;
}

uint32_t plan_context(uint32_t trained_context, const ds4p_engine_options *options) {
    return options->context ? options->context : smaller(DEFAULT_CONTEXT, trained_context);
}

static ds4p_status plan_all(struct planner *planner, ds4p_error *error) {
    planner->plan = (ds4p_engine_plan){
        .size = sizeof planner->plan,
        .context = plan_context(planner->network->trained_context, planner->options),
        .draft_model_vram_bytes = planner->share.vram_bytes,
        .draft_model_ram_bytes = planner->share.ram_bytes,
        .drafter = planner->share.drafter,
        .draft_model_cache_bytes = planner->share.cache_bytes};
    /* Staggering gives way to a plan that would be refused otherwise. */
    struct planner staggering = *planner;
    staggering.staggers = true;
    if (plan_vram(&staggering, NULL) == DS4P_OK)
        *planner = staggering;
    else
        TRY(plan_vram(planner, error));
    while (planner->plan.helper_count < planner->device->helper_count)
        TRY(plan_helper(planner, error));
    return plan_ram(planner, error);
}

/* The most that a head's state adds to a full prompt cache, whether of snapshots or of pages. */
static uint64_t head_cache_bytes(const struct planner *planner) {
    uint64_t budget = prompt_cache_budget(planner->options->cache_bytes);
    if (budget >= UNLIMITED_CACHE) return UNLIMITED_CACHE;
    struct buffers buffers = {0};
    buffers_measure(&buffers, planner->network,
                    (struct workspace){.context = PAGE_TOKENS,
                                       .batch = DECODE_MAX_TOKENS,
                                       .no_rounding = planner->options->no_rounding,
                                       .drafts = true});
    struct state_tally all = state_tally(&buffers.workspace.state),
                       own = buffers.workspace.state.of_model;
    double growth = fmax(ratio((double)all.rolling_bytes, (double)own.rolling_bytes),
                         ratio((double)all.growing_bytes, (double)own.growing_bytes));
    return (uint64_t)fmin((double)budget * fmax(growth - 1, 0), 0x1p62);
}

static ds4p_status plan_beside_cache(struct planner *planner, ds4p_error *error) {
    if (planner->share.drafter == DS4P_DRAFTER_HEAD)
        planner->share.cache_bytes = head_cache_bytes(planner);
    /* Only a cache that is asked for counts: a single prompt's snapshots fit in the reserve. */
    uint64_t asked_for = planner->options->cache_bytes;
    if (asked_for > 0 && asked_for < UNLIMITED_CACHE)
        planner->cache_bytes = asked_for + planner->share.cache_bytes;
    TRY(plan_tiers(planner, 0, 0, &planner->limits, error));
    if (planner->cache_bytes && plan_all(planner, NULL) == DS4P_OK) return DS4P_OK;
    /* The cache gives way to a model that would not run otherwise. */
    planner->cache_bytes = 0;
    return plan_all(planner, error);
}

static uint64_t committed_bytes(const ds4p_engine_plan *plan) {
    return planned_vram_bytes(plan) + plan->ram_slot_bytes;
}

/* The least that any card reports, or 0. */
static uint64_t commit_limit(const struct planner *planner) {
    uint64_t limit = 0;
    for (uint32_t card = 0; card <= planner->device->helper_count; card++) {
        uint64_t told = planner->device[card].commit_bytes;
        if (told && (!limit || told < limit)) limit = told;
    }
    return limit;
}

/* Some systems promise no more, of VRAM and RAM together, than RAM and the page file could hold. */
static ds4p_status plan_within_commit(struct planner *planner, ds4p_error *error) {
    TRY(plan_beside_cache(planner, error));
    uint64_t wanted = committed_bytes(&planner->plan), limit = commit_limit(planner);
    if (!limit) return DS4P_OK;
    planner->commit_bytes = larger(less(limit, planner->share.ram_bytes), 1);
    if (wanted <= spare_of(planner, planner->commit_bytes)) return DS4P_OK;
    if (plan_beside_cache(planner, NULL) != DS4P_OK ||
        committed_bytes(&planner->plan) > planner->commit_bytes)
        return fail(
            error, DS4P_NO_MEMORY,
            "the plan takes %s of VRAM and RAM, but the system will commit only %s. Enlarge "
            "the page file, close other programs, or lower --vram and --ram.",
            format_size(wanted).text, format_size(limit).text);
    planner->plan.withheld_bytes = less(wanted, committed_bytes(&planner->plan));
    return DS4P_OK;
}

ds4p_status plan_memory(const ds4p_model *model, const struct hardware *hardware,
                        const ds4p_engine_options *options, struct drafter_share share,
                        ds4p_engine_plan *plan, ds4p_error *error) {
    if (options->context > LARGEST_CONTEXT || options->batch > LARGEST_BATCH)
        return fail(error, DS4P_INVALID, "--ctx can be at most %d, and --batch at most %d.",
                    LARGEST_CONTEXT, LARGEST_BATCH);
    struct planner planner = {.layout = model_layout(model, share.drafter),
                              .share = share,
                              .device = hardware->cards,
                              .options = options,
                              .available_ram = less(hardware->available_ram, share.ram_bytes)};
    TRY(model_open_network(model, share.drafter, &planner.network, error));
    ds4p_status status = plan_within_commit(&planner, error);
    network_close(planner.network);
    if (status == DS4P_OK) *plan = planner.plan;
    return status;
}

ds4p_pager_options plan_pager_options(const ds4p_engine_plan *plan,
                                      const ds4p_engine_options *options) {
    return (ds4p_pager_options){.size = sizeof(ds4p_pager_options),
                                .vram_bytes = plan->vram_budget - fixed_bytes(plan),
                                .ram_bytes = plan->ram_budget,
                                .vram_slots = options->vram_slots,
                                .ram_slots = options->ram_slots,
                                .policy = options->policy,
                                .io = options->io,
                                .strict = options->strict,
                                .on_fallback = options->on_fallback,
                                .user = options->user};
}

void plan_helper_budgets(const ds4p_engine_plan *plan, const ds4p_engine_options *options,
                         struct helper_budget *budgets) {
    for (uint32_t i = 0; i < plan->helper_count; i++)
        budgets[i] = (struct helper_budget){
            plan->helpers[i].vram_budget - helper_fixed_bytes(&plan->helpers[i]),
            options->helper_vram_slots ? options->helper_vram_slots[i] : 0};
}
