/* The strings in which a regular expression finds a match, as an automaton. */
#pragma once

#include "runtime/text/grammar/automaton.h"

/* A NUL follows `pattern`. Gives NULL, or what is wrong with it as a clause that starts with
 * "which". */
const char *automaton_of_pattern(struct automaton *automaton, const char *pattern, size_t length,
                                 struct terms *scratch);
