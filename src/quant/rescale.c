/* The source that gives each channel of float32 values its scale. */
#include "config.h"

#include <string.h>

#include "base/bytes.h"
#include "quant/encoding.h"
#include "quant/kernels/kernels.h"

struct rescaled {
	struct tfs_source source;
	uint64_t run, count;
	bool divides;
	struct tfs_channel terms[];
};

static void rescale_run(tfs_any_float *values, size_t count, struct tfs_channel terms, bool divides)
{
	if (divides)
		for (size_t i = 0; i < count; i++)
			values[i] = (float)((values[i] - terms.zero) / terms.scale);
	else
		for (size_t i = 0; i < count; i++)
			values[i] = (float)((values[i] - terms.zero) * terms.scale);
}

static int read_values(const struct rescaled *rescaled, tfs_any_float *values, size_t count,
		       uint64_t first, struct tfs_ctx *ctx)
{
	uint64_t channel = first / rescaled->run % rescaled->count;
	uint64_t left_in_run = rescaled->run - first % rescaled->run;
	int rc = tfs_source_read(rescaled->source.inner, values, count * sizeof(float),
				 first * sizeof(float), ctx);

	if (rc)
		return rc;
	if (BYTE_ORDER == BIG_ENDIAN)
		tfs_swap_bytes(values, values, count, sizeof(float));
	for (size_t done = 0, step; done < count; done += step) {
		step = tfs_min(count - done, left_in_run);
		rescale_run(values + done, step, rescaled->terms[channel], rescaled->divides);
		left_in_run = rescaled->run;
		channel = channel + 1 < rescaled->count ? channel + 1 : 0;
	}
	if (BYTE_ORDER == BIG_ENDIAN)
		tfs_swap_bytes(values, values, count, sizeof(float));
	return 0;
}

static int rescaled_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
			 struct tfs_ctx *ctx)
{
	const struct rescaled *rescaled = (struct rescaled *)source;
	int rc = 0;

	for (size_t done = 0, step; !rc && done < len; done += step) {
		uint64_t first = (offset + done) / sizeof(float);
		size_t skip = (offset + done) % sizeof(float), whole = (len - done) / sizeof(float);
		char *out = (char *)buf + done;
		float edge = 0;

		if (!skip && whole) {
			step = whole * sizeof(float);
			rc = read_values(rescaled, (tfs_any_float *)out, whole, first, ctx);
			continue;
		}
		step = tfs_min(len - done, sizeof(float) - skip);
		rc = read_values(rescaled, &edge, 1, first, ctx);
		memcpy(out, (char *)&edge + skip, step);
	}
	return rc;
}

static uint64_t rescaled_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len)
{
	return tfs_source_prefetch(source->inner, offset, len);
}

struct tfs_source *tfs_rescaled_new(struct tfs_source *floats, const struct tfs_channels *channels)
{
	static const struct tfs_source_ops ops = {
		.read = rescaled_read,
		.prefetch = rescaled_prefetch,
	};
	size_t terms_bytes = channels->terms.count * sizeof(*channels->terms.items);
	struct rescaled *rescaled =
		tfs_source_alloc(sizeof(*rescaled) + terms_bytes, &ops, floats, floats->size);

	if (!rescaled)
		return NULL;
	rescaled->run = channels->run;
	rescaled->count = channels->terms.count;
	rescaled->divides = channels->divides;
	memcpy(rescaled->terms, channels->terms.items, terms_bytes);
	return &rescaled->source;
}
