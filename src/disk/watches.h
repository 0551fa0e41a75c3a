/*
 * Hears from inotify of writes that a file's times do not show: those through a mapping or
 * O_DIRECT, which go on after the times have moved, and those after which the mtime is put back.
 * Only local filesystems tell of every writer, so only files there may be given. Thread-safe.
 */
#ifndef TFS_DISK_WATCHES_H
#define TFS_DISK_WATCHES_H

#include "disk/info.h"

struct tfs_watches;

bool tfs_is_on_local_filesystem(int fd);

/* NULL if there is no memory. */
struct tfs_watches *tfs_watches_new(void);
void tfs_watches_free(struct tfs_watches *watches);

/*
 * Call before reading a file that has changed lately. If it may be open for writing, then from now
 * on tfs_watches_stamp() changes when a writer closes it. Returns whether it surely is.
 */
bool tfs_watch_writers(struct tfs_watches *watches, int fd, const struct tfs_file_info *info);

/* The stamp of tfs_info_of(), changed by each such close. `watches` may be NULL. */
uint64_t tfs_watches_stamp(struct tfs_watches *watches, const struct tfs_file_info *info);

/* Watches a file until the same number of releases. Returns the present moment, or 0 if it cannot.
 */
uint64_t tfs_watch_hold(struct tfs_watches *watches, int fd, uint64_t id);
void tfs_watch_release(struct tfs_watches *watches, uint64_t id);

/* Whether it is certain that nobody has written to the file since that moment, which may be 0. */
bool tfs_is_unwritten_since(struct tfs_watches *watches, int fd, uint64_t id, uint64_t moment);

/* Whether a process has the file open for writing. Only its owner and root can tell. */
bool tfs_has_writer(int fd);

#endif
