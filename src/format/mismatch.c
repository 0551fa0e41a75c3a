#include "config.h"

#include "format/mismatch.h"

#include <strings.h>

#include "stream/stream.h"

/* No format can be told from fewer bytes than this. */
#define SHORTEST_MODEL_BYTES 64

#define LFS_POINTER "version https://git-lfs"

static bool is_web_page(struct tfs_text head)
{
	static const char *const openings[] = {"<!doctype", "<html", "<?xml",
					       "<head",	    "<body", "<!--"};
	size_t at = tfs_text_starts(head, "\xef\xbb\xbf") ? 3 : 0;

	while (at < head.len && head.data[at] && strchr(" \t\r\n", head.data[at]))
		at++;
	for (size_t i = 0; i < TFS_COUNT(openings); i++)
		if (head.len - at >= strlen(openings[i]) &&
		    strncasecmp(head.data + at, openings[i], strlen(openings[i])) == 0)
			return true;
	return false;
}

bool tfs_is_placeholder(struct tfs_text head)
{
	return tfs_text_starts(head, LFS_POINTER) || is_web_page(head);
}

static bool is_zeros(struct tfs_text head)
{
	return !head.data[0] && memcmp(head.data, head.data + 1, head.len - 1) == 0;
}

#define CONVERT "convert it with the tool that wrote it"

/* Sound files that we cannot look into. Some have nothing but their extension to go by. */
static const struct {
	size_t at;
	const char *magic, *extension, *kind, *cure;
} unsupported[] = {
	{0, "BZh", NULL, "compressed with bzip2", "decompress it"},
	{0, "\x04\x22\x4d\x18", NULL, "compressed with LZ4", "decompress it"},
	{0, "7z\xbc\xaf\x27\x1c", NULL, "a 7-Zip archive", "unpack it"},
	{0, "Rar!\x1a\x07", NULL, "a RAR archive", "unpack it"},
	{0, "\x89HDF\r\n\x1a\n", NULL, "an HDF5 file", CONVERT},
	{0, "lmgg", NULL, "a GGML file from before GGUF", CONVERT},
	{0, "fmgg", NULL, "a GGML file from before GGUF", CONVERT},
	{0, "tjgg", NULL, "a GGML file from before GGUF", CONVERT},
	{0, "PAR1", NULL, "a Parquet file", CONVERT},
	{0, "MATLAB ", NULL, "a MATLAB file", CONVERT},
	{0, "ftrt", NULL, "a TensorRT engine", CONVERT},
	{4, "TFL3", NULL, "a TensorFlow Lite model", CONVERT},
	{4, "ET12", NULL, "an ExecuTorch program", CONVERT},
	{4, "ORTM", NULL, "an ONNX Runtime model in ORT format", CONVERT},
	{0, NULL, ".msgpack", "a Flax checkpoint in MessagePack", CONVERT},
	{0, NULL, ".pb", "a TensorFlow graph or other protobuf file", CONVERT},
	{0, NULL, ".data-00000-of-00001", "a TensorFlow checkpoint", CONVERT},
	{0, NULL, ".mlmodel", "a Core ML model", CONVERT},
	{0, NULL, ".caffemodel", "a Caffe model", CONVERT},
};

int tfs_fail_if_unsupported(struct tfs_text head, struct tfs_text name, struct tfs_ctx *ctx)
{
	for (size_t i = 0; i < TFS_COUNT(unsupported); i++) {
		size_t at = tfs_min(unsupported[i].at, head.len);

		if (unsupported[i].magic
			    ? tfs_text_starts((struct tfs_text){head.data + at, head.len - at},
					      unsupported[i].magic)
			    : tfs_has_extension(name, unsupported[i].extension))
			return tfs_cure(ctx,
					tfs_fail(ctx, TFS_EUNSUPPORTED,
						 "%s, which tensorfs does not read",
						 unsupported[i].kind),
					unsupported[i].cure);
	}
	return 0;
}

int tfs_fail_mismatch(struct tfs_text head, const char *expected, struct tfs_ctx *ctx)
{
	if (!head.len)
		return tfs_fail(ctx, TFS_ETRUNCATED, "the file is empty");
	if (tfs_text_starts(head, LFS_POINTER))
		return tfs_cure(ctx, tfs_corrupt(ctx, "a Git LFS pointer, not the model"),
				"run git lfs pull");
	if (is_web_page(head))
		return tfs_cure(ctx, tfs_corrupt(ctx, "a saved web page (HTML), not the model"),
				"download it again from the direct link, logged in if need be");
	if (tfs_text_starts(head, "../") && !memchr(head.data, '\n', head.len))
		return tfs_cure(
			ctx,
			tfs_corrupt(ctx, "a symbolic link that was copied as text, not the model"),
			"copy it again with cp -a");
	if (tfs_fail_if_unsupported(head, tfs_text_of(""), ctx))
		return -TFS_EUNSUPPORTED;
	if (tfs_compression_of((const uint8_t *)head.data, head.len))
		return tfs_cure(ctx, tfs_fail(ctx, TFS_EUNSUPPORTED, "compressed twice"),
				"decompress it once");
	if (head.len < SHORTEST_MODEL_BYTES)
		return tfs_fail_ends_after(ctx, head.len);
	if (is_zeros(head))
		return tfs_cure(ctx, tfs_corrupt(ctx, "only zeros where its header should be"),
				"let its download finish, or download it again");
	return tfs_corrupt(ctx, "not a %s file", expected);
}

int tfs_expect_format(const struct tfs_format *format, struct tfs_runtime *runtime,
		      const struct tfs_model_file *file, struct tfs_ctx *ctx)
{
	uint8_t head[TFS_PROBE_BYTES];
	struct tfs_probe probe = {runtime, tfs_text_of(file->shown_name), head, 0, NULL};
	int rc = tfs_source_read_some(file->source, head, sizeof(head), 0, &probe.head_len, ctx);
	int bid = rc ? rc : format->probe(&probe, ctx);

	if (bid != TFS_BID_NONE)
		return bid < 0 ? bid : 0;
	return tfs_fail_mismatch((struct tfs_text){(const char *)head, probe.head_len},
				 format->name, ctx);
}
