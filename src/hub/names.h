/*
 * The names by which Hugging Face and Ollama know the models in their local caches:
 *
 *	hf:[datasets/]ORG/NAME[@REV][/PATH]	CACHE/models--ORG--NAME/snapshots/COMMIT/PATH
 *	ollama:[[HOST/]NAMESPACE/]NAME[:TAG]	STORE/manifests[-v2]/HOST/NAMESPACE/NAME/TAG
 *
 * Paths here are the host's own. Nothing is downloaded.
 */
#ifndef TFS_HUB_NAMES_H
#define TFS_HUB_NAMES_H

#include <limits.h>

#include "base/buf.h"

#define TFS_HF_PREFIX "hf:"
#define TFS_OLLAMA_PREFIX "ollama:"

/* Whether it is spelled like such a name. The URL hf://ORG/NAME is not. */
bool tfs_hub_is_name(const char *source);

/* An hf: name's PATH need not exist, since it may be that of a set of shards. */
int tfs_hub_resolve(const char *name, char path[PATH_MAX], struct tfs_ctx *ctx);

/* Appends the name of a path in any cache or store. False, with nothing added, if it has none. */
bool tfs_hub_name_of(const char *path, struct tfs_buf *name);

/*
 * Appends the cached names that start with `prefix`, with a NUL after each. Past "hf:ORG/NAME/"
 * they are the files of that folder, and its folders with a slash.
 */
void tfs_hub_list_names(const char *prefix, struct tfs_buf *names);

/* Appends a variable's value with ~ and $NAME expanded, as huggingface_hub does; false if unset. */
bool tfs_hf_path_variable(const char *variable, struct tfs_buf *path);

/* Appends $HF_HOME, or its default. */
void tfs_hf_home(struct tfs_buf *path);

#endif
