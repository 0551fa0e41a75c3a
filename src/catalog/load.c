/* Reads the files of an entry, side by side, and merges them into one model. */
#include "config.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "catalog/download.h"
#include "catalog/file.h"
#include "catalog/marks.h"
#include "catalog/scan.h"
#include "catalog/shard_index.h"
#include "hub/manifest.h"

struct claimant {
	const char *name;
	struct tfs_shard_claim claim;
};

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
	struct claimant *claimants; /* the files that hold weights */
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

/* Gives the tensors of an Ollama blob the names that follow from its layer's. */
static int name_layer_tensors(struct tfs_model *part, const char *layer, struct tfs_ctx *ctx)
{
	struct tfs_buf name = {0};
	int rc = 0;

	for (size_t i = 0; !rc && i < part->tensors.count; i++) {
		tfs_buf_truncate(&name, 0);
		tfs_layer_name_tensor(layer, part->tensors.items[i].name, &name);
		rc = name.failed ? tfs_no_memory(ctx)
				 : tfs_model_rename(part, &part->tensors.items[i],
						    tfs_text_in(&name), ctx);
	}
	tfs_buf_free(&name);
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

static int read_entry_file(const struct tfs_entry_file *listed, struct tfs_model *part,
			   struct tfs_ctx *ctx)
{
	struct tfs_identity identity;
	int rc, marked;

	rc = tfs_add_entry_file(part, listed, &identity, ctx);
	if (rc || listed->role != TFS_ROLE_TENSORS)
		return rc;
	if (!identity.format || !identity.format->read)
		return tfs_fail_not_model(&identity, listed->name, ctx);
	part->format = identity.format->name;
	rc = identity.format->read(part, part->files.items[0].source, ctx);
	marked = mark_data_end(part, ctx);
	rc = marked ? marked : rc;
	if (!rc && listed->layer)
		rc = name_layer_tensors(part, listed->layer, ctx);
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
	rc = *part ? read_entry_file(&listed, *part, ctx) : tfs_no_memory(ctx);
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
	rc = read_entry_file(listed, *part, ctx);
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
				(struct claimant){slot->listed->name, part->shard};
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
	int rc = scratch ? read_entry_file(listed, scratch, ctx) : tfs_no_memory(ctx);

	load->index.file = listed->name;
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

/* The place that a file has by its name, or else by its position. */
static struct tfs_shard_claim place_of(const struct claimant *files, size_t count, size_t index)
{
	struct tfs_numbered name, first;

	if (!tfs_parse_numbered(files[index].name, TFS_SHARD, &name))
		return (struct tfs_shard_claim){.number = index, .count = count};
	if (!tfs_parse_numbered(files[0].name, TFS_SHARD, &first))
		first = name;
	return (struct tfs_shard_claim){.number = name.number - (first.number > 0),
					.count = name.total};
}

static int check_place(struct tfs_shard_claim claim, struct tfs_shard_claim place,
		       struct tfs_ctx *ctx)
{
	if (claim.count == place.count && claim.number == place.number)
		return 0;
	if (claim.count == 1)
		return tfs_corrupt(ctx, "a whole model, among the parts of a split one");
	if (place.count == 1)
		return tfs_corrupt(ctx,
				   "only part %" PRIu64 " of %" PRIu64
				   " of a split model, by its split.no and split.count",
				   claim.number + 1, claim.count);
	return tfs_corrupt(ctx,
			   "part %" PRIu64 " of %" PRIu64
			   " by its split.no and split.count, in the place of part %" PRIu64
			   " of %" PRIu64,
			   claim.number + 1, claim.count, place.number + 1, place.count);
}

static int check_total(const struct tfs_model *model, struct tfs_shard_claim claim,
		       struct tfs_ctx *ctx)
{
	uint64_t found = model->tensors.count + model->skipped_count;

	if (claim.tensors == TFS_UNKNOWN || claim.tensors == found)
		return 0;
	return tfs_corrupt(ctx,
			   "its split.tensors.count is %" PRIu64 ", but the parts hold %" PRIu64
			   " tensors",
			   claim.tensors, found);
}

static void report_claim(struct tfs_model *model, const char *file, struct tfs_ctx *ctx)
{
	tfs_error_set_file(ctx, file);
	ctx->error.cure = "get all parts of one split, under the names that they were given";
	tfs_model_fault(model, &ctx->error);
}

/* Holds the files to what each says about its set, as the parts of a split GGUF do. */
static void check_claims(struct tfs_model *model, const struct claimant *files, size_t count)
{
	struct tfs_ctx ctx = {0};
	bool split = false;

	for (size_t i = 0; i < count; i++)
		split |= files[i].claim.count > 1;
	for (size_t i = 0; split && i < count; i++)
		if (files[i].claim.made &&
		    check_place(files[i].claim, place_of(files, count, i), &ctx))
			report_claim(model, files[i].name, &ctx);
	for (size_t i = 0; split && !model->fault_count && i < count; i++)
		if (files[i].claim.count == count && check_total(model, files[i].claim, &ctx))
			report_claim(model, files[i].name, &ctx);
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
		check_claims(model, load->claimants, load->claimant_count);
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
	model->is_beside = entry->is_beside;
	model->stored_bytes = entry->is_directory ? 0 : entry->size;
	model->opened_with_faults = model->fault_count > 0;
	*out = model;
	return 0;
}

int tfs_entry_open(struct tfs_runtime *runtime, struct tfs_disk *disk, const char *directory,
		   const struct tfs_entry *entry, struct tfs_source **source, struct tfs_ctx *ctx)
{
	struct tfs_model *model;
	int rc = tfs_model_load(runtime, disk, directory, entry, &model, ctx);

	if (rc)
		return rc;
	if (model->first_fault)
		rc = tfs_fail_with(ctx, &model->first_fault->error);
	else if (!model->files.count)
		rc = tfs_corrupt(ctx, "it cannot be unpacked");
	else if (!(*source = tfs_labelled_new(model->files.items[0].source,
					      model->files.items[0].name)))
		rc = tfs_no_memory(ctx);
	tfs_model_free(model);
	return rc;
}

static bool is_unfinished_blob(const struct tfs_listing *listing, const char *name)
{
	size_t suffix = tfs_unfinished_suffix(tfs_text_of(name));
	char blob[NAME_MAX + 1];

	/* Hugging Face may put ".XXXXXXXX" before its suffix. */
	snprintf(blob, sizeof(blob), "%.*s",
		 (int)tfs_min(strlen(name) - suffix, strcspn(name, ".")), name);
	return suffix && !tfs_listing_find(listing, blob);
}

static bool has_digest(const struct tfs_folder *folder, const struct tfs_entry_file *listed)
{
	struct tfs_stated_digest digest;
	struct tfs_location location;

	return !tfs_locate(folder, listed->name, &location, NULL, &(struct tfs_ctx){0}) &&
	       tfs_find_digest(folder, listed->download_depth, listed->name, &location, &digest);
}

/* Blobs are checked through their links and manifests, which give them names. */
int tfs_download_load(struct tfs_runtime *runtime, struct tfs_disk *disk,
		      const struct tfs_listing *listing, const struct tfs_entry *file,
		      bool among_blobs, struct tfs_model **model, struct tfs_ctx *ctx)
{
	struct tfs_folder folder = {.disk = disk, .directory = listing->directory};
	struct tfs_entry_file listed = {.name = file->name,
					.role = TFS_ROLE_OTHER,
					.paths = &listed.name,
					.path_count = 1,
					.download_depth =
						among_blobs ? 0 : tfs_download_depth(&folder)};
	struct tfs_entry entry = *file;
	int rc;

	*model = NULL;
	if (among_blobs ? !is_unfinished_blob(listing, file->name)
			: !file->is_unpacked && !has_digest(&folder, &listed))
		return 0;
	entry.is_directory = false;
	if (!file->is_unpacked) {
		entry.format = &tfs_no_format;
		entry.files = &listed;
		entry.file_count = 1;
	}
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
