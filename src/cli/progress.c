/* Long loops check their context for cancellation all the time, so that check also draws. */
#include "config.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/cli.h"

#define REDRAW_NS (200 * TFS_NS_PER_MS)
#define NAME_BYTES 30 /* so that the line fits 80 columns */
#define ERASE_LINE "\r\033[K"

static struct {
	pthread_mutex_t lock;
	bool on_terminal;
	const struct tfs_runtime *runtime; /* NULL while there is nothing to show */
	struct tfs_buf label;
	uint64_t read_before, total_bytes;
	uint64_t next_draw_ns;
	bool drawn;
} progress = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void draw(void)
{
	const struct tfs_runtime *runtime = progress.runtime;
	uint64_t done = runtime->source_bytes_read - progress.read_before;
	uint64_t verified = runtime->verified_bytes, verifying = runtime->verifying_bytes;
	uint64_t now_ns = tfs_now_ns(), paused_until_ns = runtime->paused_until_ns;

	fprintf(stderr, ERASE_LINE "%s: %s", tfs_buf_text(&progress.label),
		tfs_size_text(done).text);
	if (paused_until_ns > now_ns)
		fprintf(stderr, ", rate-limited for %" PRIu64 " s",
			tfs_div_up(paused_until_ns - now_ns, TFS_NS_PER_SECOND));
	else if (done && done <= progress.total_bytes)
		fprintf(stderr, " (%.0f%%)", 100 * (double)done / (double)progress.total_bytes);
	else if (verified < verifying)
		fprintf(stderr, ", verifying (%.0f%%)", 100 * (double)verified / (double)verifying);
	progress.drawn = true;
	progress.next_draw_ns = now_ns + REDRAW_NS;
}

static bool tick(void *unused)
{
	(void)unused;
	if (progress.on_terminal && pthread_mutex_trylock(&progress.lock) == 0) {
		if (progress.runtime && tfs_now_ns() >= progress.next_draw_ns)
			draw();
		pthread_mutex_unlock(&progress.lock);
	}
	return was_signalled();
}

void watch_progress(struct tfs_ctx *ctx)
{
	progress.on_terminal = isatty(STDERR_FILENO);
	ctx->cancelled = tick;
}

void show_progress(const char *verb, const char *name, const struct tfs_runtime *runtime,
		   uint64_t total_bytes)
{
	size_t len = strlen(name), skipped = len > NAME_BYTES ? len - NAME_BYTES : 0;

	pthread_mutex_lock(&progress.lock);
	tfs_buf_truncate(&progress.label, 0);
	tfs_buf_printf(&progress.label, "%s%s%s", verb, len ? " " : "", skipped ? "..." : "");
	tfs_buf_printable(&progress.label, tfs_text_of(name + skipped));
	progress.runtime = runtime;
	progress.read_before = runtime ? runtime->source_bytes_read : 0;
	progress.total_bytes = total_bytes;
	progress.next_draw_ns = tfs_now_ns() + REDRAW_NS;
	pthread_mutex_unlock(&progress.lock);
}

void erase_progress(void)
{
	pthread_mutex_lock(&progress.lock);
	if (progress.drawn)
		fputs(ERASE_LINE, stderr);
	progress.drawn = false;
	pthread_mutex_unlock(&progress.lock);
}

void end_progress(void)
{
	show_progress("", "", NULL, 0);
	erase_progress();
}
