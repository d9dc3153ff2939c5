#include "platform/driver.h"

#include "platform/windows/adapters.h"

#include <stdio.h>

static void name_product(const DXGI_ADAPTER_DESC1 *description, struct bus_card *card) {
    char name[HOST_TEXT_BYTES - 16];
    if (!WideCharToMultiByte(CP_UTF8, 0, description->Description, -1, name, sizeof name, NULL,
                             NULL))
        *name = '\0';
    snprintf(card->product, sizeof card->product, "0x%04x (%s)", description->DeviceId, name);
}

static void find_version(const struct adapter *adapter, struct bus_card *card) {
    LARGE_INTEGER version;
    if (SUCCEEDED(IDXGIAdapter3_CheckInterfaceSupport(adapter->handle, &IID_IDXGIDevice, &version)))
        snprintf(card->driver_version, sizeof card->driver_version, "%u.%u.%u.%u",
                 HIWORD(version.HighPart), LOWORD(version.HighPart), HIWORD(version.LowPart),
                 LOWORD(version.LowPart));
}

/* DXGI lists only cards that have a driver, and says nothing of their links. */
void driver_list_cards(const char *root, void (*on_card)(void *user, const struct bus_card *),
                       void *user) {
    (void)root;
    for (const struct adapter *adapter = adapters_list(); adapter->handle; adapter++) {
        struct bus_card card = {
            .vendor = adapter->description.VendorId, .driver = "WDDM", .numa_node = -1};
        if (adapter->is_placed)
            snprintf(card.address, sizeof card.address, "0000:%02x:%02x.%x", adapter->place.bus,
                     adapter->place.device, adapter->place.function);
        name_product(&adapter->description, &card);
        find_version(adapter, &card);
        on_card(user, &card);
    }
}

bool driver_has_card(const char *root, uint32_t vendor) {
    (void)root;
    for (const struct adapter *adapter = adapters_list(); adapter->handle; adapter++)
        if (adapter->description.VendorId == vendor) return true;
    return false;
}

const char *driver_wanted(uint32_t vendor) {
    (void)vendor;
    return NULL;
}

void driver_list_nodes(const char *root, void (*on_node)(void *user, const char *path, bool usable),
                       void *user) {
    (void)root, (void)on_node, (void)user;
}

const char *driver_explain_no_cards(const char *root, uint32_t vendor) {
    return driver_has_card(root, vendor)
               ? "the driver lists none; install its current release"
               : "Windows lists none; look for the card in Device Manager, and install its driver";
}

const char *driver_remedy_for_no_backend(uint32_t vendor) {
    return vendor == PCI_VENDOR_AMD ? "unpack the whole zip, and keep its files together"
                                    : "on Windows, only AMD's are supported";
}
