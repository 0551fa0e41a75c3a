/* Which files make a model, and what it takes to find that out. */
#include "config.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../support/support.h"
#include "catalog/catalog.h"
#include "catalog/naming.h"

static struct tfs_stalls stalls;
static struct tfs_scan_request request = {.directory = "", .stalls = &stalls};
static struct tfs_ctx ctx;

static void set_up(void)
{
	struct tfs_place place = {0};

	request.runtime = test_runtime(1 << 20);
	request.memo = tfs_memo_new();
	tfs_stalls_init(&stalls);
	assert_ok(tfs_host_disk_open(request.runtime, test_directory(),
				     &(struct tfs_disk_config){0}, &place, &ctx),
		  &ctx);
	request.disk = place.disk;
}

static void tear_down(struct tfs_listing *listing)
{
	tfs_listing_put(listing);
	tfs_pool_drain(request.runtime->pool);
	tfs_memo_free(request.memo);
	tfs_disk_free(request.disk);
	tfs_runtime_free(request.runtime);
}

/* `expected` has each entry's name, and for a model its counts of files and of diagnostics. */
static struct tfs_listing *scan(const char *expected)
{
	struct tfs_listing *listing;
	struct tfs_buf found = {0};

	assert_ok(tfs_listing_scan(&request, &listing, &ctx), &ctx);
	for (size_t i = 0; i < listing->entries.count; i++) {
		const struct tfs_entry *entry = &listing->entries.items[i];

		tfs_buf_printf(&found, entry->kind == TFS_ENTRY_MODEL ? "%s:%zu:%zu " : "%s ",
			       entry->name, entry->file_count, entry->diagnostic_count);
	}
	ck_assert_str_eq(found.data, expected);
	tfs_buf_free(&found);
	return listing;
}

START_TEST(good_numbered_names)
{
	static const struct {
		const char *name;
		enum tfs_numbering numbering;
		const char *whole; /* NULL if the name has no such number */
		uint64_t number;
	} cases[] = {
		{"m-00002-of-00003.gguf", TFS_SHARD, "m.gguf", 2},
		{"m-4-of-3.gguf", TFS_SHARD, NULL, 0},
		{"._m-1-of-3.gguf", TFS_SHARD, NULL, 0},
		{"m.gguf.part2of3", TFS_PART, "m.gguf", 2},
		{"af3.7.bin.zst", TFS_COUNTED_PART, "af3.bin.zst", 7},
		{"m.gguf-split-c", TFS_LETTERED_PART, "m.gguf", 2},
		{"m.gguf.partba", TFS_LETTERED_PART, "m.gguf", 26},
		{"m.gguf.a", TFS_LETTERED_PART, NULL, 0},
		{"...aa", TFS_LETTERED_PART, NULL, 0},
	};

	for (size_t i = 0; i < TFS_COUNT(cases); i++) {
		struct tfs_numbered parsed;
		bool found = tfs_parse_numbered(cases[i].name, cases[i].numbering, &parsed);

		ck_assert_pstr_eq(found ? parsed.whole : NULL, cases[i].whole);
		ck_assert_uint_eq(found ? parsed.number : 0, cases[i].number);
	}
}
END_TEST

START_TEST(good_grouping_and_a_second_scan_that_reads_nothing)
{
	const char *expected = "gap.safetensors:1:2 m.safetensors:2:0 notes unnamed:1:0 ";
	struct tfs_listing *first, *second;
	uint64_t bytes_read;

	set_up();
	test_write_model("m-1-of-2.safetensors", "a", 1);
	test_write_model("m-2-of-2.safetensors", "b", 2);
	test_write_model("gap-2-of-3.safetensors", "a", 1);
	test_write_model("unnamed", "a", 1);
	test_write("notes", "text", 4);
	first = scan(expected);
	bytes_read = request.runtime->source_bytes_read;
	second = scan(expected);
	ck_assert_uint_eq(request.runtime->source_bytes_read, bytes_read);
	request.focus = "m-2-of-2.safetensors";
	tfs_listing_put(scan("m.safetensors:2:0 "));
	tfs_listing_put(first);
	tear_down(second);
}
END_TEST

START_TEST(good_two_paths_share_a_file_and_a_model_sees_its_neighbours)
{
	struct tfs_source *neighbour;
	struct tfs_model *models[2];
	struct tfs_listing *listing;

	set_up();
	test_write_model("a.safetensors", "w", 1);
	test_write("config.json", "{}", 2);
	ck_assert_int_eq(symlink("a.safetensors", "b.safetensors"), 0);
	listing = scan("a.safetensors:1:0 b.safetensors:1:0 config.json ");
	for (size_t i = 0; i < 2; i++)
		assert_ok(tfs_model_load(request.runtime, request.disk, "",
					 &listing->entries.items[i], &models[i], &ctx),
			  &ctx);
	ck_assert_ptr_eq(models[0]->files.items[0].source, models[1]->files.items[0].source);
	assert_ok(tfs_store_open(models[1]->store, "config.json", &neighbour, NULL, &ctx), &ctx);
	ck_assert_uint_eq(neighbour->size, 2);
	tfs_source_put(neighbour);
	tfs_model_free(models[0]);
	tfs_model_free(models[1]);
	tear_down(listing);
}
END_TEST

/* Each file is empty, a model or an index, so that every kind of grouping meets every other. */
static void write_random_folder(unsigned *seed)
{
	static const char *const stems[] = {"model", "a",	  "a.1", "shard-00001-model",
					    "__0_0", "checkpoint"};
	static const char *const middles[] = {"",   "",	    "-00001-of-00002", "-00002-of-00002",
					      ".0", ".fp16"};
	static const char *const extensions[] = {".safetensors", ".safetensors", ".bin",
						 ".distcp",	 ".metadata",	 ".onnx"};
	static const char *const ends[] = {
		"",    "",    "",   ".zst",	".gz",	       ".part1of2",  ".part2of2",
		".aa", ".ab", ".0", ".tensors", ".index.json", ".index.json"};
	char names[2][NAME_MAX] = {"", ""}, index[3 * NAME_MAX];

#define ANY(list) (list)[(unsigned)rand_r(seed) % TFS_COUNT(list)]
	for (unsigned i = 0; i < 40; i++) {
		const char *stem = ANY(stems), *middle = ANY(middles), *extension = ANY(extensions);
		char name[NAME_MAX];

		snprintf(name, sizeof(name), "%s%s%s%s", stem, middle, extension, ANY(ends));
		snprintf(index, sizeof(index), "{\"weight_map\":{\"a\":\"%s\",\"b\":\"%s\"}}",
			 names[0], names[i % 3 > 0]);
		if (strstr(name, ".index.") && i > 1)
			test_write(name, index, strlen(index));
		else if (rand_r(seed) % 4)
			test_write_model(name, "w", 1);
		else
			test_write(name, "", 0);
		memcpy(names[i % 2], name, sizeof(name));
	}
#undef ANY
}

static void assert_found_alone(const struct tfs_listing *all, const char *name)
{
	const struct tfs_entry *expected = tfs_listing_find(all, name), *found;
	struct tfs_scan_request one = request;
	struct tfs_listing *listing;

	one.name = name;
	one.memo = tfs_memo_new();
	assert_ok(tfs_listing_scan(&one, &listing, &ctx), &ctx);
	found = tfs_listing_find(listing, name);
	ck_assert_msg(expected && found ? expected->signature == found->signature &&
						  expected->kind == found->kind
					: expected == found,
		      "%s differs", name);
	tfs_listing_put(listing);
	tfs_memo_free(one.memo);
}

START_TEST(good_a_name_alone_is_what_a_listing_shows)
{
	unsigned seed = (unsigned)_i;
	struct tfs_names files = {0};
	struct tfs_listing *all;

	set_up();
	write_random_folder(&seed);
	request.unpack = _i % 4 == 0;
	assert_ok(tfs_listing_scan(&request, &all, &ctx), &ctx);
	assert_ok(tfs_disk_list(request.disk, "", "", &files, &ctx), &ctx);
	for (size_t i = 0; i < all->entries.count; i++)
		assert_found_alone(all, all->entries.items[i].name);
	for (size_t i = 0; i < files.list.count; i++)
		assert_found_alone(all, files.list.items[i]);
	tfs_names_free(&files);
	tear_down(all);
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_test(tests, good_numbered_names);
	tcase_add_loop_test(tests, good_a_name_alone_is_what_a_listing_shows, 0, 600);
	tcase_add_test(tests, good_grouping_and_a_second_scan_that_reads_nothing);
	tcase_add_test(tests, good_two_paths_share_a_file_and_a_model_sees_its_neighbours);
}
