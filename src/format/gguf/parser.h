/* Reads the fields of a GGUF header, in whichever dialect the file uses. */
#ifndef TFS_FORMAT_GGUF_PARSER_H
#define TFS_FORMAT_GGUF_PARSER_H

#include "model/model.h"
#include "source/input.h"

/* End one with tfs_input_free(&parser.input). */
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

#endif
