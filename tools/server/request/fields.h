/* Reads the fields of a request's JSON. A null is as good as absent, and a value of the wrong kind
 * refuses the request. */
#pragma once

#include "tools/server/request/request.h"

json_t *field(const json_t *object, const char *key);
json_t *field_object(struct request *request, const json_t *object, const char *key);
json_t *field_array(struct request *request, const json_t *object, const char *key);
/* A list of objects. */
json_t *field_list(struct request *request, const json_t *object, const char *key);
const char *field_text(struct request *request, const json_t *object, const char *key);
/* Gives "" where it refuses. */
const char *field_required_text(struct request *request, const json_t *object, const char *key);
bool field_flag(struct request *request, const json_t *object, const char *key, bool absent);
double field_number(struct request *request, const json_t *object, const char *key, double least,
                    double most, double absent);
int64_t field_integer(struct request *request, const json_t *object, const char *key, int64_t least,
                      int64_t most, int64_t absent);
/* Which of `words`, such as "auto|none", it is; -1 if it is absent. */
int field_choice(struct request *request, const json_t *object, const char *key, const char *words);
int field_required_choice(struct request *request, const json_t *object, const char *key,
                          const char *words);

/* NULL unless it is a string. For what a conversation's history holds, which is never refused. */
const char *text_at(const json_t *object, const char *key);

/* A value written out, as a new string; NULL for NULL. */
json_t *json_text_of(struct request *request, const json_t *value);
/* The same without spaces: for a call's arguments, which each chat format spaces in its own way. */
json_t *json_compact_text_of(struct request *request, const json_t *value);

/* Whether `word` is one of `words`, such as "a|b". */
bool is_one_of(const char *word, const char *words);
