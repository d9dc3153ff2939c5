#include "machine/inventory.h"

#include "base/json.h"
#include "machine/advice.h"
#include "machine/host.h"
#include "machine/topology.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

enum { INVENTORY_SCHEMA = 1 };

static json_t *text_in(const char *folder, const char *name, const char *label) {
    char text[HOST_LINE_BYTES];
    return host_read_text(folder, name, label, text) ? report_text(text) : json_null();
}

static double number_in(const char *folder, const char *name, const char *label, double otherwise) {
    char text[HOST_LINE_BYTES], *end;
    if (!host_read_text(folder, name, label, text)) return otherwise;
    double number = strtod(text, &end);
    return end == text ? otherwise : number;
}

/* Free it with globfree(). */
static glob_t find_files(const char *root, const char *pattern) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", root, pattern);
    glob_t found = {0};
    glob(path, 0, NULL, &found);
    return found;
}

/* ---- The system ---- */

static json_t *limit_or_null(uint64_t limit, uint64_t none) {
    return limit == none ? json_null() : json_integer((json_int_t)limit);
}

static json_t *system_report(const char *root) {
    struct utsname names = {0};
    uname(&names);
    struct rlimit memlock = {0};
    getrlimit(RLIMIT_MEMLOCK, &memlock);
    struct device_info cpu = {0};
    cpu_backend()->describe(0, &cpu);
    struct topology *topology = topology_load("");
    uint32_t cores = topology_cores(topology);
    topology_free(topology);
    glob_t nodes = find_files(root, "/sys/devices/system/node/node[0-9]*");
    // clang-format off
    json_t *report = json_pack("{so so so ss si so sI sI si so sb}",
        "distribution", text_in(root, "etc/os-release", "PRETTY_NAME="),
        "kernel", report_text(names.release),
        "cpu", report_text(cpu.name),
        "instruction_set", cpu.architecture,
        "cores", (int)cores,
        "cpu_quota", limit_or_null(host_cpu_quota(root), UINT32_MAX),
        "ram_bytes", (json_int_t)number_in(root, "proc/meminfo", "MemTotal:", 0) * 1024,
        "available_ram_bytes", (json_int_t)host_available_ram(root),
        "numa_nodes", nodes.gl_pathc ? (int)nodes.gl_pathc : 1,
        "memlock_bytes", limit_or_null(memlock.rlim_cur, RLIM_INFINITY),
        "root_user", geteuid() == 0);
    // clang-format on
    globfree(&nodes);
    return report;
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

static json_t *nodes_report(const char *root) {
    static const char *const patterns[] = {"/dev/kfd", "/dev/dri/renderD*", "/dev/dxg",
                                           "/dev/nvidiactl"};
    json_t *report = json_array();
    for (size_t i = 0; i < sizeof patterns / sizeof *patterns; i++) {
        glob_t found = find_files(root, patterns[i]);
        for (size_t n = 0; n < found.gl_pathc; n++) {
            const char *node = found.gl_pathv[n] + strlen(root);
            json_array_append_new(report, json_pack("{so sb}", "path", report_text(node), "usable",
                                                    host_access(root, node) == 0));
        }
        globfree(&found);
    }
    return report;
}

/* ---- Cards on the bus ---- */

struct link {
    double rate, lanes; /* the rate is in GT/s */
};

static struct link link_of(const char *folder, const char *speed, const char *width) {
    return (struct link){number_in(folder, speed, "", 0), number_in(folder, width, "", 0)};
}

static json_t *link_report(struct link link) {
    return json_pack("{sf si}", "gt_per_s", link.rate, "lanes", (int)link.lanes);
}

static struct link narrower(struct link a, struct link b) {
    if (b.rate <= 0 || b.lanes <= 0) return a;
    return (struct link){b.rate < a.rate ? b.rate : a.rate, b.lanes < a.lanes ? b.lanes : a.lanes};
}

/* A Radeon has a switch of its own, to which its link is always at its best. What counts is the
 * narrowest link on the way to the processor. */
static json_t *pcie_report(const char *folder) {
    struct link card = link_of(folder, "max_link_speed", "max_link_width"), path = card, now = card;
    char above[PATH_MAX];
    if (card.rate <= 0 || card.lanes <= 0 || !realpath(folder, above)) return json_null();
    for (char *slash; (slash = strrchr(above, '/')); *slash = '\0') {
        path = narrower(path, link_of(above, "max_link_speed", "max_link_width"));
        now = narrower(now, link_of(above, "current_link_speed", "current_link_width"));
    }
    return json_pack("{so so so}", "card", link_report(card), "slot", link_report(path), "now",
                     link_report(now));
}

static json_t *driver_report(const char *folder) {
    char link[PATH_MAX + 8], target[PATH_MAX];
    snprintf(link, sizeof link, "%s/driver", folder);
    if (!realpath(link, target)) return json_null();
    return json_pack("{so so}", "name", report_text(strrchr(target, '/') + 1), "version",
                     text_in(target, "module/version", ""));
}

static json_t *bus_report(const char *root) {
    json_t *report = json_array();
    glob_t found = find_files(root, "/sys/bus/pci/devices/*");
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *folder = found.gl_pathv[i];
        uint32_t vendor = host_card_vendor(folder);
        if (vendor != PCI_VENDOR_AMD && vendor != PCI_VENDOR_NVIDIA) continue;
        double node = number_in(folder, "numa_node", "", -1);
        // clang-format off
        json_array_append_new(report, json_pack("{so ss so so so so}",
            "address", report_text(strrchr(folder, '/') + 1),
            "vendor", vendor == PCI_VENDOR_AMD ? "AMD" : "NVIDIA",
            "product", text_in(folder, "device", ""),
            "driver", driver_report(folder),
            "pcie", pcie_report(folder),
            "numa_node", node < 0 ? json_null() : json_integer((json_int_t)node)));
        // clang-format on
    }
    globfree(&found);
    return report;
}

/* ---- Cards as the backends see them ---- */

static void add_gpu(void *gpus, const struct device_info *info, const char *refusal) {
    // clang-format off
    json_array_append_new(gpus, json_pack("{ss so so so ss sb sI sI so}",
        "id", info->id,
        "name", report_text(info->name),
        "architecture", report_text(info->architecture),
        "address", report_text(info->pci_address),
        "runtime", info->runtime,
        "integrated", info->integrated,
        "total_bytes", (json_int_t)info->total_bytes,
        "free_bytes", (json_int_t)info->free_bytes,
        "refusal", refusal ? report_text(refusal) : json_null()));
    // clang-format on
}

json_t *inventory_take(const struct machine *machine) {
    json_t *gpus = json_array();
    ds4p_error unreachable = {0};
    devices_survey(machine, add_gpu, gpus, &unreachable);
    // clang-format off
    json_t *report = json_pack("{si ss so so so so so so}",
        "schema", INVENTORY_SCHEMA,
        "version", ds4p_version(),
        "system", system_report(machine->root),
        "environment", environment_report(),
        "nodes", nodes_report(machine->root),
        "cards", bus_report(machine->root),
        "gpus", gpus,
        "unreachable", unreachable.status ? report_text(unreachable.message) : json_null());
    // clang-format on
    if (report) json_object_set_new(report, "advice", advice_for(report));
    return report;
}

ds4p_status ds4p_system_examine(char **json, ds4p_error *error) {
    return report_print(inventory_take(&(struct machine){"", backend_load}), json, error);
}
