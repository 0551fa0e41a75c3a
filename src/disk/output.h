/*
 * A file that gets its name only once it is whole. Until then it has none (O_TMPFILE), so a killed
 * writer leaves nothing behind. Where the filesystem cannot do that, it has a hidden name, which
 * the next writer of the same file clears away.
 */
#ifndef TFS_DISK_OUTPUT_H
#define TFS_DISK_OUTPUT_H

#include <limits.h>
#include <stddef.h>

#include "disk/access.h"
#include "source/readahead.h"

#define TFS_OUTPUT_PREFIX ".tensorfs-" /* of the hidden names */

enum tfs_output_flag {
	TFS_OUTPUT_REPLACE = 1 << 0, /* take the place of a file of that name, once on disk */
	TFS_OUTPUT_DURABLE = 1 << 1, /* file and name are on disk when the commit returns */
	TFS_OUTPUT_NAMED = 1 << 2,   /* do without O_TMPFILE */
};

struct tfs_output {
	int fd; /* for reading and writing */
	int directory_fd;
	unsigned flags;
	bool is_named; /* under `hidden_name` */
	char name[NAME_MAX + 1];
	char hidden_name[32];
};

/*
 * Starts a file of mode 0600. `directory_fd` is borrowed, and may be O_PATH. Unless it may replace,
 * this and the commit fail with -EEXIST if the name is taken. Close it after a failure too.
 */
int tfs_output_open(struct tfs_output *output, int directory_fd, const char *name, unsigned flags,
		    struct tfs_ctx *ctx);

/*
 * Gives it the mode of a new file, less the access of whoever may not read `origin` or the file
 * that it will replace. Not thread-safe, since it reads the umask.
 */
void tfs_output_share(struct tfs_output *output, struct tfs_access origin);

/* Puts the file in place. A symbolic link of that name is replaced, not followed. */
int tfs_output_commit(struct tfs_output *output, struct tfs_ctx *ctx);

/* Discards the file unless it was committed. */
void tfs_output_close(struct tfs_output *output);

/* Removes the hidden name that a killed writer of this file may have left. */
void tfs_output_clear(int directory_fd, const char *name);

/* Writes all of the bytes to any descriptor. */
int tfs_write_all(int fd, const void *bytes, size_t len, struct tfs_ctx *ctx);

/* The same for the read-ahead's source. *unwritable tells whether `fd` is at fault. */
int tfs_write_source(int fd, struct tfs_readahead *readahead, bool *unwritable,
		     struct tfs_ctx *ctx);

#endif
