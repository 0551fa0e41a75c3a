#include "config.h"

#include "format/pickle/memo.h"

#include <stdlib.h>

#define GROUP_INDEXES 64
#define NOT_KEPT UINT64_MAX

struct tfs_py_memo_group {
	uint64_t bits;	 /* one for each index */
	uint64_t before; /* the number of bits in earlier groups */
};

int tfs_py_memo_want(struct tfs_py_memo *memo, uint64_t index, struct tfs_ctx *ctx)
{
	while (memo->wanted.count <= index / GROUP_INDEXES)
		if (!TFS_PUSH(&memo->wanted))
			return tfs_no_memory(ctx);
	memo->wanted.items[index / GROUP_INDEXES].bits |= UINT64_C(1) << index % GROUP_INDEXES;
	return 0;
}

void tfs_py_memo_select(struct tfs_py_memo *memo)
{
	uint64_t count = 0;

	for (size_t i = 0; i < memo->wanted.count; i++) {
		memo->wanted.items[i].before = count;
		count += (uint64_t)__builtin_popcountll(memo->wanted.items[i].bits);
	}
	memo->selective = true;
}

/* Its position in `values`. */
static uint64_t position_of(const struct tfs_py_memo *memo, uint64_t index)
{
	uint64_t bit = UINT64_C(1) << index % GROUP_INDEXES;
	struct tfs_py_memo_group group = {0};

	if (!memo->selective)
		return index;
	if (index / GROUP_INDEXES < memo->wanted.count)
		group = memo->wanted.items[index / GROUP_INDEXES];
	if (!(group.bits & bit))
		return NOT_KEPT;
	return group.before + (uint64_t)__builtin_popcountll(group.bits & (bit - 1));
}

int tfs_py_memo_put(struct tfs_py_memo *memo, uint64_t index, struct tfs_py *value,
		    struct tfs_ctx *ctx)
{
	uint64_t at = position_of(memo, index);

	memo->used += at >= memo->values.count || !memo->values.items[at];
	if (at == NOT_KEPT)
		return 0;
	while (memo->values.count <= at)
		if (!TFS_PUSH(&memo->values))
			return tfs_no_memory(ctx);
	memo->values.items[at] = value;
	value->shared = true;
	return 0;
}

struct tfs_py *tfs_py_memo_get(const struct tfs_py_memo *memo, uint64_t index)
{
	uint64_t at = position_of(memo, index);

	return at < memo->values.count ? memo->values.items[at] : NULL;
}

void tfs_py_memo_free(struct tfs_py_memo *memo)
{
	free(memo->values.items);
	free(memo->wanted.items);
}
