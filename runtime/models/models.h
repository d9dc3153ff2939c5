/* The architectures. network.c has the table that finds them by name. */
#pragma once

#include "runtime/network.h"

extern const struct architecture deepseek4_architecture;
extern const struct architecture granitemoe_architecture;
extern const struct architecture llama_architecture;
extern const struct architecture olmoe_architecture;
extern const struct architecture qwen3moe_architecture;
