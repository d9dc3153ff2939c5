/* ISTA's files of DeepSeek V4.1 share their last shard, which holds the Engram tables. It is
 * published once, under a name of its own, beside the other shards or in the folder above. */
#pragma once

#define TABLE_SHARD_NAME "DeepSeek-V4.1-Flash-Engram-IQ4_NL.gguf"
enum { TABLE_SHARD_NUMBER = 6 }; /* from one, and so also the number of shards */
