/* Takes a call out of a JSON object in any of the shapes that models give it. */
#pragma once

#include "runtime/text/prompt/prompt.h"

#include <jansson.h>

struct call_object {
    json_t *name;       /* a string for the caller to drop, or NULL if the object is no call */
    bool has_arguments; /* as a member of their own */
    bool has_others;    /* members that no call has */
};

/* `object` is valid JSON. Its arguments are appended to `arguments`, as an object. */
struct call_object call_object_read(const char *object, struct prompt *arguments);

/* A brace too many puts some arguments after their object. Moves those that are among the
 * `properties` from `object` into `arguments`, and tells whether it has other members. */
bool call_object_add_strays(const char *object, const json_t *properties, struct prompt *arguments);
