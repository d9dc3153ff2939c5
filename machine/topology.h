/* Where threads and memory should sit, through hwloc. A NULL topology is an unknown one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct topology;

/* `pci_address` is the card's, or empty. */
struct topology *topology_load(const char *pci_address);
void topology_free(struct topology *topology);

/* The physical cores that this process may run on; at least 1. */
uint32_t topology_cores(const struct topology *topology);

/* Keeps the calling thread on one of those cores. */
void topology_pin_thread(const struct topology *topology, uint32_t core);

/* Asks for untouched pages to come from the card's NUMA node while it has room. False, with errno,
 * if that was refused. A machine with one node, or that does not say, needs nothing. */
bool topology_place_memory(const struct topology *topology, void *memory, size_t bytes);
