/* Files that are byte ranges of one model file. Only the parts before a gap can be placed. */
#include "config.h"

#include <stdlib.h>

#include "catalog/marks.h"
#include "catalog/scan.h"
#include "format/identify.h"

/* Fills in the file's paths, and returns a key for its result. */
static uint64_t join_from(const struct tfs_series *series, uint64_t number,
			  struct tfs_entry_file *listed)
{
	uint64_t key = series->count;

	for (size_t i = 0; i < series->count && series->files[i].number == number + i; i++) {
		const struct tfs_item *item = series->files[i].item;

		listed->paths[listed->path_count++] = item->name;
		key = tfs_hash(item->name, strlen(item->name), key ^ item->info.stamp);
	}
	return key;
}

/* Parts that were compressed one by one may take a pass to join, so a probe stops before them. */
static size_t parts_to_probe(const struct tfs_series *series, size_t count)
{
	size_t plain = 0;

	while (plain < count && !series->files[plain].item->is_dead_link)
		plain++;
	return tfs_max(plain, 1);
}

static int add_entry(struct tfs_scan *scan, const struct tfs_series *series,
		     const struct tfs_entry_file *listed, const struct tfs_format *format,
		     struct tfs_ctx *ctx)
{
	const struct tfs_numbered *first = &series->first;
	struct tfs_entry *entry;
	int rc = tfs_entry_add(scan, first->whole, TFS_ENTRY_MODEL, &entry, ctx);

	if (rc)
		return rc;
	entry->format = format;
	for (size_t i = 0; i < series->count; i++)
		tfs_entry_claim(scan, entry, series->files[i].item);
	entry->is_joined = true;
	for (size_t i = 0; i < series->count; i++) {
		if (!series->files[i].item->is_unfinished)
			continue;
		tfs_fail_unfinished(ctx);
		return tfs_entry_report(scan, entry, series->files[i].item->name, ctx);
	}
	if (listed->path_count)
		rc = tfs_entry_add_file(scan, entry, listed, ctx);
	if (!rc && first->total)
		return tfs_series_report_gaps(scan, entry, series, 1, first->total, ctx);
	if (!rc && first->number == 1 && !first->lettered) {
		tfs_error_set(ctx, ENOENT, "the numbering starts at 1; a part 0 may be missing");
		ctx->error.cure = NULL;
		rc = tfs_entry_report(scan, entry, series->files[0].item->name, ctx);
	}
	/* With no total, digits may count from 0 or from 1. */
	return rc ? rc
		  : tfs_series_report_gaps(scan, entry, series,
					   first->number == 1 && !first->lettered,
					   series->files[series->count - 1].number, ctx);
}

static uint64_t first_number(const struct tfs_numbered *first)
{
	if (first->total)
		return 1;
	return first->lettered ? 0 : first->number;
}

static int group(struct tfs_scan *scan, const struct tfs_series *series, struct tfs_ctx *ctx)
{
	struct tfs_entry_file listed = {.name = series->first.whole}, start;
	const struct tfs_format *format;
	struct tfs_probe_result result = {0};
	uint64_t key;
	int rc = 0;

	listed.paths = calloc(series->count, sizeof(char *));
	if (!listed.paths)
		return tfs_no_memory(ctx);
	key = join_from(series, first_number(&series->first), &listed);
	start = listed;
	start.path_count = parts_to_probe(series, listed.path_count);
	if (listed.path_count)
		rc = tfs_probe_joined(scan, series->files[0].item, &start, key, &result, ctx);
	format = result.format;
	tfs_probe_result_free(&result);
	if (!format || !format->read || format->shown_beside)
		format = tfs_format_promised(tfs_text_of(listed.name));
	/* run.1.bin and run.2.bin are as likely to be two checkpoints, so the format must agree. */
	if (!rc && format &&
	    (series->first.total || series->first.lettered || format->numbered_parts))
		rc = add_entry(scan, series, &listed, format, ctx);
	free(listed.paths);
	return rc;
}

/* Letters are parts only if the second file is no model of its own, as in run.aa and run.ab. */
static int group_lettered(struct tfs_scan *scan, const struct tfs_series *all, struct tfs_ctx *ctx)
{
	struct tfs_series series = *all;
	struct tfs_item *later;
	bool is_model;
	int rc;

	/* x.gguf.md is no part: such a series starts at "aa", and ends where two in a row are
	 * missing. */
	if (series.first.ambiguous) {
		series.count = !series.first.number;
		while (series.count && series.count < all->count &&
		       series.files[series.count].number - series.files[series.count - 1].number <=
			       2)
			series.count++;
	}
	if (series.count <= !series.first.number)
		return 0;
	later = series.files[!series.first.number].item;
	rc = tfs_probe_item(scan, later, ctx);
	is_model = later->probed.format != NULL;
	tfs_probe_result_free(&later->probed);
	return rc || is_model ? rc : group(scan, &series, ctx);
}

int tfs_group_parts(struct tfs_scan *scan, struct tfs_ctx *ctx)
{
	int rc = tfs_for_each_series(scan, TFS_PART, group, ctx);

	if (!rc)
		rc = tfs_for_each_series(scan, TFS_COUNTED_PART, group, ctx);
	return rc ? rc : tfs_for_each_series(scan, TFS_LETTERED_PART, group_lettered, ctx);
}
