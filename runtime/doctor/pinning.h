/* Finds how much RAM a card's driver will pin, where the system limits that. */
#pragma once

#include "kernels/device.h"

#include <jansson.h>

/* A new reference, with the keys of docs/doctor.md; or NULL if there is no limit to try. It pins up
 * to three quarters of the available RAM for a moment. */
json_t *pinning_examine(struct device *card, json_t *advice);
