#include "config.h"

#include "format/zarr/codecs.h"

#include "base/limits.h"
#include "base/math.h"

#define PREFIX "numcodecs."
#define V2_SHUFFLE_BYTES 4

/* The numbers of Python's lzma module. */
#define LZMA_FORMAT_RAW 3
#define LZMA_FILTER_LZMA2 0x21

struct known_codec {
	const char *name; /* with the prefix */
	int (*add)(struct tfs_zarr_codecs *list, const struct known_codec *known,
		   struct tfs_json config, struct tfs_ctx *ctx);
	/* NULL allows any setting: a compressed stream itself says how it is decoded. */
	const char *const *settings;
	struct tfs_zarr_step step; /* before the settings are applied */
	bool is_filter;
};

int tfs_zarr_add_swap(struct tfs_zarr_chain *chain, struct tfs_zarr_type type, struct tfs_ctx *ctx)
{
	struct tfs_zarr_step step = {TFS_ZARR_SWAP, .width = tfs_dtype_word_bytes(type.dtype)};

	return type.big_endian && step.width > 1 ? tfs_zarr_chain_add(chain, step, ctx) : 0;
}

static int add_compressor(struct tfs_zarr_codecs *list, const struct known_codec *known,
			  struct tfs_json config, struct tfs_ctx *ctx)
{
	(void)config;
	return tfs_zarr_chain_add(list->chain, known->step, ctx);
}

/* A container names its own filters. A raw stream leaves that to the metadata. */
static int add_lzma(struct tfs_zarr_codecs *list, const struct known_codec *known,
		    struct tfs_json config, struct tfs_ctx *ctx)
{
	struct tfs_json_walk filters = tfs_json_items(tfs_json_get(config, "filters"));
	struct tfs_zarr_step step = known->step;
	struct tfs_json first;
	uint64_t format, id;

	if (tfs_json_u64(tfs_json_get(config, "format"), &format) && format == LZMA_FORMAT_RAW) {
		/* LZMA2 can only come last, so if it comes first it is alone. */
		if (!tfs_json_next_item(&filters, &first) ||
		    !tfs_json_u64(tfs_json_get(first, "id"), &id) || id != LZMA_FILTER_LZMA2)
			return tfs_fail(ctx, TFS_EUNSUPPORTED,
					"raw lzma other than plain LZMA2 is not supported");
		step.codec = TFS_CODEC_LZMA2;
	}
	return tfs_zarr_chain_add(list->chain, step, ctx);
}

static int add_checksum(struct tfs_zarr_codecs *list, const struct known_codec *known,
			struct tfs_json config, struct tfs_ctx *ctx)
{
	struct tfs_json location = tfs_json_get(config, "location");
	struct tfs_json initval = tfs_json_get(config, "initval");
	struct tfs_zarr_step step = known->step;
	uint64_t seed = 0;

	if (tfs_zarr_is_given(location)) {
		step.checksum.at_start = tfs_json_is(location, "start");
		if (!step.checksum.at_start && !tfs_json_is(location, "end"))
			return tfs_zarr_unsupported(ctx, "checksum location", location);
	}
	if (tfs_zarr_is_given(initval) && (!tfs_json_u64(initval, &seed) || seed > UINT32_MAX))
		return tfs_corrupt(ctx, "the checksum's initval is not a 32-bit number");
	step.checksum.seed = (uint32_t)seed;
	return tfs_zarr_chain_add(list->chain, step, ctx);
}

static int add_shuffle(struct tfs_zarr_codecs *list, const struct known_codec *known,
		       struct tfs_json config, struct tfs_ctx *ctx)
{
	struct tfs_json size = tfs_json_get(config, "elementsize");
	struct tfs_zarr_step step = known->step;
	uint64_t width = list->version == 2 ? V2_SHUFFLE_BYTES : list->dtype->block_bytes;

	if (tfs_zarr_is_given(size) && (!tfs_json_u64(size, &width) || width > TFS_MAX_CHUNK_BYTES))
		return tfs_corrupt(ctx, "the shuffle filter's element size is not a size");
	step.width = (size_t)width;
	return width > 1 ? tfs_zarr_chain_add(list->chain, step, ctx) : 0;
}

static int add_packbits(struct tfs_zarr_codecs *list, const struct known_codec *known,
			struct tfs_json config, struct tfs_ctx *ctx)
{
	(void)config;
	list->stored = (struct tfs_zarr_type){.dtype = &tfs_dtypes[TFS_U8]};
	list->flattened = true;
	return tfs_zarr_chain_add(list->chain, known->step, ctx);
}

/* Rounding leaves floats of the same type, so there is nothing to undo. */
static int add_bitround(struct tfs_zarr_codecs *list, const struct known_codec *known,
			struct tfs_json config, struct tfs_ctx *ctx)
{
	(void)list;
	(void)known;
	(void)config;
	(void)ctx;
	return 0;
}

/* Leaves the type alone if it has a default and the value is not given. */
static int parse_filter_type(struct tfs_json value, struct tfs_zarr_type *type, struct tfs_ctx *ctx)
{
	int rc = type->dtype && !tfs_zarr_is_given(value) ? 0
							  : tfs_zarr_parse_type(value, type, ctx);

	/* NumPy converts between units of time, and treats NaT apart. */
	return !rc && type->is_time ? tfs_zarr_unsupported(ctx, "filter's data type", value) : rc;
}

static int parse_factor(struct tfs_json config, const char *key, double *number,
			struct tfs_ctx *ctx)
{
	struct tfs_json value = tfs_json_get(config, key);

	if (tfs_json_type(value) != TFS_JSON_NUMBER)
		return tfs_corrupt(ctx, "the filter's %s is not a number", key);
	return tfs_json_double(value, number, ctx);
}

/*
 * In version 2 the filter's stored type gives the byte order. In version 3 "bytes" does, and a
 * big-endian input would make the result depend on how the writer held the array in memory.
 */
static int append_filter(struct tfs_zarr_codecs *list, const char *name, struct tfs_zarr_step step,
			 struct tfs_zarr_type decoded, struct tfs_zarr_type stored,
			 struct tfs_ctx *ctx)
{
	bool changes_values = step.filter.kind != TFS_ZARR_CAST || decoded.dtype != stored.dtype;
	int rc;

	step.filter.decoded = decoded.dtype;
	step.filter.stored = stored.dtype;
	if (changes_values && !tfs_zarr_filter_is_supported(&step.filter))
		return tfs_fail(ctx, TFS_EUNSUPPORTED,
				"the %s filter from %s to %s is not supported", name,
				decoded.dtype->name, stored.dtype->name);
	if (list->version == 3 && (decoded.big_endian || list->stored.big_endian))
		return tfs_fail(ctx, TFS_EUNSUPPORTED,
				"a big-endian input to the %s filter is not supported", name);
	list->stored = stored;
	list->flattened = list->flattened || step.filter.kind != TFS_ZARR_CAST;
	rc = tfs_zarr_add_swap(list->chain, decoded, ctx);
	if (!rc && changes_values)
		rc = tfs_zarr_chain_add(list->chain, step, ctx);
	return rc || list->version == 3 ? rc : tfs_zarr_add_swap(list->chain, stored, ctx);
}

/* The codec's first two settings are its decoded and its stored type. */
static int add_filter(struct tfs_zarr_codecs *list, const struct known_codec *known,
		      struct tfs_json config, struct tfs_ctx *ctx)
{
	struct tfs_zarr_type decoded = {.dtype = list->version == 3 ? list->dtype : NULL}, stored;
	struct tfs_zarr_step step = known->step;
	int rc = parse_filter_type(tfs_json_get(config, known->settings[0]), &decoded, ctx);

	stored = decoded;
	if (!rc)
		rc = parse_filter_type(tfs_json_get(config, known->settings[1]), &stored, ctx);
	if (!rc && step.filter.kind == TFS_ZARR_SCALE)
		rc = parse_factor(config, "scale", &step.filter.scale, ctx);
	if (!rc && step.filter.kind == TFS_ZARR_SCALE)
		rc = parse_factor(config, "offset", &step.filter.offset, ctx);
	return rc ? rc
		  : append_filter(list, known->name + strlen(PREFIX), step, decoded, stored, ctx);
}

/* clang-format off */
#define COMPRESSOR(name, add, id) \
	{PREFIX name, add, NULL, {TFS_ZARR_COMPRESS, .codec = (id)}, false}
#define CHECKSUM(name, id, at_start, setting) \
	{PREFIX name, add_checksum, TFS_ZARR_KEYS(setting), \
	 {TFS_ZARR_CHECKSUM, .checksum = {id, at_start, 0}}, false}
#define FILTER(name, id, ...) \
	{PREFIX name, add_filter, TFS_ZARR_KEYS(__VA_ARGS__), \
	 {TFS_ZARR_FILTER, .filter = {.kind = (id)}}, true}
/* clang-format on */

static const struct known_codec known_codecs[] = {
	COMPRESSOR("blosc", add_compressor, TFS_CODEC_BLOSC),
	COMPRESSOR("zstd", add_compressor, TFS_CODEC_ZSTD),
	COMPRESSOR("zlib", add_compressor, TFS_CODEC_ZLIB),
	COMPRESSOR("gzip", add_compressor, TFS_CODEC_GZIP),
	COMPRESSOR("lz4", add_compressor, TFS_CODEC_LZ4),
	COMPRESSOR("bz2", add_compressor, TFS_CODEC_BZIP2),
	COMPRESSOR("lzma", add_lzma, TFS_CODEC_XZ),
	CHECKSUM("crc32c", TFS_ZARR_CRC32C, false, "location"),
	CHECKSUM("crc32", TFS_ZARR_CRC32, true, "location"),
	CHECKSUM("adler32", TFS_ZARR_ADLER32, true, "location"),
	CHECKSUM("fletcher32", TFS_ZARR_FLETCHER32, false, NULL),
	CHECKSUM("jenkins_lookup3", TFS_ZARR_LOOKUP3, false, "initval"),
	FILTER("delta", TFS_ZARR_DELTA, "dtype", "astype"),
	FILTER("fixedscaleoffset", TFS_ZARR_SCALE, "dtype", "astype", "scale", "offset"),
	FILTER("quantize", TFS_ZARR_CAST, "dtype", "astype", "digits"),
	FILTER("astype", TFS_ZARR_CAST, "decode_dtype", "encode_dtype"),
	{PREFIX "bitround", add_bitround, TFS_ZARR_KEYS("keepbits"), .is_filter = true},
	{PREFIX "packbits", add_packbits, TFS_ZARR_KEYS(NULL), {.kind = TFS_ZARR_PACK_BITS}, true},
	{PREFIX "shuffle",
	 add_shuffle,
	 TFS_ZARR_KEYS("elementsize"),
	 {.kind = TFS_ZARR_SHUFFLE},
	 false},
};

static const struct known_codec *find_codec(struct tfs_json name)
{
	for (size_t i = 0; i < TFS_COUNT(known_codecs); i++)
		if (tfs_json_is(name, known_codecs[i].name) ||
		    tfs_json_is(name, known_codecs[i].name + strlen(PREFIX)))
			return &known_codecs[i];
	return NULL;
}

bool tfs_zarr_is_filter(struct tfs_json name)
{
	const struct known_codec *known = find_codec(name);

	return known && known->is_filter;
}

int tfs_zarr_add_codec(struct tfs_zarr_codecs *list, struct tfs_zarr_extension codec,
		       struct tfs_ctx *ctx)
{
	const struct known_codec *known = find_codec(codec.name);
	int rc;

	/* Version 3's own "packbits" has another bit order and padding than "numcodecs.packbits".
	 */
	if (!known || (list->version == 3 && tfs_json_is(codec.name, "packbits")))
		return tfs_zarr_unsupported(ctx, "codec", codec.name);
	rc = known->settings ? tfs_zarr_check_settings(codec, known->settings, ctx) : 0;
	return rc ? rc : known->add(list, known, codec.config, ctx);
}

int tfs_zarr_add_bytes_codec(struct tfs_zarr_codecs *list, struct tfs_zarr_extension codec,
			     struct tfs_ctx *ctx)
{
	struct tfs_json endian = tfs_json_get(codec.config, "endian");
	struct tfs_zarr_type type = {list->stored.dtype, .big_endian = tfs_json_is(endian, "big")};
	/* zarr-python gives no order if either type is one byte wide, and writes little-endian. */
	bool needs_order = list->dtype->block_bytes > 1 && type.dtype->block_bytes > 1;
	int rc;

	/* Drafts of the format called it "endian". */
	if (!tfs_zarr_is_one_of(codec.name, TFS_ZARR_KEYS("bytes", "endian")))
		return tfs_zarr_unsupported(ctx, "array codec", codec.name);
	if (needs_order && !type.big_endian && !tfs_json_is(endian, "little"))
		return tfs_corrupt(ctx, "the byte order is neither little nor big");
	rc = tfs_zarr_check_settings(codec, TFS_ZARR_KEYS("endian"), ctx);
	return rc ? rc : tfs_zarr_add_swap(list->chain, type, ctx);
}
