/* What the files of the ONNX reader share. */
#ifndef TFS_FORMAT_ONNX_READER_H
#define TFS_FORMAT_ONNX_READER_H

#include "format/onnx/protobuf.h"
#include "model/model.h"

/* A file of external data, or why there is none of that name. */
struct tfs_onnx_location {
	struct tfs_text name; /* a NUL follows it */
	uint32_t file;
	struct tfs_source *failure; /* or NULL */
};

struct tfs_onnx_reader {
	struct tfs_model *model;
	struct tfs_input input;
	uint64_t size;	      /* of the file, as far as it goes */
	struct tfs_error cut; /* the error for whatever lies past that */
	bool cut_reported;
	uint64_t text_bytes;	     /* of all names and metadata */
	struct tfs_buf name;	     /* of the tensor that is being read */
	struct tfs_buf text;	     /* for any other string */
	TFS_ARRAY(uint32_t) repeats; /* for each tensor, how many later ones wanted its name */
	TFS_ARRAY(struct tfs_onnx_location) locations;
	struct tfs_hash_table location_names;
};

/* Like tfs_protobuf_string(), and counts towards the limit of all text. */
static inline int tfs_onnx_string(struct tfs_onnx_reader *reader, struct tfs_span bytes,
				  struct tfs_buf *out, struct tfs_ctx *ctx)
{
	if (!tfs_fits(reader->text_bytes, bytes.end - bytes.at, TFS_MAX_HEADER_BYTES))
		return tfs_fail(ctx, TFS_ELIMIT, "names and metadata are over the limit of %s",
				tfs_size_text(TFS_MAX_HEADER_BYTES).text);
	reader->text_bytes += bytes.end - bytes.at;
	return tfs_protobuf_string(&reader->input, bytes, out, ctx);
}

/* graph.c: adds the initializers and constants of a GraphProto and of the graphs inside it. */
int tfs_onnx_read_graph(struct tfs_onnx_reader *reader, struct tfs_span graph, unsigned depth,
			struct tfs_ctx *ctx);

/* tensor.c: adds a TensorProto, under its own name unless `name` is given. */
int tfs_onnx_read_tensor(struct tfs_onnx_reader *reader, struct tfs_span message,
			 const struct tfs_span *name, struct tfs_ctx *ctx);

/* tensor.c: adds a repeated field as a tensor of rank 1, or its last value as one of rank 0. */
int tfs_onnx_read_numbers(struct tfs_onnx_reader *reader, struct tfs_repeated field,
			  enum tfs_dtype_id dtype, uint8_t rank, struct tfs_span name,
			  struct tfs_ctx *ctx);

/* external.c: the key and the value of a StringStringEntryProto. */
int tfs_onnx_split_pair(struct tfs_onnx_reader *reader, struct tfs_span pair, struct tfs_span *key,
			struct tfs_span *value, struct tfs_ctx *ctx);

/* Where the external_data of a TensorProto says that its bytes are. */
struct tfs_onnx_external {
	const struct tfs_onnx_location *location; /* valid until the next is found */
	uint64_t offset, len;			  /* TFS_UNKNOWN if no length is given */
};

int tfs_onnx_find_external(struct tfs_onnx_reader *reader, struct tfs_span message,
			   struct tfs_onnx_external *external, struct tfs_ctx *ctx);

#endif
