/* Orders findings, and sums them up by layer, kind or dtype. */
#include "config.h"

#include <math.h>
#include <stdlib.h>

#include "compare/compare.h"

void tfs_tally_add(struct tfs_tally *tally, const struct tfs_finding *finding)
{
	const struct tfs_difference *difference = &finding->difference;
	double error = tfs_relative_error(difference);

	tally->count++;
	tally->different += finding->change != TFS_SAME;
	if (finding->change != TFS_SAME && !difference->measured)
		return;
	tally->measured++;
	tally->sum += error;
	tally->worst = fmax(tally->worst, error);
	if (!tfs_dtype_is_integer(finding->a->dtype) || !tfs_dtype_is_integer(finding->b->dtype)) {
		tally->floats.measured = true;
		tfs_difference_add(&tally->floats, difference);
	}
}

static double badness(const struct tfs_difference *difference)
{
	if (!difference->measured)
		return -1;
	return difference->changed_nonfinite ? INFINITY : tfs_relative_error(difference);
}

static int larger_first(double a, double b)
{
	return (a < b) - (a > b);
}

static int worst_finding_first(const void *left, const void *right)
{
	const struct tfs_finding *a = left, *b = right;
	int order = larger_first(badness(&a->difference), badness(&b->difference));

	return order ? order : tfs_compare(a->position, b->position);
}

void tfs_sort_worst_first(struct tfs_comparison *comparison)
{
	if (comparison->findings.count)
		qsort(comparison->findings.items, comparison->findings.count,
		      sizeof(struct tfs_finding), worst_finding_first);
}

/* The length of a number that ends a component of the name, as in "h.3.w" and "block_3/w"; or 0. */
static size_t number_at(struct tfs_text name, size_t at)
{
	bool starts = !at || strchr("./_", name.data[at - 1]);
	size_t digits = starts ? strspn(name.data + at, "0123456789") : 0;

	return strchr("./", name.data[at + digits]) ? digits : 0;
}

static void add_kind(struct tfs_buf *out, struct tfs_text name)
{
	for (size_t at = 0, digits; at < name.len; at += tfs_max(digits, 1)) {
		digits = number_at(name, at);
		tfs_buf_add(out, digits ? "*" : name.data + at, 1);
	}
}

/* A tensor outside the numbered layers goes with its module, as "norm" for "norm.weight". */
static void add_layer(struct tfs_buf *out, struct tfs_text name)
{
	size_t len = name.len, digits = 0;

	for (size_t at = 0; at < name.len && !digits; at++) {
		digits = number_at(name, at);
		if (digits || (at && strchr("./", name.data[at])))
			len = at + digits;
	}
	tfs_buf_add(out, name.data, len);
}

/* False if the grouping does not concern the finding. */
static bool name_group(struct tfs_buf *name, const struct tfs_finding *finding,
		       enum tfs_grouping grouping)
{
	const struct tfs_tensor *a = finding->a, *b = finding->b;

	if (grouping == TFS_REMOVED_BY_KIND ? b != NULL
	    : grouping == TFS_ADDED_BY_KIND ? a != NULL
					    : !a || !b)
		return false;
	if (grouping == TFS_BY_LAYER)
		add_layer(name, a->name);
	else if (grouping != TFS_BY_DTYPE)
		add_kind(name, tfs_finding_tensor(finding)->name);
	else if (strcmp(a->dtype->name, b->dtype->name) != 0)
		tfs_buf_printf(name, "%s to %s", a->dtype->name, b->dtype->name);
	else
		tfs_buf_puts(name, a->dtype->name);
	return true;
}

static struct tfs_group *group_named(struct tfs_groups *groups, struct tfs_text name,
				     struct tfs_arena *arena)
{
	struct tfs_group *group = TFS_FIND(&groups->names, &groups->list, name, name);

	if (group)
		return group;
	name.data = tfs_arena_text(arena, name.data, name.len);
	group = name.data ? TFS_PUSH_KEYED(&groups->names, &groups->list, name) : NULL;
	if (group)
		group->name = name;
	return group;
}

int tfs_group_findings(struct tfs_comparison *comparison, enum tfs_grouping grouping,
		       struct tfs_groups *groups, struct tfs_ctx *ctx)
{
	struct tfs_buf name = {0};
	int rc = 0;

	for (size_t i = 0; !rc && i < comparison->findings.count; i++) {
		struct tfs_finding *finding = &comparison->findings.items[i];
		struct tfs_group *group;

		tfs_buf_truncate(&name, 0);
		if (!name_group(&name, finding, grouping))
			continue;
		group = group_named(groups, tfs_text_in(&name), &comparison->arena);
		rc = group ? tfs_buf_check(&name, ctx) : tfs_no_memory(ctx);
		if (!rc) {
			finding->group = (size_t)(group - groups->list.items);
			tfs_tally_add(&group->tally, finding);
		}
	}
	tfs_buf_free(&name);
	return rc;
}

static int by_name(const void *left, const void *right)
{
	return strverscmp(((const struct tfs_group *)left)->name.data,
			  ((const struct tfs_group *)right)->name.data);
}

static int worst_group_first(const void *left, const void *right)
{
	const struct tfs_tally *a = &((const struct tfs_group *)left)->tally,
			       *b = &((const struct tfs_group *)right)->tally;
	int order = larger_first(badness(&a->floats), badness(&b->floats));

	if (!order)
		order = tfs_compare(b->different, a->different);
	return order ? order : by_name(left, right);
}

void tfs_sort_groups(struct tfs_groups *groups, enum tfs_grouping grouping)
{
	if (groups->list.count)
		qsort(groups->list.items, groups->list.count, sizeof(struct tfs_group),
		      grouping == TFS_BY_LAYER ? by_name : worst_group_first);
}

void tfs_groups_free(struct tfs_groups *groups)
{
	free(groups->list.items);
	tfs_hash_free(&groups->names);
}
