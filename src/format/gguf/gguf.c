/*
 * GGUF: the bytes "GGUF", a u32 version, the number of tensors and the number of metadata entries;
 * then those entries (see parser.c); then for each tensor its name, a u32 rank, the dimensions with
 * the innermost first, a u32 type and a u64 offset. Offsets count from the end of that table,
 * rounded up to the alignment. Counts, lengths and dimensions are u64, or u32 in version 1. In a
 * big-endian file every number is big-endian, and only the version shows it.
 */
#include "config.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/limits.h"
#include "format/format.h"
#include "format/gguf/gguf.h"

#define MAGIC "GGUF"
#define MAGIC_BYTES 4
#define LATEST_VERSION 3
#define DEFAULT_ALIGNMENT 32

struct counts {
	uint64_t tensors;
	uint64_t keys;
};

static int probe_gguf(const struct tfs_probe *probe, struct tfs_ctx *ctx)
{
	(void)ctx;
	if (probe->head_len < MAGIC_BYTES || memcmp(probe->head, MAGIC, MAGIC_BYTES) != 0)
		return TFS_BID_NONE;
	/* A text can start with the same word, but has no zero in the middle of a version. */
	if (tfs_has_extension(probe->name, ".gguf") ||
	    (probe->head_len >= MAGIC_BYTES + 4 && !tfs_le16(probe->head + MAGIC_BYTES + 1)))
		return TFS_BID_CERTAIN;
	return TFS_BID_NONE;
}

/* Ollama's version 1 has u64 lengths. Their upper half is zero where the other has text. */
static int detect_wide_lengths(struct tfs_gguf_parser *parser, struct tfs_ctx *ctx)
{
	uint64_t first_length;
	int rc = tfs_gguf_number(parser, 8, &first_length, ctx);

	if (rc)
		return rc;
	parser->input.offset -= 8;
	if (first_length <= UINT32_MAX)
		parser->length_bytes = 8;
	return 0;
}

static int read_preamble(struct tfs_gguf_parser *parser, struct counts *counts, struct tfs_ctx *ctx)
{
	uint64_t version;
	int rc = tfs_gguf_number(parser, 4, &version, ctx);

	if (rc)
		return rc;
	parser->big_endian = !(version & UINT16_MAX);
	if (parser->big_endian)
		version = __builtin_bswap32((uint32_t)version);
	if (!version)
		return tfs_corrupt(ctx, "its GGUF version is 0");
	if (version > LATEST_VERSION)
		return tfs_fail(ctx, TFS_EUNSUPPORTED, "GGUF version %" PRIu64 " is not supported",
				version);
	parser->length_bytes = version == 1 ? 4 : 8;
	parser->may_count_nul = version <= 2;
	rc = tfs_gguf_number(parser, parser->length_bytes, &counts->tensors, ctx);
	if (!rc)
		rc = tfs_gguf_number(parser, parser->length_bytes, &counts->keys, ctx);
	if (!rc && counts->tensors > TFS_MAX_TENSORS)
		return tfs_fail_too_many(ctx, "tensors", TFS_MAX_TENSORS);
	if (!rc && version == 1 && (counts->tensors || counts->keys))
		rc = detect_wide_lengths(parser, ctx);
	return rc;
}

static int read_shape(struct tfs_gguf_parser *parser, struct tfs_gguf_entry *entry,
		      struct tfs_arena *arena, struct tfs_ctx *ctx)
{
	uint64_t rank, *shape;
	int rc = tfs_gguf_number(parser, 4, &rank, ctx);

	if (rc)
		return rc;
	if (rank > TFS_MAX_RANK)
		return tfs_fail(ctx, TFS_ELIMIT, "tensor %.*s: its rank is over the limit of %d",
				TFS_QUOTE(entry->name), TFS_MAX_RANK);
	if (!rank && !entry->name.len)
		return tfs_corrupt(ctx, "the table of tensors has a blank entry");
	shape = tfs_arena_alloc(arena, (size_t)rank * sizeof(*shape));
	if (!shape)
		return tfs_no_memory(ctx);
	entry->shape = shape;
	entry->rank = (uint8_t)rank;
	while (!rc && rank--)
		rc = tfs_gguf_number(parser, parser->length_bytes, &shape[rank], ctx);
	return rc;
}

static int read_entry(struct tfs_gguf_parser *parser, struct tfs_gguf_table *table,
		      struct tfs_ctx *ctx)
{
	struct tfs_gguf_entry *entry = TFS_PUSH(&table->entries);
	uint64_t type = 0;
	int rc = entry ? tfs_gguf_name(parser, &entry->name, ctx) : tfs_no_memory(ctx);

	if (rc)
		return rc;
	entry->name.data = tfs_arena_text(&table->arena, entry->name.data, entry->name.len);
	rc = entry->name.data ? read_shape(parser, entry, &table->arena, ctx) : tfs_no_memory(ctx);
	if (!rc)
		rc = tfs_gguf_number(parser, 4, &type, ctx);
	entry->type = (uint32_t)type;
	return rc ? rc : tfs_gguf_number(parser, 8, &entry->offset, ctx);
}

static int read_header(struct tfs_gguf_parser *parser, struct tfs_model *model,
		       struct tfs_gguf_table *table, struct tfs_ctx *ctx)
{
	struct counts counts = {0};
	uint8_t last;
	int rc = read_preamble(parser, &counts, ctx);

	if (!rc)
		rc = tfs_gguf_read_metadata(parser, counts.keys, model, ctx);
	for (uint64_t i = 0; !rc && i < counts.tensors; i++)
		rc = read_entry(parser, table, ctx);
	table->header_bytes = parser->input.offset;
	table->big_endian = parser->big_endian;
	/* The header may end in an array that was only skipped. */
	if (!rc && !counts.tensors)
		rc = tfs_source_read(parser->input.source, &last, 1, table->header_bytes - 1, ctx);
	return rc;
}

static uint64_t number_or(const struct tfs_model *model, const char *key, uint64_t fallback)
{
	const struct tfs_metadata *entry = tfs_model_find_metadata(model, tfs_text_of(key));
	uint64_t number;

	return entry && tfs_json_u64(entry->value, &number) ? number : fallback;
}

/* A file that llama-gguf-split has merged keeps the keys, with a count of 0. */
static struct tfs_shard_claim read_split_keys(const struct tfs_model *model)
{
	return (struct tfs_shard_claim){
		.made = true,
		.number = number_or(model, "split.no", 0),
		.count = tfs_max(number_or(model, "split.count", 1), 1),
		.tensors = number_or(model, "split.tensors.count", TFS_UNKNOWN),
	};
}

static int find_alignment(const struct tfs_model *model, struct tfs_gguf_table *table,
			  struct tfs_ctx *ctx)
{
	const struct tfs_metadata *given =
		tfs_model_find_metadata(model, tfs_text_of("general.alignment"));
	uint64_t number = 0;

	if (!given) {
		table->alignment = DEFAULT_ALIGNMENT;
		table->alignment_assumed = model->shard.number > 0;
		return 0;
	}
	/* The specification asks for a multiple of 8, and ggml for a power of two. */
	if (!tfs_json_u64(given->value, &number) || !number || number > UINT32_MAX ||
	    (number % 8 && number & (number - 1)))
		return tfs_corrupt(ctx, "general.alignment is not a valid alignment");
	table->alignment = number;
	return 0;
}

static int read_gguf(struct tfs_model *model, struct tfs_source *file, struct tfs_ctx *ctx)
{
	struct tfs_gguf_parser parser = {.input = {.source = file, .offset = MAGIC_BYTES}};
	struct tfs_gguf_table table = {0};
	int rc = read_header(&parser, model, &table, ctx);

	if (!rc) {
		model->shard = read_split_keys(model);
		rc = find_alignment(model, &table, ctx);
	}
	if (!rc)
		rc = tfs_gguf_add_tensors(model, file, &table, ctx);
	tfs_input_free(&parser.input);
	tfs_arena_free(&table.arena);
	free(table.entries.items);
	return rc;
}

const struct tfs_format tfs_gguf = {
	.name = "gguf",
	.extensions = (const char *const[]){".gguf", NULL},
	.probe = probe_gguf,
	.read = read_gguf,
};
