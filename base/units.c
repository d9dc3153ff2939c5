#include "base/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char size_prefixes[] = "KMGTPE";

struct label make_label(const char *format, ...) {
    struct label label;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(label.text, sizeof label.text, format, arguments);
    va_end(arguments);
    return label;
}

struct label format_rate(double per_second) {
    return make_label("%.*f", per_second >= 100 ? 0 : per_second >= 10 ? 1 : 2, per_second);
}

struct label format_size(double bytes) {
    if (bytes < 1024) return make_label("%.0f byte%s", bytes, plural(llround(bytes)));
    const char *prefix = size_prefixes;
    for (bytes /= 1024; bytes >= 1024 && prefix[1]; prefix++) bytes /= 1024;
    return make_label("%s %ciB", format_rate(bytes).text, *prefix);
}

struct label format_duration(double seconds) {
    if (seconds < 1) return make_label("%.0f ms", seconds * 1000);
    if (seconds < 60) return make_label("%.1f s", seconds);
    if (seconds < 3600)
        return make_label("%.0f min %.0f s", floor(seconds / 60), floor(fmod(seconds, 60)));
    return make_label("%.0f h %.0f min", floor(seconds / 3600), floor(fmod(seconds, 3600) / 60));
}

struct label format_count(uint64_t count) {
    if (count < 1000) return make_label("%" PRIu64, count);
    return make_label("%s,%03" PRIu64, format_count(count / 1000).text, count % 1000);
}

bool parse_size(const char *text, int64_t *bytes) {
    char *unit;
    double amount = strtod(text, &unit);
    if (unit == text || unit != text + strspn(text, "0123456789.")) return false;
    if (*unit == ' ') unit++;
    const char *prefix = *unit ? strchr(size_prefixes, toupper((unsigned char)*unit)) : NULL;
    if (prefix) {
        amount = ldexp(amount, 10 * (int)(prefix - size_prefixes + 1));
        unit += strcasecmp(unit + 1, "iB") == 0 ? 2 : 1;
    }
    if ((*unit && strcasecmp(unit, "B") != 0) || amount >= 0x1p63) return false;
    *bytes = (int64_t)amount;
    return true;
}

struct label format_size_option(double bytes) {
    struct label exact = {""}, rounded = make_label("%.4g", bytes);
    for (int i = 0; size_prefixes[i]; i++) {
        double amount = ldexp(bytes, -10 * (i + 1));
        struct label spelling = make_label("%g%c", amount, size_prefixes[i]);
        int64_t parsed;
        if (parse_size(spelling.text, &parsed) && (double)parsed == bytes &&
            (!*exact.text || strlen(spelling.text) < strlen(exact.text)))
            exact = spelling;
        if (amount >= 1) rounded = make_label("%.4g%c", amount, size_prefixes[i]);
    }
    return *exact.text ? exact : rounded;
}
