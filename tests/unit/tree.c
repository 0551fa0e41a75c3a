/* The namespace, with no mount, under a clock that the tests set. */
#include "config.h"

#include <stdio.h>
#include <unistd.h>

#include "../support/support.h"
#include "catalog/catalog.h"
#include "tree/tree.h"
#include "view/view.h"

static struct tfs_tree *tree;
static struct tfs_ctx ctx;
static uint64_t now_ns;

static void let_pass(uint64_t ns)
{
	tfs_clock_set(now_ns += ns);
}

static void open_tree(unsigned views)
{
	struct tfs_tree_config config = {
		.runtime = {.cache_bytes = 1 << 20, .threads = 2}, .source = ".", .views = views};

	let_pass(1);
	assert_ok(tfs_tree_new(&config, &tree, &ctx), &ctx);
}

/* 0 if there is no such file. */
static uint64_t inode_of(const char *path)
{
	struct tfs_status status = {.stat.st_ino = TFS_ROOT_INODE};
	char copy[PATH_MAX], *rest = copy;

	snprintf(copy, sizeof(copy), "%s", path);
	for (const char *name; (name = strsep(&rest, "/"));)
		if (tfs_tree_lookup(tree, status.stat.st_ino, name, &status, &ctx))
			return 0;
	return status.stat.st_ino;
}

static void assert_listing(const char *path, const char *expected)
{
	struct tfs_directory *directory;
	struct tfs_buf names = {0};
	struct tfs_dirent entry;

	assert_ok(tfs_directory_open(tree, inode_of(path), &directory, &ctx), &ctx);
	for (uint64_t cursor = 0; tfs_directory_next(directory, &cursor, true, &entry);)
		tfs_buf_printf(&names, "%s ", entry.name);
	ck_assert_str_eq(names.data, expected);
	tfs_buf_free(&names);
	tfs_directory_close(directory);
}

static int first_byte(struct tfs_handle *handle)
{
	char byte;
	int rc = tfs_source_read(tfs_handle_source(handle), &byte, 1, 0, &ctx);

	return rc ? rc : byte;
}

START_TEST(good_a_change_shows_once_the_last_look_is_old)
{
	test_directory();
	test_write("old", "", 0);
	open_tree(TFS_ALL_VIEWS);
	ck_assert(inode_of("old"));
	ck_assert_int_eq(rename("old", "new"), 0);
	let_pass(TFS_NAMES_FRESH_NS - 1);
	ck_assert(inode_of("old") && !inode_of("new"));
	let_pass(1);
	ck_assert(inode_of("new"));
	let_pass(TFS_FRESH_NS - TFS_NAMES_FRESH_NS);
	ck_assert(!inode_of("old") && inode_of("new"));
	tfs_tree_free(tree);
}
END_TEST

START_TEST(good_a_new_open_sees_a_change_at_once)
{
	struct tfs_handle *old, *new;
	uint64_t file, folder;

	test_directory();
	test_write_model("m.safetensors", "a/b", 1);
	open_tree(TFS_ALL_VIEWS);
	file = inode_of("m.safetensors/raw/a/b.bin");
	folder = inode_of("m.safetensors/raw/a");
	assert_ok(tfs_handle_open(tree, file, &old, &ctx), &ctx);
	test_write_model("m.safetensors", "a/b", 2);
	assert_ok(tfs_handle_open_path(tree, "m.safetensors/raw/a/b.bin", &new, &ctx), &ctx);
	ck_assert_int_eq(first_byte(new), 2);
	ck_assert_int_eq(first_byte(old), -ESTALE);
	ck_assert_uint_ne(inode_of("m.safetensors/raw/a/b.bin"), file);
	ck_assert_uint_eq(inode_of("m.safetensors/raw/a"), folder);
	tfs_handle_close(old);
	tfs_handle_close(new);
	tfs_tree_free(tree);
}
END_TEST

START_TEST(good_views_are_listed_in_order_and_can_be_left_out)
{
	test_directory();
	test_write_model("m.safetensors", "w", 1);
	test_write("empty.gguf", "", 0);
	open_tree(1U << tfs_view_find(tfs_text_of("raw")) |
		  1U << tfs_view_find(tfs_text_of("export")));
	assert_listing("m.safetensors", ". .. model.json tensors.tsv raw export ");
	assert_listing("m.safetensors/raw", ". .. w.bin ");
	assert_listing("empty.gguf", ". .. model.json tensors.tsv raw errors.txt ");
	ck_assert(!inode_of("m.safetensors/meta") && !inode_of("m.safetensors/raw/w.json"));
	tfs_tree_free(tree);
}
END_TEST

START_TEST(bad_numbers_that_were_never_given_are_stale)
{
	struct tfs_status status;
	uint64_t file;

	test_directory();
	test_write_model("m.safetensors", "w", 1);
	open_tree(1U << tfs_view_find(tfs_text_of("raw")));
	file = inode_of("m.safetensors/raw/w.bin");
	for (unsigned bit = 0; bit < 64; bit++) {
		uint64_t number = file ^ UINT64_C(1) << bit;
		int rc = tfs_tree_stat(tree, number, &status, &ctx);

		ck_assert_msg(rc == -ESTALE, "bit %u gives %d", bit, rc);
	}
	tfs_tree_free(tree);
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_test(tests, good_a_change_shows_once_the_last_look_is_old);
	tcase_add_test(tests, good_a_new_open_sees_a_change_at_once);
	tcase_add_test(tests, good_views_are_listed_in_order_and_can_be_left_out);
	tcase_add_test(tests, bad_numbers_that_were_never_given_are_stale);
}
