/* A page of shared memory through which a process shows a text to its owner's other processes.
 *
 * It is a file of mode 0600 in a memory file system, with room for two copies of the text. Each
 * copy has a sequence number and a checksum. Writing a new file and renaming it would be simpler,
 * but the writer and the reader may be of different releases, and 0.1.0 knows only this format.
 *
 * Invariants:
 *  (1) The writer overwrites only the older copy, so one is whole whenever it stops or dies.
 *  (2) The writer holds the file's lock from before its first write until it ends. A page with a
 *      text and no lock is stale, whatever has become of its process id.
 *  (3) The writer never waits for a reader. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct live_page {
    char *path; /* NULL until it is created */
    int file;
    uint64_t sequence;
};

/* $DS4P_LIVE_DIR, or the default; NULL if pages are turned off. */
const char *live_page_folder(void);

/* The rest return 0 or an errno. */

/* Removes this user's stale pages too. */
int live_page_create(struct live_page *page, const char *folder);
int live_page_write(struct live_page *page, const char *text);
void live_page_remove(struct live_page *page);

/* Gives `visit` the newest whole text of each of this user's pages. */
int live_pages_read(const char *folder, void (*visit)(void *user, const char *text, bool stale),
                    void *user);
