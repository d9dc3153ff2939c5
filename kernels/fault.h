#pragma once

#include "kernels/device.h"

/* Words a fault, in storage that belongs to the calling thread. */
__attribute__((format(printf, 1, 2))) device_fault format_fault(const char *format, ...);
