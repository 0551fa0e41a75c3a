#include "config.h"

#include "zip/zip.h"

#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

#include "../support/support.h"
#include "base/bytes.h"
#include "base/limits.h"

/* Places in a central directory entry. */
enum {
	FLAGS = 8,
	METHOD = 10,
	CRC = 16,
	PACKED = 20,
	SIZE = 24,
	NAME_LEN = 28,
	START = 42
};

/* An archive in the making. In the file, `hole` zeros follow the first `hole_at` bytes. */
struct writer {
	struct tfs_buf body, directory;
	uint64_t hole_at, hole;
	bool zip64;
};

static struct tfs_runtime *runtime;
static struct tfs_ctx ctx;
static struct writer writer;
static struct tfs_source *archive;
static struct tfs_store *zip;

static void add_header(const char *name, unsigned method, uint64_t crc, uint64_t packed,
		       uint64_t size)
{
	uint64_t numbers[] = {size, packed, writer.body.len + writer.hole};
	size_t places[] = {SIZE, PACKED, START};
	char local[30] = "PK\3\4", entry[46] = "PK\1\2";
	struct tfs_buf extra = {0};

	for (size_t i = 0; i < TFS_COUNT(numbers); i++) {
		tfs_store_le(entry + places[i], tfs_min(numbers[i], UINT32_MAX), 4);
		if (numbers[i] >= UINT32_MAX)
			tfs_buf_le(&extra, numbers[i], 8);
	}
	tfs_store_le(local + 26, strlen(name), 2);
	tfs_buf_add(&writer.body, local, sizeof(local));
	tfs_buf_puts(&writer.body, name);
	tfs_store_le(entry + METHOD, method, 2);
	tfs_store_le(entry + CRC, crc, 4);
	tfs_store_le(entry + NAME_LEN, strlen(name), 2);
	tfs_store_le(entry + NAME_LEN + 2, 8 + extra.len, 2);
	tfs_buf_add(&writer.directory, entry, sizeof(entry));
	tfs_buf_puts(&writer.directory, name);
	tfs_buf_add(&writer.directory, "FB\0\0\1\0", 6);
	tfs_buf_le(&writer.directory, extra.len, 2);
	tfs_buf_add(&writer.directory, extra.data, extra.len);
	tfs_buf_free(&extra);
}

static void add(const char *name, const char *text)
{
	size_t len = strlen(text);

	add_header(name, 0, crc32_z(0, (const Bytef *)text, len), len, len);
	tfs_buf_puts(&writer.body, text);
}

/* Raw deflate is zlib's format without its first 2 bytes and its last 4. */
static void add_deflated(const char *name, const uint8_t *bytes, size_t len)
{
	uLongf packed = compressBound(len);
	Bytef *room = malloc(packed);

	ck_assert_int_eq(compress(room, &packed, bytes, len), Z_OK);
	add_header(name, 8, crc32_z(0, bytes, len), packed - 6, len);
	tfs_buf_add(&writer.body, room + 2, packed - 6);
	free(room);
}

static void finish(void)
{
	uint64_t start = writer.body.len + writer.hole, len = writer.directory.len;
	char end64[56] = "PK\6\6", locator[20] = "PK\6\7", end[22] = "PK\5\6";

	tfs_buf_add(&writer.body, writer.directory.data, len);
	if (writer.zip64) {
		tfs_store_le(end64 + 40, len, 8);
		tfs_store_le(end64 + 48, start, 8);
		tfs_store_le(locator + 8, start + len, 8);
		tfs_buf_add(&writer.body, end64, sizeof(end64));
		tfs_buf_add(&writer.body, locator, sizeof(locator));
	}
	tfs_store_le(end + 12, len, 4);
	tfs_store_le(end + 16, tfs_min(start, UINT32_MAX), 4);
	tfs_buf_add(&writer.body, end, sizeof(end));
}

static int archive_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
			struct tfs_ctx *unused)
{
	(void)source;
	(void)unused;
	for (uint64_t at = offset; at < offset + len; at++) {
		char *byte = (char *)buf + (at - offset);

		if (at < writer.hole_at)
			*byte = writer.body.data[at];
		else if (at < writer.hole_at + writer.hole)
			*byte = 0;
		else
			*byte = writer.body.data[at - writer.hole];
	}
	return 0;
}

static int open_zip(void)
{
	static const struct tfs_source_ops ops = {.read = archive_read};

	tfs_store_put(zip);
	tfs_source_put(archive);
	archive = tfs_source_alloc(sizeof(*archive), &ops, NULL, writer.body.len + writer.hole);
	return tfs_zip_open(runtime, archive, &zip, &ctx);
}

static void finish_and_open(void)
{
	finish();
	assert_ok(open_zip(), &ctx);
}

static void set_up(void)
{
	runtime = test_runtime(TFS_MIB);
}

static void tear_down(void)
{
	tfs_store_put(zip);
	tfs_source_put(archive);
	tfs_runtime_free(runtime);
	tfs_buf_free(&writer.body);
	tfs_buf_free(&writer.directory);
	writer = (struct writer){0};
	zip = NULL;
	archive = NULL;
}

static void assert_content(const char *name, const char *text)
{
	struct tfs_buf content = {0};
	struct tfs_source *member;

	assert_ok(tfs_store_open(zip, name, &member, NULL, &ctx), &ctx);
	assert_ok(tfs_source_revalidate(member, &ctx), &ctx);
	assert_ok(tfs_source_load_all(member, &content, &ctx), &ctx);
	ck_assert_str_eq(tfs_buf_text(&content), text);
	tfs_buf_free(&content);
	tfs_source_put(member);
}

static int note_name(void *names, const char *name, bool is_directory, struct tfs_ctx *unused)
{
	(void)unused;
	tfs_buf_printf(names, "%s%s ", name, is_directory ? "/" : "");
	return 0;
}

/* NULL stands for all files. */
static void assert_names(const char *directory, const char *expected)
{
	struct tfs_buf names = {0};

	assert_ok(directory ? tfs_store_list(zip, directory, note_name, &names, &ctx)
			    : tfs_zip_for_each(zip, note_name, &names, &ctx),
		  &ctx);
	ck_assert_str_eq(tfs_buf_text(&names), expected);
	tfs_buf_free(&names);
}

static bool exists(const char *name)
{
	uint64_t stamp;

	assert_ok(tfs_store_stamp(zip, name, &stamp, &ctx), &ctx);
	return stamp != TFS_ABSENT;
}

static int check(void)
{
	struct tfs_source *checker = tfs_zip_checker_new(zip, false);
	int rc = tfs_source_verify(checker, &ctx);

	tfs_source_put(checker);
	return rc;
}

START_TEST(good_tree)
{
	struct tfs_source *member;

	add("b", "old");
	add("a.x", "1");
	add("a/c/d", "2");
	add("e/", "");
	add("a/b", "");
	add("b", "new");
	finish_and_open();
	assert_names(NULL, "a.x a/c/d a/b b ");
	assert_names("", "a/ a.x b e/ ");
	assert_names("a", "b c/ ");
	assert_names("e", "");
	assert_content("b", "new");
	assert_content("a/b", "");
	ck_assert(exists("") && exists("a") && exists("a/c") && exists("a.x") && exists("e"));
	ck_assert(!exists("a.") && !exists("a/d") && !exists("z"));
	assert_fails(tfs_store_open(zip, "a", &member, NULL, &ctx), &ctx, ENOENT, "no member a");
	assert_fails(tfs_store_list(zip, "b", note_name, NULL, &ctx), &ctx, ENOENT, "no member b");
	assert_ok(check(), &ctx);
}
END_TEST

START_TEST(good_empty_with_a_comment)
{
	finish();
	tfs_buf_repeat(&writer.body, 'c', UINT16_MAX);
	assert_ok(open_zip(), &ctx);
	assert_names("", "");
}
END_TEST

START_TEST(good_many_members)
{
	char name[32];

	writer.zip64 = true;
	for (int i = 0; i < 100000; i++) {
		snprintf(name, sizeof(name), "%d/%d", i % 3, i);
		add(name, name);
	}
	finish_and_open();
	assert_names("", "0/ 1/ 2/ ");
	for (int i = 0; i < 100000; i += 997) {
		snprintf(name, sizeof(name), "%d/%d", i % 3, i);
		assert_content(name, name);
	}
}
END_TEST

START_TEST(good_over_4_gib)
{
	struct tfs_zip_member member;
	char last = 1;

	writer.zip64 = true;
	add_header("vast", 0, 0, 5 * TFS_GIB, 5 * TFS_GIB);
	writer.hole_at = writer.body.len;
	writer.hole = 5 * TFS_GIB;
	add("after", "text");
	finish_and_open();
	assert_content("after", "text");
	assert_ok(tfs_zip_open_member(zip, "vast", &member, &ctx), &ctx);
	ck_assert(member.stored && member.offset == 34 && member.source->size == 5 * TFS_GIB);
	ck_assert(!tfs_zip_is_deflated(member.source));
	assert_ok(tfs_source_read(member.source, &last, 1, 5 * TFS_GIB - 1, &ctx), &ctx);
	ck_assert_int_eq(last, 0);
	tfs_source_put(member.source);
	assert_ok(check(), &ctx);
}
END_TEST

/* With its CRC right, switched off, and wrong. */
START_TEST(deflated_member)
{
	static uint8_t bytes[1500000];
	struct tfs_source *member;

	uint8_t last;

	test_fill_random(bytes, sizeof(bytes), 0);
	add_deflated("a", bytes, sizeof(bytes));
	if (_i)
		tfs_store_le(writer.directory.data + CRC, (uint64_t)_i - 1, 4);
	finish_and_open();
	assert_ok(tfs_store_open(zip, "a", &member, NULL, &ctx), &ctx);
	ck_assert(tfs_zip_is_deflated(member));
	tfs_source_prefetch(member, 0, TFS_MIB);
	if (_i == 2) {
		assert_fails(tfs_source_read(member, &last, 1, sizeof(bytes) - 1, &ctx), &ctx,
			     TFS_ECORRUPT, "member a: ");
		assert_fails(check(), &ctx, TFS_ECORRUPT, "member a: ");
	} else {
		assert_ok(tfs_source_read(member, &last, 1, sizeof(bytes) - 1, &ctx), &ctx);
		ck_assert_uint_eq(last, bytes[sizeof(bytes) - 1]);
		assert_ok(check(), &ctx);
	}
	tfs_source_put(member);
}
END_TEST

static const struct {
	size_t at, width;
	uint64_t value;
	int code;
	const char *words;
} edits[] = {
	{FLAGS, 2, 1, TFS_EUNSUPPORTED, "member a: unsupported zip encryption"},
	{METHOD, 2, 93, TFS_EUNSUPPORTED, "member a: unsupported zip method zstd"},
	{METHOD, 2, 777, TFS_EUNSUPPORTED, "unsupported zip method 777"},
	{CRC, 4, 1, TFS_ECORRUPT, "member a: its checksum does not match"},
	{SIZE, 4, 3, TFS_ECORRUPT, "cannot have the size"},
	{PACKED, 8, UINT64_C(0x500000005), TFS_ECORRUPT, "overlaps"},
	{START, 4, 35, TFS_ECORRUPT, "overlaps"},
	{START, 4, 1, TFS_ECORRUPT, "not where the directory says"},
	{0, 1, 'Q', TFS_ECORRUPT, "directory is damaged"},
	{NAME_LEN, 2, 999, TFS_ECORRUPT, "directory is damaged"},
	{NAME_LEN, 2, 20, TFS_ECORRUPT, "directory is damaged"},
	{SIZE, 4, UINT32_MAX, TFS_ECORRUPT, "directory is damaged"},
};

START_TEST(bad_entries)
{
	int rc;

	add("a", "text");
	add("b", "text");
	tfs_store_le(writer.directory.data + edits[_i].at, edits[_i].value, edits[_i].width);
	finish();
	rc = open_zip();
	assert_fails(rc ? rc : check(), &ctx, edits[_i].code, edits[_i].words);
}
END_TEST

START_TEST(bad_cut_anywhere)
{
	writer.zip64 = true;
	add_header("inner.zip", 0, 0, 22, 22);
	tfs_buf_puts(&writer.body, "PK\5\6");
	tfs_buf_repeat(&writer.body, 0, 18);
	finish_and_open();
	while (writer.body.len) {
		tfs_buf_truncate(&writer.body, writer.body.len - 1);
		assert_fails(open_zip(), &ctx, TFS_ETRUNCATED, "no central directory");
	}
}
END_TEST

START_TEST(bad_vast_directory)
{
	char end[22] = "PK\5\6";

	writer.hole = TFS_GIB;
	tfs_store_le(end + 12, TFS_GIB, 4);
	tfs_buf_add(&writer.body, end, sizeof(end));
	assert_fails(open_zip(), &ctx, TFS_ELIMIT, "over the limit of 256");
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, set_up, tear_down);
	tcase_add_test(tests, good_tree);
	tcase_add_test(tests, good_empty_with_a_comment);
	tcase_add_test(tests, good_many_members);
	tcase_add_test(tests, good_over_4_gib);
	tcase_add_loop_test(tests, deflated_member, 0, 3);
	tcase_add_loop_test(tests, bad_entries, 0, TFS_COUNT(edits));
	tcase_add_test(tests, bad_cut_anywhere);
	tcase_add_test(tests, bad_vast_directory);
}
