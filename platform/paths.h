/* How paths are spelled, and where the system keeps things. */
#pragma once

/* What follows the last separator. */
const char *path_last_part(const char *path);

/* The home of this user, or with a name of another. NULL if there is none. */
const char *folder_of_user(const char *name);

/* For files that do not outlast the run. $TMPDIR names another. */
const char *folder_for_temporaries(void);

/* For small files that processes share, and that need never reach a disk. */
const char *folder_for_sharing(void);
