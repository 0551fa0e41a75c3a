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
#define STATE_IN_MEMORY_BYTES TFS_KIB /* a larger one goes to the spill */

#define STATE_STEP_BYTES (3 * TFS_MIB)

struct kept_state {
	struct tfs_source source;
	struct tfs_runtime *runtime;
	char bytes[];
};

struct spilled_state {
	struct tfs_source source;
	struct tfs_spilled *spilled;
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

static int read_spilled(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
			struct tfs_ctx *ctx)
{
	return tfs_spill_read(((struct spilled_state *)source)->spilled, buf, len, offset, ctx);
}

static void destroy_spilled(struct tfs_source *source)
{
	tfs_spill_release(((struct spilled_state *)source)->spilled);
}

static struct tfs_source *spill_state(struct tfs_runtime *runtime, const struct tfs_buf *state)
{
	static const struct tfs_source_ops ops = {.read = read_spilled, .destroy = destroy_spilled};
	struct spilled_state *holder = tfs_source_alloc(sizeof(*holder), &ops, NULL, state->len);

	if (holder)
		holder->spilled = tfs_spill_write(runtime->spill, state->data, state->len);
	if (holder && holder->spilled)
		return &holder->source;
	free(holder);
	return NULL;
}

/* Each STATE_STEP_BYTES in memory halves the share of optional points that is kept. */
static bool has_room_in_memory(struct tfs_runtime *runtime)
{
	uint64_t halvings = tfs_min(runtime->state_bytes / STATE_STEP_BYTES, 32);

	return runtime->states_offered++ % (UINT64_C(1) << halvings) == 0;
}

static int read_kept(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		     struct tfs_ctx *ctx)
{
	(void)ctx;
	memcpy(buf, ((struct kept_state *)source)->bytes + offset, len);
	return 0;
}

static uint64_t charge(const struct tfs_source *state)
{
	return state->size > STATE_IN_MEMORY_BYTES ? state->size : 0;
}

static void destroy_kept(struct tfs_source *source)
{
	((struct kept_state *)source)->runtime->state_bytes -= charge(source);
}

static struct tfs_source *keep_state(struct tfs_runtime *runtime, const struct tfs_buf *state)
{
	static const struct tfs_source_ops ops = {.read = read_kept, .destroy = destroy_kept};
	struct kept_state *holder =
		tfs_source_alloc(sizeof(*holder) + state->len, &ops, NULL, state->len);

	if (!holder)
		return NULL;
	holder->runtime = runtime;
	memcpy(holder->bytes, tfs_buf_text(state), state->len);
	runtime->state_bytes += charge(&holder->source);
	return &holder->source;
}

bool tfs_point_make(struct tfs_runtime *runtime, struct tfs_restart *restart, bool optional,
		    struct tfs_point *point)
{
	struct tfs_buf *state = &restart->state;

	*point = (struct tfs_point){
		.start = restart->start,
		.end = restart->end,
		.kind = restart->kind,
		.state_len = (uint32_t)state->len,
		.state_crc = (uint32_t)tfs_index_crc(state),
	};
	if (state->failed || state->len > UINT32_MAX)
		return false;
	if (state->len > STATE_IN_MEMORY_BYTES)
		point->holder = spill_state(runtime, state);
	if (!point->holder &&
	    (state->len <= STATE_IN_MEMORY_BYTES || !optional || has_room_in_memory(runtime)))
		point->holder = keep_state(runtime, state);
	return point->holder != NULL;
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
