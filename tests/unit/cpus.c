#include "config.h"

#include "base/cpus.h"

#include <limits.h>
#include <sched.h>
#include <unistd.h>

#include "../support/support.h"

static const struct {
	const char *list;
	unsigned cpus;
} cases[] = {
	{"0::/\n", UINT_MAX},
	{"0::/a\n", 3},
	{"0::/a/free\n", 3},
	{"0::/a/tight/unseen\n", 1},
	{"3:cpuset:/a\n2:cpuacct:/a\n", UINT_MAX},
	{"4:memory:/a\n2:cpu,cpuacct:/free\n0::/\n", 6},
	{"1:cpu:/docker/unseen\n", 6},
	{"nonsense\n", UINT_MAX},
};

static void put(const char *path, const char *text)
{
	test_write(path, text, strlen(text));
}

START_TEST(good_the_tightest_quota_counts)
{
	ck_assert_int_eq(chdir(test_directory()), 0);
	put("a/cpu.max", "250000 100000\n");
	put("a/free/cpu.max", "max 100000\n");
	put("a/tight/cpu.max", "1000 100000\n");
	put("cpu/cpu.cfs_quota_us", "300000\n");
	put("cpu/cpu.cfs_period_us", "50000\n");
	put("cpu/free/cpu.cfs_quota_us", "-1\n");
	put("cpu/free/cpu.cfs_period_us", "100000\n");
	put("list", cases[_i].list);
	ck_assert_uint_eq(tfs_cgroup_cpus("list", "."), cases[_i].cpus);
}
END_TEST

START_TEST(good_the_affinity_mask_counts)
{
	cpu_set_t mask;

	CPU_ZERO(&mask);
	CPU_SET((size_t)sched_getcpu(), &mask);
	ck_assert_int_eq(sched_setaffinity(0, sizeof(mask), &mask), 0);
	ck_assert_uint_eq(tfs_usable_cpus(), 1);
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_loop_test(tests, good_the_tightest_quota_counts, 0, TFS_COUNT(cases));
	tcase_add_test(tests, good_the_affinity_mask_counts);
}
