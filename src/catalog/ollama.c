/*
 * An Ollama store: manifests/HOST/NAMESPACE/MODEL/TAG is JSON whose "layers" each have a
 * "mediaType" and a "digest", and the layer's content is blobs/sha256-HEX.
 */
#include "config.h"

#include <stdio.h>

#include "base/sha256.h"
#include "catalog/blobs.h"
#include "catalog/scan.h"

#define MEDIA_TYPE "application/vnd.ollama.image."
#define DIGEST_PREFIX "sha256:"
#define PULL_CURE "run ollama pull again"
#define TAG_DEPTH 4
#define TENSOR_KIND 1
#define UNNAMED_TENSOR "data"
#define BLOBS_FROM_TAG "../../../../blobs"

/* The layers that hold weights, and what each adds to the name of its model. */
static const struct {
	const char *media_type;
	const char *suffix;
} kinds[] = {
	{MEDIA_TYPE "model", ""},
	[TENSOR_KIND] = {MEDIA_TYPE "tensor", ""},
	{MEDIA_TYPE "projector", TFS_PROJECTOR_SUFFIX},
	{MEDIA_TYPE "adapter", TFS_ADAPTER_SUFFIX},
	{MEDIA_TYPE "draft", TFS_DRAFT_SUFFIX},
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
	for (char *slash; (slash = strrchr(path, '/')); *slash = '\0') {
		depth++;
		if (strcmp(slash, "/manifests") == 0)
			return is_copy && depth > TAG_DEPTH ? 0 : depth;
	}
	return 0;
}

/* Appends "SUFFIX NUL HEX NUL NAME NUL". The digest becomes a path, so nothing but its one form
 * passes. */
static int add_layer(struct tfs_json layer, struct tfs_buf *layers, struct tfs_ctx *ctx)
{
	struct tfs_json digest = tfs_json_get(layer, "digest");
	size_t prefix = strlen("\"" DIGEST_PREFIX), kind = 0;
	struct tfs_buf name = {0};
	int rc = 0;

	while (kind < TFS_COUNT(kinds) &&
	       !tfs_json_is(tfs_json_get(layer, "mediaType"), kinds[kind].media_type))
		kind++;
	if (kind == TFS_COUNT(kinds))
		return 0;
	if (digest.len != prefix + TFS_SHA256_HEX_BYTES + 1 ||
	    strncmp(digest.text, "\"" DIGEST_PREFIX, prefix) != 0 ||
	    strspn(digest.text + prefix, "0123456789abcdef") != TFS_SHA256_HEX_BYTES)
		return tfs_corrupt(
			ctx, "a layer's digest is no SHA-256, and could point outside its folder");
	tfs_buf_add(layers, kinds[kind].suffix, strlen(kinds[kind].suffix) + 1);
	tfs_buf_add(layers, digest.text + prefix, TFS_SHA256_HEX_BYTES);
	tfs_buf_putc(layers, '\0');
	if (kind == TENSOR_KIND && tfs_json_type(tfs_json_get(layer, "name")) == TFS_JSON_STRING)
		rc = tfs_json_string(tfs_json_get(layer, "name"), &name, ctx);
	tfs_buf_add(layers, tfs_buf_text(&name), strlen(tfs_buf_text(&name)) + 1);
	tfs_buf_free(&name);
	return rc ? rc : tfs_buf_check(layers, ctx);
}

/* With no content to go by, only its place makes a file a manifest. */
static int probe_empty(const struct tfs_scan *scan, struct tfs_probe_result *result,
		       struct tfs_ctx *ctx)
{
	struct tfs_file_info info;
	int rc;

	if (depth_in_store(scan) != TAG_DEPTH)
		return 0;
	rc = tfs_disk_stat(scan->request->disk, scan->request->directory, BLOBS_FROM_TAG, &info,
			   ctx);
	if (rc)
		return rc == -ENOENT ? 0 : rc;
	result->is_manifest = true;
	return tfs_cure(ctx, tfs_fail(ctx, TFS_ETRUNCATED, "the file is empty"), PULL_CURE);
}

int tfs_probe_manifest(const struct tfs_scan *scan, struct tfs_source *file, struct tfs_text head,
		       struct tfs_probe_result *result, struct tfs_ctx *ctx)
{
	struct tfs_json root = {0}, layer;
	struct tfs_buf text = {0};
	struct tfs_json_walk layers;
	int rc;

	if (!head.len)
		return probe_empty(scan, result, ctx);
	if (!memmem(head.data, head.len, "\"schemaVersion\"", strlen("\"schemaVersion\"")) ||
	    !memchr(head.data, '{', tfs_min(head.len, 8)) || !depth_in_store(scan))
		return 0;
	rc = tfs_source_load_all(file, &text, ctx);
	if (!rc)
		rc = tfs_json_parse_editable(tfs_text_in(&text), &root, ctx);
	for (layers = tfs_json_items(tfs_json_get(root, "layers"));
	     !rc && tfs_json_next_item(&layers, &layer);)
		rc = add_layer(layer, &result->names, ctx);
	result->is_manifest = rc || result->names.len;
	tfs_buf_free(&text);
	return rc;
}

static int stat_blob(const struct tfs_scan *scan, char separator, const char *hex,
		     const char *suffix, char path[PATH_MAX], struct tfs_file_info *info,
		     struct tfs_ctx *ctx)
{
	size_t used = 0;

	for (size_t up = depth_in_store(scan); up > 0 && used < PATH_MAX / 2; up--)
		used += (size_t)snprintf(path + used, PATH_MAX - used, "../");
	snprintf(path + used, PATH_MAX - used, "blobs/sha256%c%s%s", separator, hex, suffix);
	return tfs_scan_stat(scan, path, info, ctx);
}

static int add_blob(struct tfs_scan *scan, struct tfs_entry *entry, const char *hex,
		    const char *layer, struct tfs_ctx *ctx)
{
	char path[PATH_MAX], name[NAME_MAX + 1];
	struct tfs_entry_file listed = {.name = name,
					.paths = &(const char *){path},
					.path_count = 1,
					.sha256 = hex,
					.layer = layer[0] ? layer : NULL};
	struct tfs_file_info info;
	int rc = stat_blob(scan, '-', hex, "", path, &info, ctx);

	snprintf(name, sizeof(name), "sha256-%s", hex);
	if (rc == -ENOENT)
		rc = tfs_find_packed(scan->request->disk, scan->request->directory, path, &info,
				     ctx);
	if (rc == -ENOENT) /* the spelling before March 2024 */
		rc = stat_blob(scan, ':', hex, "", path, &info, ctx);
	if (rc == -ENOENT && !stat_blob(scan, '-', hex, "-partial", path, &info, ctx))
		rc = tfs_fail_unfinished(ctx);
	else if (rc == -ENOENT)
		ctx->error.cure = PULL_CURE;
	if (rc)
		return tfs_entry_report(scan, entry, name, ctx);
	tfs_entry_count(entry, &info);
	return tfs_entry_add_file(scan, entry, &listed, ctx);
}

static int add_model(struct tfs_scan *scan, struct tfs_item *manifest, const char *suffix,
		     struct tfs_ctx *ctx)
{
	const struct tfs_buf *layers = &manifest->probed.names;
	struct tfs_entry *entry = NULL;
	char name[NAME_MAX + 1];
	int rc = 0;

	snprintf(name, sizeof(name), "%s%s", manifest->name, suffix);
	for (size_t at = 0; !rc && at < layers->len;) {
		const char *layer_suffix = layers->data + at,
			   *hex = layer_suffix + strlen(layer_suffix) + 1,
			   *layer = hex + TFS_SHA256_HEX_BYTES + 1;

		at = (size_t)(layer - layers->data) + strlen(layer) + 1;
		if (strcmp(layer_suffix, suffix) != 0)
			continue;
		if (!entry)
			rc = tfs_entry_add(scan, name, TFS_ENTRY_MODEL, &entry, ctx);
		if (!rc)
			rc = add_blob(scan, entry, hex, layer, ctx);
	}
	if (rc || !entry)
		return rc;
	entry->format = &tfs_gguf;
	return tfs_entry_add_item(scan, entry, manifest, TFS_ROLE_OTHER, ctx);
}

static int add_broken(struct tfs_scan *scan, struct tfs_item *manifest, struct tfs_ctx *ctx)
{
	struct tfs_entry *entry;
	int rc = tfs_entry_add(scan, manifest->name, TFS_ENTRY_MODEL, &entry, ctx);

	if (rc)
		return rc;
	entry->format = &tfs_gguf;
	ctx->error = *manifest->probed.fault;
	rc = tfs_entry_report(scan, entry, manifest->name, ctx);
	return rc ? rc : tfs_entry_add_item(scan, entry, manifest, TFS_ROLE_OTHER, ctx);
}

int tfs_group_manifests(struct tfs_scan *scan, struct tfs_ctx *ctx)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < scan->item_count; i++) {
		struct tfs_item *item = &scan->items[i];

		if (!item->probed.is_manifest || item->entry_plus_one)
			continue;
		if (item->probed.fault)
			rc = add_broken(scan, item, ctx);
		/* The model itself comes last, so that the manifest ends up as its file. */
		for (size_t kind = TFS_COUNT(kinds) - 1; !rc && kind > 0; kind--)
			rc = add_model(scan, item, kinds[kind].suffix, ctx);
	}
	return rc;
}

/*
 * A blob holds one tensor called "data", perhaps with "data.scale" and the like; or tensors under
 * their own names, which lack the component that starts the layer's, as "vae/" in
 * "vae/conv.weight".
 */
static void name_tensor(struct tfs_buf *name, struct tfs_text stored, const char *layer)
{
	const char *slash = strrchr(layer, '/');
	size_t component = slash ? (size_t)(slash + 1 - layer) : 0, skipped = 0;

	if (tfs_text_is(stored, UNNAMED_TENSOR) ||
	    (tfs_text_starts(stored, UNNAMED_TENSOR ".") &&
	     !tfs_text_starts(tfs_text_of(layer + component), UNNAMED_TENSOR "."))) {
		tfs_buf_puts(name, layer);
		skipped = strlen(UNNAMED_TENSOR);
	} else if (stored.len < component || memcmp(stored.data, layer, component) != 0) {
		tfs_buf_add(name, layer, component);
	}
	tfs_buf_add(name, stored.data + skipped, stored.len - skipped);
}

int tfs_name_layer_tensors(struct tfs_model *part, const char *layer, struct tfs_ctx *ctx)
{
	struct tfs_buf name = {0};
	int rc = 0;

	for (size_t i = 0; !rc && i < part->tensors.count; i++) {
		tfs_buf_truncate(&name, 0);
		name_tensor(&name, part->tensors.items[i].name, layer);
		rc = name.failed ? tfs_no_memory(ctx)
				 : tfs_model_rename(part, &part->tensors.items[i],
						    tfs_text_in(&name), ctx);
	}
	tfs_buf_free(&name);
	return rc;
}
