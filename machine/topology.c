#include "machine/topology.h"

#include "platform/hardware.h"

#include <hwloc.h>
#include <stdlib.h>

struct topology {
    hwloc_topology_t machine;
    hwloc_cpuset_t allowed;
    hwloc_const_nodeset_t card_nodes; /* NULL if any will do */
};

static bool load_machine(hwloc_topology_t *machine, bool with_cards) {
    if (hwloc_topology_init(machine)) return false;
    hwloc_topology_set_flags(*machine, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
    /* Not the system's devices: to list those, hwloc's plugins open X displays and GPU drivers. */
    if (with_cards) {
        hwloc_topology_set_type_filter(*machine, HWLOC_OBJ_BRIDGE,
                                       HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
        hwloc_topology_set_type_filter(*machine, HWLOC_OBJ_PCI_DEVICE,
                                       HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
    }
    if (!hwloc_topology_load(*machine)) return true;
    hwloc_topology_destroy(*machine);
    return false;
}

/* Scanning the buses is slow, so it is done only where there is a choice of nodes. */
static void locate_card(struct topology *topology, const char *pci_address) {
    hwloc_topology_t machine;
    if (!*pci_address || hwloc_get_nbobjs_by_type(topology->machine, HWLOC_OBJ_NUMANODE) < 2 ||
        !load_machine(&machine, true))
        return;
    hwloc_topology_destroy(topology->machine);
    topology->machine = machine;
    hwloc_obj_t card = hwloc_get_pcidev_by_busidstring(machine, pci_address);
    if (!card) return;
    hwloc_const_nodeset_t nodes = hwloc_get_non_io_ancestor_obj(machine, card)->nodeset;
    if (!hwloc_bitmap_iszero(nodes) &&
        !hwloc_bitmap_isequal(nodes, hwloc_topology_get_topology_nodeset(machine)))
        topology->card_nodes = nodes;
}

struct topology *topology_load(const char *pci_address) {
    struct topology *topology = calloc(1, sizeof *topology);
    if (!topology || !load_machine(&topology->machine, false)) {
        free(topology);
        return NULL;
    }
    locate_card(topology, pci_address);
    topology->allowed = hwloc_bitmap_alloc();
    if (topology->allowed &&
        !hwloc_get_cpubind(topology->machine, topology->allowed, HWLOC_CPUBIND_THREAD))
        return topology;
    topology_free(topology);
    return NULL;
}

void topology_free(struct topology *topology) {
    if (!topology) return;
    hwloc_bitmap_free(topology->allowed);
    hwloc_topology_destroy(topology->machine);
    free(topology);
}

static hwloc_obj_t next_core(const struct topology *topology, hwloc_obj_t previous) {
    return hwloc_get_next_obj_covering_cpuset_by_type(topology->machine, topology->allowed,
                                                      HWLOC_OBJ_CORE, previous);
}

uint32_t topology_cores(const struct topology *topology) {
    uint32_t cores = 0;
    for (hwloc_obj_t core = NULL; topology && (core = next_core(topology, core));) cores++;
    return cores ? cores : host_threads();
}

void topology_pin_thread(const struct topology *topology, uint32_t core) {
    hwloc_obj_t object = topology ? next_core(topology, NULL) : NULL;
    for (; object && core; core--) object = next_core(topology, object);
    hwloc_cpuset_t cpus = object ? hwloc_bitmap_alloc() : NULL;
    if (cpus && !hwloc_bitmap_and(cpus, object->cpuset, topology->allowed))
        hwloc_set_cpubind(topology->machine, cpus, HWLOC_CPUBIND_THREAD);
    hwloc_bitmap_free(cpus);
}

bool topology_place_memory(const struct topology *topology, void *memory, size_t bytes) {
    if (!topology || !topology->card_nodes) return true;
    return !hwloc_set_area_membind(topology->machine, memory, bytes, topology->card_nodes,
                                   HWLOC_MEMBIND_BIND, HWLOC_MEMBIND_BYNODESET);
}
