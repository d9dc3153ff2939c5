/* HIP_FORCE_DEV_KERNARG: whether HIP keeps kernels' arguments in VRAM, or in host memory, where a
 * kernel reads them across the bus. Which is quicker depends on the card, its BAR and the runtime,
 * and HIP reads the variable once, as it starts. So `doctor` times both and stores its choice, and
 * every later process sets that before it can know which card it will meet. */
#pragma once

#include "ds4pager/pager.h"

#include <jansson.h>

#define KERNARG_VARIABLE "HIP_FORCE_DEV_KERNARG"

/* Sets the stored choice, unless the user has set the variable. No thread may have started. */
void kernarg_apply(void);
bool kernarg_is_users(void);
/* NULL unsets it. As above, there must be no other thread. */
void kernarg_set(const char *value);

/* The first HIP card among a device and its helpers, or NULL. */
ds4p_device *kernarg_card(ds4p_device *device);
/* All that a choice holds for, and the card's `id`, as a new reference. */
json_t *kernarg_describe_card(const ds4p_device *card);

/* Stores a choice for later processes; a NULL `value` leaves them to HIP's default. */
void kernarg_store(json_t *card, const char *value);

/* Says what was set for a device that is now open, or why that was the wrong thing. */
void kernarg_review(ds4p_device *device);
