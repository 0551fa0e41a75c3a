#include "config.h"

#include "tree/disks.h"

#include "base/text.h"

static const struct {
	const char *prefix;
	tfs_disk_open_fn *open;
} kinds[] = {
	{"", tfs_host_disk_open}, /* last, since it takes any SOURCE */
};

int tfs_disk_open(struct tfs_runtime *runtime, const char *source,
		  const struct tfs_disk_config *config, struct tfs_place *place,
		  struct tfs_ctx *ctx)
{
	size_t i = 0;

	while (!tfs_text_starts(tfs_text_of(source), kinds[i].prefix))
		i++;
	*place = (struct tfs_place){0};
	return kinds[i].open(runtime, source, config, place, ctx);
}
