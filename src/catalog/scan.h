/* What the files of the catalog share while they turn a directory's names into entries. */
#ifndef TFS_CATALOG_SCAN_H
#define TFS_CATALOG_SCAN_H

#include "catalog/folder.h"
#include "catalog/memo.h"
#include "catalog/naming.h"

/* More would not fit in errors.txt. */
#define TFS_MAX_DIAGNOSTICS 1000

/* One name in the directory. */
struct tfs_item {
	const char *name;
	struct tfs_file_info info; /* all zeros for a link to nothing */
	int failure;		   /* of stat */
	struct tfs_probe_result probed;
	size_t entry_plus_one; /* the entry that has it; 0 while it is free */
	bool lacked_memory;    /* to probe it */
	bool is_dead_link;     /* to a file that is there compressed, which `info` describes */
	bool is_unfinished; /* a downloader may have made it full size, with zeros for the rest */
	bool stays;	    /* it is also shown as an ordinary file */
};

struct tfs_scan {
	const struct tfs_scan_request *request;
	struct tfs_listing *listing;
	struct tfs_item *items; /* by name */
	size_t item_count;
	bool knows_depth; /* it is found only once a file needs it */
	unsigned download_depth;
};

/* Numbered files that belong together, in the order of their numbers. */
struct tfs_series {
	struct tfs_sibling {
		struct tfs_item *item;
		uint64_t number;
	} * files;
	size_t count;
	struct tfs_numbered first; /* the parsed name of the first */
};

/* The entry that has the item, or NULL. */
static inline struct tfs_entry *tfs_scan_owner(const struct tfs_scan *scan,
					       const struct tfs_item *item)
{
	return item && item->entry_plus_one
		       ? &scan->listing->entries.items[item->entry_plus_one - 1]
		       : NULL;
}

static inline bool tfs_item_is_free_file(const struct tfs_item *item)
{
	return !item->entry_plus_one && item->info.kind != TFS_FILE_DIRECTORY;
}

/* Whether its storage failed, as opposed to its name leading nowhere that we may go. */
static inline bool tfs_item_is_unreachable(const struct tfs_item *item)
{
	int rc = item->failure;

	return rc && rc != -ENOENT && rc != -ENOLINK && rc != -ELOOP && rc != -EXDEV &&
	       rc != -EACCES && rc != -ENAMETOOLONG;
}

static inline bool tfs_entry_takes_diagnostics(const struct tfs_entry *entry)
{
	return entry->diagnostic_count < TFS_MAX_DIAGNOSTICS;
}

static inline struct tfs_folder tfs_scan_folder(const struct tfs_scan *scan)
{
	return (struct tfs_folder){scan->request->disk, scan->request->directory, TFS_NOBODY};
}

/* entry.c */
int tfs_scan_locate(const struct tfs_scan *scan, const char *name, struct tfs_location *location,
		    struct tfs_ctx *ctx);
struct tfs_item *tfs_scan_find(const struct tfs_scan *scan, const char *name);

/* The file of this name, or else of this name with a compression suffix; or NULL. */
struct tfs_item *tfs_scan_find_file(const struct tfs_scan *scan, const char *name);

/* An entry's address is valid until the next one is added. */
int tfs_entry_add(struct tfs_scan *scan, const char *name, enum tfs_entry_kind kind,
		  struct tfs_entry **entry, struct tfs_ctx *ctx);

/* Folds a file's access, times, size and stamp into the entry's. */
void tfs_entry_count(struct tfs_entry *entry, const struct tfs_file_info *info);

/* Counts the item, and marks it as the entry's. */
void tfs_entry_claim(struct tfs_scan *scan, struct tfs_entry *entry, struct tfs_item *item);

/* Copies the file, its name and its paths. */
int tfs_entry_add_file(struct tfs_scan *scan, struct tfs_entry *entry,
		       const struct tfs_entry_file *listed, struct tfs_ctx *ctx);

/* Claims the item as one file, or if it is unfinished, as a fault. */
int tfs_entry_add_item(struct tfs_scan *scan, struct tfs_entry *entry, struct tfs_item *item,
		       enum tfs_file_role role, struct tfs_ctx *ctx);

/* Shows an item that another entry has claimed as an ordinary file too. */
int tfs_entry_add_stored(struct tfs_scan *scan, const struct tfs_item *item, struct tfs_ctx *ctx);

/* Keeps the error in `ctx` as a fault of this file, or with its cure unset as a warning. */
int tfs_entry_report(struct tfs_scan *scan, struct tfs_entry *entry, const char *file,
		     struct tfs_ctx *ctx);
int tfs_entry_report_missing(struct tfs_scan *scan, struct tfs_entry *entry, const char *file,
			     struct tfs_ctx *ctx);

/* By its content, or else by its name. */
const struct tfs_format *tfs_item_format(const struct tfs_item *item);
const struct tfs_format *tfs_item_likely_format(const struct tfs_item *item); /* by name alone */

/* probe.c. Each fails only if it is cancelled or out of memory. */
int tfs_probe_item(struct tfs_scan *scan, struct tfs_item *item, struct tfs_ctx *ctx);
int tfs_probe_joined(struct tfs_scan *scan, struct tfs_item *first_part,
		     const struct tfs_entry_file *listed, uint64_t key,
		     struct tfs_probe_result *result, struct tfs_ctx *ctx);

/* series.c: calls `each` for every series among the free files. */
typedef int tfs_series_fn(struct tfs_scan *scan, const struct tfs_series *series,
			  struct tfs_ctx *ctx);
int tfs_for_each_series(struct tfs_scan *scan, enum tfs_numbering numbering, tfs_series_fn *each,
			struct tfs_ctx *ctx);

/* Reports each number from `from` to `to` that the series lacks. */
int tfs_series_report_gaps(struct tfs_scan *scan, struct tfs_entry *entry,
			   const struct tfs_series *series, uint64_t from, uint64_t to,
			   struct tfs_ctx *ctx);

/* Each makes entries of the free files that are its kind. */
int tfs_group_checkpoint(struct tfs_scan *scan, struct tfs_ctx *ctx);
int tfs_group_slices(struct tfs_scan *scan, struct tfs_ctx *ctx);
int tfs_group_parts(struct tfs_scan *scan, struct tfs_ctx *ctx);
int tfs_group_shards(struct tfs_scan *scan, struct tfs_ctx *ctx);
int tfs_group_manifests(struct tfs_scan *scan, struct tfs_ctx *ctx);

/* unpack.c: claims the item for an entry that shows it decompressed, under this name. */
int tfs_entry_add_unpacked(struct tfs_scan *scan, struct tfs_item *item, const char *name,
			   struct tfs_ctx *ctx);

/* unpack.c: makes an entry for each free file that is shown decompressed. */
int tfs_group_unpacked(struct tfs_scan *scan, struct tfs_ctx *ctx);

/* unpack.c: replaces the models so far by an entry for each of their files. */
int tfs_unpack_models(struct tfs_scan *scan, struct tfs_ctx *ctx);

/* ollama.c: fills in the result on a file that starts with `head`, if it is a manifest. */
int tfs_probe_manifest(const struct tfs_scan *scan, const char *name, struct tfs_source *file,
		       struct tfs_text head, struct tfs_probe_result *result, struct tfs_ctx *ctx);

/* ollama.c: whether a file of this name lies where a store keeps its tags. */
bool tfs_is_place_of_tag(const struct tfs_scan *scan, const char *name);

/* load.c: the format of a model that is only a file. */
extern const struct tfs_format tfs_no_format;

#endif
