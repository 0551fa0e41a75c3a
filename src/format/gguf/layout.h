/* From the table in a GGUF header to the bytes of each tensor. */
#ifndef TFS_FORMAT_GGUF_LAYOUT_H
#define TFS_FORMAT_GGUF_LAYOUT_H

#include "model/model.h"

struct tfs_gguf_entry {
	struct tfs_text name;
	const uint64_t *shape; /* outermost first */
	uint64_t offset;       /* from the start of the data */
	uint32_t type;	       /* ggml's number */
	uint8_t rank;
	/* The rest is worked out by tfs_gguf_add_tensors(). */
	uint64_t nbytes; /* by its type and shape, or TFS_UNKNOWN */
	uint64_t room;	 /* up to the next tensor; TFS_UNKNOWN for the last */
};

struct tfs_gguf_table {
	TFS_ARRAY(struct tfs_gguf_entry) entries;
	struct tfs_arena arena; /* holds their names and shapes */
	uint64_t header_bytes;
	uint64_t alignment;
	bool alignment_assumed; /* another file may record a different one */
	bool big_endian;
};

/* Reorders the entries. */
int tfs_gguf_add_tensors(struct tfs_model *model, struct tfs_source *file,
			 struct tfs_gguf_table *table, struct tfs_ctx *ctx);

#endif
