/* What the names of files say about how they belong together. */
#ifndef TFS_CATALOG_NAMING_H
#define TFS_CATALOG_NAMING_H

#include <limits.h>

#include "base/text.h"

#define TFS_CHECKPOINT_NAME "checkpoint.distcp"
#define TFS_SLICES_NAME "model.safetensors"

/* What the name of an entry adds to that of its file. */
#define TFS_BESIDE_SUFFIX ".tensors"

enum tfs_numbering {
	TFS_SHARD,	   /* model-00001-of-00004.safetensors: each is a model file of its own */
	TFS_PART,	   /* x.gguf.part1of2: byte ranges of one file */
	TFS_COUNTED_PART,  /* af3.0.bin.zst or af3.bin.zst.0: the same, with no total */
	TFS_LETTERED_PART, /* x.gguf-split-a or x.gguf.aa: the same, numbered from 0 in base 26 */
};

struct tfs_numbered {
	char whole[NAME_MAX + 1]; /* the name without its numbering */
	size_t number_at;	  /* where the digits lie in the name */
	size_t number_len;
	uint64_t number;
	uint64_t total; /* 0 if the name gives none */
	bool lettered;
	bool ambiguous; /* the letters could be an extension, as in x.gguf.md */
};

/* "." or "..", which must never be what is left when part of a name is dropped. */
bool tfs_is_only_dots(struct tfs_text name);

bool tfs_parse_numbered(const char *name, enum tfs_numbering numbering,
			struct tfs_numbered *parsed);

/* Writes the name of the sibling that has this number. */
void tfs_name_sibling(const char *name, const struct tfs_numbered *parsed, uint64_t number,
		      char sibling[PATH_MAX]);

/* Whether this is the name of a shard index, and if so the name of the model that it describes. */
bool tfs_parse_index_name(const char *name, char whole[NAME_MAX + 1]);

/* The model that a rank's file of this name, less numbering and compression, may be in; or NULL. */
const char *tfs_name_of_ranks(struct tfs_text name);

/*
 * A family is the names in one folder that may belong to one entry, going by the names alone. Only
 * a shard index can join two families, so an entry is found by scanning few files. Gives the same
 * number for an entry's name as for each of its files, and never 0.
 */
uint64_t tfs_family_of(const char *name);

#endif
