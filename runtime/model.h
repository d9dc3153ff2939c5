/* A model's header, checked against its architecture. */
#pragma once

#include "ds4pager/engine.h"
#include "runtime/network/network.h"

struct ds4p_model {
    struct model_file *file;
    const struct architecture *architecture;
    ds4p_tokenizer *tokenizer;
    ds4p_model_info info;
    ds4p_layout layout; /* the experts, those of a draft head too */
    const char **paths;
    ds4p_range *ranges;
    uint32_t *experts_of_layer;

    const struct draft_head *draft_head; /* or NULL */
    struct model_file *head_file;        /* attached to `file`; NULL if the head is in that */
    char *head_name;                     /* its kind, and what `head_file` calls itself */
    ds4p_error head_flaw;                /* why one in `file` cannot be used */
    ds4p_model *draft_model;             /* or NULL */
};

/* The network, and the layout that the pager is told of, for an engine with that drafter. */
ds4p_status model_open_network(const ds4p_model *model, ds4p_drafter drafter,
                               struct network **network, ds4p_error *error);
ds4p_layout model_layout(const ds4p_model *model, ds4p_drafter drafter);

/* Brings `layout` and `info` up to the model's `draft_head`. */
ds4p_status model_survey(ds4p_model *model, ds4p_error *error);
