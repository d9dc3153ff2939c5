/* Included before anything else, since functions of unlike tuning are not inlined. */
#pragma once

/* Tuned for any newer processor, GCC rebuilds constant vectors from integer registers inside the
 * loops, which makes them a fifth longer. This tuning would add prefetches of its own, and before
 * GCC 12 the second line forgets the command line's -ffp-contract. */
#if defined(__x86_64__) && !defined(__clang__)
#pragma GCC target("tune=amdfam10")
#pragma GCC optimize("no-prefetch-loop-arrays", "fp-contract=off")
#endif
