#include "config.h"

#include "catalog/claims.h"

#include <inttypes.h>

#include "catalog/naming.h"

#define CURE "get all parts of one split, under the names that they were given"

/* The place that a file has by its name, or else by its position. */
static struct tfs_shard_claim place_of(const struct tfs_claimant *files, size_t count, size_t index)
{
	struct tfs_numbered name, first;

	if (!tfs_parse_numbered(files[index].name, TFS_SHARD, &name))
		return (struct tfs_shard_claim){.number = index, .count = count};
	if (!tfs_parse_numbered(files[0].name, TFS_SHARD, &first))
		first = name;
	return (struct tfs_shard_claim){.number = name.number - (first.number > 0),
					.count = name.total};
}

static int check_place(struct tfs_shard_claim claim, struct tfs_shard_claim place,
		       struct tfs_ctx *ctx)
{
	if (claim.count == place.count && claim.number == place.number)
		return 0;
	if (claim.count == 1)
		return tfs_corrupt(ctx, "a whole model, among the parts of a split one");
	if (place.count == 1)
		return tfs_corrupt(ctx,
				   "only part %" PRIu64 " of %" PRIu64
				   " of a split model, by its split.no and split.count",
				   claim.number + 1, claim.count);
	return tfs_corrupt(ctx,
			   "part %" PRIu64 " of %" PRIu64
			   " by its split.no and split.count, in the place of part %" PRIu64
			   " of %" PRIu64,
			   claim.number + 1, claim.count, place.number + 1, place.count);
}

static int check_total(const struct tfs_model *model, struct tfs_shard_claim claim,
		       struct tfs_ctx *ctx)
{
	uint64_t found = model->tensors.count + model->skipped_count;

	if (claim.tensors == TFS_UNKNOWN || claim.tensors == found)
		return 0;
	return tfs_corrupt(ctx,
			   "its split.tensors.count is %" PRIu64 ", but the parts hold %" PRIu64
			   " tensors",
			   claim.tensors, found);
}

static void add_fault(struct tfs_model *model, const char *file, struct tfs_ctx *ctx)
{
	tfs_error_set_file(ctx, file);
	ctx->error.cure = CURE;
	tfs_model_fault(model, &ctx->error);
}

void tfs_check_claims(struct tfs_model *model, const struct tfs_claimant *files, size_t count)
{
	struct tfs_ctx ctx = {0};
	bool split = false;

	for (size_t i = 0; i < count; i++)
		split |= files[i].claim.count > 1;
	for (size_t i = 0; split && i < count; i++)
		if (files[i].claim.made &&
		    check_place(files[i].claim, place_of(files, count, i), &ctx))
			add_fault(model, files[i].name, &ctx);
	for (size_t i = 0; split && !model->fault_count && i < count; i++)
		if (files[i].claim.count == count && check_total(model, files[i].claim, &ctx))
			add_fault(model, files[i].name, &ctx);
}
