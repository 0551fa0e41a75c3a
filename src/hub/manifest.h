/*
 * An Ollama manifest is JSON. Its "config" and each of its "layers" has a "mediaType", and the
 * "digest" and "size" of a blob. Or it is a list, whose "manifests" each have a "runner" and are
 * the "digest" of a further manifest; only those that were pulled are in the store.
 */
#ifndef TFS_HUB_MANIFEST_H
#define TFS_HUB_MANIFEST_H

#include "base/json.h"
#include "base/sha256.h"

/*
 * A manifest may hold several models. The first is named by its tag, and the others add the suffix
 * of their runner and of their kind, in the order of these lists. NULL ends each.
 */
extern const char *const tfs_runner_suffixes[], *const tfs_layer_suffixes[];

/* The length of such a suffix that ends the name, or 0. */
size_t tfs_manifest_suffix(struct tfs_text name);

/* Whether a file starts as a manifest does. */
bool tfs_is_manifest(struct tfs_text head);

/* The list's entry for the runner with this suffix, or an absent value. */
struct tfs_json tfs_manifest_child(struct tfs_json list, const char *runner_suffix);

/* One of tfs_layer_suffixes, or NULL for a layer that holds no weights. */
const char *tfs_layer_suffix(struct tfs_json layer);

/* False for an empty "config", and for a layer that only keeps a newer manifest from being pruned.
 */
bool tfs_layer_is_needed(struct tfs_json layer);

/* The name of the tensor that a layer holds, or an absent value. */
struct tfs_json tfs_layer_tensor(struct tfs_json layer);

/* Reads the digest of a layer or a list's entry. It becomes a path, so only its one form passes. */
int tfs_layer_digest(struct tfs_json layer, char hex[TFS_SHA256_HEX_BYTES + 1],
		     struct tfs_ctx *ctx);

/* Appends the true name of a tensor that is called `stored` in the blob of this tensor's layer. */
void tfs_layer_name_tensor(const char *layer, struct tfs_text stored, struct tfs_buf *name);

#endif
