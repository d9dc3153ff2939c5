#include "platform/windows/libc/win32.h"

#include <bcrypt.h>
#include <errno.h>
#include <search.h>
#include <sys/random.h>

int setenv(const char *name, const char *value, int overwrite) {
    return (!overwrite && getenv(name)) || _putenv_s(name, value) == 0 ? 0 : -1;
}

int unsetenv(const char *name) {
    return setenv(name, "", true);
}

void *reallocarray(void *memory, size_t count, size_t size) {
    size_t bytes;
    if (!__builtin_mul_overflow(count, size, &bytes)) return realloc(memory, bytes);
    errno = ENOMEM;
    return NULL;
}

struct comparison {
    int (*compare)(const void *, const void *, void *);
    void *user;
};

static int compare_by(void *context, const void *first, const void *second) {
    const struct comparison *comparison = context;
    return comparison->compare(first, second, comparison->user);
}

void qsort_r(void *items, size_t count, size_t size,
             int (*compare)(const void *, const void *, void *), void *user) {
    qsort_s(items, count, size, compare_by, &(struct comparison){compare, user});
}

int rand_r(unsigned *seed) {
    unsigned number = 0;
    for (int bits = 11, step = 0; step < 3; bits = 10, step++) {
        *seed = *seed * 1103515245 + 12345;
        number = number << bits | (*seed >> 16) % (1U << bits);
    }
    return (int)number;
}

ssize_t getrandom(void *bytes, size_t length, unsigned flags) {
    (void)flags;
    if (BCryptGenRandom(NULL, bytes, (ULONG)length, BCRYPT_USE_SYSTEM_PREFERRED_RNG) == 0)
        return (ssize_t)length;
    errno = EIO;
    return -1;
}
