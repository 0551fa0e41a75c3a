/*
 * Walks a store breadth first. Workers load the metadata of a batch of folders, and then one thread
 * adds them to the model in order. An array's folder is never listed.
 *
 * A folder without metadata is an implicit group if there is metadata somewhere below it.
 */
#include "config.h"

#include "format/zarr/hierarchy.h"

#include <stdlib.h>

#include "format/zarr/array.h"
#include "format/zarr/extension.h"
#include "format/zarr/metadata.h"

#define BATCH_FOLDERS 256

/* Links can show a group twice. The names listed again could double with each level. */
#define MAX_REPEATED_NAMES 4096

/* An array that has lost its metadata can have millions of folders of chunks. */
#define MAX_IMPLICIT_MEMBERS 16384

struct folder {
	const char *path;
	size_t parent;
	unsigned depth;
	uint64_t stamp;		/* once it is listed; the same through any link */
	bool is_implicit;	/* it has no metadata of its own */
	bool leads_to_metadata; /* it has some, or a folder below it has */
	bool has_chunk_names;	/* such as "0.1" or "c" */
};

struct node {
	size_t folder;
	struct tfs_zarr_metadata metadata;
};

struct walk {
	struct tfs_model *model;
	struct tfs_store *store;
	bool is_directory;
	struct tfs_arena paths;
	TFS_ARRAY(struct folder) folders; /* the queue; the first is the root */
	struct tfs_hash_table listed;	  /* positions in `folders`, by stamp */
	size_t repeated_names;
	size_t implicit_members; /* folders found in folders without metadata */
	_Atomic uint64_t metadata_bytes;
	struct node *batch;
	struct tfs_json_writer group_attributes, time_types; /* sections of model.json */
};

struct listing {
	struct walk *walk;
	size_t folder;
	bool repeated;
};

/* The path below the root. */
static const char *name_of(const struct walk *walk, size_t folder)
{
	size_t root_len = strlen(walk->folders.items[0].path);

	return folder ? walk->folders.items[folder].path + root_len + (root_len > 0) : "array";
}

static int load_node(void *arg, size_t index, struct tfs_ctx *ctx)
{
	struct walk *walk = arg;
	struct node *node = &walk->batch[index];

	return tfs_zarr_metadata_load(&node->metadata, walk->store,
				      walk->folders.items[node->folder].path, &walk->metadata_bytes,
				      ctx);
}

static int enqueue(struct walk *walk, const char *name, size_t parent, struct tfs_ctx *ctx)
{
	struct folder folder = {.parent = parent}, *added;
	struct tfs_buf path = {0};
	bool is_root = !walk->folders.count;

	if (walk->folders.count > TFS_MAX_TENSORS)
		return tfs_fail_too_many(ctx, "arrays and groups", TFS_MAX_TENSORS);
	tfs_zarr_join_path(&path, is_root ? "" : walk->folders.items[parent].path, name);
	folder.depth = is_root ? 0 : walk->folders.items[parent].depth + 1;
	folder.path =
		path.failed ? NULL : tfs_arena_text(&walk->paths, tfs_buf_text(&path), path.len);
	tfs_buf_free(&path);
	added = folder.path ? TFS_PUSH(&walk->folders) : NULL;
	if (!added)
		return tfs_no_memory(ctx);
	*added = folder;
	return 0;
}

static int fail_repeated(struct tfs_ctx *ctx)
{
	return tfs_fail(ctx, TFS_ELIMIT, "links repeat more names than the limit of %d",
			MAX_REPEATED_NAMES);
}

static bool is_chunk_name(const char *name)
{
	const char *numbers = name + (*name == 'c');

	return !numbers[strspn(numbers, "0123456789.")];
}

static int add_member(void *arg, const char *name, bool is_directory, struct tfs_ctx *ctx)
{
	const struct listing *listing = arg;
	struct walk *walk = listing->walk;
	struct folder *folder = &walk->folders.items[listing->folder];

	if (listing->repeated && ++walk->repeated_names > MAX_REPEATED_NAMES)
		return fail_repeated(ctx);
	if (!*name)
		return 0;
	folder->has_chunk_names = folder->has_chunk_names || is_chunk_name(name);
	if (!is_directory ||
	    (folder->is_implicit && ++walk->implicit_members > MAX_IMPLICIT_MEMBERS))
		return 0;
	return enqueue(walk, name, listing->folder, ctx);
}

static bool is_own_ancestor(const struct walk *walk, size_t folder)
{
	const struct folder *folders = walk->folders.items;

	for (size_t at = folder; at;) {
		at = folders[at].parent;
		if (folders[at].stamp == folders[folder].stamp)
			return true;
	}
	return false;
}

static int note_listing(struct walk *walk, struct listing *listing, struct tfs_ctx *ctx)
{
	struct folder *folder = &walk->folders.items[listing->folder];
	struct tfs_hash_search search = {0};
	size_t earlier;
	int rc = tfs_store_stamp(walk->store, folder->path, &folder->stamp, ctx);

	if (rc)
		return rc;
	search.hash = tfs_hash(&folder->stamp, sizeof(folder->stamp), 0);
	while (!listing->repeated && tfs_hash_next(&walk->listed, &search, &earlier))
		listing->repeated = walk->folders.items[earlier].stamp == folder->stamp;
	if (!listing->repeated && !tfs_hash_add(&walk->listed, search.hash, listing->folder))
		return tfs_no_memory(ctx);
	return tfs_model_watch(walk->model, folder->path, folder->stamp, ctx);
}

static int list_group(struct walk *walk, size_t folder, struct tfs_ctx *ctx)
{
	struct listing listing = {walk, folder, false};
	int rc = walk->is_directory ? note_listing(walk, &listing, ctx) : 0;

	if (rc)
		return rc;
	if (listing.repeated && is_own_ancestor(walk, folder))
		return tfs_model_warn(walk->model, ctx, "%s is a link to a group that holds it",
				      name_of(walk, folder));
	if (walk->folders.items[folder].depth == TFS_MAX_NESTING)
		return tfs_fail(ctx, TFS_ELIMIT, "groups nest deeper than the limit of %d",
				TFS_MAX_NESTING);
	if (listing.repeated && walk->repeated_names > MAX_REPEATED_NAMES)
		return fail_repeated(ctx);
	return tfs_store_list(walk->store, walk->folders.items[folder].path, add_member, &listing,
			      ctx);
}

static bool has_members(struct tfs_json object)
{
	struct tfs_json_walk members = tfs_json_members(object);
	struct tfs_json key, value;

	return tfs_json_next_member(&members, &key, &value);
}

static int add_group(struct walk *walk, size_t folder, struct tfs_json attributes,
		     struct tfs_ctx *ctx)
{
	int rc = folder ? 0 : tfs_model_add_members(walk->model, attributes, NULL, ctx);

	if (folder && has_members(attributes))
		tfs_json_put_value(tfs_json_key(&walk->group_attributes, name_of(walk, folder)),
				   attributes);
	return rc ? rc : list_group(walk, folder, ctx);
}

static int add_tensor(struct walk *walk, struct tfs_tensor tensor, struct tfs_json attributes,
		      struct tfs_ctx *ctx)
{
	struct tfs_buf text = {0};
	struct tfs_json_writer writer = {.out = &text, .compact = true};
	int rc;

	if (has_members(attributes))
		tfs_json_put_value(&writer, attributes);
	tensor.attributes = text.data;
	rc = tfs_buf_check(&text, ctx);
	if (!rc)
		rc = tfs_model_add_tensor(walk->model, &tensor, ctx);
	tfs_buf_free(&text);
	return rc;
}

static int add_array(struct walk *walk, size_t folder, const struct tfs_zarr_document *document,
		     unsigned version, struct tfs_json attributes, struct tfs_ctx *ctx)
{
	struct tfs_zarr_layout *layout;
	struct tfs_tensor tensor;
	int rc = tfs_zarr_layout_parse(document->root, version, &layout, ctx);

	if (rc)
		return rc;
	if (layout->is_time)
		tfs_json_put_value(
			tfs_json_key(&walk->time_types, name_of(walk, folder)),
			tfs_json_get(document->root, version == 2 ? "dtype" : "data_type"));
	tensor = (struct tfs_tensor){
		.name = tfs_text_of(name_of(walk, folder)),
		.dtype = layout->dtype,
		.shape = layout->shape,
		.rank = (uint8_t)layout->rank,
		.nbytes = layout->nbytes,
		.file = (uint32_t)walk->model->files.count - 1, /* the document, or the archive */
	};
	tensor.source = tfs_zarr_array_new(walk->model->runtime, walk->store, document->path.data,
					   document->stamp, layout);
	rc = tensor.source ? add_tensor(walk, tensor, attributes, ctx) : tfs_no_memory(ctx);
	tfs_source_put(tensor.source);
	return rc;
}

static int add_described(struct walk *walk, const struct node *node,
			 enum tfs_zarr_document_kind kind, struct tfs_ctx *ctx)
{
	const struct tfs_zarr_document *document = &node->metadata.documents[kind];
	struct tfs_json format = tfs_json_get(document->root, "zarr_format");
	struct tfs_json type = tfs_json_get(document->root, "node_type");
	struct tfs_json attributes = node->metadata.documents[TFS_ZATTRS].root;
	unsigned version = kind == TFS_ZARR_JSON ? 3 : 2;
	uint64_t stated;

	if (!tfs_json_u64(format, &stated))
		return tfs_corrupt(ctx, "the zarr_format is missing or not a whole number");
	if (stated != version)
		return tfs_zarr_unsupported(ctx, "zarr_format", format);
	if (version == 3)
		attributes = tfs_json_get(document->root, "attributes");
	if (kind == TFS_ZGROUP || (version == 3 && tfs_json_is(type, "group")))
		return add_group(walk, node->folder, attributes, ctx);
	if (kind == TFS_ZARRAY || tfs_json_is(type, "array"))
		return add_array(walk, node->folder, document, version, attributes, ctx);
	return tfs_zarr_unsupported(ctx, "node_type", type);
}

static int record_document(struct walk *walk, const struct tfs_zarr_document *document,
			   struct tfs_ctx *ctx)
{
	struct tfs_model_file file = {.name = document->path.data,
				      .shown_name = document->path.data};
	int rc;

	if (document->error)
		tfs_model_fault(walk->model, document->error);
	if (!walk->is_directory || !document->path.len)
		return 0;
	rc = tfs_model_watch(walk->model, file.name, document->stamp, ctx);
	return rc || !tfs_zarr_document_exists(document)
		       ? rc
		       : tfs_model_add_file(walk->model, &file, ctx);
}

/* Turns one folder's failure into a warning or a fault. */
static int report(struct walk *walk, size_t folder, const char *path, bool is_array, int rc,
		  struct tfs_ctx *ctx)
{
	const char *name = name_of(walk, folder), *cause = ctx->error.cause;

	if (!rc || tfs_ends_request(rc))
		return rc;
	if (rc == -TFS_EUNSUPPORTED)
		return is_array
			       ? tfs_model_skip(walk->model, ctx, "%s is left out: %s", name, cause)
			       : tfs_model_warn(walk->model, ctx, "%s is left out: %s", name,
						cause);
	tfs_error_set_file(ctx, path);
	tfs_model_fault(walk->model, &ctx->error);
	return 0;
}

static int add_explicit(struct walk *walk, const struct node *node,
			enum tfs_zarr_document_kind kind, struct tfs_ctx *ctx)
{
	const struct tfs_zarr_document *document = &node->metadata.documents[kind];
	bool is_array = kind == TFS_ZARRAY ||
			tfs_json_is(tfs_json_get(document->root, "node_type"), "array");
	struct folder *folders = walk->folders.items;
	int rc;

	for (size_t at = node->folder; !folders[at].leads_to_metadata; at = folders[at].parent)
		folders[at].leads_to_metadata = true;
	if (document->error)
		return 0;
	rc = tfs_zarr_cure_json(add_described(walk, node, kind, ctx), ctx);
	return report(walk, node->folder, document->path.data, is_array, rc, ctx);
}

/* A hidden folder, such as .git, is not searched and gets no warning. */
static int add_implicit(struct walk *walk, size_t folder, struct tfs_ctx *ctx)
{
	const char *path = walk->folders.items[folder].path, *slash = strrchr(path, '/');

	if (!folder)
		return tfs_corrupt(ctx, "it holds no Zarr group or array");
	if (*(slash ? slash + 1 : path) == '.')
		return 0;
	walk->folders.items[folder].is_implicit = true;
	return report(walk, folder, path, false, list_group(walk, folder, ctx), ctx);
}

static int add_node(struct walk *walk, const struct node *node, struct tfs_ctx *ctx)
{
	for (enum tfs_zarr_document_kind kind = TFS_ZARR_JSON; kind < TFS_ZATTRS; kind++) {
		const struct tfs_zarr_document *document = &node->metadata.documents[kind];
		int rc = record_document(walk, document, ctx);

		if (!rc && !tfs_zarr_document_exists(document))
			continue;
		if (!rc)
			rc = add_explicit(walk, node, kind, ctx);
		return rc ? rc : record_document(walk, &node->metadata.documents[TFS_ZATTRS], ctx);
	}
	return add_implicit(walk, node->folder, ctx);
}

static int add_batch(struct walk *walk, size_t first, size_t count, struct tfs_ctx *ctx)
{
	int rc;

	walk->batch = calloc(count, sizeof(*walk->batch));
	if (!walk->batch)
		return tfs_no_memory(ctx);
	for (size_t i = 0; i < count; i++)
		walk->batch[i].folder = first + i;
	rc = tfs_pool_for_each(walk->model->runtime->pool, count, load_node, walk, ctx);
	for (size_t i = 0; i < count; i++) {
		if (!rc)
			rc = tfs_check_cancel(ctx);
		if (!rc)
			rc = add_node(walk, &walk->batch[i], ctx);
		tfs_zarr_metadata_free(&walk->batch[i].metadata);
	}
	free(walk->batch);
	return rc;
}

/* Names the topmost of the folders that turned out to be no implicit groups. */
static int warn_of_strays(struct walk *walk, struct tfs_ctx *ctx)
{
	const struct folder *folders = walk->folders.items;
	int rc = 0;

	if (walk->implicit_members > MAX_IMPLICIT_MEMBERS)
		rc = tfs_model_skip(walk->model, ctx,
				    "arrays may be left out: folders without Zarr metadata hold "
				    "more folders than the limit of %d",
				    MAX_IMPLICIT_MEMBERS);
	for (size_t i = 1; !rc && i < walk->folders.count; i++) {
		if (!folders[i].is_implicit || folders[i].leads_to_metadata ||
		    !folders[folders[i].parent].leads_to_metadata)
			continue;
		rc = tfs_fail(ctx, TFS_EUNSUPPORTED, "the folder has no Zarr metadata");
		rc = report(walk, i, folders[i].path, folders[i].has_chunk_names, rc, ctx);
	}
	return rc;
}

/* Ends the object that `writer` has open, and adds it to model.json unless it is empty. */
static int add_section(struct walk *walk, const char *key, struct tfs_json_writer *writer,
		       struct tfs_ctx *ctx)
{
	tfs_json_end_object(writer);
	if (writer->out->failed)
		return tfs_no_memory(ctx);
	if (!has_members(tfs_json_in(writer->out)))
		return 0;
	return tfs_model_add_summary_field(walk->model, key, tfs_json_in(writer->out), ctx);
}

int tfs_zarr_read_hierarchy(struct tfs_model *model, struct tfs_store *store, const char *root,
			    struct tfs_ctx *ctx)
{
	struct tfs_buf attributes = {0}, time_types = {0};
	struct walk walk = {
		.model = model,
		.store = store,
		.is_directory = !model->files.count,
		.group_attributes = {.out = &attributes, .compact = true},
		.time_types = {.out = &time_types, .compact = true},
	};
	int rc = enqueue(&walk, root, 0, ctx);

	tfs_json_begin_object(&walk.group_attributes);
	tfs_json_begin_object(&walk.time_types);
	for (size_t done = 0, count; !rc && done < walk.folders.count; done += count) {
		count = (size_t)tfs_min(walk.folders.count - done, BATCH_FOLDERS);
		rc = add_batch(&walk, done, count, ctx);
	}
	if (!rc)
		rc = warn_of_strays(&walk, ctx);
	if (!rc)
		rc = add_section(&walk, "group_attributes", &walk.group_attributes, ctx);
	if (!rc)
		rc = add_section(&walk, "time_types", &walk.time_types, ctx);
	tfs_buf_free(&time_types);
	tfs_buf_free(&attributes);
	tfs_hash_free(&walk.listed);
	tfs_arena_free(&walk.paths);
	free(walk.folders.items);
	return rc;
}
