/*
 * A graph has initializers, which are tensors, and nodes. A Constant node has its value in an
 * attribute, and is named by its output. An attribute of any node may hold further graphs.
 */
#include "config.h"

#include "format/onnx/reader.h"

enum {
	GRAPH_NODE = TFS_TAG(1, BYTES),
	GRAPH_INITIALIZER = TFS_TAG(5, BYTES),
	GRAPH_SPARSE_INITIALIZER = TFS_TAG(15, BYTES),
	NODE_OUTPUT = TFS_TAG(2, BYTES),
	NODE_OP_TYPE = TFS_TAG(4, BYTES),
	NODE_ATTRIBUTE = TFS_TAG(5, BYTES),
	NODE_DOMAIN = TFS_TAG(7, BYTES),
	ATTRIBUTE_NAME = TFS_TAG(1, BYTES),
	ATTRIBUTE_TENSOR = TFS_TAG(5, BYTES),
	ATTRIBUTE_GRAPH = TFS_TAG(6, BYTES),
	ATTRIBUTE_GRAPHS = TFS_TAG(11, BYTES),
};

/* The attributes of a Constant that hold plain numbers. */
static const struct {
	const char *name;
	uint32_t tag;
	enum tfs_dtype_id dtype;
	uint8_t rank;
} number_attributes[] = {
	{"value_float", TFS_TAG(2, FIXED32), TFS_F32, 0},
	{"value_int", TFS_TAG(3, VARINT), TFS_I64, 0},
	{"value_floats", TFS_TAG(7, FIXED32), TFS_F32, 1},
	{"value_ints", TFS_TAG(8, VARINT), TFS_I64, 1},
};

struct node {
	struct tfs_span output, op_type, domain;
	bool has_output, has_attributes;
};

static int leave_out(struct tfs_onnx_reader *reader, struct tfs_span name, struct tfs_ctx *ctx)
{
	int rc = tfs_onnx_string(reader, name, &reader->name, ctx);

	return rc ? rc
		  : tfs_model_skip(reader->model, ctx,
				   "tensor %.*s is left out: its value is given as %.*s",
				   TFS_QUOTE(tfs_text_in(&reader->name)),
				   TFS_QUOTE(tfs_text_in(&reader->text)));
}

static int read_constant(struct tfs_onnx_reader *reader, struct tfs_span attribute,
			 struct tfs_span output, struct tfs_ctx *ctx)
{
	struct tfs_span rest = attribute, name = {0}, tensor = {0};
	struct tfs_field field;
	int rc = 0;

	while (!rc && rest.at < tfs_min(rest.end, reader->size)) {
		rc = tfs_protobuf_field(&reader->input, &rest, &field, ctx);
		if (field.tag == ATTRIBUTE_NAME)
			name = field.bytes;
		else if (field.tag == ATTRIBUTE_TENSOR)
			tensor = field.bytes;
	}
	if (!rc && rest.end > reader->size && !tensor.end)
		return tfs_fail_with(ctx, &reader->cut);
	if (!rc)
		rc = tfs_protobuf_string(&reader->input, name, &reader->text, ctx);
	if (rc)
		return rc;
	if (tfs_text_is(tfs_text_in(&reader->text), "value"))
		return tfs_onnx_read_tensor(reader, tensor, &output, ctx);
	for (size_t i = 0; i < TFS_COUNT(number_attributes); i++)
		if (tfs_text_is(tfs_text_in(&reader->text), number_attributes[i].name))
			return tfs_onnx_read_numbers(
				reader,
				(struct tfs_repeated){.tag = number_attributes[i].tag,
						      .message = attribute},
				number_attributes[i].dtype, number_attributes[i].rank, output, ctx);
	return leave_out(reader, output, ctx);
}

static int read_subgraphs(struct tfs_onnx_reader *reader, struct tfs_span attribute, unsigned depth,
			  struct tfs_ctx *ctx)
{
	struct tfs_field field;
	int rc = 0;

	while (!rc && attribute.at < attribute.end) {
		rc = tfs_protobuf_field(&reader->input, &attribute, &field, ctx);
		if (field.tag == ATTRIBUTE_GRAPH || field.tag == ATTRIBUTE_GRAPHS)
			rc = tfs_onnx_read_graph(reader, field.bytes, depth + 1, ctx);
	}
	return rc;
}

/* Of a node that is cut off, what comes before the cut counts. */
static int read_node_fields(struct tfs_onnx_reader *reader, struct tfs_span message,
			    struct node *node, struct tfs_ctx *ctx)
{
	struct tfs_field field;
	int rc = 0;

	while (!rc && message.at < tfs_min(message.end, reader->size)) {
		rc = tfs_protobuf_field(&reader->input, &message, &field, ctx);
		if (field.tag == NODE_OUTPUT && !node->has_output)
			node->output = field.bytes;
		else if (field.tag == NODE_OP_TYPE)
			node->op_type = field.bytes;
		else if (field.tag == NODE_DOMAIN)
			node->domain = field.bytes;
		node->has_output |= field.tag == NODE_OUTPUT;
		node->has_attributes |= field.tag == NODE_ATTRIBUTE;
	}
	return rc;
}

static int is_constant(struct tfs_onnx_reader *reader, const struct node *node, bool *constant,
		       struct tfs_ctx *ctx)
{
	int rc = tfs_protobuf_string(&reader->input, node->op_type, &reader->text, ctx);

	*constant = !rc && node->has_output && tfs_text_is(tfs_text_in(&reader->text), "Constant");
	if (!*constant || node->domain.at == node->domain.end)
		return rc;
	rc = tfs_protobuf_string(&reader->input, node->domain, &reader->text, ctx);
	*constant = tfs_text_is(tfs_text_in(&reader->text), "ai.onnx");
	return rc;
}

static int read_node(struct tfs_onnx_reader *reader, struct tfs_span message, unsigned depth,
		     struct tfs_ctx *ctx)
{
	struct node node = {0};
	struct tfs_field field;
	bool constant;
	int rc = read_node_fields(reader, message, &node, ctx);

	if (rc || !node.has_attributes)
		return rc;
	rc = is_constant(reader, &node, &constant, ctx);
	while (!rc && message.at < message.end) {
		rc = tfs_protobuf_field(&reader->input, &message, &field, ctx);
		if (field.tag == NODE_ATTRIBUTE)
			rc = constant ? read_constant(reader, field.bytes, node.output, ctx)
				      : read_subgraphs(reader, field.bytes, depth, ctx);
	}
	return rc;
}

int tfs_onnx_read_graph(struct tfs_onnx_reader *reader, struct tfs_span graph, unsigned depth,
			struct tfs_ctx *ctx)
{
	struct tfs_field field;
	int rc = 0;

	if (depth > TFS_MAX_NESTING)
		return tfs_fail(ctx, TFS_ELIMIT, "its graphs nest deeper than the limit of %d",
				TFS_MAX_NESTING);
	while (!rc && graph.at < graph.end) {
		rc = tfs_protobuf_field(&reader->input, &graph, &field, ctx);
		if (field.tag == GRAPH_NODE)
			rc = read_node(reader, field.bytes, depth, ctx);
		else if (field.tag == GRAPH_INITIALIZER)
			rc = tfs_onnx_read_tensor(reader, field.bytes, NULL, ctx);
		else if (field.tag == GRAPH_SPARSE_INITIALIZER)
			rc = tfs_model_skip(reader->model, ctx, "a sparse initializer is left out");
	}
	return rc;
}
