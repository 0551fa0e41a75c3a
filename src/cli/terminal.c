#include "config.h"

#include "cli/terminal.h"

#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define USUAL_COLUMNS 80
#define FOREGROUND 38
#define BACKGROUND 48

static bool variable_is(const char *name, const char *value)
{
	const char *set = getenv(name);

	return strcmp(set ? set : "", value) == 0;
}

unsigned terminal_width(void)
{
	struct winsize size;

	if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0)
		return 0;
	return size.ws_col ? size.ws_col : USUAL_COLUMNS;
}

bool terminal_has_colour(void)
{
	return terminal_width() && variable_is("NO_COLOR", "") && !variable_is("TERM", "dumb");
}

/* A bar takes from each bin the share that lies under it. */
static double bar_height(const struct tfs_histogram *histogram, size_t bar, size_t count)
{
	double height = 0;

	for (size_t i = bar * histogram->bins; i < (bar + 1) * histogram->bins; i++) {
		uint64_t in_bin = histogram->counts[i / count];

		height += (double)in_bin;
	}
	return height;
}

void add_bars(struct tfs_buf *out, const struct tfs_histogram *histogram, size_t count)
{
	static const char *const bars[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
	double tallest = 1;

	for (size_t i = 0; i < count; i++)
		tallest = fmax(tallest, bar_height(histogram, i, count));
	for (size_t i = 0; i < count; i++)
		tfs_buf_puts(out,
			     bars[(size_t)ceil(bar_height(histogram, i, count) / tallest * 8)]);
}

/* The nearest level of xterm's cube of 6 x 6 x 6 colours: 0, 95, 135, 175, 215 and 255. */
static int cube_level(int part)
{
	return part < 48 ? 0 : part < 115 ? 1 : (part - 35) / 40;
}

static void set_colour(struct tfs_buf *out, int layer, const struct tfs_picture *picture,
		       const uint8_t *row, size_t x)
{
	struct tfs_colour colour = tfs_palette_colour(row[x]);

	if (picture->layout.channels)
		memcpy(&colour, row + x * sizeof(colour), sizeof(colour));
	if (variable_is("COLORTERM", "truecolor") || variable_is("COLORTERM", "24bit"))
		tfs_buf_printf(out, "\033[%d;2;%d;%d;%dm", layer, colour.red, colour.green,
			       colour.blue);
	else
		tfs_buf_printf(out, "\033[%d;5;%dm", layer,
			       16 + 36 * cube_level(colour.red) + 6 * cube_level(colour.green) +
				       cube_level(colour.blue));
}

void add_picture(struct tfs_buf *out, const struct tfs_picture *picture)
{
	uint8_t rows[2][TFS_PICTURE_SIDE * sizeof(struct tfs_colour)];

	for (unsigned y = 0; y < picture->layout.height; y += 2) {
		bool has_lower = y + 1 < picture->layout.height;

		tfs_picture_row(picture, y, rows[0]);
		tfs_picture_row(picture, y + has_lower, rows[1]);
		for (size_t x = 0; x < picture->layout.width; x++) {
			set_colour(out, FOREGROUND, picture, rows[0], x);
			if (has_lower)
				set_colour(out, BACKGROUND, picture, rows[1], x);
			tfs_buf_puts(out, "▀");
		}
		tfs_buf_puts(out, "\033[0m\n");
	}
}
