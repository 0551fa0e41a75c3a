/* Files that are byte ranges of one model file. Only the parts before a gap can be placed. */
#include "config.h"

#include <stdlib.h>

#include "format/catalog/scan.h"
#include "format/identify.h"

static bool concerns_focus(const struct tfs_scan *scan, const struct tfs_series *series)
{
	for (size_t i = 0; scan->request->focus && i < series->count; i++)
		if (strcmp(series->files[i].item->name, scan->request->focus) == 0)
			return true;
	return !scan->request->focus;
}

/* Fills in the member's paths, and returns a key for its verdict. */
static uint64_t join_from(const struct tfs_series *series, uint64_t number,
			  struct tfs_member *member)
{
	uint64_t key = series->count;

	for (size_t i = 0; i < series->count && series->files[i].number == number + i; i++) {
		const struct tfs_item *item = series->files[i].item;

		member->paths[member->path_count++] = item->name;
		key = tfs_hash(item->name, strlen(item->name), key ^ tfs_stamp_of(&item->status));
	}
	return key;
}

static int add_entry(struct tfs_scan *scan, const struct tfs_series *series,
		     const struct tfs_member *member, const struct tfs_format *format,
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
	if (member->path_count)
		rc = tfs_entry_add_member(scan, entry, member, ctx);
	if (!rc && first->total)
		return tfs_series_remark_gaps(scan, entry, series, 1, first->total, ctx);
	if (!rc && first->number == 1) {
		tfs_error_set(ctx, ENOENT, "the numbering starts at 1; a part 0 may be missing");
		ctx->error.cure = NULL;
		rc = tfs_entry_remark(scan, entry, series->files[0].item->name, ctx);
	}
	/* With no total, the numbers may count from 0 or from 1. */
	return rc ? rc
		  : tfs_series_remark_gaps(scan, entry, series, first->number == 1,
					   series->files[series->count - 1].number, ctx);
}

static int group(struct tfs_scan *scan, const struct tfs_series *series, struct tfs_ctx *ctx)
{
	struct tfs_member member = {.name = series->first.whole};
	const struct tfs_format *format;
	struct tfs_verdict verdict = {0};
	uint64_t key;
	int rc = 0;

	if (!concerns_focus(scan, series))
		return 0;
	member.paths = calloc(series->count, sizeof(char *));
	if (!member.paths)
		return tfs_no_memory(ctx);
	key = join_from(series, series->first.total ? 1 : series->first.number, &member);
	if (member.path_count)
		rc = tfs_judge_joined(scan, &member, key, &verdict, ctx);
	format = verdict.format;
	tfs_verdict_keep(scan->listing, &verdict);
	if (!format)
		format = tfs_format_promised(tfs_text_of(member.name));
	/* run.1.bin and run.2.bin are as likely to be two checkpoints, so the format must agree. */
	if (!rc && format && (series->first.total || format->numbered_parts))
		rc = add_entry(scan, series, &member, format, ctx);
	free(member.paths);
	return rc;
}

int tfs_group_parts(struct tfs_scan *scan, struct tfs_ctx *ctx)
{
	int rc = tfs_for_each_series(scan, TFS_PART, group, ctx);

	return rc ? rc : tfs_for_each_series(scan, TFS_COUNTED_PART, group, ctx);
}
