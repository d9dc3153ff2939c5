#include "machine/inventory.h"

#include "base/json.h"
#include "machine/advice.h"
#include "machine/topology.h"
#include "platform/driver.h"
#include "platform/hardware.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { INVENTORY_SCHEMA = 1 };

static json_t *text_or_null(const char *text) {
    return *text ? report_text(text) : json_null();
}

/* ---- The system ---- */

static json_t *limit_or_null(uint64_t limit, uint64_t none) {
    return limit == none ? json_null() : json_integer((json_int_t)limit);
}

static json_t *system_report(const char *root) {
    struct host_system system = host_describe(root);
    struct device_info cpu = {0};
    cpu_backend()->describe(0, &cpu);
    struct topology *topology = topology_load("");
    uint32_t cores = topology_cores(topology);
    topology_free(topology);
    // clang-format off
    return json_pack("{ss so so so ss si so sI sI si so so so sb}",
        "family", system.family,
        "distribution", text_or_null(system.distribution),
        "kernel", report_text(system.kernel),
        "cpu", report_text(cpu.name),
        "instruction_set", cpu.architecture,
        "cores", (int)cores,
        "cpu_quota", limit_or_null(host_cpu_quota(root), UINT32_MAX),
        "ram_bytes", (json_int_t)host_total_ram(root),
        "available_ram_bytes", (json_int_t)host_available_ram(root),
        "numa_nodes", (int)system.numa_nodes,
        "memlock_bytes", limit_or_null(system.memlock_bytes, UINT64_MAX),
        "commit_limit_bytes", limit_or_null(system.commit_limit_bytes, UINT64_MAX),
        "commit_left_bytes", limit_or_null(host_commit_left(root), UINT64_MAX),
        "root_user", system.privileged);
    // clang-format on
}

/* The variables that change how a GPU's runtime, or this library, behaves. */
static json_t *environment_report(void) {
    static const char *const prefixes[] = {"HSA_", "HIP_",         "ROCR_",       "GPU_",
                                           "AMD_", "CUDA_VISIBLE", "CUDA_LAUNCH", "DS4P_"};
    json_t *report = json_object();
    for (char **entry = environ; *entry; entry++) {
        size_t length = strcspn(*entry, "=");
        char name[64];
        snprintf(name, sizeof name, "%.*s", (int)length, *entry);
        /* The report is meant for pasting in public. */
        if (!(*entry)[length] || strstr(name, "KEY") || strstr(name, "TOKEN")) continue;
        for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++)
            if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
                json_object_set_new(report, name, report_text(*entry + length + 1));
    }
    return report;
}

static void add_node(void *nodes, const char *path, bool usable) {
    json_array_append_new(nodes, json_pack("{so sb}", "path", report_text(path), "usable", usable));
}

/* ---- Cards on the bus ---- */

static json_t *link_report(struct pcie_link link) {
    return json_pack("{sf si}", "gt_per_s", link.rate, "lanes", (int)link.lanes);
}

static json_t *pcie_report(const struct bus_card *card) {
    if (card->best.rate <= 0 || card->best.lanes <= 0) return json_null();
    return json_pack("{so so so}", "card", link_report(card->best), "slot", link_report(card->slot),
                     "now", link_report(card->now));
}

static json_t *driver_report(const struct bus_card *card) {
    if (!*card->driver) return json_null();
    return json_pack("{so so}", "name", report_text(card->driver), "version",
                     text_or_null(card->driver_version));
}

static void add_card(void *cards, const struct bus_card *card) {
    // clang-format off
    json_array_append_new(cards, json_pack("{so ss so so so so}",
        "address", report_text(card->address),
        "vendor", card->vendor == PCI_VENDOR_AMD ? "AMD" : "NVIDIA",
        "product", text_or_null(card->product),
        "driver", driver_report(card),
        "pcie", pcie_report(card),
        "numa_node", card->numa_node < 0 ? json_null() : json_integer(card->numa_node)));
    // clang-format on
}

/* ---- Cards as the backends see them ---- */

static void add_gpu(void *gpus, const struct device_info *info, const char *refusal) {
    // clang-format off
    json_array_append_new(gpus, json_pack("{ss so so so ss sb sI sI so so so so so}",
        "id", info->id,
        "name", report_text(info->name),
        "architecture", report_text(info->architecture),
        "address", report_text(info->pci_address),
        "runtime", info->runtime,
        "integrated", info->integrated,
        "total_bytes", (json_int_t)info->total_bytes,
        "free_bytes", (json_int_t)info->free_bytes,
        "budget_bytes", limit_or_null(info->budget_bytes, 0),
        "pinnable_bytes", limit_or_null(info->pinnable_bytes, 0),
        "carve_out_bytes", limit_or_null(info->carve_out_bytes, 0),
        "carved_bytes", limit_or_null(info->carved_bytes, 0),
        "refusal", refusal ? report_text(refusal) : json_null()));
    // clang-format on
}

json_t *inventory_take(const struct machine *machine) {
    json_t *gpus = json_array(), *nodes = json_array(), *cards = json_array();
    driver_list_nodes(machine->root, add_node, nodes);
    driver_list_cards(machine->root, add_card, cards);
    ds4p_error unreachable = {0};
    devices_survey(machine, add_gpu, gpus, &unreachable);
    // clang-format off
    json_t *report = json_pack("{si ss so so so so so so}",
        "schema", INVENTORY_SCHEMA,
        "version", ds4p_version(),
        "system", system_report(machine->root),
        "environment", environment_report(),
        "nodes", nodes,
        "cards", cards,
        "gpus", gpus,
        "unreachable", unreachable.status ? report_text(unreachable.message) : json_null());
    // clang-format on
    if (report) json_object_set_new(report, "advice", advice_for(report));
    return report;
}

ds4p_status ds4p_system_examine(char **json, ds4p_error *error) {
    return report_print(inventory_take(&(struct machine){"", backend_load}), json, error);
}
