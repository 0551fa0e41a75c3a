/* How two models differ: in each tensor, in groups of them, as a whole, and in their metadata. */
#ifndef TFS_COMPARE_COMPARE_H
#define TFS_COMPARE_COMPARE_H

#include "compare/difference.h"
#include "compare/pairing.h"

enum tfs_change {
	TFS_SAME,
	TFS_REMOVED,
	TFS_ADDED,
	TFS_SHAPE_CHANGED,
	TFS_DTYPE_CHANGED,
	TFS_VALUES_CHANGED,
	TFS_SCALES_CHANGED, /* those that PyTorch keeps beside a quantised tensor's codes */
};

struct tfs_finding {
	const struct tfs_tensor *a, *b; /* one may be NULL */
	enum tfs_change change;
	struct tfs_difference difference;
	size_t position; /* before any sorting */
	size_t group;	 /* set by tfs_group_findings() */
};

/* Totals over some findings. */
struct tfs_tally {
	size_t count, different;
	size_t measured;   /* those whose relative error is known */
	double sum, worst; /* of those errors */
	/* Their floats as one long tensor. Integers are counters and indices, and would swamp it.
	 */
	struct tfs_difference floats;
};

struct tfs_metadata_change {
	struct tfs_text key;	   /* a member of an object is KEY.MEMBER */
	struct tfs_json values[2]; /* one may be absent */
};

struct tfs_comparison {
	/* Set these, and leave the rest as zeros. They are borrowed. */
	struct tfs_model *models[2];
	const char *pattern;	    /* a glob that either name of a pair must match, or NULL */
	const char *const *renames; /* see tfs_pair_tensors() */
	bool by_meaning;	    /* pair names loosely, and ignore dtypes */

	struct tfs_pairing pairing;
	TFS_ARRAY(struct tfs_finding) findings; /* A's tensors in order, then B's unpaired ones */
	struct tfs_tally total;
	TFS_ARRAY(struct tfs_metadata_change) metadata;

	struct tfs_model *unpermuted[2];
	struct tfs_arena arena;
};

/* Free the comparison either way, and before its models. */
int tfs_compare_models(struct tfs_comparison *comparison, struct tfs_ctx *ctx);
void tfs_comparison_free(struct tfs_comparison *comparison);

/* The last step of tfs_compare_models(). */
int tfs_compare_metadata(struct tfs_comparison *comparison, struct tfs_ctx *ctx);

/* Whether any tensor differs or, where there are none, the metadata. */
static inline bool tfs_models_differ(const struct tfs_comparison *comparison)
{
	return comparison->total.count ? comparison->total.different : comparison->metadata.count;
}

static inline const struct tfs_tensor *tfs_finding_tensor(const struct tfs_finding *finding)
{
	return finding->a ? finding->a : finding->b;
}

/* By relative error. A NaN or an infinity on one side is the worst, and no figures come last. */
void tfs_sort_worst_first(struct tfs_comparison *comparison);

void tfs_tally_add(struct tfs_tally *tally, const struct tfs_finding *finding);

enum tfs_grouping {
	TFS_BY_KIND,  /* pairs whose names differ only in numbers: "h.*.mlp.weight" */
	TFS_BY_LAYER, /* pairs whose names agree through the first number: "h.3" */
	TFS_BY_DTYPE, /* pairs with the same two dtypes: "BF16 to Q8_0" */
	TFS_REMOVED_BY_KIND,
	TFS_ADDED_BY_KIND,
};

struct tfs_group {
	struct tfs_text name;
	struct tfs_tally tally;
};

/* All zeros is empty. */
struct tfs_groups {
	TFS_ARRAY(struct tfs_group) list;
	struct tfs_hash_table names;
};

/* Sets `group` in the findings that it concerns. The names live as long as the comparison. */
int tfs_group_findings(struct tfs_comparison *comparison, enum tfs_grouping grouping,
		       struct tfs_groups *groups, struct tfs_ctx *ctx);

/* Layers by name, and the others with the worst first. A finding's `group` then means nothing. */
void tfs_sort_groups(struct tfs_groups *groups, enum tfs_grouping grouping);
void tfs_groups_free(struct tfs_groups *groups);

#endif
