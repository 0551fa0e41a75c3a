/* Tells what a file is: content decides, and the name only makes promises. */
#ifndef TFS_FORMAT_IDENTIFY_H
#define TFS_FORMAT_IDENTIFY_H

#include "disk/output.h"
#include "format/format.h"
#include "stream/stream.h"

struct tfs_identity {
	const struct tfs_compression *compression; /* or NULL */
	const struct tfs_format *format;	   /* NULL if it is no model */
	uint8_t head[TFS_PROBE_BYTES];		   /* decompressed */
	size_t head_len;
};

/* Fails if the file cannot be read, or is compressed and too damaged to tell. */
int tfs_identify(struct tfs_runtime *runtime, struct tfs_source *file, const char *name,
		 struct tfs_identity *identity, struct tfs_ctx *ctx);

/* The same for a file that must be compressed if `promised` is set, since its suffix says so. */
int tfs_identify_stored(struct tfs_runtime *runtime, struct tfs_source *file, const char *name,
			const struct tfs_compression *promised, struct tfs_identity *identity,
			struct tfs_ctx *ctx);

/* Finds only the compression of a file whose name promises one, and fails if it has none. */
int tfs_find_compression(struct tfs_source *file, const char *name,
			 const struct tfs_compression **compression, struct tfs_ctx *ctx);

/* The compression whose suffix ends the name, or NULL. */
const struct tfs_compression *tfs_compression_named(struct tfs_text name);

/* The file with its compression removed. See tfs_stream_new() for `version`. */
struct tfs_source *tfs_decompressed(struct tfs_runtime *runtime, struct tfs_source *file,
				    const struct tfs_identity *identity,
				    const struct tfs_file_version *version);

/* The name less any compression suffix. */
struct tfs_text tfs_without_compression(struct tfs_text name);

/* The "._NAME" in which macOS keeps the attributes of NAME, or a file that we have yet to finish.
 */
static inline bool tfs_is_sidecar(struct tfs_text name)
{
	return tfs_text_starts(name, "._") || tfs_text_starts(name, TFS_OUTPUT_PREFIX);
}

/* The format that a name's extension promises, or NULL. */
const struct tfs_format *tfs_format_promised(struct tfs_text name);

/* The same, or else the format that such a name usually has, for a file whose content cannot tell.
 */
const struct tfs_format *tfs_format_likely(struct tfs_text name);

/* Fails with the reason why a file that should be a model is none. */
int tfs_fail_not_model(const struct tfs_identity *identity, const char *name, struct tfs_ctx *ctx);

#endif
