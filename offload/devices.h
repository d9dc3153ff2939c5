/* What the runtime may know of a public device handle. */
#pragma once

#include "ds4pager/pager.h"
#include "kernels/device.h"

struct device *device_of(const ds4p_device *handle);
