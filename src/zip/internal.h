/* What the files behind zip.h share. */
#ifndef TFS_ZIP_INTERNAL_H
#define TFS_ZIP_INTERNAL_H

#include "base/arena.h"
#include "zip/zip.h"

#define TFS_ZIP_HEADER_BYTES 30 /* of a member, before its name */

enum tfs_zip_verdict {
	TFS_ZIP_UNVERIFIED,
	TFS_ZIP_VERIFYING,
	TFS_ZIP_SOUND,
	TFS_ZIP_BAD,
};

struct tfs_zip_entry {
	const char *name;
	uint64_t start; /* of its local header */
	uint64_t limit; /* where the next one starts */
	uint64_t packed_size;
	uint64_t size;
	uint32_t crc;
	uint32_t position; /* in the central directory */
	uint32_t dos_time; /* the date in the upper half */
	uint16_t mode;	   /* as st_mode; 0 if it has none */
	uint16_t method;
	bool encrypted;
	bool superseded;	 /* a later entry has its name */
	_Atomic uint8_t verdict; /* an enum tfs_zip_verdict, for a stored member */
};

struct tfs_zip {
	struct tfs_store store;
	struct tfs_runtime *runtime;
	struct tfs_source *archive;
	uint64_t end;	      /* see tfs_zip_end() */
	pthread_mutex_t lock; /* for `verdict_changed` */
	pthread_cond_t verdict_changed;
	struct tfs_arena names;
	TFS_ARRAY(struct tfs_zip_entry) entries; /* in storage order */
	TFS_ARRAY(struct tfs_zip_entry *) by_name;
};

static inline bool tfs_zip_is_file(const struct tfs_zip_entry *entry)
{
	return !entry->superseded && !tfs_text_ends(tfs_text_of(entry->name), "/");
}

/* Fills `entries` and `end`. */
int tfs_zip_read_directory(struct tfs_zip *zip, struct tfs_ctx *ctx);

/* Fills `entries` from the members' own headers, as far as they lead. */
int tfs_zip_read_local_headers(struct tfs_zip *zip, struct tfs_ctx *ctx);

/* Names the member in the cause if `rc` is damage, and returns `rc`. */
int tfs_zip_name_entry(const struct tfs_zip_entry *entry, int rc, struct tfs_ctx *ctx);

/* The member's bytes as the archive holds them. Its local header is read when first needed. */
struct tfs_source *tfs_zip_data_new(struct tfs_zip *zip, const struct tfs_zip_entry *entry);

/* Compares the CRC-32 of a stored member's `data`, once for all who open it, on all cores. */
int tfs_zip_verify_stored(struct tfs_zip *zip, const struct tfs_zip_entry *entry,
			  struct tfs_source *data, struct tfs_ctx *ctx);

/* The same for a reader who has just read all of it. */
int tfs_zip_verify_bytes(struct tfs_zip *zip, const struct tfs_zip_entry *entry, const void *bytes,
			 struct tfs_ctx *ctx);

int tfs_zip_defer_entry(struct tfs_zip *zip, const struct tfs_zip_entry *entry,
			struct tfs_zip_member *member, struct tfs_ctx *ctx);
int tfs_zip_open_entry(struct tfs_zip *zip, const struct tfs_zip_entry *entry,
		       struct tfs_zip_member *member, struct tfs_ctx *ctx);

#endif
