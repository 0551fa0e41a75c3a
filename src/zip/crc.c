/* The CRC-32 of stored members. A deflated one is a stream, which verifies itself. */
#include "config.h"

#include <isa-l/crc.h>
#include <stdlib.h>
#include <zlib.h>

#include "base/clock.h"
#include "base/limits.h"
#include "zip/internal.h"

#define PART_BYTES (4 * TFS_MIB)
#define STEP_BYTES (256 * TFS_KIB)

struct sum {
	struct tfs_runtime *runtime;
	struct tfs_source *data;
	_Atomic uint32_t crc;
	_Atomic uint64_t done_bytes;
};

/* A part's CRC, moved on past the bytes after it, adds to the others' in any order. */
static int add_part(void *arg, size_t index, struct tfs_ctx *ctx)
{
	struct sum *sum = arg;
	uint64_t start = index * PART_BYTES, end = tfs_min(start + PART_BYTES, sum->data->size);
	void *room = malloc(tfs_min(end - start, STEP_BYTES));
	int rc = room ? 0 : tfs_no_memory(ctx);
	uint32_t crc = 0;

	for (uint64_t at = start; !rc && at < end;) {
		size_t len = tfs_min(end - at, STEP_BYTES);
		struct tfs_chunk_ref ref;
		const void *bytes;

		rc = tfs_source_borrow(sum->data, at, &len, room, &ref, &bytes, ctx);
		if (!rc)
			crc = crc32_gzip_refl(crc, bytes, len);
		tfs_chunk_put(ref.chunk);
		at += len;
	}
	free(room);
	sum->crc ^= (uint32_t)crc32_combine(crc, 0, (z_off_t)(sum->data->size - end));
	sum->done_bytes += end - start;
	sum->runtime->verified_bytes += end - start;
	return rc;
}

/* The reader will want the bytes next, so they are not read as a scan that drops them. */
static int compute(struct tfs_runtime *runtime, struct tfs_source *data, uint32_t *crc,
		   struct tfs_ctx *ctx)
{
	struct sum sum = {.runtime = runtime, .data = data};
	struct tfs_ctx own = tfs_ctx_fork(ctx);
	int rc;

	own.sequential = false;
	runtime->verifying_bytes += data->size;
	rc = tfs_pool_for_each(runtime->pool, tfs_div_up(data->size, PART_BYTES), add_part, &sum,
			       &own);
	runtime->verified_bytes -= sum.done_bytes;
	runtime->verifying_bytes -= data->size;
	*crc = sum.crc;
	return rc ? tfs_fail_with(ctx, &own.error) : 0;
}

static void set_verdict(struct tfs_zip *zip, const struct tfs_zip_entry *entry,
			enum tfs_zip_verdict verdict)
{
	zip->entries.items[entry - zip->entries.items].verdict = (uint8_t)verdict;
}

static int conclude(const struct tfs_zip_entry *entry, bool is_sound, struct tfs_ctx *ctx)
{
	return is_sound ? 0
			: tfs_zip_name_entry(entry, tfs_corrupt(ctx, "its checksum does not match"),
					     ctx);
}

int tfs_zip_verify_stored(struct tfs_zip *zip, const struct tfs_zip_entry *entry,
			  struct tfs_source *data, struct tfs_ctx *ctx)
{
	uint32_t crc;
	int rc = 0;

	pthread_mutex_lock(&zip->lock);
	while (!rc && entry->verdict == TFS_ZIP_VERIFYING)
		rc = tfs_wait(&zip->verdict_changed, &zip->lock, ctx);
	if (!rc && entry->verdict == TFS_ZIP_UNVERIFIED) {
		set_verdict(zip, entry, TFS_ZIP_VERIFYING);
		pthread_mutex_unlock(&zip->lock);
		rc = compute(zip->runtime, data, &crc, ctx);
		pthread_mutex_lock(&zip->lock);
		if (rc)
			set_verdict(zip, entry, TFS_ZIP_UNVERIFIED);
		else
			set_verdict(zip, entry, crc == entry->crc ? TFS_ZIP_SOUND : TFS_ZIP_BAD);
		pthread_cond_broadcast(&zip->verdict_changed);
	}
	if (!rc)
		rc = conclude(entry, entry->verdict == TFS_ZIP_SOUND, ctx);
	pthread_mutex_unlock(&zip->lock);
	return rc;
}

int tfs_zip_verify_bytes(struct tfs_zip *zip, const struct tfs_zip_entry *entry, const void *bytes,
			 struct tfs_ctx *ctx)
{
	bool is_sound = crc32_gzip_refl(0, bytes, entry->size) == entry->crc;

	pthread_mutex_lock(&zip->lock);
	if (entry->verdict != TFS_ZIP_VERIFYING)
		set_verdict(zip, entry, is_sound ? TFS_ZIP_SOUND : TFS_ZIP_BAD);
	pthread_mutex_unlock(&zip->lock);
	return conclude(entry, is_sound, ctx);
}
