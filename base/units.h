/* Quantities, as people write and read them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Lives until the end of the expression: printf("%s", format_size(bytes).text). */
struct label {
    char text[80];
};

__attribute__((format(printf, 1, 2))) struct label make_label(const char *format, ...);
struct label format_size(double bytes);       /* "6.75 MiB" */
struct label format_duration(double seconds); /* "35 ms", "4.2 s", "3 min 20 s" */
struct label format_count(uint64_t count);    /* "11,008" */
struct label format_rate(double per_second);  /* "0.42", "31.5", "1500" */

static inline const char *plural(uint64_t count) {
    return count == 1 ? "" : "s";
}

static inline double ratio(double part, double whole) {
    return whole > 0 ? part / whole : 0;
}

/* 22G, 22GB, 22GiB, 22.5g and 22528M, all binary; a bare number is bytes. */
bool parse_size(const char *text, int64_t *bytes);

/* A size as it would be typed: the shortest that parses to it, such as "600M" or "22.5G". One that
 * has no short spelling is rounded. */
struct label format_size_option(double bytes);
