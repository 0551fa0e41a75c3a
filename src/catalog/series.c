/* Finds the files whose names differ only in their number. */
#include "config.h"

#include <stdlib.h>

#include "base/limits.h"
#include "catalog/marks.h"
#include "catalog/scan.h"

struct candidate {
	struct tfs_item *item;
	struct tfs_numbered name;
	size_t stem_len; /* of the whole name, less a shard's compression suffix */
};

static int by_stem(const struct candidate *a, const struct candidate *b)
{
	int order = memcmp(a->name.whole, b->name.whole, tfs_min(a->stem_len, b->stem_len));

	if (!order)
		order = tfs_compare(a->stem_len, b->stem_len);
	if (!order)
		order = tfs_compare(a->name.total, b->name.total);
	if (!order && a->name.lettered)
		order = tfs_compare(a->name.number_len, b->name.number_len);
	return order ? order : tfs_compare(a->name.number_at, b->name.number_at);
}

static int by_name_and_number(const void *left, const void *right)
{
	const struct candidate *a = left, *b = right;
	int order = by_stem(a, b);

	if (!order)
		order = strcmp(a->name.whole, b->name.whole);
	return order ? order : tfs_compare(a->name.number, b->name.number);
}

static int by_number(const void *left, const void *right)
{
	return tfs_compare(((const struct tfs_sibling *)left)->number,
			   ((const struct tfs_sibling *)right)->number);
}

/* False if two of them have the same number. */
static bool gather(struct tfs_series *series, const struct candidate *candidates, size_t count)
{
	bool distinct = true;

	series->count = count;
	for (size_t i = 0; i < count; i++) {
		series->files[i] =
			(struct tfs_sibling){candidates[i].item, candidates[i].name.number};
		if (!i || candidates[i].name.number < series->first.number)
			series->first = candidates[i].name;
	}
	qsort(series->files, count, sizeof(*series->files), by_number);
	for (size_t i = 1; i < count; i++)
		distinct &= series->files[i - 1].number != series->files[i].number;
	return distinct;
}

/*
 * Shards under different compressions are one set, unless some shard is there twice: then each
 * compression is a set of its own.
 */
static int visit_stem(struct tfs_scan *scan, const struct candidate *candidates, size_t count,
		      tfs_series_fn *each, struct tfs_ctx *ctx)
{
	struct tfs_series series = {.files = calloc(count, sizeof(*series.files))};
	int rc = series.files ? 0 : tfs_no_memory(ctx);

	if (!rc && gather(&series, candidates, count)) {
		rc = each(scan, &series, ctx);
		count = 0;
	}
	for (size_t first = 0, end = 0; !rc && first < count; first = end) {
		while (end < count &&
		       strcmp(candidates[first].name.whole, candidates[end].name.whole) == 0)
			end++;
		if (gather(&series, candidates + first, end - first))
			rc = each(scan, &series, ctx);
	}
	free(series.files);
	return rc;
}

int tfs_for_each_series(struct tfs_scan *scan, enum tfs_numbering numbering, tfs_series_fn *each,
			struct tfs_ctx *ctx)
{
	TFS_ARRAY(struct candidate) all = {0};
	int rc = 0;

	for (size_t i = 0; !rc && i < scan->item_count; i++) {
		struct candidate candidate = {.item = &scan->items[i]}, *added;
		struct tfs_text whole;

		if (!tfs_item_is_free_file(candidate.item) ||
		    tfs_unfinished_suffix(tfs_text_of(candidate.item->name)) ||
		    !tfs_parse_numbered(candidate.item->name, numbering, &candidate.name))
			continue;
		whole = tfs_text_of(candidate.name.whole);
		candidate.stem_len =
			whole.len - (numbering == TFS_SHARD ? tfs_compression_suffix(whole) : 0);
		added = TFS_PUSH(&all);
		if (added)
			*added = candidate;
		else
			rc = tfs_no_memory(ctx);
	}
	if (all.count)
		qsort(all.items, all.count, sizeof(*all.items), by_name_and_number);
	for (size_t first = 0, end = 0; !rc && first < all.count; first = end) {
		while (end < all.count && by_stem(&all.items[first], &all.items[end]) == 0)
			end++;
		rc = visit_stem(scan, all.items + first, end - first, each, ctx);
	}
	free(all.items);
	return rc;
}

int tfs_series_report_gaps(struct tfs_scan *scan, struct tfs_entry *entry,
			   const struct tfs_series *series, uint64_t from, uint64_t to,
			   struct tfs_ctx *ctx)
{
	const char *first = series->files[0].item->name;
	size_t next = 0;
	int rc = 0;

	if (to - from >= TFS_MAX_SHARDS) {
		tfs_fail_too_many(ctx, "shards", TFS_MAX_SHARDS);
		return tfs_entry_report(scan, entry, first, ctx);
	}
	for (uint64_t step = 0; !rc && step <= to - from && tfs_entry_takes_diagnostics(entry);
	     step++) {
		char name[PATH_MAX];

		if (next < series->count && series->files[next].number == from + step) {
			next++;
			continue;
		}
		tfs_name_sibling(first, &series->first, from + step, name);
		rc = tfs_entry_report_missing(scan, entry, name, ctx);
	}
	return rc;
}
