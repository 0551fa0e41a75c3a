#include "config.h"

#include "cli/terminal.h"

#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define USUAL_COLUMNS 80
#define FOREGROUND 38
#define BACKGROUND 48
#define FIRST_OF_CUBE 16
#define FIRST_GREY 232
#define GREYS 24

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

/* The cube is too coarse for a smooth ramp, so magnitudes take xterm's 24 greys. */
static int nearest_of_256(const struct tfs_picture *picture, struct tfs_colour colour)
{
	bool is_mark =
		colour.green == UINT8_MAX || colour.blue == UINT8_MAX; /* no level is so bright */

	if (picture->by_magnitude && !is_mark)
		return FIRST_GREY + (colour.red + 2 * colour.green) * GREYS / (3 * (UINT8_MAX + 1));
	return FIRST_OF_CUBE + 36 * cube_level(colour.red) + 6 * cube_level(colour.green) +
	       cube_level(colour.blue);
}

static void set_colour(struct tfs_buf *out, int layer, const struct tfs_picture *picture,
		       unsigned x, unsigned y)
{
	struct tfs_colour colour = tfs_picture_colour(picture, x, y);

	if (variable_is("COLORTERM", "truecolor") || variable_is("COLORTERM", "24bit"))
		tfs_buf_printf(out, "\033[%d;2;%d;%d;%dm", layer, colour.red, colour.green,
			       colour.blue);
	else
		tfs_buf_printf(out, "\033[%d;5;%dm", layer, nearest_of_256(picture, colour));
}

void add_picture(struct tfs_buf *out, const struct tfs_picture *picture)
{
	for (unsigned y = 0; y < picture->layout.height; y += 2) {
		for (unsigned x = 0; x < picture->layout.width; x++) {
			set_colour(out, FOREGROUND, picture, x, y);
			if (y + 1 < picture->layout.height)
				set_colour(out, BACKGROUND, picture, x, y + 1);
			tfs_buf_puts(out, "▀");
		}
		tfs_buf_puts(out, "\033[0m\n");
	}
}
