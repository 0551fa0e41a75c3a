/* stats/NAME.json. It is padded with spaces to a size that its figures cannot exceed. */
#include "config.h"

#include "model/values.h"
#include "view/computed.h"

#define LONGEST_DOUBLE "-2.2250738585072014e-308"

void tfs_write_figures(struct tfs_json_writer *out, const struct tfs_tensor *tensor,
		       const struct tfs_statistics *statistics)
{
	tfs_json_put_text(tfs_json_key(out, "name"), tensor->name);
	tfs_json_put_string(tfs_json_key(out, "dtype"), tensor->dtype->name);
	tfs_json_put_u64_array(tfs_json_key(out, "shape"), tensor->shape, tensor->rank);
	tfs_json_put_bool(tfs_json_key(out, "readable"), statistics != NULL);
	if (!statistics || !tfs_tensor_has_values(tensor))
		return;
	if (statistics->finite) {
		tfs_json_put_double(tfs_json_key(out, "min"), statistics->min);
		tfs_json_put_double(tfs_json_key(out, "max"), statistics->max);
		tfs_json_put_double(tfs_json_key(out, "mean"), statistics->mean);
		tfs_json_put_double(tfs_json_key(out, "std"), tfs_standard_deviation(statistics));
	}
	tfs_json_put_u64(tfs_json_key(out, "nan_count"), statistics->nans);
	tfs_json_put_u64(tfs_json_key(out, "inf_count"), statistics->infinities);
	tfs_json_put_bool(tfs_json_key(out, "all_zero"), tfs_is_all_zero(statistics));
}

void tfs_write_distribution(struct tfs_json_writer *out, const struct tfs_tensor *tensor,
			    const struct tfs_statistics *statistics)
{
	const struct tfs_histogram *histogram = &statistics->histogram;
	uint64_t place[TFS_MAX_RANK];

	tfs_json_put_u64(tfs_json_key(out, "zero_count"), statistics->zeros);
	tfs_json_key(out, "first_nonfinite");
	if (statistics->nonfinite_kept) {
		tfs_place_of_element(tensor, statistics->first_nonfinite[0].position, place);
		tfs_json_put_u64_array(out, place, tensor->rank);
	} else {
		tfs_json_put_value(out, (struct tfs_json){0});
	}
	tfs_json_begin_object(tfs_json_key(out, "histogram"));
	tfs_json_begin_row(tfs_json_key(out, "edges"));
	for (size_t i = 0; histogram->bins && i <= histogram->bins; i++)
		tfs_json_put_double(out, tfs_histogram_edge(histogram, i));
	tfs_json_end_array(out);
	tfs_json_put_u64_array(tfs_json_key(out, "counts"), histogram->counts, histogram->bins);
	tfs_json_end_object(out);
}

static void write_file(struct tfs_buf *text, const struct tfs_tensor *tensor,
		       const struct tfs_statistics *statistics)
{
	struct tfs_json_writer out = {.out = text};

	tfs_json_begin_object(&out);
	tfs_write_figures(&out, tensor, statistics);
	tfs_write_distribution(&out, tensor, statistics);
	tfs_json_end_object(&out);
}

/* The file with no figures, and room for the longest of each. */
static int find_room(const struct tfs_tensor *tensor, uint64_t *size, struct tfs_ctx *ctx)
{
	uint64_t values = tfs_tensor_elements(tensor), count_bytes = sizeof("9, ");
	struct tfs_buf text = {0};
	int rc;

	for (; values; values /= 10)
		count_bytes++;
	write_file(&text, tensor, &(struct tfs_statistics){0});
	*size = text.len + 4 * sizeof("        \"mean\": " LONGEST_DOUBLE ",") +
		(TFS_MOST_BINS + 1) * sizeof(LONGEST_DOUBLE ",") +
		(TFS_MOST_BINS + 3 + tensor->rank) * count_bytes;
	rc = tfs_buf_check(&text, ctx);
	tfs_buf_free(&text);
	return rc;
}

static bool shows(const struct tfs_model *model, size_t item)
{
	return tfs_tensor_has_values(&model->tensors.items[item]);
}

static int find_size(struct tfs_model *model, size_t item, uint64_t *size, struct tfs_ctx *ctx)
{
	return find_room(&model->tensors.items[item], size, ctx);
}

static int compute(const struct tfs_model *model, const struct tfs_tensor *tensor,
		   struct tfs_buf *out, struct tfs_ctx *ctx)
{
	struct tfs_statistics statistics;
	uint64_t size;
	int rc = find_room(tensor, &size, ctx);

	if (!rc)
		rc = tfs_measure(model, tensor, TFS_FIGURES_AND_HISTOGRAM, &statistics, ctx);
	if (rc)
		return rc;
	write_file(out, tensor, &statistics);
	if (out->failed)
		return tfs_no_memory(ctx);
	tfs_buf_truncate(out, out->len - strlen("\n}\n"));
	tfs_buf_repeat(out, ' ', size - out->len - strlen("\n}\n"));
	tfs_buf_puts(out, "\n}\n");
	return 0;
}

static int open_stats(struct tfs_model *model, size_t item, struct tfs_source **source,
		      struct tfs_ctx *ctx)
{
	return tfs_open_computed(
		&(struct tfs_computation){TFS_COMPUTED_STATISTICS, &tfs_stats_view, compute}, model,
		item, source, ctx);
}

const struct tfs_view tfs_stats_view = {
	.name = "stats",
	.items = TFS_ITEMS_TENSORS,
	.suffix = ".json",
	.optional = true,
	.holds_values = true,
	.shows = shows,
	.size = find_size,
	.open = open_stats,
};
