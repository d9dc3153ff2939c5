/* What the runtime may know of a public device handle. */
#pragma once

#include "ds4pager/pager.h"
#include "kernels/device.h"
#include "machine/fallbacks.h"

struct device *device_of(const ds4p_device *handle);

const struct topology *topology_of(const ds4p_device *handle);

/* Card 0 is the handle itself, and the others are its helpers. */
ds4p_device *device_card(ds4p_device *handle, uint32_t card);

/* Opens the CPU beside a card, to compute experts in RAM. Close it before the handle. */
ds4p_status device_open_host(const ds4p_device *handle, struct device **host, ds4p_error *error);

/* Records why the device has been put on its portable kernels. */
void device_note_portable(ds4p_device *handle, const char *cause);

/* Asks leave for each way in which the device falls short: a card passed over, portable kernels,
 * and allocations so far that lie in system memory. */
ds4p_status device_declare_fallbacks(const ds4p_device *handle, struct fallbacks *fallbacks,
                                     ds4p_error *error);

/* The last of those alone. */
ds4p_status device_declare_spill(const struct device *card, const struct device_usage *usage,
                                 struct fallbacks *fallbacks, ds4p_error *error);

/* Where devices are looked for. Tests describe other machines with it. */
struct machine {
    const char *root; /* as in platform/hardware.h */
    device_fault (*load_backend)(enum device_kind, const struct backend **, bool *built);
};

/* Tells of every card that a backend lists, with why it cannot be opened, or NULL. Sets
 * `unreachable` if a card is on the bus that no backend can list. */
void devices_survey(const struct machine *machine,
                    void (*on_card)(void *user, const struct device_info *, const char *refusal),
                    void *user, ds4p_error *unreachable);

/* ds4p_device_open() on such a machine. */
ds4p_status device_open_on(const struct machine *machine, const ds4p_device_options *options,
                           ds4p_device **device, ds4p_error *error);
