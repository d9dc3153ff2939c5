/* Windows' IoRing needs Windows 11, and is reported to gain only 2 or 3% over threads. */
#include "platform/ring.h"

#include <errno.h>

const bool system_has_rings = false;

int ring_open(unsigned depth, struct ring **opened) {
    (void)depth, (void)opened;
    return ENOSYS;
}
