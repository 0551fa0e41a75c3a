#include "config.h"

#include "tensor/selection.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"

#define SPAN_BYTES 16384 /* elements that lie this close are fetched in one read */
#define ELLIPSIS "..."

static int refuse(struct tfs_ctx *ctx, int rc)
{
	return tfs_cure(ctx, rc, "write a slice as in NumPy, such as 1000:1004,:8");
}

static const char *skip_spaces(const char *text)
{
	return text + strspn(text, " ");
}

/* A number that is too large becomes the largest, which selects the same. */
static bool take_number(const char **text, int64_t *number)
{
	char *end;
	int64_t parsed = strtoll(*text, &end, 10);
	bool found = end != *text;

	if (found)
		*number = parsed < -INT64_MAX ? -INT64_MAX : parsed;
	*text = skip_spaces(end);
	return found;
}

static int64_t clamp_bound(int64_t bound, int64_t length, bool backward)
{
	if (bound < 0)
		return bound < -length ? -backward : bound + length;
	return bound >= length ? length - backward : bound;
}

static int parse_axis(const char **text, size_t number, struct tfs_axis_range *axis,
		      struct tfs_ctx *ctx)
{
	int64_t length = (int64_t)tfs_min(axis->length, INT64_MAX), start = 0, stop = 0, span;
	bool has_start = take_number(text, &start), has_stop;

	axis->dropped = **text != ':';
	if (axis->dropped && !has_start)
		return refuse(ctx,
			      tfs_fail(ctx, EINVAL, "the slice has no index at \"%.40s\"", *text));
	if (axis->dropped && (start >= length || start < -length))
		return tfs_fail_usage(ctx,
				      "index %" PRId64 " is outside axis %zu, of length %" PRId64,
				      start, number, length);
	if (axis->dropped) {
		axis->start = (uint64_t)clamp_bound(start, length, false);
		axis->count = 1;
		return 0;
	}
	++*text;
	has_stop = take_number(text, &stop);
	if (**text == ':') {
		++*text;
		take_number(text, &axis->step);
	}
	if (!axis->step)
		return refuse(ctx, tfs_fail(ctx, EINVAL, "the slice has a step of 0"));
	start = clamp_bound(has_start	     ? start
			    : axis->step < 0 ? INT64_MAX
					     : 0,
			    length, axis->step < 0);
	stop = clamp_bound(has_stop	    ? stop
			   : axis->step < 0 ? INT64_MIN
					    : INT64_MAX,
			   length, axis->step < 0);
	span = axis->step < 0 ? start - stop : stop - start;
	axis->start = (uint64_t)start;
	axis->count = span > 0 ? tfs_div_up((uint64_t)span, (uint64_t)llabs(axis->step)) : 0;
	return 0;
}

/* How many indices follow, each after a comma. */
static size_t indices_after(const char *text)
{
	size_t count = 0;

	while ((text = strchr(text, ',')))
		count += !strchr("]", *(text = skip_spaces(text + 1)));
	return count;
}

int tfs_selection_parse(const char *text, const uint64_t *shape, size_t rank,
			struct tfs_selection *selection, struct tfs_ctx *ctx)
{
	const char *end = *(text = skip_spaces(text)) == '[' ? "]" : "";
	bool had_ellipsis = false;
	size_t axis = 0;
	int rc = 0;

	selection->rank = rank;
	for (size_t i = 0; i < rank; i++)
		selection->axes[i] =
			(struct tfs_axis_range){.length = shape[i], .count = shape[i], .step = 1};
	for (text = skip_spaces(text + strlen(end)); !rc && strcmp(text, end) != 0;) {
		if (!had_ellipsis && tfs_text_starts(tfs_text_of(text), ELLIPSIS)) {
			had_ellipsis = true;
			text = skip_spaces(text + strlen(ELLIPSIS));
			axis = tfs_max(axis, rank - tfs_min(rank, indices_after(text)));
		} else if (axis == rank) {
			return tfs_fail_usage(
				ctx, "the slice has more indices than the tensor's %zu axes", rank);
		} else {
			rc = parse_axis(&text, axis, &selection->axes[axis], ctx);
			axis++;
		}
		if (!rc && *text != ',' && strcmp(text, end) != 0)
			rc = refuse(ctx, tfs_fail(ctx, EINVAL,
						  "the slice cannot go on with \"%.40s\"", text));
		text = skip_spaces(text + (*text == ','));
	}
	return rc;
}

size_t tfs_selection_shape(const struct tfs_selection *selection, uint64_t *shape)
{
	size_t rank = 0;

	for (size_t i = 0; i < selection->rank; i++)
		if (!selection->axes[i].dropped)
			shape[rank++] = selection->axes[i].count;
	return rank;
}

void tfs_selection_place(const struct tfs_selection *selection, uint64_t element, uint64_t *place)
{
	for (size_t i = selection->rank; i-- > 0; element /= selection->axes[i].count)
		place[i] = selection->axes[i].start +
			   element % selection->axes[i].count * (uint64_t)selection->axes[i].step;
}

struct selected {
	struct tfs_source source;
	size_t element_bytes;
	struct tfs_selection selection;
};

/* Copies elements from `first` on, as many as one read gives and no more than *count. */
static int read_run(const struct selected *selected, char *out, uint64_t first, size_t *count,
		    struct tfs_ctx *ctx)
{
	const struct tfs_selection *selection = &selected->selection;
	const struct tfs_axis_range *last = &selection->axes[selection->rank - 1];
	uint64_t place[TFS_MAX_RANK], at = 0, stride = (uint64_t)llabs(last->step), span;
	size_t width = selected->element_bytes;
	char room[SPAN_BYTES];
	int rc;

	tfs_selection_place(selection, first, place);
	for (size_t i = 0; i < selection->rank; i++)
		at = at * selection->axes[i].length + place[i];
	*count = tfs_min(*count, last->count - first % last->count);
	if (last->step == 1)
		return tfs_source_read(selected->source.inner, out, *count * width, at * width,
				       ctx);
	*count = tfs_min(*count, (SPAN_BYTES / width - 1) / stride + 1);
	span = (*count - 1) * stride;
	rc = tfs_source_read(selected->source.inner, room, (span + 1) * width,
			     (last->step < 0 ? at - span : at) * width, ctx);
	for (size_t i = 0; !rc && i < *count; i++)
		memcpy(out + i * width,
		       room + (last->step < 0 ? span - i * stride : i * stride) * width, width);
	return rc;
}

static int read_selected(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
			 struct tfs_ctx *ctx)
{
	const struct selected *selected = (const struct selected *)source;
	size_t width = selected->element_bytes;
	bool sequential = ctx->sequential;
	int rc = 0;

	ctx->sequential = false; /* the whole is read with gaps, or backwards */
	for (size_t done = 0, step; !rc && done < len; done += step) {
		size_t skipped = (offset + done) % width, count = (len - done) / width;
		bool partial = skipped || !count;
		char element[sizeof(double[2])];

		count = partial ? 1 : count;
		rc = read_run(selected, partial ? element : (char *)buf + done,
			      (offset + done) / width, &count, ctx);
		step = tfs_min(count * width - skipped, len - done);
		if (!rc && partial)
			memcpy((char *)buf + done, element + skipped, step);
	}
	ctx->sequential = sequential;
	return rc;
}

/* Joins a last axis that is whole to the one before, so that runs are long. */
static void join_axes(struct tfs_selection *selection)
{
	for (; selection->rank > 1; selection->rank--) {
		struct tfs_axis_range *last = &selection->axes[selection->rank - 1],
				      *before = last - 1;

		if (last->count != last->length || last->step != 1 || before->step != 1)
			return;
		before->length *= last->length;
		before->start *= last->length;
		before->count *= last->length;
	}
}

struct tfs_source *tfs_selected_new(struct tfs_source *whole, size_t element_bytes,
				    const struct tfs_selection *selection)
{
	static const struct tfs_source_ops ops = {.read = read_selected};
	struct tfs_selection joined = *selection;
	uint64_t size = element_bytes;
	struct selected *selected;

	for (size_t i = 0; i < selection->rank; i++)
		size *= selection->axes[i].count;
	join_axes(&joined);
	if (!size || !joined.rank)
		return tfs_slice_new(whole, 0, size);
	if (joined.rank == 1 && joined.axes[0].step == 1)
		return tfs_slice_new(whole, joined.axes[0].start * element_bytes, size);
	selected = tfs_source_alloc(sizeof(*selected), &ops, whole, size);
	if (!selected)
		return NULL;
	selected->element_bytes = element_bytes;
	selected->selection = joined;
	return &selected->source;
}
