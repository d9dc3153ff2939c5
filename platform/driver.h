/* The cards on the bus and their drivers, as the system sees them. `root` is as in hardware.h. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { PCI_VENDOR_AMD = 0x1002, PCI_VENDOR_NVIDIA = 0x10de };

enum { HOST_TEXT_BYTES = 256 };

struct pcie_link {
    double rate, lanes; /* the rate is in GT/s */
};

/* What is not known is empty or 0. */
struct bus_card {
    uint32_t vendor;
    char address[HOST_TEXT_BYTES], product[HOST_TEXT_BYTES];
    char driver[HOST_TEXT_BYTES], driver_version[HOST_TEXT_BYTES];
    int numa_node; /* -1 if it is not known */
    /* The card's own link at best; and the narrowest on the way to the processor, at best and now.
     */
    struct pcie_link best, slot, now;
};

/* Tells of each card of AMD's or NVIDIA's. */
void driver_list_cards(const char *root, void (*on_card)(void *user, const struct bus_card *),
                       void *user);

bool driver_has_card(const char *root, uint32_t vendor);

/* Tells of each file through which a driver is reached, if the system has such. */
void driver_list_nodes(const char *root, void (*on_node)(void *user, const char *path, bool usable),
                       void *user);

/* Why the vendor's runtime may list no card, and the way out. */
const char *driver_explain_no_cards(const char *root, uint32_t vendor);

/* What the vendor's cards must be driven by; NULL if that has no one name. */
const char *driver_wanted(uint32_t vendor);

/* What to do about a missing module for the vendor's cards. */
const char *driver_remedy_for_no_backend(uint32_t vendor);
