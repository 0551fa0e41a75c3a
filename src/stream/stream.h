/* A compressed file as a source that reads at any offset, through the cache. */
#ifndef TFS_STREAM_STREAM_H
#define TFS_STREAM_STREAM_H

#include <limits.h>

#include "base/text.h"
#include "cache/runtime.h"
#include "stream/compression.h"

/* NULL ends it. */
extern const struct tfs_compression *const tfs_compressions[];

/* The compression that a file's first bytes show, or NULL. */
const struct tfs_compression *tfs_compression_of(const uint8_t *head, size_t len);

/* Writes the name with the suffix of this attempt, which is none at 0. False past the last. */
bool tfs_spell_compressed(const char *name, size_t attempt, char spelled[PATH_MAX]);

/* The length of the compression suffix that ends a name, or 0. */
size_t tfs_compression_suffix(struct tfs_text name);

/*
 * Decodes a file's first bytes, unverified, and little more. *got counts those that it gave, which
 * a file that is cut off may do before it fails.
 */
int tfs_decode_head(struct tfs_runtime *runtime, const struct tfs_compression *compression,
		    struct tfs_source *input, void *buf, size_t len, size_t *got,
		    struct tfs_ctx *ctx);

/*
 * Reads nothing yet. With a `version`, its seek index is kept in the cache directory, and it is
 * shared with all who ask for the same input.
 */
struct tfs_source *tfs_stream_new(struct tfs_runtime *runtime,
				  const struct tfs_compression *compression,
				  struct tfs_source *input, const struct tfs_file_version *version);

/* A stream of exactly this frame, whose size is known. Its index is not kept. */
struct tfs_source *tfs_stream_of_frame(struct tfs_runtime *runtime,
				       const struct tfs_compression *compression,
				       struct tfs_source *input, struct tfs_frame frame);

/*
 * A note is saved with the seek index: a format's table that took decoding the whole stream to
 * make. Get appends it to `note`, or nothing if there is none or the source is no stream. It is
 * untrusted, like the file.
 */
int tfs_stream_get_note(struct tfs_source *source, struct tfs_buf *note, struct tfs_ctx *ctx);
void tfs_stream_set_note(struct tfs_source *source, struct tfs_text note);

/*
 * Says where the last tensor ends. A read that gets there verifies the frame as one to the frame's
 * end does, since no user reads the padding or the zip directory that follows.
 */
void tfs_stream_set_data_end(struct tfs_source *source, uint64_t end);

/*
 * Whether the source is a stream that refused a listing for want of an index, which has been
 * written since. If so it is no longer shared, and tfs_stream_new() gives one that has that index.
 */
bool tfs_stream_was_cured(struct tfs_source *source);

/* Writes the seek index now, if the source is a stream and the one on disk lacks anything. */
int tfs_stream_save_index(struct tfs_source *source, struct tfs_ctx *ctx);

#endif
