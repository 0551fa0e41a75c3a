/* The two steps of reading a GGUF file: the fields of its header, and the place of each tensor. */
#ifndef TFS_FORMAT_GGUF_GGUF_H
#define TFS_FORMAT_GGUF_GGUF_H

#include "model/model.h"
#include "source/input.h"

/* Reads whichever dialect the file uses. End one with tfs_input_free(&parser.input). */
struct tfs_gguf_parser {
	struct tfs_input input;
	size_t length_bytes; /* of a string's length, an array's count and a dimension */
	bool big_endian;
	bool may_count_nul; /* the version is old enough for strings to end in a NUL */
	bool counts_nul;    /* the latest name did */
};

int tfs_gguf_number(struct tfs_gguf_parser *parser, size_t width, uint64_t *number,
		    struct tfs_ctx *ctx);

/* A key or a tensor's name, valid until the next field is read. */
int tfs_gguf_name(struct tfs_gguf_parser *parser, struct tfs_text *name, struct tfs_ctx *ctx);

/* Adds the next `count` keys and their values to the model's metadata. */
int tfs_gguf_read_metadata(struct tfs_gguf_parser *parser, uint64_t count, struct tfs_model *model,
			   struct tfs_ctx *ctx);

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
