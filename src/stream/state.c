#include "config.h"

#include "stream/state.h"

#include <lzma.h>
#include <stdlib.h>

#define STATE_IN_MEMORY_BYTES TFS_KIB /* a larger one goes to the spill */

struct spilled_state {
	struct tfs_source source;
	struct tfs_spilled *spilled;
};

static uint32_t crc_of(const struct tfs_buf *state)
{
	return (uint32_t)lzma_crc64((const uint8_t *)tfs_buf_text(state), state->len, 0);
}

static int read_spilled(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
			struct tfs_ctx *ctx)
{
	return tfs_spill_read(((struct spilled_state *)source)->spilled, buf, len, offset, ctx);
}

static void destroy_spilled(struct tfs_source *source)
{
	tfs_spill_release(((struct spilled_state *)source)->spilled);
	free(source);
}

static struct tfs_source *spill_state(struct tfs_runtime *runtime, const struct tfs_buf *state)
{
	static const struct tfs_source_ops ops = {.read = read_spilled, .destroy = destroy_spilled};
	struct spilled_state *holder = tfs_source_alloc(sizeof(*holder), &ops, state->len);

	if (holder)
		holder->spilled = tfs_spill_write(runtime->spill, state->data, state->len);
	if (holder && holder->spilled)
		return &holder->source;
	free(holder);
	return NULL;
}

bool tfs_point_make(struct tfs_runtime *runtime, struct tfs_restart *restart,
		    struct tfs_point *point)
{
	struct tfs_buf *state = &restart->state;

	*point = (struct tfs_point){
		.start = restart->start,
		.end = restart->end,
		.state_len = (uint32_t)state->len,
		.state_crc = crc_of(state),
	};
	if (state->failed || state->len > UINT32_MAX)
		return false;
	if (state->len > STATE_IN_MEMORY_BYTES)
		point->holder = spill_state(runtime, state);
	if (!point->holder)
		point->holder = tfs_memory_new(state);
	return point->holder != NULL;
}

int tfs_point_load(const struct tfs_point *point, struct tfs_restart *restart, struct tfs_ctx *ctx)
{
	int rc = tfs_source_load(point->holder, point->state_offset, point->state_len,
				 &restart->state, ctx);

	restart->start = point->start;
	restart->end = point->end;
	if (rc == -ENOMEM)
		return rc;
	if (rc || crc_of(&restart->state) != point->state_crc)
		return tfs_corrupt(ctx, "a restart point is lost");
	return 0;
}
