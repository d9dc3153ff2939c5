#include "platform/driver.h"

#include "platform/linux/facts.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PCI_CLASS_DISPLAY = 0x03, PCI_CLASS_ACCELERATOR = 0x12 };

/* ---- Cards ---- */

static double number_in(const char *folder, const char *name, double otherwise) {
    char text[FACT_BYTES], *end;
    if (!fact_text(folder, name, "", text)) return otherwise;
    double number = strtod(text, &end);
    return end == text ? otherwise : number;
}

/* Of a folder in /sys/bus/pci/devices; 0 unless it is a card's. */
static uint32_t card_vendor(const char *folder) {
    uint64_t kind = fact_number(folder, "class", "", 0) >> 16;
    bool is_card = kind == PCI_CLASS_DISPLAY || kind == PCI_CLASS_ACCELERATOR;
    return is_card ? (uint32_t)fact_number(folder, "vendor", "", 0) : 0;
}

static struct pcie_link link_of(const char *folder, const char *speed, const char *width) {
    return (struct pcie_link){number_in(folder, speed, 0), number_in(folder, width, 0)};
}

static struct pcie_link narrower(struct pcie_link a, struct pcie_link b) {
    if (b.rate <= 0 || b.lanes <= 0) return a;
    return (struct pcie_link){b.rate < a.rate ? b.rate : a.rate,
                              b.lanes < a.lanes ? b.lanes : a.lanes};
}

/* A Radeon has a switch of its own, to which its link is always at its best. What counts is the
 * narrowest link on the way to the processor. */
static void find_links(const char *folder, struct bus_card *card) {
    char above[PATH_MAX];
    if (!realpath(folder, above)) return;
    card->best = card->slot = card->now = link_of(folder, "max_link_speed", "max_link_width");
    for (char *slash; (slash = strrchr(above, '/')); *slash = '\0') {
        card->slot = narrower(card->slot, link_of(above, "max_link_speed", "max_link_width"));
        card->now = narrower(card->now, link_of(above, "current_link_speed", "current_link_width"));
    }
}

static void find_driver(const char *folder, struct bus_card *card) {
    char link[PATH_MAX + 8], target[PATH_MAX];
    snprintf(link, sizeof link, "%s/driver", folder);
    if (!realpath(link, target)) return;
    snprintf(card->driver, sizeof card->driver, "%s", strrchr(target, '/') + 1);
    fact_text(target, "module/version", "", card->driver_version);
}

void driver_list_cards(const char *root, void (*on_card)(void *user, const struct bus_card *),
                       void *user) {
    glob_t found = fact_find(root, "/sys/bus/pci/devices/*");
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *folder = found.gl_pathv[i];
        struct bus_card card = {.vendor = card_vendor(folder)};
        if (card.vendor != PCI_VENDOR_AMD && card.vendor != PCI_VENDOR_NVIDIA) continue;
        snprintf(card.address, sizeof card.address, "%s", strrchr(folder, '/') + 1);
        fact_text(folder, "device", "", card.product);
        card.numa_node = (int)number_in(folder, "numa_node", -1);
        find_driver(folder, &card);
        find_links(folder, &card);
        on_card(user, &card);
    }
    globfree(&found);
}

bool driver_has_card(const char *root, uint32_t vendor) {
    glob_t found = fact_find(root, "/sys/bus/pci/devices/*");
    bool has_one = false;
    for (size_t i = 0; i < found.gl_pathc && !has_one; i++)
        has_one = card_vendor(found.gl_pathv[i]) == vendor;
    globfree(&found);
    return has_one;
}

const char *driver_wanted(uint32_t vendor) {
    return vendor == PCI_VENDOR_AMD ? "amdgpu" : "nvidia";
}

/* ---- Device nodes ---- */

/* 0 if this process may read and write the node, else an errno. */
static int try_node(const char *root, const char *node) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", root, node);
    return access(path, R_OK | W_OK) == 0 ? 0 : errno;
}

void driver_list_nodes(const char *root, void (*on_node)(void *user, const char *path, bool usable),
                       void *user) {
    static const char *const patterns[] = {"/dev/kfd", "/dev/dri/renderD*", "/dev/dxg",
                                           "/dev/nvidiactl"};
    for (size_t i = 0; i < sizeof patterns / sizeof *patterns; i++) {
        glob_t found = fact_find(root, patterns[i]);
        for (size_t n = 0; n < found.gl_pathc; n++) {
            const char *node = found.gl_pathv[n] + strlen(root);
            on_node(user, node, try_node(root, node) == 0);
        }
        globfree(&found);
    }
}

const char *driver_explain_no_cards(const char *root, uint32_t vendor) {
    static const struct node {
        const char *path, *if_absent, *if_forbidden;
    } amd = {"/dev/kfd",
             "there is no /dev/kfd; load amdgpu, or start the container with --device /dev/kfd "
             "--device "
             "/dev/dri",
             "this user may not open /dev/kfd; run `sudo usermod -aG render,video $USER` and log "
             "in again"},
      nvidia = {
          "/dev/nvidiactl",
          "there is no /dev/nvidiactl; load the driver, or start the container with --gpus all",
          "this user may not open /dev/nvidiactl; join the group that owns it"};
    const struct node *node = vendor == PCI_VENDOR_AMD ? &amd : &nvidia;
    int code = try_node(root, node->path);
    if (code == EACCES || code == EPERM) return node->if_forbidden;
    return code == ENOENT ? node->if_absent : "the driver lists none";
}

const char *driver_remedy_for_no_backend(uint32_t vendor) {
    return vendor == PCI_VENDOR_AMD ? "install ROCm and build again"
                                    : "install the CUDA toolkit and build again";
}
