/*
 * Walks a store breadth first. Workers load the metadata of a batch of folders, and then one thread
 * adds them to the model in order. Only a group's folder is listed, so no chunk is ever touched.
 */
#include "config.h"

#include "format/zarr/hierarchy.h"

#include <stdlib.h>

#include "format/zarr/array.h"

#define BATCH_FOLDERS 256

/* Links can show a group twice. The names listed again could double with each level. */
#define MAX_REPEATED_NAMES 4096

/* The first of these that a folder has says what it is. The last only adds to version 2. */
enum document_kind {
	ZARR_JSON,
	ZARRAY,
	ZGROUP,
	ZATTRS,
	DOCUMENT_KINDS,
};

static const char *const document_names[] = {"zarr.json", ".zarray", ".zgroup", ".zattrs"};

struct folder {
	const char *path;
	size_t parent;
	unsigned depth;
	uint64_t stamp; /* once it is listed; the same by whichever link it is reached */
};

struct document {
	struct tfs_buf path; /* empty if it was not looked for */
	uint64_t stamp;
	struct tfs_buf text;
	struct tfs_json root;	 /* absent unless it was read */
	struct tfs_error *error; /* why it was not, if it is there */
};

struct node {
	size_t folder;
	struct document documents[DOCUMENT_KINDS];
};

struct walk {
	struct tfs_model *model;
	struct tfs_store *store;
	bool is_directory;
	struct tfs_arena paths;
	TFS_ARRAY(struct folder) folders; /* the queue; the first is the root */
	struct tfs_table listed;	  /* positions in `folders`, by stamp */
	size_t repeated_names;
	_Atomic uint64_t metadata_bytes;
	struct node *batch;
	struct tfs_json_writer group_attributes;
};

struct listing {
	struct walk *walk;
	size_t folder;
	bool repeated;
};

static void join_path(struct tfs_buf *out, const char *folder, const char *name)
{
	tfs_buf_puts(out, folder);
	if (*folder)
		tfs_buf_putc(out, '/');
	tfs_buf_puts(out, name);
}

/* The path below the root. */
static const char *name_of(const struct walk *walk, size_t folder)
{
	size_t root_len = strlen(walk->folders.items[0].path);

	return folder ? walk->folders.items[folder].path + root_len + (root_len > 0) : "array";
}

static int parse_document(struct walk *walk, struct document *document, struct tfs_source *file,
			  struct tfs_ctx *ctx)
{
	struct tfs_json root;
	uint64_t size;
	int rc = tfs_source_reach(file, TFS_MAX_HEADER_BYTES + 1, &size, ctx);

	if (rc)
		return rc;
	if (size > TFS_MAX_HEADER_BYTES ||
	    atomic_fetch_add(&walk->metadata_bytes, size) + size > TFS_MAX_HEADER_BYTES)
		return tfs_fail(ctx, TFS_ELIMIT, "the metadata is over the limit of %s",
				tfs_size_text(TFS_MAX_HEADER_BYTES).text);
	rc = tfs_source_load_header(file, 0, size, &document->text, ctx);
	if (!rc)
		rc = tfs_source_verify(file, ctx);
	if (!rc)
		rc = tfs_json_parse(tfs_text_in(&document->text), &root, ctx);
	if (rc)
		return rc;
	if (tfs_json_type(root) != TFS_JSON_OBJECT)
		return tfs_corrupt(ctx, "the metadata is not a JSON object");
	document->root = root;
	return 0;
}

static int load_document(struct walk *walk, struct node *node, enum document_kind kind,
			 struct tfs_ctx *ctx)
{
	struct document *document = &node->documents[kind];
	struct tfs_source *file = NULL;
	int rc;

	join_path(&document->path, walk->folders.items[node->folder].path, document_names[kind]);
	rc = tfs_buf_check(&document->path, ctx);
	if (!rc)
		rc = tfs_store_open(walk->store, document->path.data, &file, &document->stamp, ctx);
	if (rc == -ENOENT)
		return 0;
	if (!rc)
		rc = parse_document(walk, document, file, ctx);
	tfs_source_put(file);
	if (!rc || tfs_ends_request(rc))
		return rc;
	tfs_error_blame(ctx, document->path.data);
	document->error = malloc(sizeof(*document->error));
	if (!document->error)
		return tfs_no_memory(ctx);
	*document->error = ctx->error;
	return 0;
}

static bool exists(const struct document *document)
{
	return document->root.len || document->error;
}

static int load_node(void *arg, size_t index, struct tfs_ctx *ctx)
{
	struct walk *walk = arg;
	struct node *node = &walk->batch[index];

	for (enum document_kind kind = ZARR_JSON; kind < ZATTRS; kind++) {
		int rc = load_document(walk, node, kind, ctx);

		if (rc)
			return rc;
		if (exists(&node->documents[kind]))
			return kind == ZARR_JSON ? 0 : load_document(walk, node, ZATTRS, ctx);
	}
	return 0;
}

static void free_node(struct node *node)
{
	for (size_t kind = 0; kind < DOCUMENT_KINDS; kind++) {
		tfs_buf_free(&node->documents[kind].path);
		tfs_buf_free(&node->documents[kind].text);
		free(node->documents[kind].error);
	}
}

static int enqueue(struct walk *walk, const char *name, size_t parent, struct tfs_ctx *ctx)
{
	struct folder folder = {.parent = parent}, *added;
	struct tfs_buf path = {0};
	bool is_root = !walk->folders.count;

	if (walk->folders.count > TFS_MAX_TENSORS)
		return tfs_fail_too_many(ctx, "arrays and groups", TFS_MAX_TENSORS);
	join_path(&path, is_root ? "" : walk->folders.items[parent].path, name);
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

static int add_member(void *arg, const char *name, bool is_directory, struct tfs_ctx *ctx)
{
	const struct listing *listing = arg;

	if (listing->repeated && ++listing->walk->repeated_names > MAX_REPEATED_NAMES)
		return tfs_fail(ctx, TFS_ELIMIT, "links repeat more names than the limit of %d",
				MAX_REPEATED_NAMES);
	return is_directory && *name ? enqueue(listing->walk, name, listing->folder, ctx) : 0;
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
	struct tfs_table_search search = {0};
	size_t earlier;
	int rc = tfs_store_stamp(walk->store, folder->path, &folder->stamp, ctx);

	if (rc)
		return rc;
	search.hash = tfs_hash(&folder->stamp, sizeof(folder->stamp), 0);
	while (!listing->repeated && tfs_table_next(&walk->listed, &search, &earlier))
		listing->repeated = walk->folders.items[earlier].stamp == folder->stamp;
	if (!listing->repeated && !tfs_table_add(&walk->listed, search.hash, listing->folder))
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
	/* Past the limit, one more name fails the listing, so spare the store the work. */
	if (listing.repeated && walk->repeated_names > MAX_REPEATED_NAMES)
		return add_member(&listing, "", false, ctx);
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

static int add_array(struct walk *walk, size_t folder, const struct document *document,
		     unsigned version, struct tfs_json attributes, struct tfs_ctx *ctx)
{
	struct tfs_zarr_layout *layout;
	struct tfs_tensor tensor;
	int rc = tfs_zarr_layout_parse(document->root, version, &layout, ctx);

	if (rc)
		return rc;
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

static int add_described(struct walk *walk, const struct node *node, enum document_kind kind,
			 struct tfs_ctx *ctx)
{
	const struct document *document = &node->documents[kind];
	struct tfs_json format = tfs_json_get(document->root, "zarr_format");
	struct tfs_json type = tfs_json_get(document->root, "node_type");
	struct tfs_json attributes = node->documents[ZATTRS].root;
	unsigned version = kind == ZARR_JSON ? 3 : 2;
	uint64_t stated;

	if (!tfs_json_u64(format, &stated) || stated != version)
		return tfs_zarr_unsupported(ctx, "zarr_format", format);
	if (version == 3)
		attributes = tfs_json_get(document->root, "attributes");
	if (kind == ZGROUP || (version == 3 && tfs_json_is(type, "group")))
		return add_group(walk, node->folder, attributes, ctx);
	if (kind == ZARRAY || tfs_json_is(type, "array"))
		return add_array(walk, node->folder, document, version, attributes, ctx);
	return tfs_zarr_unsupported(ctx, "node_type", type);
}

static int record_document(struct walk *walk, const struct document *document, struct tfs_ctx *ctx)
{
	struct tfs_model_file file = {document->path.data, document->path.data, NULL, NULL};
	int rc;

	if (document->error)
		tfs_model_fault(walk->model, document->error);
	if (!walk->is_directory || !document->path.len)
		return 0;
	rc = tfs_model_watch(walk->model, file.name, document->stamp, ctx);
	return rc || !exists(document) ? rc : tfs_model_add_file(walk->model, &file, ctx);
}

/* Turns one node's failure into a warning or a fault. */
static int report(struct walk *walk, size_t folder, const char *path, int rc, struct tfs_ctx *ctx)
{
	if (!rc || tfs_ends_request(rc))
		return rc;
	if (rc == -TFS_EUNSUPPORTED)
		return tfs_model_warn(walk->model, ctx, "%s is left out: %s", name_of(walk, folder),
				      ctx->error.cause);
	tfs_error_blame(ctx, path);
	tfs_model_fault(walk->model, &ctx->error);
	return 0;
}

static int add_stray(struct walk *walk, size_t folder, struct tfs_ctx *ctx)
{
	const char *name = name_of(walk, folder);

	if (!folder)
		return tfs_corrupt(ctx, "it holds no Zarr group or array");
	if (name[0] == '.' || strstr(name, "/."))
		return 0;
	return tfs_model_warn(walk->model, ctx, "%s is left out: the folder has no Zarr metadata",
			      name);
}

static int add_node(struct walk *walk, const struct node *node, struct tfs_ctx *ctx)
{
	for (enum document_kind kind = ZARR_JSON; kind < ZATTRS; kind++) {
		const struct document *document = &node->documents[kind];
		int rc = record_document(walk, document, ctx);

		if (!rc && !exists(document))
			continue;
		if (!rc && !document->error)
			rc = report(walk, node->folder, document->path.data,
				    add_described(walk, node, kind, ctx), ctx);
		return rc ? rc : record_document(walk, &node->documents[ZATTRS], ctx);
	}
	return add_stray(walk, node->folder, ctx);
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
		free_node(&walk->batch[i]);
	}
	free(walk->batch);
	return rc;
}

static int add_group_attributes(struct walk *walk, struct tfs_ctx *ctx)
{
	const struct tfs_buf *text = walk->group_attributes.out;

	tfs_json_end_object(&walk->group_attributes);
	if (text->failed)
		return tfs_no_memory(ctx);
	if (!has_members(tfs_json_in(text)))
		return 0;
	return tfs_model_add_section(walk->model, "group_attributes", tfs_json_in(text), ctx);
}

int tfs_zarr_read_hierarchy(struct tfs_model *model, struct tfs_store *store, const char *root,
			    struct tfs_ctx *ctx)
{
	struct tfs_buf attributes = {0};
	struct walk walk = {
		.model = model,
		.store = store,
		.is_directory = !model->files.count,
		.group_attributes = {.out = &attributes, .compact = true},
	};
	int rc = enqueue(&walk, root, 0, ctx);

	tfs_json_begin_object(&walk.group_attributes);
	for (size_t done = 0, count; !rc && done < walk.folders.count; done += count) {
		count = (size_t)tfs_min(walk.folders.count - done, BATCH_FOLDERS);
		rc = add_batch(&walk, done, count, ctx);
	}
	if (!rc)
		rc = add_group_attributes(&walk, ctx);
	tfs_buf_free(&attributes);
	tfs_table_free(&walk.listed);
	tfs_arena_free(&walk.paths);
	free(walk.folders.items);
	return rc;
}
