/*
 * What a source directory holds: plain files, folders, and models with the files that make them
 * up. A listing is a snapshot that never changes; a model is read only when it is loaded.
 */
#ifndef TFS_CATALOG_CATALOG_H
#define TFS_CATALOG_CATALOG_H

#include "catalog/stalls.h"
#include "disk/disk.h"
#include "format/format.h"

enum tfs_entry_kind {
	TFS_ENTRY_FILE,
	TFS_ENTRY_FOLDER,
	TFS_ENTRY_PLAIN_FOLDER, /* nothing under it is a model */
	TFS_ENTRY_MODEL,
};

/* The content of a file tells its compression, up to TFS_ROLE_OTHER. */
enum tfs_file_role {
	TFS_ROLE_TENSORS,
	TFS_ROLE_INDEX,
	TFS_ROLE_OTHER,	   /* shown under files/, and left to the format's `read_set` */
	TFS_ROLE_DATA,	   /* the same, but opened at its first read; its name tells */
	TFS_ROLE_COPY,	   /* a compressed copy of such a file, shown under files/ as it is */
	TFS_ROLE_EXTERNAL, /* data that the model names itself */
	TFS_ROLE_PACKED,   /* only shown, and must be compressed, as its name says */
	TFS_ROLE_CHECKED,  /* not shown; it must be there, and have its SHA-256 */
};

/* One file of a model, which may be split into several on the disk. */
struct tfs_entry_file {
	const char *name;
	enum tfs_file_role role;
	const char **paths; /* for tfs_locate(), in the listing's directory */
	size_t path_count;
	unsigned download_depth; /* see tfs_download_depth() */
	const char *layer;	 /* the name that an Ollama manifest gives it, or NULL */
	struct tfs_entry_file *next;
};

/* Something that grouping found wrong with a model. With no cure it is only a warning. */
struct tfs_diagnostic {
	int code;
	const char *file, *cause, *cure;
	struct tfs_diagnostic *next;
};

/* Records it as an error of this file, and returns its code. */
int tfs_fail_diagnosed(struct tfs_ctx *ctx, const struct tfs_diagnostic *diagnostic,
		       const char *file);

struct tfs_entry {
	const char *name;
	enum tfs_entry_kind kind;
	struct tfs_access access;
	struct timespec atime, mtime, ctime;
	uint64_t size;	    /* on the disk */
	uint64_t position;  /* of its first file; see struct tfs_file_info */
	uint64_t inode;	    /* a folder's id */
	uint64_t stamp;	    /* of its last file */
	bool unreachable;   /* its storage fails, so the rest may be wrong */
	uint64_t signature; /* changes with any file behind the entry */
	bool unlisted;	    /* it is found only by its name */
	bool is_unpacked;   /* a file that is shown decompressed and joined; see tfs_entry_open() */

	/* For a model, or such a file: */
	const struct tfs_format *format; /* as far as the listing can tell */
	bool is_directory;
	bool is_joined; /* its one file is split by bytes */
	bool is_beside; /* all of its files stay in the folder too */
	struct tfs_entry_file *files, *last_file;
	/* Any other file has one if it could not be probed. */
	struct tfs_diagnostic *diagnostics, *last_diagnostic;
	size_t file_count, diagnostic_count;
};

struct tfs_listing {
	atomic_uint refs;
	const char *directory;
	TFS_ARRAY(struct tfs_entry) entries; /* by name */
	bool is_closed; /* all of its entries are right, though it may lack others */
	struct tfs_arena arena;
};

/* The entry of a folder, but for its name. */
struct tfs_entry tfs_folder_entry(const struct tfs_file_info *info);

/* How long the names of a folder are trusted. */
#define TFS_NAMES_FRESH_NS (250 * TFS_NS_PER_MS)

/* What the scans of one folder remember, so that files that have not changed are not read. */
struct tfs_memo *tfs_memo_new(void);
void tfs_memo_free(struct tfs_memo *memo);

/* As of the last scan: how many names it has, and whether any could make an entry of this name. */
size_t tfs_memo_count(struct tfs_memo *memo);
bool tfs_memo_has_family(struct tfs_memo *memo, const char *name);

/* The next scan looks for new names. */
void tfs_memo_expire(struct tfs_memo *memo);

struct tfs_scan_request {
	struct tfs_runtime *runtime;
	struct tfs_disk *disk;
	const char *directory;
	struct tfs_memo *memo;
	struct tfs_stalls *stalls;
	const char *focus; /* if set, only the model with this file or name; "." is the directory */
	const char *name;  /* if set, only what decides the entry of this name is scanned */
	bool whole_tag;	   /* a focus on an Ollama tag also keeps its further models */
	bool plain;	   /* look for no models */
	bool unpack;	   /* show files as if they were unpacked, and no models */
	bool skips_stalled; /* a file that keeps another scan waiting is unreachable */
};

int tfs_listing_scan(const struct tfs_scan_request *request, struct tfs_listing **listing,
		     struct tfs_ctx *ctx);

/* NULL if there is no such entry. */
const struct tfs_entry *tfs_listing_find(const struct tfs_listing *listing, const char *name);
struct tfs_listing *tfs_listing_get(struct tfs_listing *listing);
void tfs_listing_put(struct tfs_listing *listing);

/*
 * Reads a model's headers. Whatever is wrong with its files becomes one of its faults, so this
 * fails only if it is cancelled or out of memory.
 */
int tfs_model_load(struct tfs_runtime *runtime, struct tfs_disk *disk, const char *directory,
		   const struct tfs_entry *entry, struct tfs_model **model, struct tfs_ctx *ctx);

/*
 * The content of an entry that `is_unpacked`. Its size may be unknown. Errors, of its reads too,
 * name the file by its path from the root.
 */
int tfs_entry_open(struct tfs_runtime *runtime, struct tfs_disk *disk, const char *directory,
		   const struct tfs_entry *entry, struct tfs_source **source, struct tfs_ctx *ctx);

/*
 * For a file that is no model. If it can be found damaged all the same, since it is unpacked, has a
 * known SHA-256 or is an unfinished download `among_blobs`, sets *model to one of that file and no
 * tensors; else to NULL.
 */
int tfs_download_load(struct tfs_runtime *runtime, struct tfs_disk *disk,
		      const struct tfs_listing *listing, const struct tfs_entry *file,
		      bool among_blobs, struct tfs_model **model, struct tfs_ctx *ctx);

/*
 * For an archive in the disk's root. Fails if it is an unfinished download. Sets *digest to a
 * source that verifies its SHA-256, or to NULL if none is known.
 */
int tfs_download_examine(struct tfs_runtime *runtime, struct tfs_disk *disk, const char *name,
			 struct tfs_source **digest, struct tfs_ctx *ctx);

/*
 * Whether a file that the model watches has changed, or one that was refused has been indexed. One
 * that cannot be reached has not changed.
 */
bool tfs_model_is_outdated(const struct tfs_model *model);

#endif
