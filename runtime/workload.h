/* What decoding one token asks of a device, from the header alone. */
#pragma once

#include "ds4pager/engine.h"
#include "runtime/network/network.h"

/* Fills in the figures of `info` from `dense_bytes` on. It lays the network out, to measure. */
void workload_describe(struct network *network, ds4p_model_info *info);

/* Of its matrices but the routed experts. */
uint64_t workload_dense_bytes(const struct network *network);
