/* Suggests names for one that was mistyped. */
#include "config.h"

#include <ctype.h>

#include "cli/cli.h"

#define SUGGESTIONS 5
#define COMPARED_BYTES 128
#define EDIT_COST 8 /* where leaving out the start or the end of a name costs 1 for each byte */

static unsigned distance(struct tfs_text wanted, struct tfs_text name)
{
	size_t len = tfs_min(wanted.len, COMPARED_BYTES);
	unsigned costs[COMPARED_BYTES + 1], best;

	name.len = tfs_min(name.len, COMPARED_BYTES);
	for (unsigned i = 0; i <= len; i++)
		costs[i] = i * EDIT_COST;
	best = costs[len];
	for (size_t at = 0; at < name.len; at++) {
		unsigned diagonal = costs[0]++;

		for (size_t i = 1; i <= len; i++) {
			bool same = tolower((uint8_t)name.data[at]) ==
				    tolower((uint8_t)wanted.data[i - 1]);
			unsigned replaced = diagonal + (same ? 0 : EDIT_COST);

			diagonal = costs[i];
			costs[i] = (unsigned)tfs_min(replaced,
						     tfs_min(costs[i], costs[i - 1]) + EDIT_COST);
		}
		best = (unsigned)tfs_min(best + 1, costs[len]);
	}
	return best;
}

int fail_with_nearest(const struct tfs_model *model, const char *name, struct tfs_ctx *ctx)
{
	struct candidate {
		struct tfs_text name;
		unsigned distance;
	} nearest[SUGGESTIONS + 1];
	struct tfs_buf names = {0};
	size_t count = 0;

	for (size_t i = 0; i < model->tensors.count; i++) {
		struct candidate next = {model->tensors.items[i].name,
					 distance(tfs_text_of(name), model->tensors.items[i].name)};
		size_t at = count;

		for (; at && nearest[at - 1].distance > next.distance; at--)
			nearest[at] = nearest[at - 1];
		nearest[at] = next;
		count += count < SUGGESTIONS;
	}
	for (size_t i = 0; i < count; i++)
		tfs_buf_printf(&names, "%s%.*s", i ? ", " : "; the nearest are ",
			       TFS_QUOTE(nearest[i].name));
	tfs_error_set(ctx, ENOENT, "no tensor is named %.*s%s", TFS_QUOTE(tfs_text_of(name)),
		      tfs_buf_text(&names));
	tfs_buf_free(&names);
	return tfs_cure(ctx, -ENOENT, NULL);
}
