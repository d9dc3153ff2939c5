#include "offload/counters/live_page.h"

#include "platform/files.h"
#include "platform/paths.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define NAME_PREFIX "ds4-pager-live-"

enum {
    COPIES = 2,
    COPY_BYTES = 4 << 20, /* what is not written takes no memory */
    READ_ATTEMPTS = 4,
    /* An empty page without a lock may belong to a writer that is just about to take it. */
    GRACE_SECONDS = 60,
};

static const char MAGIC[8] = {'d', 's', '4', 'p', 'l', 'i', 'v', '1'}; /* ends with the version */

struct copy_header {
    char magic[sizeof MAGIC];
    uint64_t sequence, length, checksum;
};

/* FNV-1a, seeded so that a header matches no other update's text. */
static uint64_t checksum(uint64_t sequence, const char *text, size_t length) {
    uint64_t hash = UINT64_C(14695981039346656037) ^ sequence;
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ (unsigned char)text[i]) * UINT64_C(1099511628211);
    return hash;
}

const char *live_page_folder(void) {
    const char *folder = getenv("DS4P_LIVE_DIR");
    if (!folder || !*folder) return folder_for_sharing();
    return strcmp(folder, "off") == 0 ? NULL : folder;
}

/* ---- Finding pages ---- */

struct found_page {
    int folder, file;
    const char *name;
    struct stat status;
};

static int for_each_page(const char *path, void (*act)(const struct found_page *, void *),
                         void *context) {
    DIR *folder = opendir(path);
    if (!folder) return errno == ENOENT ? 0 : errno;
    int descriptor = dirfd(folder);
    for (const struct dirent *entry; descriptor >= 0 && (entry = readdir(folder));) {
        if (strncmp(entry->d_name, NAME_PREFIX, strlen(NAME_PREFIX)) != 0) continue;
        struct found_page page = {.folder = descriptor, .name = entry->d_name};
        page.file = openat(page.folder, page.name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
        if (page.file < 0) continue;
        if (fstat(page.file, &page.status) == 0 && S_ISREG(page.status.st_mode) &&
            file_is_ours(page.file))
            act(&page, context);
        close(page.file);
    }
    closedir(folder);
    return 0;
}

static bool is_stale(const struct found_page *page) {
    if (page->status.st_size == 0 && time(NULL) - page->status.st_mtime < GRACE_SECONDS)
        return false;
    return !file_is_claimed(page->file);
}

/* ---- Writing ---- */

static void remove_if_stale(const struct found_page *page, void *unused) {
    (void)unused;
    if (is_stale(page)) unlinkat(page->folder, page->name, 0);
}

int live_page_create(struct live_page *page, const char *folder) {
    for_each_page(folder, remove_if_stale, NULL);
    char *path;
    if (asprintf(&path, "%s/" NAME_PREFIX "%d-XXXXXX", folder, (int)getpid()) < 0) return ENOMEM;
    int file = mkostemp(path, O_CLOEXEC);
    if (file < 0) {
        int cause = errno;
        free(path);
        return cause;
    }
    *page = (struct live_page){.path = path, .file = file};
    int cause = file_claim(file) ? 0 : errno;
    if (cause) live_page_remove(page);
    return cause;
}

static int write_at(int file, const void *bytes, size_t length, off_t offset) {
    ssize_t written = pwrite(file, bytes, length, offset);
    return written == (ssize_t)length ? 0 : written < 0 ? errno : ENOSPC;
}

int live_page_write(struct live_page *page, const char *text) {
    struct copy_header header = {.sequence = page->sequence + 1, .length = strlen(text)};
    if (header.length > COPY_BYTES - sizeof header) return EFBIG;
    memcpy(header.magic, MAGIC, sizeof MAGIC);
    header.checksum = checksum(header.sequence, text, header.length);
    off_t at = (off_t)(page->sequence % COPIES) * COPY_BYTES;
    int cause = write_at(page->file, text, header.length, at + (off_t)sizeof header);
    if (cause == 0) cause = write_at(page->file, &header, sizeof header, at);
    page->sequence += cause == 0;
    return cause;
}

void live_page_remove(struct live_page *page) {
    if (!page->path) return;
    unlink(page->path);
    close(page->file);
    free(page->path);
    page->path = NULL;
}

/* ---- Reading ---- */

/* NULL unless the copy is whole. */
static char *read_copy(int file, off_t at, uint64_t *sequence) {
    struct copy_header header;
    if (pread(file, &header, sizeof header, at) != sizeof header ||
        memcmp(header.magic, MAGIC, sizeof MAGIC) != 0 || header.length > COPY_BYTES)
        return NULL;
    char *text = calloc(header.length + 1, 1);
    *sequence = header.sequence;
    if (text &&
        pread(file, text, header.length, at + (off_t)sizeof header) == (ssize_t)header.length &&
        checksum(header.sequence, text, header.length) == header.checksum)
        return text;
    free(text);
    return NULL;
}

static char *read_newest(int file) {
    uint64_t first_sequence = 0, second_sequence = 0;
    char *first = read_copy(file, 0, &first_sequence);
    char *second = read_copy(file, COPY_BYTES, &second_sequence);
    bool takes_second = second && (!first || second_sequence > first_sequence);
    free(takes_second ? first : second);
    return takes_second ? second : first;
}

struct visitor {
    void (*visit)(void *user, const char *text, bool stale);
    void *user;
};

static void read_page(const struct found_page *page, void *context) {
    const struct visitor *visitor = context;
    char *text = NULL;
    /* A reader that is held up can meet an update in each copy. */
    for (int attempt = 0; !text && attempt < READ_ATTEMPTS; attempt++)
        text = read_newest(page->file);
    if (text) visitor->visit(visitor->user, text, is_stale(page));
    free(text);
}

int live_pages_read(const char *folder, void (*visit)(void *user, const char *text, bool stale),
                    void *user) {
    return for_each_page(folder, read_page, &(struct visitor){visit, user});
}
