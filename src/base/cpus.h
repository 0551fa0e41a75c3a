/* How many threads can run at once. */
#ifndef TFS_BASE_CPUS_H
#define TFS_BASE_CPUS_H

/* The processors that the affinity mask and the cgroups' quotas leave to us; at least 1. */
unsigned tfs_usable_cpus(void);

/*
 * The tightest quota on the cgroups that `list` names and on their ancestors, in processors,
 * rounded up; or UINT_MAX. `list` is /proc/self/cgroup and `root` /sys/fs/cgroup, except in tests.
 */
unsigned tfs_cgroup_cpus(const char *list, const char *root);

#endif
