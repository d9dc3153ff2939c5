/* A small case of each operation. */
#pragma once

#include "kernels/check/specimen.h"

enum { CHECK_MAX_CHAIN = 4 };

struct check_case {
    const char *name;
    enum op_kind kind;
    /* Fills in the operation's own fields. `type` is that of its weights. */
    void (*build)(struct specimen *, struct op *, uint32_t tokens, enum tensor_type type);
    /* If not zero, `build` fills in this many whole operations, for one token of decoding. */
    uint32_t chain;
    bool is_product;        /* it runs for each type, and in decode must match to the bit */
    bool is_planar;         /* a product that runs once */
    bool has_float_weights; /* it runs for each float type */
    bool uses_tiles;        /* under matrix arithmetic */
    bool rounds_rows;       /* its results are of a few bits each */
};

extern const struct check_case CHECK_CASES[];
extern const size_t CHECK_CASE_COUNT;
