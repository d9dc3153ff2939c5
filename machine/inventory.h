/* What `doctor` reports of a machine before it opens a device. docs/doctor.md has the keys. */
#pragma once

#include "machine/devices.h"

#include <jansson.h>

/* A new reference, or NULL if memory ran out. */
json_t *inventory_take(const struct machine *machine);
