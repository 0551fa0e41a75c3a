#include "config.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../support/support.h"
#include "disk/output.h"

/* Each test runs with O_TMPFILE, and without. */
#define WAY (_i ? TFS_OUTPUT_NAMED : 0u)

static struct tfs_ctx ctx;

static int open_directory(void)
{
	return open(test_directory(), O_PATH | O_DIRECTORY);
}

static void start(struct tfs_output *output, int directory, unsigned flags, const char *text)
{
	assert_ok(tfs_output_open(output, directory, "file", flags, &ctx), &ctx);
	assert_ok(tfs_write_all(output->fd, text, strlen(text), &ctx), &ctx);
}

static void assert_only_file(int directory, const char *text)
{
	DIR *listing = fdopendir(openat(directory, ".", O_RDONLY));
	int fd = openat(directory, "file", O_RDONLY), names = 0;
	char found[16] = "";

	while (readdir(listing))
		names++;
	closedir(listing);
	ck_assert_int_eq(names, 3);
	ck_assert_int_eq(read(fd, found, sizeof(found) - 1), (ssize_t)strlen(text));
	ck_assert_str_eq(found, text);
	close(fd);
}

START_TEST(good_old_file_stays_until_the_commit)
{
	int directory = open_directory();
	struct tfs_output output;

	test_write("file", "old", 3);
	start(&output, directory, WAY | TFS_OUTPUT_REPLACE, "dropped");
	tfs_output_close(&output);
	assert_only_file(directory, "old");
	start(&output, directory, WAY | TFS_OUTPUT_REPLACE | TFS_OUTPUT_DURABLE, "new");
	assert_ok(tfs_output_commit(&output, &ctx), &ctx);
	tfs_output_close(&output);
	assert_only_file(directory, "new");
}
END_TEST

START_TEST(bad_name_that_was_taken_meanwhile)
{
	int directory = open_directory();
	struct tfs_output output;

	start(&output, directory, WAY, "mine");
	test_write("file", "theirs", 6);
	assert_fails(tfs_output_commit(&output, &ctx), &ctx, EEXIST, "exists");
	tfs_output_close(&output);
	assert_only_file(directory, "theirs");
}
END_TEST

START_TEST(good_next_writer_leaves_nothing_of_a_killed_one)
{
	int directory = open_directory();
	struct tfs_output output;

	if (fork() == 0) {
		start(&output, directory, WAY, "half");
		raise(SIGKILL);
	}
	wait(NULL);
	start(&output, directory, WAY, "whole");
	assert_ok(tfs_output_commit(&output, &ctx), &ctx);
	tfs_output_close(&output);
	assert_only_file(directory, "whole");
}
END_TEST

START_TEST(bad_second_writer_of_a_named_file)
{
	int directory = open_directory();
	struct tfs_output first, second;

	start(&first, directory, TFS_OUTPUT_NAMED, "first");
	assert_fails(tfs_output_open(&second, directory, "file", TFS_OUTPUT_NAMED, &ctx), &ctx,
		     EBUSY, "another process");
	tfs_output_close(&second);
	assert_ok(tfs_output_commit(&first, &ctx), &ctx);
	tfs_output_close(&first);
	assert_only_file(directory, "first");
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_loop_test(tests, good_old_file_stays_until_the_commit, 0, 2);
	tcase_add_loop_test(tests, bad_name_that_was_taken_meanwhile, 0, 2);
	tcase_add_loop_test(tests, good_next_writer_leaves_nothing_of_a_killed_one, 0, 2);
	tcase_add_test(tests, bad_second_writer_of_a_named_file);
}
