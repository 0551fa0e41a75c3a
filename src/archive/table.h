/* The members of an archive as a tree. Nothing changes it once it is built. */
#ifndef TFS_ARCHIVE_TABLE_H
#define TFS_ARCHIVE_TABLE_H

#include <sys/stat.h>

#include "base/arena.h"
#include "base/name_tree.h"

#define TFS_MAX_MEMBERS 4000000 /* with the folders that their names imply */

/* What a name stands for. Hard links have copies of one. */
struct tfs_content {
	mode_t mode;	   /* with S_IFREG, S_IFDIR or S_IFLNK */
	uint64_t position; /* of a file: the offset of its data in a tar, or its number in a zip */
	uint64_t size;
	time_t mtime;
	const char *target;	 /* of a symbolic link */
	const char *unsupported; /* static: the kind of file, if we cannot read it */
};

static inline int tfs_content_check(const struct tfs_content *content, struct tfs_ctx *ctx)
{
	if (!content->unsupported)
		return 0;
	return tfs_cure(ctx,
			tfs_fail(ctx, TFS_EUNSUPPORTED, "unsupported: %s", content->unsupported),
			"unpack the archive with tar");
}

/* Start one as `{.file = name}`, with tfs_table_init(). */
struct tfs_table {
	const char *file; /* borrowed; the archive's name, for faults */
	/* A member has one index in both. Its `raw` name ends in a NUL. */
	struct tfs_name_tree names;
	TFS_ARRAY(struct tfs_content) contents;
	struct tfs_buf faults; /* printable lines */
	struct tfs_error first_fault;
	/* The rest is private. */
	size_t fault_count, added_count;
	uint64_t text_bytes;
	struct tfs_arena texts;
};

int tfs_table_init(struct tfs_table *table, struct tfs_ctx *ctx);
void tfs_table_free(struct tfs_table *table);

/* Turns damage into a fault and returns 0. Returns any other result as it is. */
int tfs_table_absorb(struct tfs_table *table, int rc, struct tfs_ctx *ctx);

/*
 * These add a member, in place of any earlier one with its path. One that has no place in the tree
 * becomes a fault, so they fail only at a limit or for lack of memory. The texts are copied.
 */
int tfs_table_add(struct tfs_table *table, struct tfs_text path, struct tfs_content content,
		  struct tfs_ctx *ctx);
int tfs_table_add_hard_link(struct tfs_table *table, struct tfs_text path, struct tfs_text target,
			    struct tfs_ctx *ctx);

/* The index of a folder's child, or 0. */
uint32_t tfs_table_child(const struct tfs_table *table, uint32_t folder, struct tfs_text name);

/* Follows a path from the member *at, and every link on it. Fails as tfs_disk_stat() does. */
int tfs_table_resolve(const struct tfs_table *table, const char *path, uint32_t *at,
		      struct tfs_ctx *ctx);

#endif
