/*
 * A line of /proc/self/cgroup is "ID:CONTROLLERS:PATH". Version 2 names no controllers, and has
 * "QUOTA PERIOD" in cpu.max. Version 1 has a hierarchy for "cpu", and a file for each number.
 */
#include "config.h"

#include "base/cpus.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/math.h"
#include "base/text.h"

/* False for a file that is missing, and for "max" and "-1", which mean no quota. */
static bool read_number(const char *group, const char *name, unsigned position, uint64_t *number)
{
	char path[PATH_MAX], word[32];
	FILE *file = snprintf(path, sizeof(path), "%s/%s", group, name) < PATH_MAX
			     ? fopen(path, "re")
			     : NULL;
	bool found = file != NULL;

	for (unsigned i = 0; found && i <= position; i++)
		found = fscanf(file, "%31s", word) == 1;
	if (file)
		fclose(file);
	return found && tfs_text_to_u64(tfs_text_of(word), number) && *number;
}

static uint64_t quota_of(const char *group)
{
	uint64_t quota, period;

	if ((read_number(group, "cpu.max", 0, &quota) &&
	     read_number(group, "cpu.max", 1, &period)) ||
	    (read_number(group, "cpu.cfs_quota_us", 0, &quota) &&
	     read_number(group, "cpu.cfs_period_us", 0, &period)))
		return tfs_div_up(quota, period);
	return UINT_MAX;
}

/* A container may see its own group as the root, and then only the last step finds anything. */
static uint64_t tightest_quota(const char *root, const char *hierarchy, const char *path)
{
	char group[PATH_MAX], *slash;
	uint64_t cpus = UINT_MAX;

	if (snprintf(group, sizeof(group), "%s%s%s/", root, hierarchy, path) >= PATH_MAX)
		return cpus;
	while ((slash = strrchr(group + strlen(root) + strlen(hierarchy), '/'))) {
		*slash = '\0';
		cpus = tfs_min(cpus, quota_of(group));
	}
	return cpus;
}

static bool names_cpu(char *controllers)
{
	for (const char *name; (name = strsep(&controllers, ","));)
		if (strcmp(name, "cpu") == 0)
			return true;
	return false;
}

unsigned tfs_cgroup_cpus(const char *list, const char *root)
{
	FILE *file = fopen(list, "re");
	uint64_t cpus = UINT_MAX;
	char line[PATH_MAX];

	while (file && fgets(line, sizeof(line), file)) {
		char *path = line, *controllers;

		line[strcspn(line, "\n")] = '\0';
		strsep(&path, ":");
		controllers = strsep(&path, ":");
		if (path && !controllers[0])
			cpus = tfs_min(cpus, tightest_quota(root, "", path));
		else if (path && names_cpu(controllers))
			cpus = tfs_min(cpus, tightest_quota(root, "/cpu", path));
	}
	if (file)
		fclose(file);
	return (unsigned)cpus;
}

unsigned tfs_usable_cpus(void)
{
	cpu_set_t mask;
	long count = sched_getaffinity(0, sizeof(mask), &mask) == 0 ? CPU_COUNT(&mask)
								    : sysconf(_SC_NPROCESSORS_ONLN);

	return (unsigned)tfs_min(count > 0 ? (uint64_t)count : 1,
				 tfs_cgroup_cpus("/proc/self/cgroup", "/sys/fs/cgroup"));
}
