/*
 * Boxes are sorted by their first byte in the array. If none starts before the one before it has
 * ended, the array is their concatenation. Otherwise it is cut into bands, which are the cache's
 * chunks. A box keeps its elements in the array's order, so its share of a band is one range of it:
 * that is read at once, and spread over the band. Narrow boxes that lie side by side are spread
 * together, a few rows at a time, so that each line of the processor's cache is filled at once.
 */
#include "config.h"

#include "tensor/boxes.h"

#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/limits.h"
#include "source/chunked.h"
#include "tensor/band.h"

#define BAND_BYTES_PER_BOX (32 * TFS_KIB) /* makes up for a read, and for opening a file again */
#define GROUP_BOXES 32
#define GROUP_RUN_BYTES 512 /* the least output that is worth writing in one place */
#define TURN_RUNS 8 /* this many lines stay in the nearest cache, however they are aligned */
#define PRIME UINT64_C(4294967291) /* the largest below 2^32 */
#define TILING_TRIALS 3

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
	uint64_t band_bytes, element_bytes;
	size_t rank, count;
	const uint64_t *array, *strides; /* strides are in bytes */
	struct placed boxes[];		 /* the numbers that all of these point to follow */
};

/* How many bytes of the box lie before this offset of the array. */
static uint64_t bytes_before(const struct interleaved *whole, const struct placed *box,
			     uint64_t offset)
{
	const uint64_t *start = box->corners, *size = start + whole->rank;
	uint64_t count = 0;
	bool inside = true;

	for (size_t i = 0; i < whole->rank; i++) {
		uint64_t index = offset / whole->strides[i];

		offset %= whole->strides[i];
		count *= size[i];
		if (inside && index > start[i])
			count += tfs_min(index - start[i], size[i]);
		inside = inside && index - start[i] < size[i];
	}
	return count * whole->element_bytes + (inside ? offset : 0);
}

/* Where this byte of the box lies in the array. */
static uint64_t place_of(const struct interleaved *whole, const struct placed *box, uint64_t at)
{
	const uint64_t *size = box->corners + whole->rank;
	uint64_t place = box->first + at % whole->element_bytes, index = at / whole->element_bytes;

	for (size_t i = whole->rank; i--; index /= size[i])
		place += index % size[i] * whole->strides[i];
	return place;
}

/* What is left to spread of one box's part of a band. A run is contiguous in the array too. */
struct share {
	const struct placed *box;
	uint64_t from, to; /* in the box */
	uint64_t run_bytes;
	uint64_t runs, stride; /* so many runs in turn lie this far apart */
	uint64_t runs_left;    /* whole ones from `out` on, or 0 if that is yet to be found */
	char *bytes, *in, *out;
};

static void find_runs(const struct interleaved *whole, struct share *share)
{
	const uint64_t *size = share->box->corners + whole->rank;
	size_t axis = whole->rank - 1;

	while (axis && size[axis] == whole->array[axis])
		axis--;
	share->run_bytes = size[axis] * whole->strides[axis];
	share->runs = axis ? size[axis - 1] : 1;
	share->stride = axis ? whole->strides[axis - 1] : 0;
}

/* With a constant length, each memcpy is one load and one store. */
static inline void copy_runs(const struct share *share, uint64_t count, size_t len)
{
	const char *in = share->in;
	char *out = share->out;

	for (uint64_t i = 0, stride = share->stride; i < count; i++)
		memcpy(out + i * stride, in + i * len, len);
}

/* Copies a few whole runs to their places in the band, or else a part of one. */
static void spread_some(const struct interleaved *whole, struct share *share, char *band,
			uint64_t band_start)
{
	uint64_t len = share->run_bytes, count;

	if (share->runs_left) {
		share->out += TURN_RUNS * share->stride;
	} else {
		uint64_t skip = share->from % len, left = share->to - share->from;

		share->out = band + (place_of(whole, share->box, share->from) - band_start);
		share->runs_left =
			tfs_min(share->runs - share->from / len % share->runs, left / len);
		if (skip || left < len) {
			len = tfs_min(len - skip, left);
			share->runs_left = 1;
		}
	}
	count = tfs_min(share->runs_left, TURN_RUNS);
	if (len == 2)
		copy_runs(share, count, 2);
	else if (len == 4)
		copy_runs(share, count, 4);
	else if (len == 8)
		copy_runs(share, count, 8);
	else if (len == 16)
		copy_runs(share, count, 16);
	else
		copy_runs(share, count, len);
	share->runs_left -= count;
	share->in += count * len;
	share->from += count * len;
}

/* The first box that may have bytes from this offset on. */
static size_t first_reaching(const struct placed *boxes, size_t count, uint64_t offset)
{
	size_t low = 0, high = count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (boxes[middle].reach <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static int locate_band(void *arg, uint64_t offset, struct tfs_chunk_extent *band,
		       struct tfs_ctx *ctx)
{
	const struct interleaved *whole = arg;

	(void)ctx;
	band->index = band->start = offset - offset % whole->band_bytes;
	band->len = tfs_min(whole->band_bytes, whole->chunked.source.size - band->start);
	return 0;
}

static int read_share(const struct interleaved *whole, const struct placed *box,
		      struct tfs_chunk_extent band, struct share *share, struct tfs_ctx *ctx)
{
	int rc;

	*share = (struct share){.box = box,
				.from = bytes_before(whole, box, band.start),
				.to = bytes_before(whole, box, band.start + band.len)};
	if (share->from == share->to)
		return 0;
	find_runs(whole, share);
	share->in = share->bytes = malloc(share->to - share->from);
	rc = share->bytes ? tfs_check_cancel(ctx) : tfs_no_memory(ctx);
	return rc ? rc
		  : tfs_source_read(whole->chunked.source.inner, share->bytes,
				    share->to - share->from, box->offset + share->from, ctx);
}

static bool starts_before_end(const struct interleaved *whole, size_t box,
			      struct tfs_chunk_extent band)
{
	return box < whole->count && whole->boxes[box].first < band.start + band.len;
}

/* Adds the shares of a few boxes from *next on to the band, and moves *next past them. */
static int add_group(const struct interleaved *whole, size_t *next, struct tfs_chunk_extent band,
		     char *data, struct tfs_ctx *ctx)
{
	struct share shares[GROUP_BOXES];
	uint64_t run_bytes = 0;
	size_t count = 0;
	int rc = 0;

	while (!rc && count < GROUP_BOXES && run_bytes < GROUP_RUN_BYTES &&
	       starts_before_end(whole, *next, band)) {
		rc = read_share(whole, &whole->boxes[(*next)++], band, &shares[count], ctx);
		run_bytes += shares[count++].run_bytes;
	}
	for (bool busy = !rc; busy;) {
		busy = false;
		for (struct share *share = shares; share < shares + count; share++) {
			if (share->from < share->to)
				spread_some(whole, share, data, band.start);
			busy |= share->from < share->to;
		}
	}
	while (count)
		free(shares[--count].bytes);
	return rc;
}

struct filling {
	const struct interleaved *whole;
	struct tfs_chunk_extent band;
	size_t first_box;
};

static int fill_band(const void *arg, void *data, struct tfs_ctx *ctx)
{
	const struct filling *filling = arg;
	size_t next = filling->first_box;
	int rc = 0;

	while (!rc && starts_before_end(filling->whole, next, filling->band)) {
		rc = add_group(filling->whole, &next, filling->band, data, ctx);
		tfs_work_note_progress();
	}
	return rc;
}

static int decode_band(void *arg, const struct tfs_chunk_key *key, struct tfs_decoded *out,
		       struct tfs_ctx *ctx)
{
	const struct interleaved *whole = arg;
	struct filling filling = {
		whole, .first_box = first_reaching(whole->boxes, whole->count, key->index)};
	const struct placed *box = &whole->boxes[filling.first_box];
	struct tfs_band_job job = {.input = whole->chunked.source.inner,
				   .input_offset =
					   box->offset + bytes_before(whole, box, key->index),
				   .fill = fill_band,
				   .arg = &filling};

	locate_band(arg, key->index, &filling.band, ctx);
	job.size = filling.band.len;
	return tfs_band_run(whole->chunked.runtime, &job, out, ctx);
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
	whole->band_bytes = tfs_band_bytes(runtime, across * BAND_BYTES_PER_BOX, 0);
	whole->chunked.unit_bytes = whole->band_bytes;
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
