/* A PNG file whose zlib stream has one stored block for each row. */
#include "config.h"

#include <zlib.h>

#include "picture/picture.h"

#define SIGNATURE "\x89PNG\r\n\x1a\n"
#define SCALE_KEYWORD "Scale"
#define ZLIB_HEADER "\x78\x01"
#define CHUNK_OVERHEAD 12 /* its length, type and CRC */
#define HEADER_BYTES 13
#define BLOCK_OVERHEAD 5 /* a flag for the last, and its length twice */
#define BIT_DEPTH 8

enum colour_type {
	TRUECOLOUR = 2,
	INDEXED = 3
};

/* A row starts with the number of its filter, 0. */
static size_t row_bytes(const struct tfs_picture_layout *layout)
{
	return 1 + layout->width * tfs_pixel_bytes(layout);
}

static size_t palette_bytes(const struct tfs_picture_layout *layout)
{
	return layout->channels ? 0 : TFS_PALETTE_COLOURS * sizeof(struct tfs_colour);
}

static size_t data_bytes(const struct tfs_picture_layout *layout)
{
	return strlen(ZLIB_HEADER) + layout->height * (BLOCK_OVERHEAD + row_bytes(layout)) +
	       sizeof(uint32_t);
}

uint64_t tfs_png_bytes(const struct tfs_picture_layout *layout)
{
	size_t chunks = palette_bytes(layout) ? 5 : 4;

	return strlen(SIGNATURE) + chunks * CHUNK_OVERHEAD + HEADER_BYTES + palette_bytes(layout) +
	       sizeof(SCALE_KEYWORD) + TFS_SCALE_TEXT_BYTES + data_bytes(layout);
}

static void put_be32(struct tfs_buf *out, uint64_t number)
{
	tfs_buf_le(out, __builtin_bswap32((uint32_t)number), sizeof(uint32_t));
}

/* Returns where the bytes start that its CRC covers. */
static size_t begin_chunk(struct tfs_buf *out, const char *type, size_t len)
{
	put_be32(out, len);
	tfs_buf_puts(out, type);
	return out->len - strlen(type);
}

static void end_chunk(struct tfs_buf *out, size_t start)
{
	if (!out->failed)
		put_be32(out, crc32_z(0, (const Bytef *)out->data + start, out->len - start));
}

static void put_rows(const struct tfs_picture *picture, struct tfs_buf *out)
{
	uint8_t row[1 + TFS_PICTURE_SIDE * sizeof(struct tfs_colour)] = {0};
	size_t len = row_bytes(&picture->layout);
	uLong checksum = adler32_z(0, NULL, 0);

	tfs_buf_puts(out, ZLIB_HEADER);
	for (unsigned y = 0; y < picture->layout.height; y++) {
		memcpy(row + 1, picture->pixels + y * (len - 1), len - 1);
		checksum = adler32_z(checksum, row, len);
		tfs_buf_le(out, y + 1 == picture->layout.height, 1);
		tfs_buf_le(out, len, 2);
		tfs_buf_le(out, (uint16_t)~len, 2);
		tfs_buf_add(out, row, len);
	}
	put_be32(out, checksum);
}

void tfs_png_write(const struct tfs_picture *picture, struct tfs_buf *out)
{
	const struct tfs_picture_layout *layout = &picture->layout;
	const uint8_t format[] = {BIT_DEPTH, layout->channels ? TRUECOLOUR : INDEXED, 0, 0, 0};
	size_t start;

	tfs_buf_puts(out, SIGNATURE);
	start = begin_chunk(out, "IHDR", HEADER_BYTES);
	put_be32(out, layout->width);
	put_be32(out, layout->height);
	tfs_buf_add(out, format, sizeof(format));
	end_chunk(out, start);
	if (palette_bytes(layout)) {
		start = begin_chunk(out, "PLTE", palette_bytes(layout));
		for (unsigned i = 0; i < TFS_PALETTE_COLOURS; i++) {
			struct tfs_colour colour = tfs_palette_colour((uint8_t)i);

			tfs_buf_add(out, &colour, sizeof(colour));
		}
		end_chunk(out, start);
	}
	start = begin_chunk(out, "tEXt", sizeof(SCALE_KEYWORD) + TFS_SCALE_TEXT_BYTES);
	tfs_buf_add(out, SCALE_KEYWORD, sizeof(SCALE_KEYWORD));
	tfs_buf_printf(out, "%-*s", TFS_SCALE_TEXT_BYTES, picture->scale);
	end_chunk(out, start);
	start = begin_chunk(out, "IDAT", data_bytes(layout));
	put_rows(picture, out);
	end_chunk(out, start);
	end_chunk(out, begin_chunk(out, "IEND", 0));
}
