/* Reads the files of an entry, side by side, and merges them into one model. */
#include "config.h"

#include <stdio.h>
#include <stdlib.h>

#include "catalog/blobs.h"
#include "catalog/claims.h"
#include "catalog/data_file.h"
#include "catalog/scan.h"
#include "catalog/shard_index.h"
#include "format/identify.h"
#include "source/digest.h"

struct load {
	struct tfs_folder folder;
	const struct tfs_entry *entry; /* as it was listed; a file may have been replaced since */
	struct tfs_shard_index index;
	struct slot {
		const struct tfs_entry_file *listed;
		struct tfs_model *part;
	} * slots;
	size_t count;
	pthread_mutex_t lock; /* guards the parts and the rest */
	struct tfs_model *model;
	size_t merged;
	struct tfs_claimant *claimants; /* the files that hold weights */
	size_t claimant_count;
};

const struct tfs_format tfs_no_format = {.name = "file"};

/* The model of one file, which is later merged into the whole. */
static struct tfs_model *new_part(const struct load *load)
{
	struct tfs_model *part = tfs_model_new(load->model->runtime);

	if (!part)
		return NULL;
	part->store = tfs_store_get(load->model->store);
	part->add_neighbour = tfs_add_neighbour;
	return part;
}

/* The name of a blob that was compressed where it lay gives the digest of its content. */
static int add_digest(const struct load *load, const struct tfs_entry_file *listed,
		      struct tfs_model *part, struct tfs_source *stored, struct tfs_ctx *ctx)
{
	struct tfs_source *content = part->files.items[part->files.count - 1].source;
	char hex[TFS_SHA256_HEX_BYTES + 1];
	uint64_t offset = 0;
	bool packed = false;
	int rc = 0;

	if (listed->sha256) {
		packed = tfs_compression_suffix(tfs_text_of(listed->paths[0]));
		return tfs_model_add_check(part,
					   tfs_digest_new(part->runtime, packed ? content : stored,
							  listed->sha256, "in its name"),
					   ctx);
	}
	if (listed->path_count == 1 && tfs_blob_digest(load->folder.disk, load->folder.directory,
						       listed->paths[0], hex, &packed))
		return tfs_model_add_check(part,
					   tfs_digest_new(part->runtime, packed ? content : stored,
							  hex, "in its name"),
					   ctx);
	/* Each part of a file that is split by bytes is a blob of its own. */
	for (size_t i = 0; !rc && listed->path_count > 1 && i < listed->path_count; i++) {
		struct tfs_source *range;
		struct tfs_file_info info = {0};

		rc = tfs_disk_stat(load->folder.disk, load->folder.directory, listed->paths[i],
				   &info, ctx);
		if (!rc &&
		    tfs_blob_digest(load->folder.disk, load->folder.directory, listed->paths[i],
				    hex, &packed) &&
		    !packed) {
			range = tfs_slice_new(stored, offset, info.size);
			rc = tfs_model_add_check(
				part,
				range ? tfs_digest_new(part->runtime, range, hex, "in its name")
				      : NULL,
				ctx);
			tfs_source_put(range);
		}
		offset += info.size;
	}
	return rc;
}

/* Adds the file to the part even if it cannot be read, so that the model names all of its files. */
static int add_file(const struct load *load, const struct tfs_entry_file *listed,
		    struct tfs_model *part, struct tfs_identity *identity, struct tfs_ctx *ctx)
{
	const char *slash = strrchr(listed->name, '/');
	struct tfs_text shown = tfs_text_of(slash ? slash + 1 : listed->name);
	char shown_name[NAME_MAX + 1], path[2 * PATH_MAX];
	struct tfs_model_file file = {.name = listed->name, .shown_name = shown_name};
	struct tfs_source *stored = NULL;
	struct tfs_file_version version;
	int rc = tfs_entry_file_open(load->folder.disk, load->folder.directory, listed,
				     load->entry->access, &stored, &version, ctx),
	    added;

	if (!rc)
		part->files_version = tfs_hash(&version, sizeof(version), stored->size);
	if (!rc)
		rc = tfs_identify(part->runtime, stored, listed->name, identity, ctx);
	if (!rc && listed->role == TFS_ROLE_PACKED && !identity->compression)
		rc = tfs_fail_not_packed(stored, ctx);
	if (!rc && !(file.source = tfs_decompressed(part->runtime, stored, identity, &version)))
		rc = tfs_no_memory(ctx);
	if (!rc && identity->compression) {
		struct tfs_text plain = tfs_without_compression(shown);

		file.compression = identity->compression->name;
		shown = tfs_is_only_dots(plain) ? shown : plain;
	}
	snprintf(shown_name, sizeof(shown_name), "%.*s", (int)shown.len, shown.data);
	snprintf(path, sizeof(path), "%s%s%s", load->folder.directory,
		 load->folder.directory[0] ? "/" : "", listed->paths[0]);
	file.path = listed->path_count == 1 && stored ? path : NULL;
	added = tfs_model_add_file(part, &file, ctx);
	if (!rc && !added)
		rc = add_digest(load, listed, part, stored, ctx);
	tfs_source_put(file.source);
	tfs_source_put(stored);
	return added ? added : rc;
}

/* Of a tensor that is no range of the file, only the first byte has a known place there. */
static uint64_t placed_bytes(const struct tfs_tensor *tensor)
{
	return tfs_tensor_is_range(tensor) ? tensor->nbytes : 1;
}

static int mark_data_end(const struct tfs_model *part, struct tfs_ctx *ctx)
{
	const struct tfs_tensor *last = NULL;
	uint64_t offset = 0;
	int rc;

	for (size_t i = 0; i < part->tensors.count; i++) {
		const struct tfs_tensor *tensor = &part->tensors.items[i];

		if (tensor->nbytes && !tensor->file && !tensor->lost &&
		    (!last ||
		     tensor->offset + placed_bytes(tensor) > last->offset + placed_bytes(last)))
			last = tensor;
	}
	rc = last ? tfs_tensor_find_offset(last, &offset, ctx) : 0;
	tfs_stream_set_data_end(part->files.items[0].source,
				last ? offset + placed_bytes(last) : 0);
	return rc;
}

static int add_data_file(const struct load *load, const struct tfs_entry_file *listed,
			 struct tfs_model *part, struct tfs_ctx *ctx)
{
	struct tfs_source *stored;
	int rc = tfs_add_unopened(part, &load->folder, listed->name, listed->paths[0],
				  listed->role == TFS_ROLE_DATA, &stored, ctx);

	if (!rc)
		rc = add_digest(load, listed, part, stored, ctx);
	tfs_source_put(stored);
	return rc;
}

static int check_length(const struct tfs_model *part, struct tfs_ctx *ctx)
{
	uint64_t size = part->files.items[0].source->size, needed = 0;

	for (size_t i = 0; i < part->tensors.count; i++) {
		const struct tfs_tensor *tensor = &part->tensors.items[i];

		if (!tensor->lost && !tfs_tensor_is_present(part, tensor))
			needed = tfs_max(needed, tensor->offset + tensor->nbytes);
	}
	return needed ? tfs_fail_truncated(ctx, needed - size)
		      : tfs_source_check_whole(part->files.items[0].source, ctx);
}

static int read_entry_file(const struct load *load, const struct tfs_entry_file *listed,
			   struct tfs_model *part, struct tfs_ctx *ctx)
{
	struct tfs_identity identity;
	int rc, marked;

	if (listed->role == TFS_ROLE_DATA || listed->role == TFS_ROLE_COPY)
		return add_data_file(load, listed, part, ctx);
	rc = add_file(load, listed, part, &identity, ctx);
	if (rc || listed->role != TFS_ROLE_TENSORS)
		return rc;
	if (!identity.format || !identity.format->read)
		return tfs_fail_not_model(&identity, listed->name, ctx);
	part->format = identity.format->name;
	rc = identity.format->read(part, part->files.items[0].source, ctx);
	marked = mark_data_end(part, ctx);
	rc = marked ? marked : rc;
	if (!rc && listed->layer)
		rc = tfs_name_layer_tensors(part, listed->layer, ctx);
	return rc ? rc : check_length(part, ctx);
}

static int index_places(void *index, struct tfs_text name, const struct tfs_model_file *file,
			bool *later_wins, struct tfs_ctx *ctx)
{
	return tfs_shard_index_places(index, name, file, later_wins, ctx);
}

/* Any piece of a split file may be the short one, which would shift all the bytes after it. */
static int read_first_path_only(const struct load *load, struct tfs_entry_file listed,
				struct tfs_model **part, struct tfs_ctx *ctx)
{
	struct tfs_error damage = ctx->error;
	int rc;

	listed.path_count = 1;
	tfs_model_free(*part);
	*part = new_part(load);
	rc = *part ? read_entry_file(load, &listed, *part, ctx) : tfs_no_memory(ctx);
	if (rc && !tfs_is_damage(rc))
		return rc;
	tfs_error_set(ctx, damage.code, "%s, so only its first part can be placed", damage.cause);
	return tfs_cure(ctx, -damage.code, damage.cure);
}

static int read_part(const struct load *load, const struct tfs_entry_file *listed,
		     struct tfs_model **part, struct tfs_ctx *ctx)
{
	int rc;

	*part = new_part(load);
	if (!*part)
		return tfs_no_memory(ctx);
	rc = read_entry_file(load, listed, *part, ctx);
	if (tfs_is_damage(rc) && listed->path_count > 1 && (*part)->tensors.count &&
	    !(*part)->files.items[0].compression)
		rc = read_first_path_only(load, *listed, part, ctx);
	return *part ? tfs_model_absorb(*part, rc, ctx) : rc;
}

static int add_diagnostics(struct tfs_model *model, const struct tfs_diagnostic *diagnostic,
			   struct tfs_ctx *ctx)
{
	int rc = 0;

	for (; !rc && diagnostic; diagnostic = diagnostic->next) {
		tfs_fail_diagnosed(ctx, diagnostic, diagnostic->file);
		if (diagnostic->cure)
			tfs_model_fault(model, &ctx->error);
		else
			rc = tfs_model_warn(model, ctx, "%s: %s", diagnostic->file,
					    diagnostic->cause);
	}
	return rc;
}

static bool is_lone_shard(const struct tfs_entry *entry)
{
	return entry->file_count == 1 && entry->diagnostics &&
	       tfs_parse_numbered(entry->files->name, TFS_SHARD, &(struct tfs_numbered){0});
}

/* A file that stands alone under a shard's name lacks no siblings if it says that it is whole. */
static int add_gaps_of_lone_shard(const struct load *load, struct tfs_shard_claim claim,
				  struct tfs_ctx *ctx)
{
	if (!claim.made || claim.count > 1)
		return add_diagnostics(load->model, load->entry->diagnostics, ctx);
	return tfs_model_warn(load->model, ctx,
			      "%s: a whole model, though it is named like a shard",
			      load->entry->files->name);
}

/* Parts are merged as soon as those before them are, so that few are held at once. */
static int load_entry_file(void *arg, size_t index, struct tfs_ctx *ctx)
{
	struct load *load = arg;
	struct tfs_model *part;
	int rc = read_part(load, load->slots[index].listed, &part, ctx);

	if (!rc)
		rc = tfs_model_sort(part, ctx);
	if (!rc && is_lone_shard(load->entry))
		rc = add_gaps_of_lone_shard(load, part->shard, ctx);
	pthread_mutex_lock(&load->lock);
	load->slots[index].part = part;
	while (!rc && load->merged < load->count && (part = load->slots[load->merged].part)) {
		struct slot *slot = &load->slots[load->merged++];

		slot->part = NULL;
		if (slot->listed->role == TFS_ROLE_TENSORS)
			load->claimants[load->claimant_count++] =
				(struct tfs_claimant){slot->listed->name, part->shard};
		load->model->files_version += part->files_version;
		if (!load->model->format)
			load->model->format = part->format;
		rc = tfs_model_absorb(
			load->model,
			tfs_model_merge(load->model, part, index_places, &load->index, ctx), ctx);
	}
	pthread_mutex_unlock(&load->lock);
	return rc;
}

static int read_index(struct load *load, const struct tfs_entry_file *listed, struct tfs_ctx *ctx)
{
	struct tfs_model *scratch = new_part(load);
	int rc = scratch ? read_entry_file(load, listed, scratch, ctx) : tfs_no_memory(ctx);

	if (!rc)
		rc = tfs_shard_index_read(&load->index, scratch->files.items[0].source, ctx);
	if (rc)
		tfs_error_set_file(ctx, listed->name);
	else if (tfs_json_type(load->index.metadata) == TFS_JSON_OBJECT &&
		 load->index.metadata.len > 2)
		rc = tfs_model_add_summary_field(load->model, "index_metadata",
						 load->index.metadata, ctx);
	tfs_model_free(scratch);
	return tfs_model_absorb(load->model, rc, ctx);
}

static int load_files(struct load *load, const struct tfs_entry *entry, struct tfs_ctx *ctx)
{
	struct tfs_model *model = load->model;
	int rc = 0;

	load->slots = calloc(entry->file_count + 1, sizeof(*load->slots));
	load->claimants = calloc(entry->file_count + 1, sizeof(*load->claimants));
	if (!load->slots || !load->claimants)
		rc = tfs_no_memory(ctx);
	for (const struct tfs_entry_file *listed = entry->files; !rc && listed;
	     listed = listed->next) {
		load->slots[load->count++].listed = listed;
		if (listed->role == TFS_ROLE_INDEX)
			rc = read_index(load, listed, ctx);
	}
	pthread_mutex_init(&load->lock, NULL);
	if (!rc)
		rc = tfs_pool_for_each(model->runtime->pool, load->count, load_entry_file, load,
				       ctx);
	if (!rc && entry->format && entry->format->read_set && !load->claimant_count)
		rc = tfs_model_absorb(model, entry->format->read_set(model, ctx), ctx);
	tfs_model_report_copies(model);
	if (!rc)
		tfs_check_claims(model, load->claimants, load->claimant_count);
	if (!rc && !model->fault_count)
		rc = tfs_model_absorb(model, tfs_shard_index_compare(&load->index, model, ctx),
				      ctx);
	pthread_mutex_destroy(&load->lock);
	for (size_t i = 0; i < load->count; i++)
		tfs_model_free(load->slots[i].part);
	free(load->slots);
	free(load->claimants);
	tfs_shard_index_free(&load->index);
	return rc;
}

/* A directory is its own store. Any other model gets its folder, to find its neighbours in. */
static struct tfs_store *open_store(const struct load *load)
{
	const struct tfs_entry *entry = load->entry;
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s%s%s", load->folder.directory,
		 load->folder.directory[0] && entry->is_directory ? "/" : "",
		 entry->is_directory ? entry->name : "");
	return tfs_folder_store_new(load->model->runtime,
				    (struct tfs_folder){load->folder.disk, path, entry->access});
}

int tfs_model_load(struct tfs_runtime *runtime, struct tfs_disk *disk, const char *directory,
		   const struct tfs_entry *entry, struct tfs_model **out, struct tfs_ctx *ctx)
{
	struct tfs_model *model = tfs_model_new(runtime);
	struct load load = {
		.folder = {disk, directory, entry->access}, .entry = entry, .model = model};
	int rc = model && (model->store = open_store(&load)) ? 0 : tfs_no_memory(ctx);

	ctx->listing = true;
	if (!rc && !is_lone_shard(entry))
		rc = add_diagnostics(model, entry->diagnostics, ctx);
	if (!rc)
		rc = entry->is_directory
			     ? tfs_model_absorb(model,
						entry->format->read_store(model, model->store, ctx),
						ctx)
			     : load_files(&load, entry, ctx);
	if (!rc)
		rc = tfs_model_sort(model, ctx);
	ctx->listing = false;
	if (rc) {
		tfs_model_free(model);
		return rc;
	}
	/* An index none of whose shards is here has only its name to go by. */
	if (!model->format)
		model->format = entry->format
					? entry->format->name
					: (strstr(entry->name, ".safetensors") ? tfs_safetensors
									       : tfs_pytorch)
						  .name;
	model->is_directory = entry->is_directory;
	model->is_unpacked = entry->is_unpacked;
	model->is_beside = entry->is_beside;
	model->stored_bytes = entry->is_directory ? 0 : entry->size;
	model->opened_with_faults = model->fault_count > 0;
	*out = model;
	return 0;
}

int tfs_download_load(struct tfs_runtime *runtime, struct tfs_disk *disk,
		      const struct tfs_listing *listing, const struct tfs_entry *file,
		      bool among_blobs, struct tfs_model **model, struct tfs_ctx *ctx)
{
	char hex[TFS_SHA256_HEX_BYTES + 1];
	struct tfs_entry_file listed = {
		.name = file->name, .role = TFS_ROLE_OTHER, .paths = &listed.name, .path_count = 1};
	struct tfs_entry entry = *file;
	int rc;

	*model = NULL;
	if (among_blobs
		    ? !tfs_blob_is_unfinished(listing, file->name)
		    : !tfs_blob_digest(disk, listing->directory, file->name, hex, &(bool){false}))
		return 0;
	entry.format = &tfs_no_format;
	entry.is_directory = false;
	entry.files = &listed;
	entry.file_count = 1;
	rc = tfs_model_load(runtime, disk, listing->directory, &entry, model, ctx);
	return rc || !among_blobs ? rc : tfs_model_absorb(*model, tfs_fail_unfinished(ctx), ctx);
}

bool tfs_model_is_outdated(const struct tfs_model *model)
{
	for (size_t i = 0; model->fault_count && i < model->files.count; i++)
		if (model->files.items[i].compression && model->files.items[i].source &&
		    tfs_stream_was_cured(model->files.items[i].source))
			return true;
	for (size_t i = 0; i < model->watches.count; i++) {
		const struct tfs_watch *watch = &model->watches.items[i];
		struct tfs_ctx ctx = {0};
		uint64_t stamp;

		if (!tfs_store_stamp(model->store, watch->name, &stamp, &ctx) &&
		    stamp != watch->stamp)
			return true;
	}
	return false;
}
