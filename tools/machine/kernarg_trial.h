/* How `doctor` chooses HIP_FORCE_DEV_KERNARG: it times a launch under each value, in processes of
 * their own. docs/doctor.md has the keys. */
#pragma once

#include "tools/io/outcome.h"

#include <jansson.h>

/* Stores the choice, and sets it for this process, which must have neither started HIP nor a
 * thread. `findings` is a new reference, or NULL if `device_name` means no HIP card. */
enum outcome kernarg_choose(const char *device_name, json_t **findings);

/* What each of those processes does: `doctor --time-launch`. */
enum outcome kernarg_print_timing(const char *device_name);
