/* A zip archive as a store. Its members are sources; `verify` on one checks its CRC-32. */
#ifndef TFS_ZIP_ZIP_H
#define TFS_ZIP_ZIP_H

#include <sys/types.h>

#include "base/text.h"
#include "cache/runtime.h"
#include "source/store.h"

/* Each opening of a deflated member has its own decoder, so open a member once and share it. */
struct tfs_zip_member {
	struct tfs_source *source;
	uint64_t offset; /* of its data in the archive */
	uint64_t packed_size;
	bool stored;   /* the data is the content */
	bool deferred; /* its local header is unread, and `offset` is that header's */
};

/* Reads the central directory. Of members with one name, only the last exists. */
int tfs_zip_open(struct tfs_runtime *runtime, struct tfs_source *archive, struct tfs_store **store,
		 struct tfs_ctx *ctx);

/* For an archive without a sound directory: finds the members that lie before the damage. */
int tfs_zip_salvage(struct tfs_runtime *runtime, struct tfs_source *archive,
		    struct tfs_store **store, struct tfs_ctx *ctx);

struct tfs_zip_info {
	const char *name; /* borrowed; a directory's ends in a slash */
	uint64_t size;
	mode_t mode; /* with the file's type; 0 if it has none */
	time_t mtime;
	uint64_t offset; /* of its local header */
};

/* Members by number, in the order of their names. False past the last. */
bool tfs_zip_describe(struct tfs_store *store, size_t index, struct tfs_zip_info *info);
int tfs_zip_open_at(struct tfs_store *store, size_t index, struct tfs_zip_member *member,
		    struct tfs_ctx *ctx);

/* Calls `each` with the full name of every member that is a file, in storage order. */
int tfs_zip_for_each(struct tfs_store *store, tfs_name_fn *each, void *arg, struct tfs_ctx *ctx);

/* Where the end record and its comment end. Any later bytes are no part of the archive. */
uint64_t tfs_zip_end(struct tfs_store *store);

/* The members that exist, and those that a later one of the same name replaces. */
size_t tfs_zip_count(struct tfs_store *store);
size_t tfs_zip_superseded_count(struct tfs_store *store);

bool tfs_zip_has(struct tfs_store *store, const char *name);

/* Like tfs_store_open(), for any name that the archive holds. The caller puts the source. */
int tfs_zip_open_member(struct tfs_store *store, const char *name, struct tfs_zip_member *member,
			struct tfs_ctx *ctx);

/* The same without reading the archive: the member's first read finds its data, or the damage. */
int tfs_zip_defer_member(struct tfs_store *store, const char *name, struct tfs_zip_member *member,
			 struct tfs_ctx *ctx);

bool tfs_zip_is_member(struct tfs_source *source);

/* Whether a source that a zip store opened is deflated, and so decodes from its first byte. */
bool tfs_zip_is_deflated(struct tfs_source *member);

/* Names the member in the recorded cause, unless a read of it did. */
void tfs_zip_name_member(const char *name, struct tfs_ctx *ctx);

/*
 * A source of no bytes whose `verify` checks the CRC-32 of every member, on all cores. Until then
 * it is unchecked, unless the checksum of a compression vouches for the archive.
 */
struct tfs_source *tfs_zip_checker_new(struct tfs_store *store, bool is_vouched_for);

/* The name of the member that starts these first bytes of a file. `data` is NULL if none does. */
struct tfs_text tfs_zip_first_name(const uint8_t *head, size_t len);

#endif
