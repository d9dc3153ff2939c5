#include "runtime/text/grammar/string_formats.h"

#include <string.h>

/* RFC 3339, from the year 1 on. */
#define BY_FOUR "(0[48]|[2468][048]|[13579][26])"
#define MONTH_AND_DAY                                                                              \
    "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(?!0000)(\\d{4}-" MONTH_AND_DAY "|(\\d\\d" BY_FOUR "|" BY_FOUR "00)-02-29)"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME CLOCK ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" CLOCK ")"
/* ISO 8601, short enough for Python's timedelta. */
#define DURATION                                                                                   \
    "P(\\d{1,6}W|(?!$)(\\d{1,4}Y)?(\\d{1,6}M)?(\\d{1,8}D)?"                                        \
    "(T(?!$)(\\d{1,5}H)?(\\d{1,7}M)?(\\d{1,9}(\\.\\d{1,9})?S)?)?)"

#define HEX "[0-9a-fA-F]"
#define UUID(version, variant)                                                                     \
    HEX "{8}-" HEX "{4}-" version HEX "{3}-" variant HEX "{3}-" HEX "{12}"
#define UUID_OF(version) "^" UUID(#version, "[89abAB]") "$"

#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 OCTET "(\\." OCTET "){3}"
/* RFC 3986, section 3.2.2. */
#define H16 HEX "{1,4}"
#define LS32 "(" H16 ":" H16 "|" IPV4 ")"
#define GROUPS(count) "(" H16 ":){" #count "}"
#define BEFORE_GAP(most) "((" H16 ":){0," #most "}" H16 ")?::"
// clang-format off
#define IPV6                                                                                       \
    "((" GROUPS(6) "|::" GROUPS(5) "|" BEFORE_GAP(0) GROUPS(4) "|" BEFORE_GAP(1) GROUPS(3)         \
    "|" BEFORE_GAP(2) GROUPS(2) "|" BEFORE_GAP(3) GROUPS(1) "|" BEFORE_GAP(4) ")" LS32             \
    "|" BEFORE_GAP(5) H16 "|" BEFORE_GAP(6) ")"
// clang-format on

#define LABEL "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
#define ATOM "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+"
#define EMAIL "(?=[^@]{1,64}@)" ATOM "(\\." ATOM ")*@(" LABEL "\\.)+[a-zA-Z]{2,63}"

#define URI_CHARACTER(more) "([\\w.~!$&'()*+,;=" more "-]|%" HEX HEX ")"
#define PORT "(\\d{1,4}|[1-5]\\d{4}|6[0-4]\\d{3}|65[0-4]\\d\\d|655[0-2]\\d|6553[0-5])"
#define HOST "(([\\w-]+\\.)*[a-zA-Z][\\w-]*|" IPV4 "|\\[" IPV6 "\\])"
#define AUTHORITY "(" URI_CHARACTER(":") "+@)?" HOST "(:" PORT ")?"
#define PATH_REST URI_CHARACTER(":@/") "*"
#define QUERY_AND_FRAGMENT "(\\?" URI_CHARACTER(":@/?") "*)?(#" URI_CHARACTER(":@/?") "*)?"
#define SCHEME "[a-zA-Z][a-zA-Z0-9+.-]*:"
// clang-format off
#define URI                                                                                        \
    SCHEME "(//" AUTHORITY "(/" PATH_REST ")?|///" PATH_REST "|/?" URI_CHARACTER(":@") PATH_REST ")" \
    QUERY_AND_FRAGMENT
#define RELATIVE_REFERENCE                                                                         \
    "(//" AUTHORITY "|(?!//)" URI_CHARACTER("@") "*)(/" PATH_REST ")?" QUERY_AND_FRAGMENT
// clang-format on

static const struct string_format formats[] = {
    {"date", "^" DATE "$", 0},
    {"time", "^" TIME "$", 0},
    {"date-time", "^" DATE "T" TIME "$", 0},
    {"duration", "^" DURATION "$", 0},
    {"email", "^" EMAIL "$", 254},
    {"hostname", "^" LABEL "(\\." LABEL ")*$", 253},
    {"ipv4", "^" IPV4 "$", 0},
    {"ipv6", "^" IPV6 "$", 0},
    {"ipvanyaddress", "^(" IPV4 "|" IPV6 ")$", 0},
    {"uri", "^" URI "$", 0},
    {"uri-reference", "^(" URI "|" RELATIVE_REFERENCE ")$", 0},
    {"json-pointer", "^(/([^/~]|~[01])*)*$", 0},
    {"uuid", "^" UUID(HEX, HEX) "$", 0},
    {"uuid1", UUID_OF(1), 0},
    {"uuid3", UUID_OF(3), 0},
    {"uuid4", UUID_OF(4), 0},
    {"uuid5", UUID_OF(5), 0},
    {"uuid6", UUID_OF(6), 0},
    {"uuid7", UUID_OF(7), 0},
    {"uuid8", UUID_OF(8), 0},
};

const struct string_format *find_string_format(const char *name) {
    for (size_t i = 0; name && i < sizeof formats / sizeof *formats; i++)
        if (strcmp(name, formats[i].name) == 0) return &formats[i];
    return NULL;
}
