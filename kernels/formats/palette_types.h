/* The formats of palette.h. A new one is a header beside this and a row below. */
#pragma once

#include "kernels/formats/iq1_m.h"
#include "kernels/formats/iq1_s.h"
#include "kernels/formats/iq2_s.h"
#include "kernels/formats/iq2_xs.h"
#include "kernels/formats/iq3_s.h"
#include "kernels/formats/iq3_xxs.h"
#include "kernels/formats/iq4_nl.h"
#include "kernels/formats/iq4_xs.h"
#include "kernels/formats/q2_0.h"
#include "kernels/formats/q4_1.h"
#include "kernels/formats/q5_1.h"

/* X(type, format, values in a block, whether it has a minimum) */
#define PALETTE_TYPES(X)                                                                           \
    X(Q2_0, q2_0, 2 * UNIT_VALUES, false)                                                          \
    X(Q4_1, q4_1, UNIT_VALUES, true)                                                               \
    X(Q5_1, q5_1, UNIT_VALUES, true)                                                               \
    X(IQ1_S, iq1_s, SUPER_VALUES, false)                                                           \
    X(IQ1_M, iq1_m, SUPER_VALUES, false)                                                           \
    X(IQ2_XS, iq2_xs, SUPER_VALUES, false)                                                         \
    X(IQ2_S, iq2_s, SUPER_VALUES, false)                                                           \
    X(IQ3_XXS, iq3_xxs, SUPER_VALUES, false)                                                       \
    X(IQ3_S, iq3_s, SUPER_VALUES, false)                                                           \
    X(IQ4_NL, iq4_nl, UNIT_VALUES, false)                                                          \
    X(IQ4_XS, iq4_xs, SUPER_VALUES, false)
