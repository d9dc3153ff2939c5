/* Writes a pager's routing as a trace, with notes of all else that decided its hits: what the tiers
 * held when decoding began, what the background fill added and when, and which experts had not
 * arrived. A replay that follows the notes needs to know nothing of timing or of prompts. */
#pragma once

#include "ds4pager/pager.h"

/* `model` names it in the header. */
ds4p_status pager_start_trace(ds4p_pager *pager, const char *path, const char *model,
                              ds4p_error *error);

/* Does nothing unless a trace was started. Tells of any failure to write it. */
ds4p_status pager_end_trace(ds4p_pager *pager, ds4p_error *error);

/* A layer's choice for a chunk of a prompt, as [tokens][top_k]; for each layer in turn. */
void pager_record_prompt(ds4p_pager *pager, uint32_t layer, const uint32_t *chosen,
                         uint32_t tokens);

/* These need the mover's lock: before a valid request is served, and after a fill has moved. */
void record_request(ds4p_pager *pager, const ds4p_request *request);
void record_fill(ds4p_pager *pager, uint32_t key);
