/* Turns a kernel's disassembly into steps. */
#pragma once

#include "tests/radeon/machine/program.h"

namespace radeon {

/* Fills in the steps for the program's instructions. It fails if any is unknown, even one that
 * would never run, and names them all. */
void decode(program &);

} // namespace radeon
