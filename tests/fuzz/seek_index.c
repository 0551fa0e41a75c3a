/*
 * Seek indexes. The input is XORed over the table of a true index, whose checksum is then made
 * right again, so that the parser and all that trusts it are reached.
 */
#include "config.h"

#include <lzma.h>
#include <stdio.h>
#include <unistd.h>
#include <zstd.h>

#include "base/bytes.h"
#include "stream/index.h"
#include "stream/stream.h"
#include "target.h"

#define CONTENT_BYTES (5 * TFS_PIECE_BYTES / 2)
#define TRAILER_BYTES 16

static const struct tfs_file_version version = {.mtime_ns = 1, .ctime_ns = 1};
static struct tfs_runtime *runtime;
static struct tfs_source *input;
static struct tfs_index_key key;
static struct tfs_buf true_index;
static char cache_dir[256];

static void clean_up(void)
{
	tfs_index_delete(runtime, &key);
	rmdir(cache_dir);
}

static void set_up(void)
{
	static uint8_t content[CONTENT_BYTES], compressed[2 * CONTENT_BYTES];
	const char *scratch = getenv("TMPDIR");
	struct tfs_source *stream;
	struct tfs_ctx ctx = {0};
	unsigned seed = 1;
	size_t len;

	snprintf(cache_dir, sizeof(cache_dir), "%s/tensorfs-fuzz-XXXXXX",
		 scratch ? scratch : "/tmp");
	runtime = tfs_runtime_new(&(struct tfs_runtime_config){.cache_dir = mkdtemp(cache_dir)});
	atexit(clean_up);
	for (size_t i = 0; i < sizeof(content); i++)
		content[i] = (uint8_t)(rand_r(&seed) >> 8);
	len = ZSTD_compress(compressed, sizeof(compressed), content, sizeof(content), 1);
	len += ZSTD_compress(compressed + len, sizeof(compressed) - len, content, 100, 1);
	input = source_of(compressed, len);
	stream = tfs_stream_new(runtime, &tfs_zstd, input, &version);
	if (tfs_source_verify(stream, &ctx) || tfs_index_key_of(input, 1, &key, &ctx))
		abort();
	tfs_source_put(stream);
	len = tfs_index_size(runtime, &key);
	if (!len || !tfs_index_read(runtime, &key, tfs_buf_extend(&true_index, len), len, 0))
		abort();
}

static int write_mutant(void *arg, FILE *file, struct tfs_ctx *ctx)
{
	const struct tfs_text *mask = arg;
	uint64_t table_len = tfs_le64(true_index.data + true_index.len - TRAILER_BYTES);
	struct tfs_buf mutant = {0};
	uint8_t *table;

	(void)ctx;
	tfs_buf_add(&mutant, true_index.data, true_index.len);
	table = (uint8_t *)mutant.data + mutant.len - TRAILER_BYTES - table_len;
	for (size_t i = 0; i < tfs_min(mask->len, table_len); i++)
		table[i] ^= (uint8_t)mask->data[i];
	tfs_store_le(table + table_len + 8, lzma_crc64(table, table_len, 0), 8);
	fwrite(mutant.data, 1, mutant.len, file);
	tfs_buf_free(&mutant);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct tfs_source *stream;
	struct tfs_ctx ctx = {0};
	char byte;

	if (!runtime)
		set_up();
	tfs_index_write(runtime, &key, false, write_mutant,
			&(struct tfs_text){(const char *)data, size}, &ctx);
	stream = tfs_stream_new(runtime, &tfs_zstd, input, &version);
	for (uint64_t back = 0; back < CONTENT_BYTES; back += TFS_PIECE_BYTES)
		tfs_source_read(stream, &byte, 1, CONTENT_BYTES - back, &ctx);
	tfs_source_verify(stream, &ctx);
	tfs_source_put(stream);
	return 0;
}
