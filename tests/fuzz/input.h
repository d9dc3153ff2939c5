/* What the fuzz targets share. */
#pragma once

#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The path of a file that holds the input, then zeros up to `padded_size`, until the next call. */
const char *input_as_file(const uint8_t *data, size_t size, size_t padded_size);
