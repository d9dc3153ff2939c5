/* GPU modules: shared libraries that are loaded on demand, and never unloaded. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { MODULE_FOLDER_BYTES = 4096 };

/* How a module's file name ends, with the dot. */
const char *module_suffix(void);

/* The folder of the program or shared library that holds this code. */
bool module_own_folder(char folder[MODULE_FOLDER_BYTES]);

/* Loads the module of `vendor`, "hip" or "cuda", and that vendor's runtime. On failure it returns
 * NULL, with the reason in `why`. */
void *module_load(const char *path, const char *vendor, char *why, size_t size);

typedef void (*module_function)(void);

/* NULL if the module exports no such function. */
module_function module_find(void *module, const char *name);
