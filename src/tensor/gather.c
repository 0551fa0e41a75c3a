/*
 * A box is halved until it is a tile whose input fits in a window that the processor keeps in its
 * cache. The tile is read into the window in as few pieces as its gaps allow, and copied from there
 * to its place in the output.
 */
#include "config.h"

#include "tensor/gather.h"

#include <stdlib.h>
#include <string.h>

#include "cache/admission.h"

#define WINDOW_BYTES (512 * TFS_KIB)
#define MAX_GAP_BYTES (4 * TFS_KIB) /* reading through this much costs less than another read */
#define STAGGER_BYTES 64	    /* keeps pieces of 2^n bytes out of each other's cache sets */
#define STRIP_BYTES 128		    /* the least output that is worth writing in one place */
#define BLOCK_RUNS 8 /* this many lines stay in the nearest cache, however they are aligned */
#define INLINE inline __attribute__((always_inline))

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
	const struct axis *across;	/* the input's innermost besides that */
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

static INLINE void copy_block(struct axis along, struct axis across, const char *in, char *out,
			      size_t width)
{
	for (size_t j = 0; j < across.count; j++, in += across.packed, out += across.out) {
#pragma GCC unroll 8
		for (size_t i = 0; i < along.count; i++)
			memcpy(out + i * width, in + i * along.packed, width);
	}
}

static INLINE struct axis part(struct axis axis, size_t count)
{
	axis.count = count;
	return axis;
}

/* With a constant width, each memcpy is one load and one store. */
static INLINE void copy_blocks(struct axis along, struct axis across, const char *in, char *out,
			       size_t width)
{
	for (size_t j = 0; j < across.count; j += BLOCK_RUNS) {
		struct axis some = part(across, tfs_min(across.count - j, BLOCK_RUNS));
		const char *from = in + j * across.packed;
		char *to = out + j * across.out;
		size_t i;

		for (i = 0; i + BLOCK_RUNS <= along.count; i += BLOCK_RUNS)
			copy_block(part(along, BLOCK_RUNS), some, from + i * along.packed,
				   to + i * width, width);
		if (i < along.count)
			copy_block(part(along, along.count - i), some, from + i * along.packed,
				   to + i * width, width);
	}
}

static void copy_plane(const struct gather *gather, const char *in, char *out)
{
	struct axis along = *gather->along, across = *gather->across;

	if (gather->run_bytes == 1)
		copy_blocks(along, across, in, out, 1);
	else if (gather->run_bytes == 2)
		copy_blocks(along, across, in, out, 2);
	else if (gather->run_bytes == 4)
		copy_blocks(along, across, in, out, 4);
	else if (gather->run_bytes == 8)
		copy_blocks(along, across, in, out, 8);
	else
		copy_blocks(along, across, in, out, gather->run_bytes);
}

static void copy(const struct gather *gather, size_t rank, const char *in, char *out)
{
	const struct axis *axis;
	size_t count;

	if (!rank) {
		copy_plane(gather, in, out);
		return;
	}
	axis = &gather->axes[rank - 1];
	count = axis == gather->along || axis == gather->across ? 1 : axis->count;
	for (size_t i = 0; i < count; i++)
		copy(gather, rank - 1, in + i * axis->packed, out + i * axis->out);
}

static int gather_tile(struct gather *gather, uint64_t offset, char *out, struct tfs_ctx *ctx)
{
	static const struct axis single = {.count = 1};
	int rc = tfs_check_cancel(ctx);

	if (!rc)
		rc = load(gather, gather->rank, offset, gather->window, ctx);
	if (rc)
		return rc;
	tfs_work_note_progress();
	gather->across = &single;
	for (size_t i = gather->rank; i--;)
		if (&gather->axes[i] != gather->along && gather->axes[i].count > 1)
			gather->across = &gather->axes[i];
	copy(gather, gather->rank, gather->window, out);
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
