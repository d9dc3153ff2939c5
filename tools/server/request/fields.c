#include "tools/server/request/fields.h"

#include "tools/cli/spelling.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

json_t *field(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static json_t *typed(struct request *request, const json_t *object, const char *key, json_type type,
                     const char *noun) {
    json_t *value = field(object, key);
    if (!value || json_typeof(value) == type) return value;
    reject(request, key, "`%s` must be %s.", key, noun);
    return NULL;
}

json_t *field_object(struct request *request, const json_t *object, const char *key) {
    return typed(request, object, key, JSON_OBJECT, "an object");
}

json_t *field_array(struct request *request, const json_t *object, const char *key) {
    return typed(request, object, key, JSON_ARRAY, "a list");
}

json_t *field_list(struct request *request, const json_t *object, const char *key) {
    json_t *list = field_array(request, object, key);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_object(json_array_get(list, i))) {
            reject(request, key, "`%s` must be a list of objects, and item %zu is not one.", key,
                   i);
            return NULL;
        }
    return list;
}

const char *field_text(struct request *request, const json_t *object, const char *key) {
    return json_string_value(typed(request, object, key, JSON_STRING, "a string"));
}

const char *field_required_text(struct request *request, const json_t *object, const char *key) {
    const char *text = field_text(request, object, key);
    if (!text) reject(request, key, "`%s` is missing.", key);
    return text ? text : "";
}

bool field_flag(struct request *request, const json_t *object, const char *key, bool absent) {
    const json_t *value = field(object, key);
    if (value && !json_is_boolean(value)) reject(request, key, "`%s` must be true or false.", key);
    return value ? json_is_true(value) : absent;
}

double field_number(struct request *request, const json_t *object, const char *key, double least,
                    double most, double absent) {
    const json_t *value = field(object, key);
    double number = json_number_value(value);
    if (json_is_number(value) && number >= least && number <= most) return number;
    if (value) reject(request, key, "`%s` must be a number from %g to %g.", key, least, most);
    return absent;
}

int64_t field_integer(struct request *request, const json_t *object, const char *key, int64_t least,
                      int64_t most, int64_t absent) {
    const json_t *value = field(object, key);
    double real = json_real_value(value);
    bool is_whole_real = json_is_real(value) && real == floor(real) && fabs(real) < 0x1p53;
    int64_t number = is_whole_real ? (int64_t)real : json_integer_value(value);
    if ((is_whole_real || json_is_integer(value)) && number >= least && number <= most)
        return number;
    if (value)
        reject(request, key, "`%s` must be a whole number from %" PRId64 " to %" PRId64 ".", key,
               least, most);
    return absent;
}

bool is_one_of(const char *word, const char *words) {
    return word && word_index(word, words) >= 0;
}

int field_choice(struct request *request, const json_t *object, const char *key,
                 const char *words) {
    const char *word = field_text(request, object, key);
    int index = word ? word_index(word, words) : -1;
    if (word && index < 0)
        reject(request, key, "`%s` is \"%.64s\", which is not supported. Use one of %s.", key, word,
               words);
    return index;
}

int field_required_choice(struct request *request, const json_t *object, const char *key,
                          const char *words) {
    field_required_text(request, object, key);
    return field_choice(request, object, key, words);
}

const char *text_at(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

static json_t *write_out(struct request *request, const json_t *value, size_t flags) {
    char *written = value ? json_dumps(value, JSON_ENCODE_ANY | flags) : NULL;
    json_t *text = json_string_nocheck(written);
    if (value && !text) refuse_for_memory(&request->refusal);
    free(written);
    return text;
}

json_t *json_text_of(struct request *request, const json_t *value) {
    return write_out(request, value, 0);
}

json_t *json_compact_text_of(struct request *request, const json_t *value) {
    return write_out(request, value, JSON_COMPACT);
}
