/*
 * Boxes are sorted by their first byte in the array. If none starts before the one before it has
 * ended, the array is their concatenation. Otherwise it is put together in bands. A box's share of
 * a band is a rectangle, and one range of the box: that is read at once, and copied to its place.
 */
#include "config.h"

#include "tensor/boxes.h"

#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/limits.h"
#include "base/search.h"
#include "source/chunked.h"
#include "tensor/band.h"
#include "tensor/copy.h"

#define BAND_BYTES_PER_BOX (32 * TFS_KIB) /* makes up for a read, and for opening a file again */
#define PRIME UINT64_C(4294967291)	  /* the largest below 2^32 */
#define TILING_TRIALS 3
#define GROUP_SHARES 16
#define GROUP_BYTES (512 * TFS_KIB)
#define TURN_ROWS 8

struct placed {
	uint64_t first;	 /* its first byte in the array */
	uint64_t reach;	 /* the furthest end, in the array, of this box and those before it */
	uint64_t offset; /* in the concatenation */
	union {
		const struct tfs_box *box; /* while it is sorted */
		const uint64_t *corners;   /* in a source: its start, and then its size */
	};
};

/* The `inner` of its source is the concatenation. */
struct interleaved {
	struct tfs_chunked chunked;
	struct tfs_banding banding;
	uint64_t element_bytes;
	size_t rank, count;
	const uint64_t *array, *strides; /* strides are in bytes */
	struct placed boxes[];		 /* the numbers that all of these point to follow */
};

/* The first box that may have bytes from this offset on. */
static size_t first_reaching(const struct placed *boxes, size_t count, uint64_t offset)
{
	return TFS_COUNT_UP_TO(boxes, count, reach, offset);
}

static int locate_band(void *whole, uint64_t offset, struct tfs_chunk_extent *band,
		       struct tfs_ctx *ctx)
{
	(void)ctx;
	*band = tfs_banding_locate(&((struct interleaved *)whole)->banding, offset);
	return 0;
}

struct band {
	const struct interleaved *whole;
	struct tfs_chunk_extent extent;
	size_t first_box;
};

/* What a box has of a band. */
struct share {
	uint64_t offset, len;			 /* in the concatenation */
	uint64_t place;				 /* of its first byte in the band */
	struct tfs_copy_axis axes[TFS_MAX_RANK]; /* from the band's own axis on */
};

/* False if it has nothing. */
static bool find_share(const struct band *band, const struct placed *box, struct share *share)
{
	const struct interleaved *whole = band->whole;
	const struct tfs_banding *banding = &whole->banding;
	const uint64_t *start = box->corners, *size = start + whole->rank;
	uint64_t stride = whole->element_bytes; /* in the box */

	share->offset = box->offset;
	share->len = whole->element_bytes;
	share->place = 0;
	share->axes[0].count = 0;
	for (size_t i = whole->rank; i--; stride *= size[i]) {
		uint64_t low = band->extent.start / whole->strides[i] % whole->array[i];
		uint64_t steps = i < banding->axis    ? 1
				 : i == banding->axis ? band->extent.len / banding->step_bytes
						      : whole->array[i];
		uint64_t begin = tfs_max(low, start[i]),
			 end = tfs_min(low + steps, start[i] + size[i]);

		if (begin >= end)
			return false;
		share->offset += (begin - start[i]) * stride;
		share->len *= end - begin;
		share->place += (begin - low) * whole->strides[i];
		if (i >= banding->axis)
			share->axes[i - banding->axis] =
				(struct tfs_copy_axis){end - begin, stride, whole->strides[i]};
	}
	return true;
}

/* Shares that have been read, and are yet to be copied. */
struct group {
	struct share shares[GROUP_SHARES];
	char *bytes[GROUP_SHARES];
	size_t count;
	uint64_t len;
};

/* Narrow boxes share the band's cache lines, so they take turns at a few rows each. */
static void copy_group(const struct interleaved *whole, struct group *group, char *data)
{
	size_t rank = whole->rank - whole->banding.axis;
	uint64_t turn = rank > 1 && group->count > 1 ? TURN_ROWS : UINT64_MAX;

	for (uint64_t row = 0, left = 1; left; row += turn) {
		left = 0;
		for (size_t i = 0; i < group->count; i++) {
			struct tfs_copy_axis *rows = group->shares[i].axes;
			uint64_t count = rows->count;

			rows->count = tfs_min(count, turn);
			if (count)
				tfs_copy_runs(data + group->shares[i].place + row * rows->to,
					      group->bytes[i] + row * rows->from, rows, rank,
					      whole->element_bytes);
			left += rows->count = count - rows->count;
		}
	}
}

static int read_share(const struct interleaved *whole, struct group *group, struct tfs_ctx *ctx)
{
	const struct share *share = &group->shares[group->count];
	char *bytes = group->bytes[group->count++] = malloc(share->len);
	int rc = bytes ? tfs_check_cancel(ctx) : tfs_no_memory(ctx);

	group->len += share->len;
	tfs_work_note_progress();
	return rc ? rc
		  : tfs_source_read(whole->chunked.source.inner, bytes, share->len, share->offset,
				    ctx);
}

static int fill_band(const void *arg, void *data, struct tfs_ctx *ctx)
{
	const struct band *band = arg;
	const struct interleaved *whole = band->whole;
	uint64_t end = band->extent.start + band->extent.len;
	size_t n = band->first_box;
	struct group group;
	int rc = 0;

	while (!rc && n < whole->count && whole->boxes[n].first < end) {
		group.count = group.len = 0;
		for (; !rc && n < whole->count && whole->boxes[n].first < end &&
		       group.count < GROUP_SHARES && group.len < GROUP_BYTES;
		     n++)
			if (find_share(band, &whole->boxes[n], &group.shares[group.count]))
				rc = read_share(whole, &group, ctx);
		if (!rc)
			copy_group(whole, &group, data);
		for (size_t i = 0; i < group.count; i++)
			free(group.bytes[i]);
	}
	return rc;
}

static int decode_band(void *arg, const struct tfs_chunk_key *key, struct tfs_decoded *out,
		       struct tfs_ctx *ctx)
{
	const struct interleaved *whole = arg;
	struct band band = {whole, tfs_banding_locate(&whole->banding, key->index),
			    first_reaching(whole->boxes, whole->count, key->index)};
	struct share first;

	/* The boxes fill the array, so one of them has a share. */
	while (!find_share(&band, &whole->boxes[band.first_box], &first))
		band.first_box++;
	return tfs_band_run(whole->chunked.runtime,
			    &(struct tfs_band_job){band.extent.len, whole->chunked.source.inner,
						   first.offset, fill_band, &band},
			    out, ctx);
}

/* The boxes that are being joined. */
struct plan {
	const struct tfs_box_shape *shape;
	uint64_t strides[TFS_MAX_RANK];
	uint64_t array_bytes;
	struct placed *boxes;
	size_t count;
};

static int by_first_byte(const void *left, const void *right)
{
	const struct placed *a = left, *b = right;
	int order = tfs_compare(a->first, b->first);

	return order ? order : tfs_compare((uintptr_t)a->box, (uintptr_t)b->box);
}

/* For now, `reach` is where each box itself ends. */
static int place_boxes(struct plan *plan, const struct tfs_box *boxes, size_t count,
		       struct tfs_ctx *ctx)
{
	const struct tfs_box_shape *shape = plan->shape;

	for (size_t n = 0; n < count; n++) {
		struct placed *placed = &plan->boxes[n];

		*placed = (struct placed){.reach = shape->element_bytes, .box = &boxes[n]};
		for (size_t i = 0; i < shape->rank; i++) {
			if (!tfs_fits(boxes[n].start[i], boxes[n].size[i], shape->array[i]))
				return tfs_corrupt(ctx, "a piece of it lies outside its shape");
			placed->first += boxes[n].start[i] * plan->strides[i];
			placed->reach +=
				(boxes[n].start[i] + boxes[n].size[i] - 1) * plan->strides[i];
		}
	}
	qsort(plan->boxes, count, sizeof(*plan->boxes), by_first_byte);
	/* Its first and its last element settle a box. */
	for (size_t n = 0; n < count; n++)
		if (!n || plan->boxes[n].first != plan->boxes[plan->count - 1].first ||
		    plan->boxes[n].reach != plan->boxes[plan->count - 1].reach)
			plan->boxes[plan->count++] = plan->boxes[n];
	return 0;
}

/* The product, over the axes, of the difference between random numbers for the two ends. */
static uint64_t fingerprint(const uint64_t *start, const uint64_t *size, size_t rank,
			    unsigned trial)
{
	uint64_t product = 1;

	for (size_t i = 0; i < rank; i++) {
		uint64_t low = start[i], high = low + size[i], seed = i * TILING_TRIALS + trial;

		low = tfs_hash(&low, sizeof(low), seed) % PRIME;
		high = tfs_hash(&high, sizeof(high), seed) % PRIME;
		product = product * ((high + PRIME - low) % PRIME) % PRIME;
	}
	return product;
}

/*
 * Comparing all pairs for overlap would take quadratic time. But cutting a box in two splits its
 * fingerprint into two that add up to it, so boxes that tile the array add up to its own. Others do
 * so by a chance of at most rank / PRIME in each trial, and the hash differs from run to run.
 */
static bool tiles_array(const struct plan *plan)
{
	static const uint64_t origin[TFS_MAX_RANK];
	size_t rank = plan->shape->rank;

	for (unsigned trial = 0; trial < TILING_TRIALS; trial++) {
		uint64_t sum = 0;

		for (const struct placed *at = plan->boxes; at < plan->boxes + plan->count; at++)
			sum = (sum + fingerprint(at->box->start, at->box->size, rank, trial)) %
			      PRIME;
		if (sum != fingerprint(origin, plan->shape->array, rank, trial))
			return false;
	}
	return true;
}

static int check_tiling(struct plan *plan, struct tfs_ctx *ctx)
{
	uint64_t bytes = 0, reach = 0;

	for (size_t n = 0; n < plan->count && bytes <= plan->array_bytes; n++) {
		plan->boxes[n].offset = bytes;
		plan->boxes[n].reach = reach = tfs_max(reach, plan->boxes[n].reach);
		bytes += plan->boxes[n].box->source->size;
	}
	if (bytes < plan->array_bytes)
		return tfs_corrupt(ctx, "its pieces leave a gap");
	if (bytes > plan->array_bytes || !tiles_array(plan))
		return tfs_corrupt(ctx, "its pieces overlap");
	return 0;
}

/* About the most boxes that take turns at any place of the array. */
static size_t most_across(const struct plan *plan)
{
	size_t most = 1;

	for (size_t n = 0; n < plan->count; n++)
		most = tfs_max(most, n + 1 - first_reaching(plan->boxes, n, plan->boxes[n].first));
	return most;
}

static struct tfs_source *concatenate(const struct plan *plan)
{
	struct tfs_source **parts = calloc(plan->count + 1, sizeof(struct tfs_source *)), *joined;

	if (!parts)
		return NULL;
	for (size_t n = 0; n < plan->count; n++)
		parts[n] = plan->boxes[n].box->source;
	joined = plan->count == 1 ? tfs_source_get(parts[0]) : tfs_join_new(parts, plan->count);
	free(parts);
	return joined;
}

static const uint64_t *append(uint64_t **room, const uint64_t *numbers, size_t count)
{
	*room += count;
	return memcpy(*room - count, numbers, count * sizeof(*numbers));
}

static struct tfs_source *interleave(struct tfs_runtime *runtime, const struct plan *plan,
				     struct tfs_source *concatenation, size_t across)
{
	static const struct tfs_chunked_ops ops = {.locate = locate_band, .decode = decode_band};
	size_t rank = plan->shape->rank, count = plan->count;
	struct interleaved *whole =
		tfs_chunked_alloc(sizeof(*whole) + count * sizeof(struct placed) +
					  (count + 1) * 2 * rank * sizeof(uint64_t),
				  &ops, runtime, concatenation, plan->array_bytes);
	uint64_t *room;

	if (!whole)
		return NULL;
	whole->banding = tfs_banding_of(plan->shape->array, rank, plan->shape->element_bytes,
					tfs_band_bytes(runtime, across * BAND_BYTES_PER_BOX, 0));
	whole->chunked.unit_bytes = whole->banding.band_steps * whole->banding.step_bytes;
	whole->chunked.read_once = true;
	whole->element_bytes = plan->shape->element_bytes;
	whole->rank = rank;
	whole->count = count;
	room = (uint64_t *)(whole->boxes + count);
	whole->array = append(&room, plan->shape->array, rank);
	whole->strides = append(&room, plan->strides, rank);
	for (size_t n = 0; n < count; n++) {
		whole->boxes[n] = plan->boxes[n];
		whole->boxes[n].corners = append(&room, plan->boxes[n].box->start, rank);
		append(&room, plan->boxes[n].box->size, rank);
	}
	return &whole->chunked.source;
}

static struct tfs_source *join(struct tfs_runtime *runtime, const struct plan *plan)
{
	struct tfs_source *concatenation = concatenate(plan), *interleaved;
	size_t across = most_across(plan);

	if (!concatenation || across == 1)
		return concatenation;
	interleaved = interleave(runtime, plan, concatenation, across);
	tfs_source_put(concatenation);
	return interleaved;
}

int tfs_boxes_join(struct tfs_runtime *runtime, const struct tfs_box_shape *shape,
		   const struct tfs_box *boxes, size_t count, struct tfs_source **joined,
		   struct tfs_ctx *ctx)
{
	struct plan plan = {.shape = shape,
			    .array_bytes = shape->element_bytes,
			    .boxes = calloc(count + 1, sizeof(*plan.boxes))};
	int rc;

	*joined = NULL;
	if (!plan.boxes)
		return tfs_no_memory(ctx);
	for (size_t i = shape->rank; i--; plan.array_bytes *= shape->array[i])
		plan.strides[i] = plan.array_bytes;
	rc = place_boxes(&plan, boxes, count, ctx);
	if (!rc)
		rc = check_tiling(&plan, ctx);
	if (!rc && !(*joined = join(runtime, &plan)))
		rc = tfs_no_memory(ctx);
	free(plan.boxes);
	return rc;
}
