#include "config.h"

#include "stream/point.h"

#include <stdlib.h>
#include <zstd.h>
#include <zstd_errors.h>

/* A packed state is one of these bytes, and then the plain state or a zstd frame of it. */
enum packing {
	STORED,
	COMPRESSED,
};

#define SMALLEST_COMPRESSED_BYTES 512
#define COMPRESSION_LEVEL 1
#define SHELF_BYTES (64 * TFS_KIB)
#define SMALLEST_SPILLED_BYTES TFS_KIB

/* Of states in memory. */
#define THINNING_STEP_BYTES (3 * TFS_MIB)
#define MOST_SPAN_STATE_BYTES (16 * TFS_MIB)

/* The states of a row of points, back to back. */
struct shelf {
	struct tfs_source source;
	struct tfs_runtime *runtime;
	pthread_mutex_t lock; /* guards the rest */
	struct tfs_buf bytes;
	struct tfs_spilled *spilled; /* in place of `bytes` */
};

/* Appends nothing unless the result is smaller. */
static int add_compressed(const struct tfs_buf *plain, struct tfs_buf *state, struct tfs_ctx *ctx)
{
	size_t start = state->len, len;
	char *room = tfs_buf_extend(state, plain->len);

	if (!room)
		return tfs_no_memory(ctx);
	room[0] = COMPRESSED;
	len = ZSTD_compress(room + 1, plain->len - 1, plain->data, plain->len, COMPRESSION_LEVEL);
	tfs_buf_truncate(state, ZSTD_isError(len) ? start : start + 1 + len);
	return ZSTD_getErrorCode(len) == ZSTD_error_memory_allocation ? tfs_no_memory(ctx) : 0;
}

int tfs_state_pack(const struct tfs_buf *plain, struct tfs_buf *state, struct tfs_ctx *ctx)
{
	size_t start = state->len;
	int rc = tfs_buf_check(plain, ctx);

	if (!rc && plain->len >= SMALLEST_COMPRESSED_BYTES)
		rc = add_compressed(plain, state, ctx);
	if (rc || state->len > start)
		return rc;
	tfs_buf_putc(state, STORED);
	tfs_buf_add(state, plain->data, plain->len);
	return tfs_buf_check(state, ctx);
}

int tfs_state_unpack(const struct tfs_buf *state, uint64_t max_bytes, struct tfs_buf *storage,
		     struct tfs_cursor *plain, struct tfs_ctx *ctx)
{
	uint64_t size;
	size_t len;
	char *room;

	if (!state->len)
		return tfs_fail_state(ctx);
	*plain =
		(struct tfs_cursor){.at = (const uint8_t *)state->data + 1, .left = state->len - 1};
	if (state->data[0] == STORED)
		return 0;
	size = ZSTD_getFrameContentSize(plain->at, plain->left); /* its error values are huge */
	if (state->data[0] != COMPRESSED || size > max_bytes)
		return tfs_fail_state(ctx);
	room = tfs_buf_extend(storage, (size_t)size);
	if (!room)
		return tfs_no_memory(ctx);
	len = ZSTD_decompress(room, (size_t)size, plain->at, plain->left);
	if (ZSTD_getErrorCode(len) == ZSTD_error_memory_allocation)
		return tfs_no_memory(ctx);
	if (len != size)
		return tfs_fail_state(ctx);
	*plain = (struct tfs_cursor){.at = (const uint8_t *)room, .left = len};
	return 0;
}

static int read_shelf(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		      struct tfs_ctx *ctx)
{
	struct shelf *shelf = (struct shelf *)source;
	const struct tfs_spilled *spilled;

	pthread_mutex_lock(&shelf->lock);
	spilled = shelf->spilled;
	if (!spilled)
		memcpy(buf, shelf->bytes.data + offset, len);
	pthread_mutex_unlock(&shelf->lock);
	return spilled ? tfs_spill_read(spilled, buf, len, offset, ctx) : 0;
}

static void destroy_shelf(struct tfs_source *source)
{
	struct shelf *shelf = (struct shelf *)source;

	shelf->runtime->state_bytes -= shelf->bytes.len;
	tfs_buf_free(&shelf->bytes);
	tfs_spill_release(shelf->spilled);
	pthread_mutex_destroy(&shelf->lock);
}

static struct tfs_source *shelf_new(struct tfs_runtime *runtime)
{
	static const struct tfs_source_ops ops = {.read = read_shelf, .destroy = destroy_shelf};
	struct shelf *shelf = tfs_source_alloc(sizeof(*shelf), &ops, NULL, 0);

	if (!shelf)
		return NULL;
	shelf->runtime = runtime;
	pthread_mutex_init(&shelf->lock, NULL);
	return &shelf->source;
}

void tfs_shelf_close(struct tfs_source **source)
{
	struct shelf *shelf = (struct shelf *)*source;
	struct tfs_spilled *spilled = shelf && shelf->bytes.len > SMALLEST_SPILLED_BYTES
					      ? tfs_spill_write(shelf->runtime->spill,
								shelf->bytes.data, shelf->bytes.len)
					      : NULL;

	if (!shelf)
		return;
	pthread_mutex_lock(&shelf->lock);
	shelf->spilled = spilled;
	if (spilled) {
		shelf->runtime->state_bytes -= shelf->bytes.len;
		tfs_buf_free(&shelf->bytes);
	} else {
		tfs_buf_trim(&shelf->bytes);
	}
	pthread_mutex_unlock(&shelf->lock);
	tfs_source_put(*source);
	*source = NULL;
}

/* An earlier point can stand in for a resumable one, so those thin out as memory fills. */
static bool has_room(struct tfs_runtime *runtime, const struct tfs_restart *restart)
{
	uint64_t halvings = tfs_min(runtime->state_bytes / THINNING_STEP_BYTES, 32);

	if (restart->kind == TFS_POINT_RESUMABLE)
		return runtime->states_offered++ % (UINT64_C(1) << halvings) == 0;
	return runtime->state_bytes < MOST_SPAN_STATE_BYTES || runtime->config.indexing;
}

void tfs_point_make(struct tfs_runtime *runtime, struct tfs_source **source,
		    const struct tfs_restart *restart, struct tfs_point *point)
{
	const struct tfs_buf *state = &restart->state;
	struct shelf *shelf;

	*point = (struct tfs_point){
		.start = restart->start,
		.end = restart->end,
		.kind = restart->kind,
		.state_len = (uint32_t)state->len,
		.state_crc = (uint32_t)tfs_index_crc(state),
	};
	if (state->failed || state->len > UINT32_MAX || !has_room(runtime, restart) ||
	    (!*source && !(*source = shelf_new(runtime))))
		return;
	shelf = (struct shelf *)*source;
	point->state_offset = shelf->bytes.len;
	pthread_mutex_lock(&shelf->lock);
	tfs_buf_add(&shelf->bytes, state->data, state->len);
	pthread_mutex_unlock(&shelf->lock);
	shelf->source.size = shelf->bytes.len;
	runtime->state_bytes += shelf->bytes.len - point->state_offset;
	if (!shelf->bytes.failed)
		point->holder = tfs_source_get(*source);
	if (shelf->bytes.failed || shelf->bytes.len >= SHELF_BYTES)
		tfs_shelf_close(source);
}

int tfs_point_load(const struct tfs_point *point, struct tfs_restart *restart, struct tfs_ctx *ctx)
{
	int rc = tfs_source_load(point->holder, point->state_offset, point->state_len,
				 &restart->state, ctx);

	restart->start = point->start;
	restart->end = point->end;
	restart->kind = point->kind;
	if (rc == -ENOMEM)
		return rc;
	if (rc || (uint32_t)tfs_index_crc(&restart->state) != point->state_crc)
		return tfs_corrupt(ctx, "a restart point is lost");
	return 0;
}
