/* A small case of each operation. */
#pragma once

#include "kernels/check/specimen.h"

struct check_case {
    const char *name;
    enum op_kind kind;
    /* Fills in the operation's own fields. `type` matters only to products. */
    void (*build)(struct specimen *, struct op *, uint32_t tokens, enum tensor_type type);
    bool is_product;  /* it runs for each type, and in decode must match to the bit */
    bool uses_tiles;  /* under matrix arithmetic */
    bool rounds_rows; /* its results are of a few bits each */
};

extern const struct check_case CHECK_CASES[];
extern const size_t CHECK_CASE_COUNT;
