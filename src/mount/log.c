#include "config.h"

#include <stdio.h>
#include <syslog.h>

#include "mount/mount.h"

static bool logs_to_syslog;

void tfs_mount_log(struct tfs_text lines)
{
	for (struct tfs_text line; tfs_take_line(&lines, &line);) {
		if (logs_to_syslog)
			syslog(LOG_WARNING, "%.*s", (int)line.len, line.data);
		else
			fprintf(stderr, "tensorfs: %.*s\n", (int)line.len, line.data);
	}
}

void tfs_mount_log_to_syslog(void)
{
	openlog("tensorfs", LOG_PID, LOG_DAEMON);
	logs_to_syslog = true;
}
