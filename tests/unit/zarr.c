/* What a mount cannot arrange: each way to a checksum, and a writer that strikes mid-read. */
#include "config.h"

#include <stdlib.h>

#include "../support/support.h"
#include "format/zarr/array.h"

static const char metadata[] = "{\"shape\": [8], \"chunks\": [8], \"dtype\": \"|u1\", "
			       "\"order\": \"C\"}";

/* Its one chunk holds its own stamp, and is rewritten just before each of the first opens. */
struct busy_store {
	struct tfs_store store;
	uint64_t stamp;
	unsigned rewrites;
};

static int busy_stamp(struct tfs_store *store, const char *name, uint64_t *stamp,
		      struct tfs_ctx *ctx)
{
	(void)ctx;
	*stamp = strcmp(name, "0") == 0 ? ((struct busy_store *)store)->stamp : 1;
	return 0;
}

static int busy_open(struct tfs_store *store, const char *name, struct tfs_source **source,
		     uint64_t *stamp, struct tfs_ctx *ctx)
{
	struct busy_store *busy = (struct busy_store *)store;

	if (busy->rewrites) {
		busy->rewrites--;
		busy->stamp++;
	}
	*source = test_source(&busy->stamp, sizeof(busy->stamp));
	return busy_stamp(store, name, stamp, ctx);
}

static int read_while_rewritten(unsigned rewrites, uint64_t *content, struct tfs_ctx *ctx)
{
	static const struct tfs_store_ops ops = {.stamp = busy_stamp, .open = busy_open};
	struct busy_store busy = {{&ops, 1, true}, 1, rewrites};
	struct tfs_runtime *runtime = test_runtime(TFS_MIB);
	struct tfs_zarr_layout *layout = NULL;
	struct tfs_source *array;
	int rc;

	assert_ok(tfs_zarr_layout_parse((struct tfs_json){metadata, strlen(metadata)}, 2, &layout,
					ctx),
		  ctx);
	array = tfs_zarr_array_new(runtime, &busy.store, ".zarray", 1, layout);
	rc = tfs_source_read(array, content, sizeof(*content), 0, ctx);
	tfs_source_put(array);
	tfs_runtime_free(runtime);
	return rc;
}

START_TEST(good_chunk_that_changes_is_read_again)
{
	struct tfs_ctx ctx = {0};
	uint64_t content;

	assert_ok(read_while_rewritten(3, &content, &ctx), &ctx);
	ck_assert_uint_eq(content, 4);
}
END_TEST

START_TEST(bad_chunk_that_never_settles)
{
	struct tfs_ctx ctx = {0};
	uint64_t content;

	assert_fails(read_while_rewritten(1000, &content, &ctx), &ctx, ESTALE, "keeps changing");
	ck_assert_str_eq(ctx.error.file, "0");
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_test(tests, good_chunk_that_changes_is_read_again);
	tcase_add_test(tests, bad_chunk_that_never_settles);
}
