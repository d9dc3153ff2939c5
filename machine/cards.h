/* Cards are numbered from 0. That one, the main card, runs the model. The others are helpers, which
 * hold and compute experts. */
#pragma once

#include "ds4pager/pager.h"

enum { MAX_CARDS = 1 + DS4P_MAX_HELPERS };
