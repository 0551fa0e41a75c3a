/*
 * HuggingFaceStorageWriter has each rank write its pieces as safetensors, under the names of the
 * whole tensors, perhaps in several parts. DCP_SHARDING_INFO in __metadata__ is a string of JSON,
 * {NAME: {"saved_offsets": [...]}}. Nothing records the whole shapes or the number of ranks, so a
 * shape is as large as its pieces make it, and a missing file would make it too small unnoticed.
 */
#include "config.h"

#include <limits.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "format/dcp/assembly.h"
#include "format/dcp/config_shapes.h"
#include "format/dcp/names.h"
#include "format/mismatch.h"

#define INFO_KEY "DCP_SHARDING_INFO"
#define OFFSETS_KEY "saved_offsets"
#define MAX_REPORTED_FILES 1000

struct rank {
	bool has_files;
	uint32_t peer; /* a rank that it shares a tensor with, or 0 */
};

struct part {
	uint32_t sound_rank; /* the last so far whose file is sound, or 0 */
	uint32_t lost_rank;  /* one whose file is missing or damaged, or 0 */
};

struct slice_file {
	struct tfs_slice_name name;
	uint32_t position;  /* among the model's files */
	bool sound;	    /* all of its pieces are known */
	bool shares;	    /* another rank has a piece of one of its tensors */
	bool may_be_sliced; /* it has a piece of a matrix, or one that starts past the origin */
};

/* The first and the last file that have pieces of a tensor. */
struct holders {
	struct slice_file *first, *last;
};

struct reader {
	struct tfs_model *model;
	struct tfs_assembly assembly;
	TFS_ARRAY(struct slice_file) files; /* by rank and part */
	TFS_ARRAY(struct holders) holders;  /* one for each whole */
	struct rank *ranks;		    /* from 1 to last_rank + 1 */
	struct part *each_part;		    /* from 1 to parts */
	uint32_t last_rank, parts;
	bool scattered; /* the pieces of some tensor skip a rank, or are not in the ranks' order */
	struct tfs_buf info, name;
};

static bool has_info_key(struct tfs_text header)
{
	return memmem(header.data, header.len, INFO_KEY, strlen(INFO_KEY)) != NULL;
}

/* The safetensors library puts __metadata__ first. Under a rank's name it is sought further on. */
static int probe_slices(const struct tfs_probe *probe, struct tfs_ctx *ctx)
{
	struct tfs_buf header = {0};
	bool found;
	int rc;

	if (tfs_safetensors.probe(probe, ctx) == TFS_BID_NONE)
		return TFS_BID_NONE;
	if (has_info_key((struct tfs_text){(const char *)probe->head, probe->head_len}))
		return TFS_BID_CERTAIN;
	if (!probe->source || !tfs_dcp_parse_slice_name(probe->name, &(struct tfs_slice_name){0}))
		return TFS_BID_NONE;
	rc = tfs_source_load_header(probe->source, sizeof(uint64_t), tfs_le64(probe->head), &header,
				    ctx);
	found = !rc && has_info_key(tfs_text_in(&header));
	tfs_buf_free(&header);
	if (rc && !tfs_is_damage(rc))
		return rc;
	return found ? TFS_BID_CERTAIN : TFS_BID_NONE;
}

/* Sets *root to a value in `text`. */
static int parse_info(const struct tfs_model *saved, struct tfs_buf *text, struct tfs_json *root,
		      struct tfs_ctx *ctx)
{
	const struct tfs_metadata *info = tfs_model_find_metadata(saved, tfs_text_of(INFO_KEY));
	int rc = info ? tfs_json_string(info->value, text, ctx)
		      : tfs_corrupt(ctx, "it has no " INFO_KEY);

	*root = (struct tfs_json){0};
	return rc ? rc : tfs_json_parse(tfs_text_in(text), root, ctx);
}

/* A single process writes the key too, with all offsets 0. A slice must not pass for its tensor. */
static int read_alone(struct tfs_model *model, struct tfs_source *file, struct tfs_ctx *ctx)
{
	struct tfs_json root, key, value, offset;
	struct tfs_json_walk walk, offsets;
	struct tfs_buf text = {0};
	bool sliced = false;
	int rc = tfs_safetensors.read(model, file, ctx);

	if (rc)
		return rc;
	rc = parse_info(model, &text, &root, ctx);
	for (walk = tfs_json_members(root); !rc && tfs_json_next_member(&walk, &key, &value);)
		for (offsets = tfs_json_items(tfs_json_get(value, OFFSETS_KEY));
		     tfs_json_next_item(&offsets, &offset);)
			sliced |= !tfs_text_is(tfs_json_text(offset), "0");
	tfs_buf_free(&text);
	if (!sliced)
		return tfs_is_damage(rc) ? 0 : rc;
	tfs_model_clear_tensors(model);
	return tfs_cure(ctx, tfs_corrupt(ctx, "only one rank's slices of its tensors"),
			"get the files of all ranks, under the names that they were given");
}

static int by_rank_and_part(const void *left, const void *right)
{
	const struct slice_file *a = left, *b = right;
	int order = tfs_compare(a->name.rank, b->name.rank);

	return order ? order : tfs_compare(a->name.part, b->name.part);
}

static const struct slice_file *find_file(const struct reader *reader, uint64_t rank, uint64_t part)
{
	struct slice_file wanted = {.name = {.rank = rank, .part = part}};

	return bsearch(&wanted, reader->files.items, reader->files.count, sizeof(wanted),
		       by_rank_and_part);
}

static int list_files(struct reader *reader, struct tfs_ctx *ctx)
{
	for (uint32_t i = 0; i < reader->model->files.count; i++) {
		struct slice_file file = {.position = i}, *added;

		if (!tfs_dcp_parse_slice_name(tfs_text_of(reader->model->files.items[i].shown_name),
					      &file.name))
			continue;
		if (file.name.rank > TFS_MAX_SHARDS || file.name.parts > TFS_MAX_SHARDS)
			return tfs_fail_too_many(ctx, "shards", TFS_MAX_SHARDS);
		added = TFS_PUSH(&reader->files);
		if (!added)
			return tfs_no_memory(ctx);
		*added = file;
		reader->last_rank = (uint32_t)tfs_max(reader->last_rank, file.name.rank);
		reader->parts = (uint32_t)file.name.parts;
	}
	if (reader->files.count)
		qsort(reader->files.items, reader->files.count, sizeof(struct slice_file),
		      by_rank_and_part);
	reader->ranks = calloc(reader->last_rank + 2, sizeof(*reader->ranks));
	reader->each_part = calloc(reader->parts + 1, sizeof(*reader->each_part));
	return reader->ranks && reader->each_part ? 0 : tfs_no_memory(ctx);
}

static int note_holder(struct reader *reader, const struct tfs_whole *whole,
		       struct slice_file *file, struct tfs_ctx *ctx)
{
	size_t at = (size_t)(whole - reader->assembly.wholes.items);
	struct slice_file *first;

	if (at == reader->holders.count && !TFS_PUSH(&reader->holders))
		return tfs_no_memory(ctx);
	first = reader->holders.items[at].first;
	reader->scattered |= first && reader->holders.items[at].last->name.rank <
					      reader->each_part[file->name.part].sound_rank;
	reader->holders.items[at] = (struct holders){first ? first : file, file};
	if (!first || first == file)
		return 0;
	first->shares = file->shares = true;
	reader->ranks[file->name.rank].peer = (uint32_t)first->name.rank;
	if (!reader->ranks[first->name.rank].peer)
		reader->ranks[first->name.rank].peer = (uint32_t)file->name.rank;
	return 0;
}

static int add_box(struct reader *reader, struct tfs_whole *whole, const struct tfs_tensor *piece,
		   struct tfs_box box, uint32_t position, struct tfs_ctx *ctx)
{
	struct tfs_source *file = tfs_assembly_file(&reader->assembly, position);

	if (!file)
		return tfs_no_memory(ctx);
	if (piece->lost && tfs_source_verify(piece->guard, ctx))
		return tfs_whole_doom(whole, ctx);
	if (!tfs_fits(piece->offset, piece->nbytes, file->inner->size)) {
		tfs_fail_ends_after(ctx, file->inner->size);
		tfs_error_set_file(ctx, tfs_label_of(file));
		tfs_model_fault(reader->model, &ctx->error);
		return tfs_whole_lose_piece(whole, &ctx->error, ctx);
	}
	box.source =
		tfs_guarded_new(tfs_slice_new(file, piece->offset, piece->nbytes), piece->guard);
	if (!whole->boxes.count)
		whole->tensor.guard = piece->guard;
	return tfs_assembly_add_box(&reader->assembly, whole, box, position, piece->offset, ctx);
}

static bool is_origin(const uint64_t *start, size_t rank)
{
	while (rank && !start[rank - 1])
		rank--;
	return !rank;
}

static int add_piece(struct reader *reader, struct slice_file *file, const struct tfs_tensor *piece,
		     const uint64_t *start, struct tfs_ctx *ctx)
{
	uint64_t size[TFS_MAX_RANK], shape[TFS_MAX_RANK] = {0};
	struct tfs_whole *whole, like = {
					 .tensor = {.name = piece->name,
						    .dtype = piece->dtype,
						    .file = file->position,
						    .rank = piece->rank},
					 .shape = shape,
					 .element_bytes = piece->dtype->block_bytes,
					 .packing = (uint8_t)piece->dtype->block_elements,
					 .verbatim = true,
				 };
	int rc;

	/* Torch counts a byte of packed values as one element, in the offsets too. */
	memcpy(size, piece->shape, piece->rank * sizeof(*size));
	if (piece->rank)
		size[piece->rank - 1] /= like.packing;
	rc = tfs_assembly_find(&reader->assembly, &like, &whole, ctx);
	if (rc || !whole)
		return rc;
	for (size_t i = 0; i < piece->rank; i++) {
		uint64_t end;

		whole->shape[i] = tfs_add(start[i], size[i], &end) ? tfs_max(whole->shape[i], end)
								   : UINT64_MAX;
		file->may_be_sliced |= i || start[i];
	}
	rc = note_holder(reader, whole, file, ctx);
	if (rc || !piece->nbytes)
		return rc;
	reader->scattered |= whole->boxes.count && is_origin(start, piece->rank) &&
			     !is_origin(whole->boxes.items[0].start, piece->rank);
	return add_box(reader, whole, piece, (struct tfs_box){start, size, NULL}, file->position,
		       ctx);
}

static bool can_be_joined(const struct tfs_tensor *piece)
{
	return piece->dtype->id != TFS_FOREIGN &&
	       (piece->rank ? piece->shape[piece->rank - 1] : 1) % piece->dtype->block_elements ==
		       0;
}

static int read_member(struct reader *reader, struct slice_file *file, struct tfs_model *saved,
		       struct tfs_json key, struct tfs_json value, size_t *placed,
		       struct tfs_ctx *ctx)
{
	uint64_t start[TFS_MAX_RANK];
	const struct tfs_tensor *piece;
	size_t rank;
	int rc = tfs_json_string(key, &reader->name, ctx);

	piece = rc ? NULL : tfs_model_find(saved, tfs_text_in(&reader->name));
	if (!piece)
		return rc;
	if (!tfs_json_u64_array(tfs_json_get(value, OFFSETS_KEY), start, TFS_MAX_RANK, &rank) ||
	    rank != piece->rank)
		return tfs_corrupt(ctx, "tensor %.*s: its saved_offsets do not fit its shape",
				   TFS_QUOTE(piece->name));
	++*placed;
	if (can_be_joined(piece))
		return add_piece(reader, file, piece, start, ctx);
	return tfs_model_skip(
		reader->model, ctx,
		"a piece of tensor %.*s is left out: such pieces of %s cannot be joined",
		TFS_QUOTE(piece->name), piece->dtype->name);
}

static int read_pieces(struct reader *reader, struct slice_file *file, struct tfs_model *saved,
		       struct tfs_ctx *ctx)
{
	struct tfs_json root, key, value;
	struct tfs_json_walk walk;
	size_t placed = 0;
	int rc = parse_info(saved, &reader->info, &root, ctx);

	for (walk = tfs_json_members(root); !rc && tfs_json_next_member(&walk, &key, &value);)
		rc = read_member(reader, file, saved, key, value, &placed, ctx);
	if (!rc && placed != saved->tensors.count)
		return tfs_corrupt(ctx, "its " INFO_KEY " does not match its tensors");
	for (size_t i = 0; !rc && i < saved->metadata.count; i++)
		if (!tfs_text_is(saved->metadata.items[i].key, INFO_KEY))
			rc = tfs_model_add_long_array(reader->model, &saved->metadata.items[i],
						      ctx);
	for (size_t i = 0; !rc && i < saved->warnings.count; i++)
		rc = tfs_model_warn(reader->model, ctx, "%s", saved->warnings.items[i]);
	return rc;
}

static int read_header(struct tfs_model *saved, const struct tfs_model_file *file,
		       struct tfs_ctx *ctx)
{
	int rc = tfs_expect_format(&tfs_safetensors, saved->runtime, file, ctx);

	if (!rc)
		rc = tfs_model_add_file(saved, file, ctx);
	return rc ? rc : tfs_safetensors.read(saved, file->source, ctx);
}

static int read_file(struct reader *reader, struct slice_file *file, struct tfs_ctx *ctx)
{
	const struct tfs_model_file *stored = &reader->model->files.items[file->position];
	struct tfs_model *saved;
	int rc;

	reader->ranks[file->name.rank].has_files = true;
	if (!stored->source)
		return 0;
	saved = tfs_model_new(reader->model->runtime);
	if (!saved)
		return tfs_no_memory(ctx);
	rc = read_header(saved, stored, ctx);
	for (size_t i = 0; !rc && i < saved->checks.count; i++)
		rc = tfs_model_add_check(reader->model,
					 tfs_source_get(saved->checks.items[i].source), ctx);
	if (!rc)
		rc = read_pieces(reader, file, saved, ctx);
	file->sound = !rc && !saved->fault_count;
	if (file->sound)
		reader->each_part[file->name.part].sound_rank = (uint32_t)file->name.rank;
	tfs_model_adopt_faults(reader->model, saved);
	tfs_model_free(saved);
	if (rc)
		tfs_error_set_file(ctx, stored->name);
	return tfs_model_absorb(reader->model, rc, ctx);
}

/* A rank writes no file for a part of which it has nothing, as when all of that is replicated. */
static bool is_missing(const struct reader *reader, uint32_t rank, uint32_t part)
{
	const struct slice_file *peers_file = find_file(reader, reader->ranks[rank].peer, part);

	if (rank > reader->last_rank || find_file(reader, rank, part))
		return false;
	return !reader->ranks[rank].has_files || (peers_file && peers_file->may_be_sliced);
}

static bool is_lost(const struct reader *reader, uint32_t rank, uint32_t part)
{
	const struct slice_file *file = find_file(reader, rank, part);

	return file ? !file->sound : is_missing(reader, rank, part);
}

static void name_file(const struct reader *reader, uint32_t rank, uint32_t part,
		      struct tfs_ctx *ctx)
{
	char name[NAME_MAX + 1];

	tfs_dcp_print_slice_name((struct tfs_slice_name){rank, part, reader->parts}, name,
				 sizeof(name));
	tfs_error_set_file(ctx, name);
}

static int report_missing_files(struct reader *reader, struct tfs_ctx *ctx)
{
	size_t reported = 0;
	int rc = 0;

	for (uint32_t part = 1; !rc && part <= reader->parts; part++) {
		bool written = false;

		for (uint32_t rank = 1; rank <= reader->last_rank; rank++)
			written = written || find_file(reader, rank, part);
		for (uint32_t rank = 1; rank <= reader->last_rank; rank++) {
			if (is_lost(reader, rank, part))
				reader->each_part[part].lost_rank = rank;
			if (written && !is_missing(reader, rank, part))
				continue;
			tfs_error_set(ctx, ENOENT, "missing");
			name_file(reader, rank, part, ctx);
			tfs_model_fault(reader->model, &ctx->error);
			if (++reported < MAX_REPORTED_FILES)
				continue;
			for (; part <= reader->parts; part++)
				reader->each_part[part].lost_rank = rank;
			return 0;
		}
		rc = tfs_check_cancel(ctx);
	}
	return rc;
}

/*
 * The rank whose lost file may have held more of the tensor, or 0. As a rule that is the one after
 * its last piece, and a tensor of which only one file has a piece, though that shares others, is
 * replicated and so is whole. But where ranks are replicas, any of them may have saved any piece.
 */
static uint32_t suspect_rank(const struct reader *reader, struct holders holders)
{
	uint32_t next = (uint32_t)holders.last->name.rank + 1;
	uint32_t part = (uint32_t)holders.last->name.part;

	if (reader->scattered)
		return reader->each_part[part].lost_rank;
	if (holders.last == holders.first && holders.last->shares)
		return 0;
	return is_lost(reader, next, part) ? next : 0;
}

static int doom_open_ends(struct reader *reader, struct tfs_ctx *ctx)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < reader->holders.count; i++) {
		struct holders holders = reader->holders.items[i];
		struct tfs_whole *whole = &reader->assembly.wholes.items[i];
		uint32_t rank = suspect_rank(reader, holders);

		if (!rank || !whole->tensor.rank)
			continue;
		tfs_error_set(ctx, TFS_ECORRUPT, "it may hold more of tensor %.*s",
			      TFS_QUOTE(whole->tensor.name));
		name_file(reader, rank, (uint32_t)holders.last->name.part, ctx);
		rc = tfs_whole_doom(whole, ctx);
	}
	return rc;
}

/*
 * Nothing in the files shows that the last ranks are lost. The model's config.json may, and one
 * rank alone is so rare that it must vouch for that.
 */
static int check_last_rank(struct reader *reader, struct tfs_ctx *ctx)
{
	bool agrees;
	int rc = tfs_compare_with_config(&reader->assembly, &agrees, ctx);

	if (tfs_ends_request(rc) || (!rc && (agrees || reader->last_rank > 1)))
		return rc;
	if (!rc) {
		tfs_error_set(ctx, TFS_ECORRUPT,
			      "only the first rank is here, so its tensors may be only slices");
		ctx->error.cure = "get the other ranks' files, or if there were none, rename it "
				  "to model.safetensors";
	}
	rc = 0;
	for (size_t i = 0; !rc && i < reader->assembly.wholes.count; i++)
		rc = tfs_whole_doom(&reader->assembly.wholes.items[i], ctx);
	return rc;
}

static int read_slices(struct tfs_model *model, struct tfs_ctx *ctx)
{
	struct reader reader = {.model = model, .assembly = {.model = model}};
	int rc = list_files(&reader, ctx);

	for (size_t i = 0; !rc && i < reader.files.count; i++)
		rc = read_file(&reader, &reader.files.items[i], ctx);
	if (!rc)
		rc = report_missing_files(&reader, ctx);
	if (!rc)
		rc = doom_open_ends(&reader, ctx);
	if (!rc)
		rc = check_last_rank(&reader, ctx);
	if (!rc)
		rc = tfs_assembly_finish(&reader.assembly, ctx);
	tfs_assembly_free(&reader.assembly);
	tfs_buf_free(&reader.info);
	tfs_buf_free(&reader.name);
	free(reader.files.items);
	free(reader.holders.items);
	free(reader.ranks);
	free(reader.each_part);
	return rc;
}

const struct tfs_format tfs_safetensors_slices = {
	.name = "safetensors",
	.probe = probe_slices,
	.read = read_alone,
	.read_set = read_slices,
};
