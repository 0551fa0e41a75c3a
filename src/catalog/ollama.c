/* The models of an Ollama store. Their files are the blobs that a manifest names. */
#include "config.h"

#include <stdio.h>

#include "catalog/marks.h"
#include "catalog/scan.h"
#include "hub/blobs.h"
#include "hub/manifest.h"

#define PULL_CURE "run ollama pull again"
#define TAG_DEPTH 4

/* One manifest that has layers: a tag's own, or a child of its list. */
struct variant {
	struct tfs_item *tag;
	struct tfs_json manifest;
	struct tfs_json reference; /* the list's entry, if the manifest is a blob of its own */
	const char *suffix;
};

struct blob {
	char path[PATH_MAX]; /* from the manifest's folder */
	char name[sizeof("sha256-") + TFS_SHA256_HEX_BYTES];
	struct tfs_location location;
};

/* How many steps up from the scanned directory the store's root is; 0 if it is in no store. */
static size_t depth_in_store(const struct tfs_scan *scan)
{
	const char *directory = scan->request->directory;
	char path[2 * PATH_MAX];
	size_t depth = 0;
	bool is_copy;

	snprintf(path, sizeof(path), "%s%s%s", tfs_disk_root(scan->request->disk),
		 directory[0] ? "/" : "", directory);
	/* In one of our mounts, a manifest's model has a copy of it under files/. */
	is_copy = tfs_text_ends(tfs_text_of(path), "/files");
	for (char *slash = path; slash && *path; slash = strrchr(path, '/')) {
		if (depth++)
			*slash = '\0';
		if (tfs_ollama_is_tags(tfs_text_of(basename(path))))
			return is_copy && depth > TAG_DEPTH ? 0 : depth;
	}
	return 0;
}

/* Returns the length of the path. */
static size_t write_blobs_path(const struct tfs_scan *scan, char path[PATH_MAX])
{
	char *end = path;

	for (size_t up = depth_in_store(scan); up > 0 && end < path + PATH_MAX / 2; up--)
		end = stpcpy(end, "../");
	return (size_t)(stpcpy(end, TFS_BLOBS) - path);
}

bool tfs_is_place_of_tag(const struct tfs_scan *scan, const char *name)
{
	char path[PATH_MAX];

	if (name[0] == '.' || depth_in_store(scan) != TAG_DEPTH)
		return false;
	write_blobs_path(scan, path);
	return !tfs_disk_stat(scan->request->disk, scan->request->directory, path,
			      &(struct tfs_file_info){0}, &(struct tfs_ctx){0});
}

int tfs_probe_manifest(const struct tfs_scan *scan, const char *name, struct tfs_source *file,
		       struct tfs_text head, struct tfs_probe_result *result, struct tfs_ctx *ctx)
{
	/* A crash leaves a manifest empty, cut or all zeros, and then only its place tells. */
	if (tfs_is_manifest(head))
		result->is_manifest = depth_in_store(scan) > 0;
	else if (!head.len || !head.data[0] || head.data[0] == '{')
		result->is_manifest = tfs_is_place_of_tag(scan, name);
	return result->is_manifest ? tfs_source_load_all(file, &result->names, ctx) : 0;
}

static int parse_manifest(const struct tfs_buf *text, struct tfs_json *root, struct tfs_ctx *ctx)
{
	int rc = text->len ? tfs_json_parse(tfs_text_in(text), root, ctx)
			   : tfs_fail(ctx, TFS_ETRUNCATED, "the file is empty");

	return rc ? tfs_cure(ctx, rc, PULL_CURE) : 0;
}

static int try_blob(const struct tfs_scan *scan, struct blob *blob, char separator,
		    const char *suffix, struct tfs_ctx *ctx)
{
	size_t used = write_blobs_path(scan, blob->path);

	snprintf(blob->path + used, PATH_MAX - used, "/sha256%c%s%s", separator,
		 blob->name + strlen("sha256-"), suffix);
	return tfs_scan_locate(scan, blob->path, &blob->location, ctx);
}

/* Leaves the name empty if the layer has no sound digest. */
static int find_blob(const struct tfs_scan *scan, struct tfs_json layer, struct blob *blob,
		     struct tfs_ctx *ctx)
{
	char hex[TFS_SHA256_HEX_BYTES + 1];
	int rc = tfs_layer_digest(layer, hex, ctx);

	blob->name[0] = '\0';
	if (rc)
		return rc;
	snprintf(blob->name, sizeof(blob->name), "sha256-%s", hex);
	rc = try_blob(scan, blob, '-', "", ctx);
	if (rc == -ENOENT) /* the spelling before March 2024 */
		rc = try_blob(scan, blob, ':', "", ctx);
	if (rc != -ENOENT)
		return rc;
	if (!try_blob(scan, blob, '-', "-partial", ctx))
		return tfs_fail_unfinished(ctx);
	return tfs_cure(ctx, tfs_fail(ctx, ENOENT, "missing"), PULL_CURE);
}

static int add_layer(struct tfs_scan *scan, struct tfs_entry *entry, const struct tfs_item *tag,
		     struct tfs_json layer, struct tfs_ctx *ctx)
{
	struct tfs_json tensor = tfs_layer_tensor(layer);
	struct tfs_buf tensor_name = {0};
	struct blob blob;
	struct tfs_entry_file listed = {.name = blob.name,
					.role = tfs_layer_suffix(layer) ? TFS_ROLE_TENSORS
									: TFS_ROLE_CHECKED,
					.paths = &(const char *){blob.path},
					.path_count = 1};
	int rc = find_blob(scan, layer, &blob, ctx);

	if (rc)
		return tfs_entry_report(scan, entry, blob.name[0] ? blob.name : tag->name, ctx);
	tfs_entry_count(entry, &blob.location.info);
	rc = tensor.len ? tfs_json_string(tensor, &tensor_name, ctx) : 0;
	listed.layer = tensor_name.len ? tensor_name.data : NULL;
	if (!rc)
		rc = tfs_entry_add_file(scan, entry, &listed, ctx);
	tfs_buf_free(&tensor_name);
	return rc;
}

/* The template, the licence and the like go with the model itself. */
static int add_other_layers(struct tfs_scan *scan, struct tfs_entry *entry,
			    const struct variant *variant, struct tfs_ctx *ctx)
{
	struct tfs_json_walk layers = tfs_json_items(tfs_json_get(variant->manifest, "layers"));
	struct tfs_json layer = tfs_json_get(variant->manifest, "config");
	int rc = variant->reference.len
			 ? add_layer(scan, entry, variant->tag, variant->reference, ctx)
			 : 0;

	do {
		if (!rc && !tfs_layer_suffix(layer) && tfs_layer_is_needed(layer))
			rc = add_layer(scan, entry, variant->tag, layer, ctx);
	} while (!rc && tfs_json_next_item(&layers, &layer));
	return rc;
}

static int add_entry(struct tfs_scan *scan, const struct tfs_item *tag, const char *runner,
		     const char *kind, struct tfs_entry **entry, struct tfs_ctx *ctx)
{
	char name[NAME_MAX + 1];
	int rc;

	snprintf(name, sizeof(name), "%s%s%s", tag->name, runner, kind);
	rc = tfs_entry_add(scan, name, TFS_ENTRY_MODEL, entry, ctx);
	if (!rc)
		(*entry)->format = &tfs_gguf;
	return rc;
}

/* The tag ends up as the file of the first model that it gives. */
static int add_tag(struct tfs_scan *scan, struct tfs_entry *entry, struct tfs_item *tag,
		   struct tfs_ctx *ctx)
{
	size_t owner = tag->entry_plus_one;
	int rc = tfs_entry_add_item(scan, entry, tag, TFS_ROLE_OTHER, ctx);

	tag->entry_plus_one = owner ? owner : tag->entry_plus_one;
	return rc;
}

static int add_model(struct tfs_scan *scan, const struct variant *variant, const char *kind,
		     struct tfs_ctx *ctx)
{
	struct tfs_json_walk layers = tfs_json_items(tfs_json_get(variant->manifest, "layers"));
	struct tfs_entry *entry = NULL;
	int rc = 0;

	for (struct tfs_json layer; !rc && tfs_json_next_item(&layers, &layer);) {
		if (tfs_layer_suffix(layer) != kind)
			continue;
		if (!entry)
			rc = add_entry(scan, variant->tag, variant->suffix, kind, &entry, ctx);
		if (!rc)
			rc = add_layer(scan, entry, variant->tag, layer, ctx);
	}
	if (!rc && entry)
		rc = add_tag(scan, entry, variant->tag, ctx);
	return rc || !entry || kind[0] ? rc : add_other_layers(scan, entry, variant, ctx);
}

static int add_models(struct tfs_scan *scan, const struct variant *variant, struct tfs_ctx *ctx)
{
	int rc = 0;

	for (const char *const *kind = tfs_layer_suffixes; !rc && *kind; kind++)
		rc = add_model(scan, variant, *kind, ctx);
	return rc;
}

/* A model of nothing but the error in `ctx`. */
static int add_broken(struct tfs_scan *scan, struct tfs_item *tag, const char *runner,
		      const char *file, struct tfs_ctx *ctx)
{
	struct tfs_entry *entry = NULL;
	int rc = -ctx->error.code;

	if (!tfs_ends_request(rc))
		rc = add_entry(scan, tag, runner, "", &entry, ctx);
	if (!rc)
		rc = tfs_entry_report(scan, entry, file[0] ? file : tag->name, ctx);
	if (!rc && tag->failure)
		tfs_entry_claim(scan, entry, tag);
	return rc || tag->failure ? rc : add_tag(scan, entry, tag, ctx);
}

static int load_blob(struct tfs_scan *scan, const struct blob *blob, struct tfs_buf *text,
		     struct tfs_ctx *ctx)
{
	struct tfs_folder folder = tfs_scan_folder(scan);
	struct tfs_location location;
	struct tfs_source *file;
	int rc =
		tfs_folder_open(scan->request->runtime, &folder, blob->path, &location, &file, ctx);

	if (!rc)
		rc = tfs_source_load_all(file, text, ctx);
	tfs_source_put(file);
	return rc;
}

/* Sets *found unless the child is absent, as those for other machines are. */
static int add_child(struct tfs_scan *scan, struct variant variant, bool *found,
		     struct tfs_ctx *ctx)
{
	struct tfs_buf text = {0};
	struct blob blob;
	int rc;

	if (tfs_json_get(variant.manifest, "layers").len) {
		*found = true;
		return add_models(scan, &variant, ctx);
	}
	variant.reference = variant.manifest;
	rc = find_blob(scan, variant.reference, &blob, ctx);
	if (rc == -ENOENT)
		return 0;
	*found = true;
	if (!rc)
		rc = load_blob(scan, &blob, &text, ctx);
	if (!rc)
		rc = parse_manifest(&text, &variant.manifest, ctx);
	rc = rc ? add_broken(scan, variant.tag, variant.suffix, blob.name, ctx)
		: add_models(scan, &variant, ctx);
	tfs_buf_free(&text);
	return rc;
}

static int add_list(struct tfs_scan *scan, struct tfs_item *tag, struct tfs_json list,
		    struct tfs_ctx *ctx)
{
	bool found = false;
	int rc = 0;

	for (const char *const *runner = tfs_runner_suffixes; !rc && *runner; runner++) {
		struct variant variant = {.tag = tag,
					  .manifest = tfs_manifest_child(list, *runner),
					  .suffix = found ? *runner : ""};

		if (variant.manifest.len)
			rc = add_child(scan, variant, &found, ctx);
	}
	if (rc || found)
		return rc;
	tfs_error_set(ctx, ENOENT,
		      "none of the manifests that it lists is here for a known runner");
	ctx->error.cure = PULL_CURE;
	return add_broken(scan, tag, "", "", ctx);
}

static int add_manifest(struct tfs_scan *scan, struct tfs_item *tag, struct tfs_ctx *ctx)
{
	struct tfs_json root = {0};
	int rc;

	if (tag->failure == -ENOLINK)
		rc = tfs_cure(ctx, tfs_fail(ctx, ENOENT, "its manifest is missing"), PULL_CURE);
	else if (tag->probed.fault)
		rc = tfs_fail_with(ctx, tag->probed.fault);
	else
		rc = parse_manifest(&tag->probed.names, &root, ctx);
	if (rc)
		return add_broken(scan, tag, "", "", ctx);
	if (tfs_json_count(tfs_json_get(root, "manifests")))
		return add_list(scan, tag, root, ctx);
	return add_models(scan, &(struct variant){.tag = tag, .manifest = root, .suffix = ""}, ctx);
}

int tfs_group_manifests(struct tfs_scan *scan, struct tfs_ctx *ctx)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < scan->item_count; i++) {
		struct tfs_item *item = &scan->items[i];

		if (!item->entry_plus_one &&
		    (item->probed.is_manifest ||
		     (item->failure == -ENOLINK && tfs_is_place_of_tag(scan, item->name))))
			rc = add_manifest(scan, item, ctx);
	}
	return rc;
}
