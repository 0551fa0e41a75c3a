#include "config.h"

#include "hub/manifest.h"

#include "base/math.h"

#define MEDIA_TYPE "application/vnd.ollama.image."
#define TENSOR_TYPE MEDIA_TYPE "tensor"
#define DIGEST_START "\"sha256:"
#define UNNAMED_TENSOR "data"

/* In the order in which Ollama prefers them on Linux. */
const char *const tfs_runner_suffixes[] = {".llamacpp", ".ggml", ".mlx", NULL};

const char *const tfs_layer_suffixes[] = {"", ".projector", ".adapter", ".draft", NULL};
static const char *const layer_types[] = {MEDIA_TYPE "model", MEDIA_TYPE "projector",
					  MEDIA_TYPE "adapter", MEDIA_TYPE "draft"};

static size_t suffix_among(const char *const *suffixes, struct tfs_text name)
{
	for (; *suffixes; suffixes++)
		if (**suffixes && tfs_text_ends(name, *suffixes))
			return strlen(*suffixes);
	return 0;
}

size_t tfs_manifest_suffix(struct tfs_text name)
{
	return suffix_among(tfs_runner_suffixes, name) + suffix_among(tfs_layer_suffixes, name);
}

bool tfs_is_manifest(struct tfs_text head)
{
	static const char key[] = "\"schemaVersion\"";

	return memchr(head.data, '{', tfs_min(head.len, 8)) &&
	       memmem(head.data, head.len, key, strlen(key));
}

struct tfs_json tfs_manifest_child(struct tfs_json list, const char *runner_suffix)
{
	struct tfs_json_walk walk = tfs_json_items(tfs_json_get(list, "manifests"));

	for (struct tfs_json child; tfs_json_next_item(&walk, &child);)
		if (tfs_json_is(tfs_json_get(child, "runner"), runner_suffix + 1))
			return child;
	return (struct tfs_json){0};
}

const char *tfs_layer_suffix(struct tfs_json layer)
{
	struct tfs_json type = tfs_json_get(layer, "mediaType");

	for (size_t i = 0; i < TFS_COUNT(layer_types); i++)
		if (tfs_json_is(type, layer_types[i]))
			return tfs_layer_suffixes[i];
	return tfs_json_is(type, TENSOR_TYPE) ? tfs_layer_suffixes[0] : NULL;
}

bool tfs_layer_is_needed(struct tfs_json layer)
{
	struct tfs_json digest = tfs_json_get(layer, "digest"),
			type = tfs_json_get(layer, "mediaType");

	return digest.len && !tfs_json_is(digest, "") &&
	       !(type.len && memmem(type.text, type.len, ".manifest", strlen(".manifest")));
}

struct tfs_json tfs_layer_tensor(struct tfs_json layer)
{
	struct tfs_json name = tfs_json_get(layer, "name");

	return tfs_json_is(tfs_json_get(layer, "mediaType"), TENSOR_TYPE) &&
			       tfs_json_type(name) == TFS_JSON_STRING
		       ? name
		       : (struct tfs_json){0};
}

int tfs_layer_digest(struct tfs_json layer, char hex[TFS_SHA256_HEX_BYTES + 1], struct tfs_ctx *ctx)
{
	struct tfs_text digest = tfs_json_text(tfs_json_get(layer, "digest"));
	size_t start = strlen(DIGEST_START);

	if (digest.len != start + TFS_SHA256_HEX_BYTES + 1 ||
	    !tfs_text_starts(digest, DIGEST_START) ||
	    strspn(digest.data + start, "0123456789abcdef") != TFS_SHA256_HEX_BYTES)
		return tfs_corrupt(
			ctx, "a layer's digest is no SHA-256, and could point outside its folder");
	*(char *)mempcpy(hex, digest.data + start, TFS_SHA256_HEX_BYTES) = '\0';
	return 0;
}

/*
 * A blob holds one tensor called "data", perhaps with "data.scale" and the like; or tensors under
 * their own names, which lack the component that starts the layer's, as "vae/" in
 * "vae/conv.weight".
 */
void tfs_layer_name_tensor(const char *layer, struct tfs_text stored, struct tfs_buf *name)
{
	size_t component = (size_t)(basename(layer) - layer), skipped = 0;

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
