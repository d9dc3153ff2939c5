#include "machine/advice.h"

#include "base/error.h"
#include "base/json.h"
#include "base/units.h"
#include "platform/driver.h"
#include "platform/remedies.h"
#include "platform/video_memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void advice_add(json_t *advice, enum advice_level level, const char *format, ...) {
    char text[1280];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    json_array_append_new(advice, json_pack("{ss so}", "level",
                                            level == ADVICE_PROBLEM ? "problem" : "note", "text",
                                            report_text(text)));
}

static const char *text_of(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

static double number_of(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

static bool holds(const json_t *object, const char *key) {
    return json_is_true(json_object_get(object, key));
}

static bool has_usable_gpu(const json_t *gpus, bool discrete_only) {
    for (size_t i = 0; i < json_array_size(gpus); i++) {
        const json_t *gpu = json_array_get(gpus, i);
        if (!text_of(gpu, "refusal") && !(discrete_only && holds(gpu, "integrated"))) return true;
    }
    return false;
}

static void advise_on_gpu(json_t *advice, const json_t *gpu, bool has_discrete) {
    const char *id = text_of(gpu, "id"), *refusal = text_of(gpu, "refusal");
    double total = number_of(gpu, "total_bytes"), used = total - number_of(gpu, "free_bytes");
    if (holds(gpu, "integrated") && has_discrete)
        advice_add(advice, ADVICE_NOTE,
                   "%s is the processor's own GPU, and is passed over. If the runtime crashes, "
                   "hide it with %s or turn it off in the firmware.",
                   id, video_memory_habits().hiding_variable);
    else if (refusal)
        advice_add(advice, ADVICE_PROBLEM, "%s cannot be used: %s.", id, refusal);
    else if (!holds(gpu, "integrated") && used > total / 8)
        advice_add(advice, ADVICE_NOTE,
                   "Other programs hold %s of %s. Closing them leaves room for more experts.",
                   format_size((uint64_t)used).text, id);
}

/* Of a card that a run could use. */
static void advise_on_memory(json_t *advice, const json_t *gpu, const json_t *system) {
    const double notable_bytes = 2.0 * (1 << 30);
    double carve_out = number_of(gpu, "carve_out_bytes"), carved = number_of(gpu, "carved_bytes");
    if (carve_out - carved > notable_bytes)
        advice_add(advice, ADVICE_NOTE,
                   "The firmware sets %s aside for %s, and HIP takes the host's RAM instead. Make "
                   "that carve-out small, and more experts fit.",
                   format_size(carve_out).text, text_of(gpu, "id"));
    double own = holds(gpu, "integrated") ? carved : number_of(gpu, "free_bytes");
    double missing =
        own + number_of(system, "available_ram_bytes") - number_of(system, "commit_left_bytes");
    if (json_is_integer(json_object_get(system, "commit_left_bytes")) && missing > notable_bytes)
        advice_add(advice, ADVICE_NOTE,
                   "RAM and the page file must be able to hold what is on %s too. A page file that "
                   "may grow by %s more leaves room for more experts.",
                   text_of(gpu, "id"), format_size(missing).text);
}

static void advise_on_card(json_t *advice, const json_t *card, double numa_nodes) {
    const char *address = text_of(card, "address");
    const char *driver = text_of(json_object_get(card, "driver"), "name");
    const char *wanted = driver_wanted(
        strcmp(text_of(card, "vendor"), "AMD") == 0 ? PCI_VENDOR_AMD : PCI_VENDOR_NVIDIA);
    if (wanted && (!driver || strcmp(driver, wanted) != 0))
        advice_add(advice, ADVICE_NOTE, "The card at %s is driven by %s, and needs %s.", address,
                   driver ? driver : "nothing", wanted);

    const json_t *pcie = json_object_get(card, "pcie");
    const json_t *best = json_object_get(pcie, "card"), *slot = json_object_get(pcie, "slot");
    double could = number_of(best, "gt_per_s") * number_of(best, "lanes");
    double can = number_of(slot, "gt_per_s") * number_of(slot, "lanes");
    if (can < could)
        advice_add(advice, ADVICE_NOTE,
                   "The slot gives the card at %s %.0f%% of the PCIe speed that it could use. "
                   "Experts cross that link, so try the slot nearest the processor.",
                   address, 100 * can / could);
    if (numa_nodes > 1 && json_is_null(json_object_get(card, "numa_node")))
        advice_add(advice, ADVICE_NOTE,
                   "The firmware does not say which NUMA node the card at %s is near. %s", address,
                   remedies.unknown_node);
}

static void advise_on_environment(json_t *advice, const json_t *environment) {
    static const struct {
        const char *name, *value, *effect; /* NULL is any value */
    } settings[] = {
        {"HSA_OVERRIDE_GFX_VERSION", NULL,
         "makes a card pass for another. Unset it, and build for the card itself"},
        {"HSA_ENABLE_SDMA", "0", "makes copies of experts compete with the kernels"},
        {"GPU_MAX_HW_QUEUES", "1", "keeps copies of experts from overlapping the kernels"},
        {"HSA_USERPTR_FOR_PAGED_MEM", "0", "takes pinned memory from GTT, of which there is less"},
        {"HIP_LAUNCH_BLOCKING", "1", "waits for every kernel"},
        {"CUDA_LAUNCH_BLOCKING", "1", "waits for every kernel"},
    };
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        const char *value = text_of(environment, settings[i].name);
        if (value && (!settings[i].value || strcmp(value, settings[i].value) == 0))
            advice_add(advice, ADVICE_NOTE, "%s=%.40s %s.", settings[i].name, value,
                       settings[i].effect);
    }
}

json_t *advice_for(const json_t *inventory) {
    json_t *advice = json_array();
    const json_t *gpus = json_object_get(inventory, "gpus"), *item;
    const json_t *system = json_object_get(inventory, "system");
    bool has_gpu = has_usable_gpu(gpus, false), has_discrete = has_usable_gpu(gpus, true);
    size_t i;

    const char *unreachable = text_of(inventory, "unreachable");
    if (unreachable)
        advice_add(advice, has_discrete ? ADVICE_NOTE : ADVICE_PROBLEM, "%s.", unreachable);
    else if (json_array_size(gpus) == 0)
        advice_add(advice, ADVICE_NOTE, "No GPU was found, so models run on the CPU.%s%s",
                   remedies.unseen_card ? " " : "",
                   remedies.unseen_card ? remedies.unseen_card : "");
    json_array_foreach(json_object_get(inventory, "nodes"), i, item) {
        if (!holds(item, "usable"))
            advice_add(advice, has_gpu ? ADVICE_NOTE : ADVICE_PROBLEM,
                       "This user may not open %s. Run `sudo usermod -aG render,video $USER` and "
                       "log in again.",
                       text_of(item, "path"));
    }
    json_array_foreach(gpus, i, item) {
        advise_on_gpu(advice, item, has_discrete);
        if (!text_of(item, "refusal") && !(has_discrete && holds(item, "integrated")))
            advise_on_memory(advice, item, system);
    }
    json_array_foreach(json_object_get(inventory, "cards"), i, item)
        advise_on_card(advice, item, number_of(system, "numa_nodes"));
    advise_on_environment(advice, json_object_get(inventory, "environment"));

    double available = number_of(system, "available_ram_bytes");
    if (available < number_of(system, "ram_bytes") / 2)
        advice_add(advice, ADVICE_NOTE, "Only %s of RAM is available to this process. %s",
                   format_size((uint64_t)available).text, remedies.little_ram);
    return advice;
}
