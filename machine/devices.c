/* Chooses and opens a device, and explains a choice that passes over a card. */
#include "machine/devices.h"

#include "base/error.h"
#include "base/units.h"
#include "machine/topology.h"
#include "platform/driver.h"
#include "platform/hardware.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LISTED = 64, MAX_THREADS = 1024 };

struct ds4p_device {
    struct device *device;
    struct topology *topology;
    ds4p_device_info info;
    ds4p_error passed_over, portable; /* causes of fallbacks, where the status is set */
    char unused[320];
    ds4p_device *helpers[DS4P_MAX_HELPERS];
};

static const struct vendor {
    enum device_kind kind;
    uint32_t pci_id;
    const char *prefix, *name;
} vendors[] = {
    {DEVICE_HIP, PCI_VENDOR_AMD, "hip", "AMD"},
    {DEVICE_CUDA, PCI_VENDOR_NVIDIA, "cuda", "NVIDIA"},
};
enum { VENDORS = sizeof vendors / sizeof *vendors };

struct card {
    const struct vendor *vendor;
    const struct backend *backend;
    struct device_info info;
};

/* ---- The CPU ---- */

static void pin_worker(void *topology, uint32_t thread) {
    topology_pin_thread(topology, thread);
}

static uint32_t default_threads(const struct machine *machine, const struct topology *topology) {
    uint32_t cores = topology_cores(topology), quota = host_cpu_quota(machine->root);
    return cores < quota ? cores : quota;
}

static ds4p_status open_cpu(const struct machine *machine, ds4p_device *handle, ds4p_error *error) {
    const struct backend *backend;
    bool built;
    TRY(check_device(machine->load_backend(DEVICE_CPU, &backend, &built), error));
    handle->topology = topology_load("");
    if (!handle->info.threads) handle->info.threads = default_threads(machine, handle->topology);
    struct device_settings settings = {.threads = handle->info.threads, .user = handle->topology};
    /* With fewer threads than cores, every such process would crowd onto the same first few. */
    if (settings.threads == topology_cores(handle->topology)) settings.on_thread_start = pin_worker;
    return check_device(backend->open(0, &settings, &handle->device), error);
}

ds4p_status device_open_host(const ds4p_device *handle, struct device **host, ds4p_error *error) {
    struct device_settings settings = {.threads = handle->info.threads, .user = handle->topology};
    uint32_t cores = topology_cores(handle->topology);
    if (settings.threads == cores) {
        /* A worker that loses its core to a driver or disk thread holds up the whole layer. */
        settings.threads -= cores >= 12 ? 2 : cores >= 4;
        settings.on_thread_start = pin_worker;
    }
    return check_device(cpu_backend()->open(0, &settings, host), error);
}

/* ---- Cards ---- */

/* Failures in this part give a cause without an ending, since "auto" goes on and a name does not.
 */

/* Succeeds only if the vendor has a card for us. */
static ds4p_status load_vendor(const struct machine *machine, const struct vendor *vendor,
                               const struct backend **backend, uint32_t *count, ds4p_error *cause) {
    bool built = true;
    device_fault fault = machine->load_backend(vendor->kind, backend, &built);
    if (fault && !built)
        return fail(cause, DS4P_UNSUPPORTED, "this build has no backend for %s cards (%s)",
                    vendor->name, driver_remedy_for_no_backend(vendor->pci_id));
    if (!fault) fault = (*backend)->count(count);
    if (fault || !*count)
        return fail(cause, DS4P_DEVICE, "no %s card can be used (%s)", vendor->name,
                    fault ? fault : driver_explain_no_cards(machine->root, vendor->pci_id));
    return DS4P_OK;
}

static ds4p_status card_failed(const struct vendor *vendor, uint32_t index, device_fault fault,
                               ds4p_error *cause) {
    return fail(cause, DS4P_DEVICE, "%s:%u cannot be used (%s)", vendor->prefix, index, fault);
}

static ds4p_status open_card(const struct machine *machine, const struct vendor *vendor,
                             const struct backend *backend, uint32_t index, ds4p_device *handle,
                             ds4p_error *error) {
    struct device *device;
    device_fault fault = backend->open(index, &(struct device_settings){0}, &device);
    if (fault) return card_failed(vendor, index, fault, error);
    handle->device = device;
    handle->topology = topology_load(device->info.pci_address);
    if (!handle->info.threads) handle->info.threads = default_threads(machine, handle->topology);
    return DS4P_OK;
}

/* "hip" is short for "hip:0". */
static bool parse_card(const char *name, const struct vendor *vendor, uint32_t *index) {
    size_t length = strlen(vendor->prefix);
    if (strncmp(name, vendor->prefix, length) != 0) return false;
    *index = 0;
    if (!name[length]) return true;
    const char *number = name + length + 1;
    size_t digits = strspn(number, "0123456789");
    if (name[length] != ':' || !digits || digits > 9 || number[digits]) return false;
    *index = (uint32_t)strtoul(number, NULL, 10);
    return true;
}

static ds4p_status open_numbered(const struct machine *machine, const struct vendor *vendor,
                                 uint32_t index, ds4p_device *handle, ds4p_error *cause) {
    const struct backend *backend;
    uint32_t count;
    TRY(load_vendor(machine, vendor, &backend, &count, cause));
    if (index >= count)
        return fail(cause, DS4P_DEVICE, "there is no %s:%u: the last %s card is %s:%u",
                    vendor->prefix, index, vendor->name, vendor->prefix, count - 1);
    return open_card(machine, vendor, backend, index, handle, cause);
}

static ds4p_status open_named(const struct machine *machine, const char *name, ds4p_device *handle,
                              ds4p_error *error) {
    if (!strcmp(name, "cpu")) return open_cpu(machine, handle, error);
    for (const struct vendor *vendor = vendors; vendor < vendors + VENDORS; vendor++) {
        uint32_t index;
        ds4p_error cause;
        if (!parse_card(name, vendor, &index)) continue;
        ds4p_status status = open_numbered(machine, vendor, index, handle, &cause);
        if (status == DS4P_OK) return DS4P_OK;
        return fail(error, status, "%s. Run `ds4-pager doctor`, or choose another --device.",
                    cause.message);
    }
    return fail(error, DS4P_INVALID, "unknown device \"%s\". Use auto, cpu, hip:N or cuda:N.",
                name);
}

/* ---- Choosing ---- */

static uint32_t list_cards(const struct machine *machine, struct card *cards,
                           ds4p_error *passed_over) {
    uint32_t listed = 0;
    for (const struct vendor *vendor = vendors; vendor < vendors + VENDORS; vendor++) {
        const struct backend *backend;
        uint32_t count;
        ds4p_error why;
        if (load_vendor(machine, vendor, &backend, &count, &why) != DS4P_OK) {
            if (driver_has_card(machine->root, vendor->pci_id))
                error_set(passed_over, why.status, "an %s card is present, but %s", vendor->name,
                          why.message);
            continue;
        }
        for (uint32_t index = 0; index < count && listed < MAX_LISTED; index++) {
            cards[listed] = (struct card){.vendor = vendor, .backend = backend};
            device_fault fault = backend->describe(index, &cards[listed].info);
            if (fault)
                card_failed(vendor, index, fault, passed_over);
            else
                listed++;
        }
    }
    return listed;
}

void devices_survey(const struct machine *machine,
                    void (*on_card)(void *user, const struct device_info *, const char *refusal),
                    void *user, ds4p_error *unreachable) {
    struct card cards[MAX_LISTED];
    uint32_t count = list_cards(machine, cards, unreachable);
    for (const struct card *card = cards; card < cards + count; card++) {
        struct device *device;
        device_fault fault =
            card->backend->open(card->info.index, &(struct device_settings){0}, &device);
        on_card(user, &card->info, fault);
        if (!fault) card->backend->close(device);
    }
}

static int best_first(const void *left, const void *right) {
    const struct device_info *a = &((const struct card *)left)->info;
    const struct device_info *b = &((const struct card *)right)->info;
    if (a->integrated != b->integrated) return a->integrated ? 1 : -1;
    /* One that we have no code for is tried first among its kind, so that its refusal is heard. */
    if (a->lacks_code != b->lacks_code) return a->lacks_code ? -1 : 1;
    if (a->free_bytes != b->free_bytes) return a->free_bytes < b->free_bytes ? 1 : -1;
    return strcmp(a->id, b->id);
}

/* The best other card that could help. An integrated one has no memory to add. */
static void mention_unused(const struct card *rest, const struct card *end, ds4p_device *handle) {
    while (rest < end && (rest->info.integrated || rest->info.lacks_code)) rest++;
    if (rest == end) return;
    snprintf(handle->unused, sizeof handle->unused,
             "%s (%s, %s free) is idle. To keep more experts on it, give --device %s,%s",
             rest->info.id, rest->info.name, format_size(rest->info.free_bytes).text,
             handle->device->info.id, rest->info.id);
}

static ds4p_status open_best(const struct machine *machine, ds4p_device *handle,
                             ds4p_error *error) {
    struct card cards[MAX_LISTED];
    uint32_t count = list_cards(machine, cards, &handle->passed_over);
    qsort(cards, count, sizeof *cards, best_first);
    for (const struct card *card = cards; card < cards + count; card++) {
        ds4p_error cause;
        if (open_card(machine, card->vendor, card->backend, card->info.index, handle, &cause) !=
            DS4P_OK) {
            if (card == cards) handle->passed_over = cause; /* the best card's matters most */
            continue;
        }
        /* Beside a working discrete card, one that we cannot drive is most often the CPU's own. */
        if (card == cards && !card->info.integrated) handle->passed_over.status = DS4P_OK;
        mention_unused(card + 1, cards + count, handle);
        return DS4P_OK;
    }
    return open_cpu(machine, handle, error);
}

static void describe(const struct machine *machine, ds4p_device *handle) {
    const struct device_info *found = &handle->device->info;
    ds4p_device_info *info = &handle->info;
    info->id = found->id;
    info->name = found->name;
    info->architecture = found->architecture;
    info->fallback = handle->passed_over.status ? handle->passed_over.message : NULL;
    info->unused = *handle->unused ? handle->unused : NULL;
    info->total_bytes = found->total_bytes;
    info->is_gpu = found->kind != DEVICE_CPU;
    info->free_bytes = info->is_gpu ? found->free_bytes : host_available_ram(machine->root);
    info->shares_host_memory =
        !info->is_gpu || (found->integrated && found->carved_bytes < found->total_bytes);
    info->carved_bytes = info->shares_host_memory ? found->carved_bytes : 0;
    info->budget_bytes = found->budget_bytes;
    info->pinnable_bytes = found->pinnable_bytes;
    info->commit_bytes = found->commit_bytes;
}

/* ---- Opening ---- */

static ds4p_status open_one(const struct machine *machine, const char *name, uint32_t threads,
                            ds4p_device **device, ds4p_error *error) {
    ds4p_device *handle = calloc(1, sizeof *handle);
    if (!handle) return fail_out_of_memory(error);
    handle->info.threads = threads;
    ds4p_status status = strcmp(name, "auto") != 0 ? open_named(machine, name, handle, error)
                                                   : open_best(machine, handle, error);
    if (status != DS4P_OK) {
        topology_free(handle->topology);
        free(handle);
        return status;
    }
    describe(machine, handle);
    *device = handle;
    return DS4P_OK;
}

/* Cuts `names` up. After a failure, `device` may have been opened. */
static ds4p_status open_listed(const struct machine *machine, char *names, uint32_t threads,
                               ds4p_device **device, ds4p_error *error) {
    const char *name = strsep(&names, ",/");
    for (uint32_t card = 0; name; name = strsep(&names, ",/"), card++) {
        if ((card || names) && strcmp(name, "auto") == 0)
            return fail(error, DS4P_INVALID,
                        "auto chooses one device. Name each of several, as in hip:0,cuda:0.");
        if (card > DS4P_MAX_HELPERS)
            return fail(error, DS4P_INVALID, "there can be at most %d devices. Name fewer.",
                        DS4P_MAX_HELPERS + 1);
        TRY(open_one(machine, name, threads, card ? &(*device)->helpers[card - 1] : device, error));
        (*device)->info.helper_count = card;
    }
    return DS4P_OK;
}

ds4p_status device_open_on(const struct machine *machine, const ds4p_device_options *options,
                           ds4p_device **device, ds4p_error *error) {
    *device = NULL;
    ds4p_device_options wanted;
    TRY(struct_import(&wanted, sizeof wanted, options, error));
    if (wanted.threads > MAX_THREADS)
        return fail(error, DS4P_INVALID, "%u threads are too many. Use at most %d.", wanted.threads,
                    MAX_THREADS);
    char *names = strdup(wanted.name ? wanted.name : "auto");
    if (!names) return fail_out_of_memory(error);
    ds4p_status status = open_listed(machine, names, wanted.threads, device, error);
    free(names);
    if (status != DS4P_OK) {
        ds4p_device_close(*device);
        *device = NULL;
    }
    return status;
}

ds4p_status ds4p_device_open(const ds4p_device_options *options, ds4p_device **device,
                             ds4p_error *error) {
    return device_open_on(&(struct machine){"", backend_load}, options, device, error);
}

const ds4p_device_info *ds4p_device_describe(const ds4p_device *device) {
    return &device->info;
}

ds4p_device *ds4p_device_helper(const ds4p_device *device, uint32_t index) {
    return index < device->info.helper_count ? device->helpers[index] : NULL;
}

ds4p_device *device_card(ds4p_device *handle, uint32_t card) {
    return card ? handle->helpers[card - 1] : handle;
}

void ds4p_device_close(ds4p_device *device) {
    if (!device) return;
    for (uint32_t i = 0; i < device->info.helper_count; i++) ds4p_device_close(device->helpers[i]);
    device->device->backend->close(device->device);
    topology_free(device->topology);
    free(device);
}

struct device *device_of(const ds4p_device *handle) {
    return handle->device;
}

const struct topology *topology_of(const ds4p_device *handle) {
    return handle->topology;
}

void device_note_portable(ds4p_device *handle, const char *cause) {
    error_set(&handle->portable, DS4P_FALLBACK, "%s", cause);
}

static ds4p_status declare(const ds4p_error *cause, enum fallback_kind kind,
                           struct fallbacks *fallbacks, ds4p_error *error) {
    if (cause->status == DS4P_OK) return DS4P_OK;
    return fallback_take(fallbacks, kind, error, "%s", cause->message);
}

ds4p_status device_declare_fallbacks(const ds4p_device *handle, struct fallbacks *fallbacks,
                                     ds4p_error *error) {
    TRY(declare(&handle->passed_over, FALLBACK_OTHER_DEVICE, fallbacks, error));
    TRY(declare(&handle->portable, FALLBACK_PORTABLE_KERNELS, fallbacks, error));
    if (!handle->info.is_gpu) return DS4P_OK;
    if (handle->device->info.lacks_budget) {
        ds4p_error cause;
        error_set(&cause, DS4P_FALLBACK, "the system does not give its VRAM budget for %s",
                  handle->info.id);
        fallback_announce(fallbacks, FALLBACK_NO_BUDGET, cause.message);
    }
    struct device_usage usage;
    TRY(check_device(handle->device->backend->usage(handle->device, &usage), error));
    return device_declare_spill(handle->device, &usage, fallbacks, error);
}

ds4p_status device_declare_spill(const struct device *card, const struct device_usage *usage,
                                 struct fallbacks *fallbacks, ds4p_error *error) {
    if (!usage->spilled_bytes) return DS4P_OK;
    return fallback_take(fallbacks, FALLBACK_SPILLED, error,
                         "the driver put %s meant for %s in system memory",
                         format_size(usage->spilled_bytes).text, card->info.id);
}

uint64_t ds4p_available_ram(void) {
    return host_available_ram("");
}
