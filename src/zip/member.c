/* A zip member's content: its data, inflated if need be, and verified before it is served. */
#include "config.h"

#include "base/bytes.h"
#include "stream/stream.h"
#include "zip/internal.h"

#define METHOD_STORED 0
#define METHOD_DEFLATE 8
#define MAX_DEFLATE_RATIO 1032 /* a match of 258 bytes takes at least two bits */

struct member {
	struct tfs_source source;
	struct tfs_zip *zip;
	const struct tfs_zip_entry *entry;
};

struct checker {
	struct tfs_source source;
	struct tfs_zip *zip;
	atomic_bool is_vouched_for;
};

/* PyTorch can be told not to compute the CRC, and then writes 0. */
static bool has_crc(const struct tfs_zip_entry *entry)
{
	return entry->crc != 0;
}

/* Whether a read of a stored member that ends here has to wait for the CRC, or fail by it. */
static bool awaits_crc(const struct member *member, uint64_t end, const struct tfs_ctx *ctx)
{
	const struct tfs_zip_entry *entry = member->entry;

	if (!has_crc(entry) || entry->verdict == TFS_ZIP_SOUND || ctx->listing)
		return false;
	return !member->zip->runtime->config.verify_at_end || end == entry->size ||
	       entry->verdict == TFS_ZIP_BAD;
}

static int member_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		       struct tfs_ctx *ctx)
{
	struct member *member = (struct member *)source;
	const struct tfs_zip_entry *entry = member->entry;
	bool awaits = awaits_crc(member, offset + len, ctx), is_whole = len == entry->size;
	int rc;

	if (entry->method != METHOD_STORED)
		return tfs_zip_name_entry(
			entry, tfs_source_read(source->inner, buf, len, offset, ctx), ctx);
	rc = awaits && !is_whole ? tfs_zip_verify_stored(member->zip, entry, source->inner, ctx)
				 : 0;
	if (!rc)
		rc = tfs_source_read(source->inner, buf, len, offset, ctx);
	return !rc && awaits && is_whole ? tfs_zip_verify_bytes(member->zip, entry, buf, ctx) : rc;
}

static int member_pin(struct tfs_source *source, uint64_t offset, size_t len,
		      struct tfs_chunk_ref *ref, struct tfs_ctx *ctx)
{
	struct member *member = (struct member *)source;

	/* Pinning nothing leaves the rest to `read`. */
	if (member->entry->method != METHOD_STORED || awaits_crc(member, offset + len, ctx))
		return 0;
	return tfs_source_pin(source->inner, offset, len, ref, ctx);
}

static uint64_t member_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len)
{
	return tfs_source_prefetch(source->inner, offset, len);
}

bool tfs_zip_is_member(struct tfs_source *source)
{
	return tfs_source_unwrap(source)->ops->read == member_read;
}

bool tfs_zip_is_deflated(struct tfs_source *member)
{
	return tfs_zip_is_member(member) &&
	       ((const struct member *)tfs_source_unwrap(member))->entry->method == METHOD_DEFLATE;
}

/* A deflated member is a stream, which answers for itself. */
static bool member_is(struct tfs_source *source, enum tfs_trait trait)
{
	const struct tfs_zip_entry *entry = ((struct member *)source)->entry;

	return trait == TFS_UNCHECKED && entry->method == METHOD_STORED && has_crc(entry) &&
	       entry->verdict != TFS_ZIP_SOUND;
}

static int member_verify(struct tfs_source *source, struct tfs_ctx *ctx)
{
	const struct member *member = (struct member *)source;
	const struct tfs_zip_entry *entry = member->entry;

	if (!entry->size)
		return 0;
	if (entry->method != METHOD_STORED)
		return tfs_zip_name_entry(entry, tfs_source_verify(source->inner, ctx), ctx);
	return has_crc(entry) ? tfs_zip_verify_stored(member->zip, entry, source->inner, ctx) : 0;
}

static int member_check_inflation(struct tfs_source *source, uint64_t len, struct tfs_ctx *ctx)
{
	const struct member *member = (struct member *)source;

	if (member->entry->size / TFS_MAX_HEADER_RATIO > member->entry->packed_size)
		return tfs_fail_inflation(ctx);
	return tfs_source_check_inflation(member->zip->archive, len, ctx);
}

static void member_destroy(struct tfs_source *source)
{
	tfs_store_put(&((struct member *)source)->zip->store);
}

static struct tfs_source *content_new(struct tfs_zip *zip, const struct tfs_zip_entry *entry)
{
	struct tfs_source *data = tfs_zip_data_new(zip, entry), *stream;
	struct tfs_frame frame = {.in_end = entry->packed_size,
				  .size = entry->size,
				  .detail = has_crc(entry) ? entry->crc : TFS_UNKNOWN};

	if (!data || entry->method == METHOD_STORED)
		return data;
	stream = tfs_stream_of_frame(zip->runtime, &tfs_deflate, data, frame);
	tfs_source_put(data);
	return stream;
}

static struct tfs_source *member_new(struct tfs_zip *zip, const struct tfs_zip_entry *entry)
{
	static const struct tfs_source_ops ops = {
		.read = member_read,
		.pin = member_pin,
		.destroy = member_destroy,
		.prefetch = member_prefetch,
		.verify = member_verify,
		.check_inflation = member_check_inflation,
		.is = member_is,
	};
	struct tfs_source *content = content_new(zip, entry);
	struct member *member =
		content ? tfs_source_alloc(sizeof(*member), &ops, content, entry->size) : NULL;

	tfs_source_put(content);
	if (!member)
		return NULL;
	member->zip = (struct tfs_zip *)tfs_store_get(&zip->store);
	member->entry = entry;
	return &member->source;
}

static int refuse_method(unsigned method, struct tfs_ctx *ctx)
{
	static const char *const names[] = {
		[9] = "Deflate64", [12] = "bzip2", [14] = "LZMA",
		[93] = "zstd",	   [95] = "xz",	   [98] = "PPMd",
	};
	int rc = method < TFS_COUNT(names) && names[method]
			 ? tfs_fail(ctx, TFS_EUNSUPPORTED, "unsupported zip method %s",
				    names[method])
			 : tfs_fail(ctx, TFS_EUNSUPPORTED, "unsupported zip method %u", method);

	return tfs_cure(ctx, rc, "unpack it with 7z x");
}

static int check_entry(const struct tfs_zip_entry *entry, struct tfs_ctx *ctx)
{
	if (entry->encrypted)
		return tfs_fail(ctx, TFS_EUNSUPPORTED, "unsupported zip encryption");
	if (entry->method != METHOD_STORED && entry->method != METHOD_DEFLATE)
		return refuse_method(entry->method, ctx);
	if (entry->size > TFS_MAX_FILE_BYTES ||
	    (entry->method == METHOD_STORED ? entry->size != entry->packed_size
					    : entry->size / MAX_DEFLATE_RATIO > entry->packed_size))
		return tfs_corrupt(ctx, "its data cannot have the size that it claims");
	if (entry->packed_size > TFS_MAX_FILE_BYTES ||
	    !tfs_fits(entry->start, TFS_ZIP_HEADER_BYTES + strlen(entry->name), entry->limit))
		return tfs_corrupt(ctx, "it overlaps what follows it");
	return 0;
}

int tfs_zip_defer_entry(struct tfs_zip *zip, const struct tfs_zip_entry *entry,
			struct tfs_zip_member *member, struct tfs_ctx *ctx)
{
	int rc = tfs_zip_name_entry(entry, check_entry(entry, ctx), ctx);

	*member = (struct tfs_zip_member){.offset = entry->start,
					  .packed_size = entry->packed_size,
					  .stored = entry->method == METHOD_STORED,
					  .deferred = true};
	if (rc)
		return rc;
	member->source = member_new(zip, entry);
	return member->source ? 0 : tfs_no_memory(ctx);
}

int tfs_zip_open_entry(struct tfs_zip *zip, const struct tfs_zip_entry *entry,
		       struct tfs_zip_member *member, struct tfs_ctx *ctx)
{
	uint64_t header_bytes = 0;
	int rc = tfs_zip_defer_entry(zip, entry, member, ctx);

	if (!rc)
		rc = tfs_source_header_bytes(member->source, &header_bytes, ctx);
	if (rc) {
		tfs_source_put(member->source);
		member->source = NULL;
	}
	member->offset += header_bytes;
	member->deferred = false;
	return rc;
}

struct tfs_text tfs_zip_first_name(const uint8_t *head, size_t len)
{
	if (len < TFS_ZIP_HEADER_BYTES || memcmp(head, "PK\3\4", 4) != 0)
		return (struct tfs_text){0};
	return (struct tfs_text){(const char *)head + TFS_ZIP_HEADER_BYTES,
				 tfs_min(tfs_le16(head + 26), len - TFS_ZIP_HEADER_BYTES)};
}

static int check_member(void *arg, size_t index, struct tfs_ctx *ctx)
{
	struct tfs_zip *zip = arg;
	struct tfs_zip_member member;
	int rc;

	if (!tfs_zip_is_file(&zip->entries.items[index]))
		return 0;
	rc = tfs_zip_open_entry(zip, &zip->entries.items[index], &member, ctx);
	if (!rc)
		rc = tfs_source_verify(member.source, ctx);
	tfs_source_put(member.source);
	return rc;
}

static int checker_verify(struct tfs_source *source, struct tfs_ctx *ctx)
{
	struct checker *checker = (struct checker *)source;
	struct tfs_zip *zip = checker->zip;
	int rc = tfs_pool_for_each(zip->runtime->pool, zip->entries.count, check_member, zip, ctx);

	checker->is_vouched_for = !rc;
	return rc;
}

static bool checker_is(struct tfs_source *source, enum tfs_trait trait)
{
	return trait == TFS_UNCHECKED && !((struct checker *)source)->is_vouched_for;
}

static void checker_destroy(struct tfs_source *source)
{
	tfs_store_put(&((struct checker *)source)->zip->store);
}

struct tfs_source *tfs_zip_checker_new(struct tfs_store *store, bool is_vouched_for)
{
	/* It has no bytes, so `read` is never called. */
	static const struct tfs_source_ops ops = {
		.destroy = checker_destroy, .verify = checker_verify, .is = checker_is};
	struct checker *checker = tfs_source_alloc(sizeof(*checker), &ops, NULL, 0);

	if (!checker)
		return NULL;
	checker->zip = (struct tfs_zip *)tfs_store_get(store);
	checker->is_vouched_for = is_vouched_for;
	return &checker->source;
}
