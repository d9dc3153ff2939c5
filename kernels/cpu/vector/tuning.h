/* Included before anything else, since functions of unlike tuning are not inlined. */
#pragma once

/* Tuned for any newer processor, GCC rebuilds constant vectors from integer registers inside the
 * loops, which makes them a fifth longer. */
#if defined(__x86_64__) && !defined(__clang__)
#pragma GCC target("tune=amdfam10")
#endif
