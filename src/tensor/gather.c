/*
 * A box is halved until it is a tile whose input fits in a window that the processor keeps in its
 * cache. The tile is read into the window in as few pieces as its gaps allow, and copied from there
 * to its place in the output.
 */
#include "config.h"

#include "tensor/gather.h"

#include <stdlib.h>

#include "cache/admission.h"
#include "tensor/copy.h"

#define WINDOW_BYTES (512 * TFS_KIB)
#define MAX_GAP_BYTES (4 * TFS_KIB) /* reading through this much costs less than another read */
#define STAGGER_BYTES 64	    /* keeps pieces of 2^n bytes out of each other's cache sets */
#define STRIP_BYTES 128		    /* the least output that is worth writing in one place */

/* The strides are in bytes: in the source, in the window and in the output. */
struct axis {
	size_t count;
	uint64_t in;
	size_t packed;
	size_t out;
};

struct gather {
	struct tfs_source *source;
	char *window;
	size_t run_bytes;
	size_t rank;
	struct axis axes[TFS_MAX_RANK]; /* of the present tile, by rising `in` */
	struct axis *along;		/* the output's innermost */
	size_t piece_rank;		/* one read covers this many axes */
	size_t piece_bytes;
};

/* Lays the tile out in the window, and returns the room that it takes. */
static uint64_t pack(struct gather *gather)
{
	uint64_t bytes = gather->run_bytes;
	size_t i;

	for (i = 0; i < gather->rank; i++) {
		struct axis *axis = &gather->axes[i];

		if (axis->count > 1 && axis->in > bytes + MAX_GAP_BYTES)
			break;
		axis->packed = (size_t)axis->in;
		bytes += (axis->count - 1) * axis->in;
	}
	gather->piece_rank = i;
	gather->piece_bytes = (size_t)bytes;
	for (bytes += STAGGER_BYTES; i < gather->rank; i++) {
		gather->axes[i].packed = (size_t)bytes;
		bytes *= gather->axes[i].count;
	}
	return bytes;
}

static int load(const struct gather *gather, size_t rank, uint64_t offset, char *window,
		struct tfs_ctx *ctx)
{
	const struct axis *axis;
	int rc = 0;

	if (rank == gather->piece_rank)
		return tfs_source_read(gather->source, window, gather->piece_bytes, offset, ctx);
	axis = &gather->axes[rank - 1];
	for (size_t i = 0; !rc && i < axis->count; i++)
		rc = load(gather, rank - 1, offset + i * axis->in, window + i * axis->packed, ctx);
	return rc;
}

static struct tfs_copy_axis out_of_window(const struct axis *axis)
{
	return (struct tfs_copy_axis){axis->count, axis->packed, axis->out};
}

static int gather_tile(const struct gather *gather, uint64_t offset, char *out, struct tfs_ctx *ctx)
{
	struct tfs_copy_axis axes[TFS_MAX_RANK];
	size_t rank = 0;
	int rc = tfs_check_cancel(ctx);

	if (!rc)
		rc = load(gather, gather->rank, offset, gather->window, ctx);
	if (rc)
		return rc;
	/* The input's innermost axis comes last but one, and the output's last. */
	for (size_t i = gather->rank; i--;)
		if (&gather->axes[i] != gather->along && gather->axes[i].count > 1)
			axes[rank++] = out_of_window(&gather->axes[i]);
	axes[rank++] = out_of_window(gather->along);
	tfs_copy_runs(out, gather->window, axes, rank, gather->run_bytes);
	tfs_work_note_progress();
	return 0;
}

/* Halving the widest stride keeps reads long and in order, but output must stay whole strips. */
static struct axis *axis_to_halve(struct gather *gather)
{
	for (size_t i = gather->rank; i--;) {
		struct axis *axis = &gather->axes[i];

		if (axis->count > 1 && axis->in &&
		    (axis != gather->along || axis->count / 2 * gather->run_bytes >= STRIP_BYTES))
			return axis;
	}
	return gather->along;
}

static int gather_box(struct gather *gather, uint64_t offset, char *out, struct tfs_ctx *ctx)
{
	struct axis *axis;
	size_t count, half;
	int rc;

	if (pack(gather) <= WINDOW_BYTES)
		return gather_tile(gather, offset, out, ctx);
	axis = axis_to_halve(gather);
	count = axis->count;
	half = count / 2;
	axis->count = half;
	rc = gather_box(gather, offset, out, ctx);
	axis->count = count - half;
	if (!rc)
		rc = gather_box(gather, offset + half * axis->in, out + half * axis->out, ctx);
	axis->count = count;
	return rc;
}

static void sort_axes(struct gather *gather, const struct tfs_gather_box *box)
{
	size_t out = gather->run_bytes;

	for (size_t i = box->rank; i--;) {
		size_t place = 0;

		for (size_t j = 0; j < box->rank; j++)
			place += box->axes[j].stride < box->axes[i].stride ||
				 (box->axes[j].stride == box->axes[i].stride && j > i);
		gather->axes[place] = (struct axis){
			.count = (size_t)box->axes[i].count, .in = box->axes[i].stride, .out = out};
		out *= gather->axes[place].count;
		if (i == box->rank - 1)
			gather->along = &gather->axes[place];
	}
}

int tfs_gather(struct tfs_source *source, const struct tfs_gather_box *box, void *out,
	       struct tfs_ctx *ctx)
{
	struct gather gather = {
		.source = source, .run_bytes = (size_t)box->run_bytes, .rank = box->rank};
	int rc;

	gather.along = gather.axes;
	sort_axes(&gather, box);
	gather.window = malloc(tfs_min(pack(&gather), WINDOW_BYTES));
	if (!gather.window)
		return tfs_no_memory(ctx);
	rc = gather_box(&gather, box->offset, out, ctx);
	free(gather.window);
	return rc;
}
