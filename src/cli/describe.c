#include "config.h"

#include "cli/describe.h"

#include <inttypes.h>

#include "cli/cli.h"
#include "cli/columns.h"
#include "cli/terminal.h"

#define LABEL_COLUMNS 14
#define PIPED_WIDTH 120
#define LEAST_VALUE_COLUMNS 8
#define GAP_COLUMNS 2
#define LONGEST_PLAIN_REAL 12 /* characters */

struct page {
	struct tfs_buf *out;
	size_t width;
	struct tfs_buf room, text, cell; /* scratch */
};

/* Makes the text printable, but for its line ends and tabs, which become the strings given. */
static void add_text(struct tfs_buf *out, struct tfs_text text, const char *line_end,
		     const char *tab)
{
	for (size_t start = 0, at = 0; at <= text.len; at++) {
		if (at < text.len && text.data[at] != '\n' && text.data[at] != '\t')
			continue;
		tfs_buf_printable(out, (struct tfs_text){text.data + start, at - start});
		if (at < text.len)
			tfs_buf_puts(out, text.data[at] == '\n' ? line_end : tab);
		start = at + 1;
	}
}

/* The label is never cut, since it may be a key to ask for. */
static void add_row(struct page *page, struct tfs_text label, size_t label_columns,
		    struct tfs_text value)
{
	size_t start = page->out->len, used;

	tfs_buf_printable(page->out, label);
	used = page->out->failed ? 0 : text_width(tfs_buf_text(page->out) + start);
	label_columns = tfs_max(label_columns, used + GAP_COLUMNS);
	if (label_columns + LEAST_VALUE_COLUMNS > page->width) {
		tfs_buf_putc(page->out, '\n');
		used = 0;
		label_columns = GAP_COLUMNS;
	}
	tfs_buf_repeat(page->out, ' ', value.len ? label_columns - used : 0);
	tfs_buf_truncate(&page->cell, 0);
	add_text(&page->cell, value, "\\n", "\\t");
	add_shortened(page->out, tfs_buf_text(&page->cell), page->width - label_columns, 0);
	tfs_buf_putc(page->out, '\n');
	page->out->failed |= page->cell.failed || page->text.failed;
}

static TFS_PRINTF(3, 4) void add_fact(struct page *page, const char *label, const char *format, ...)
{
	va_list args;

	tfs_buf_truncate(&page->text, 0);
	va_start(args, format);
	tfs_buf_vprintf(&page->text, format, args);
	va_end(args);
	add_row(page, tfs_text_of(label), LABEL_COLUMNS, tfs_text_in(&page->text));
}

static const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

static void add_shares(struct page *page, const struct tfs_overview *overview)
{
	int name_columns = 0;

	for (size_t i = 0; i < overview->share_count; i++)
		name_columns =
			(int)tfs_max((uint64_t)name_columns, strlen(overview->shares[i].name));
	for (size_t i = 0; i < overview->share_count; i++) {
		const struct tfs_dtype_share *share = &overview->shares[i];

		add_fact(page, i ? "" : "types", "%-*s %5.1f%% %10s in %" PRIu64 " tensor%s",
			 name_columns, share->name,
			 100 * (double)share->bytes / (double)tfs_max(overview->bytes, 1),
			 tfs_size_text(share->bytes).text, share->tensors, plural(share->tensors));
	}
}

static void add_facts(struct page *page, const struct tfs_overview *overview)
{
	const struct tfs_model *model = overview->described->parent;

	add_fact(page, "format", "%s, %zu file%s", model->format, model->files.count,
		 plural(model->files.count));
	if (overview->architecture.len)
		add_row(page, tfs_text_of("architecture"), LABEL_COLUMNS,
			tfs_text_in(&overview->architecture));
	if (overview->quantization.len)
		add_row(page, tfs_text_of("quantisation"), LABEL_COLUMNS,
			tfs_text_in(&overview->quantization));
	if (overview->has_unknown_layers)
		add_fact(page, "parameters", "unknown, since some layers cannot be decoded");
	else
		add_fact(page, "parameters", "%s", count_text((double)overview->parameters).text);
	add_fact(page, "size", "%s in %zu tensor%s", tfs_size_text(overview->bytes).text,
		 model->tensors.count, plural(model->tensors.count));
	if (tfs_bits_per_weight(overview) > 0)
		add_fact(page, "bits", "%.2f per weight", tfs_bits_per_weight(overview));
	add_shares(page, overview);
}

/* Sets `page->text` to the value as people read it. A long array is not read. */
static int abridge(struct page *page, const struct tfs_metadata *entry, struct tfs_ctx *ctx)
{
	const char *meaning = tfs_metadata_meaning(entry);
	struct tfs_json value;
	double real = 0;
	int rc;

	tfs_buf_truncate(&page->text, 0);
	if (entry->long_count) {
		tfs_buf_printf(&page->text, "[%" PRIu64 " items]", entry->long_count);
		return 0;
	}
	rc = tfs_metadata_load(entry, &page->room, &value, ctx);
	if (rc)
		return rc;
	if (tfs_json_type(value) == TFS_JSON_STRING)
		return tfs_json_string(value, &page->text, ctx);
	/* A float32 has become a double, so 1e-05 would read 9.999999747378752e-06. */
	if (tfs_json_type(value) == TFS_JSON_NUMBER && memchr(value.text, '.', value.len) &&
	    value.len > LONGEST_PLAIN_REAL) {
		rc = tfs_json_double(value, &real, ctx);
		tfs_buf_printf(&page->text, "%.7g", real);
		return rc;
	}
	if (value.len)
		tfs_json_put_value(&(struct tfs_json_writer){.out = &page->text, .compact = true},
				   value);
	if (meaning)
		tfs_buf_printf(&page->text, " (%s)", meaning);
	return 0;
}

static int add_metadata(struct page *page, const struct tfs_model *model, struct tfs_ctx *ctx)
{
	size_t key_columns = LABEL_COLUMNS;
	int rc = 0;

	for (size_t i = 0; i < model->metadata.count; i++)
		if (model->metadata.items[i].key.len + GAP_COLUMNS <= page->width * 3 / 5)
			key_columns = tfs_max(key_columns,
					      model->metadata.items[i].key.len + GAP_COLUMNS);
	tfs_buf_puts(page->out, model->metadata.count ? "\nMETADATA\n" : "");
	for (size_t i = 0; !rc && i < model->metadata.count; i++) {
		rc = abridge(page, &model->metadata.items[i], ctx);
		if (rc)
			break;
		add_row(page, model->metadata.items[i].key, key_columns, tfs_text_in(&page->text));
		rc = flush_output(page->out, false, ctx);
	}
	return rc;
}

int describe_model(struct tfs_buf *out, const struct tfs_overview *overview, struct tfs_ctx *ctx)
{
	struct page page = {out, .width = tfs_max(terminal_width() ? terminal_width() : PIPED_WIDTH,
						  GAP_COLUMNS + LEAST_VALUE_COLUMNS)};
	int rc;

	add_facts(&page, overview);
	rc = add_metadata(&page, overview->described, ctx);
	tfs_buf_free(&page.room);
	tfs_buf_free(&page.text);
	tfs_buf_free(&page.cell);
	return rc;
}

static int print_string(struct tfs_buf *out, struct tfs_json value, struct tfs_ctx *ctx)
{
	struct tfs_buf string = {0};
	int rc = tfs_json_string(value, &string, ctx);

	if (terminal_width())
		add_text(out, tfs_text_in(&string), "\n", "\t");
	else
		tfs_buf_add(out, string.data, string.len);
	tfs_buf_free(&string);
	return rc;
}

int print_value(struct tfs_buf *out, const struct tfs_metadata *entry, bool as_json,
		struct tfs_ctx *ctx)
{
	struct tfs_buf room = {0};
	struct tfs_json value;
	int rc = tfs_metadata_load(entry, &room, &value, ctx);

	if (!rc && !value.len)
		rc = tfs_corrupt(ctx, "the value of %.*s cannot be read", TFS_QUOTE(entry->key));
	as_json = as_json || (!rc && tfs_json_type(value) != TFS_JSON_STRING);
	if (!rc && as_json)
		tfs_json_put_value(&(struct tfs_json_writer){.out = out}, value);
	else if (!rc)
		rc = print_string(out, value, ctx);
	if ((as_json || terminal_width()) && !tfs_text_ends(tfs_text_in(out), "\n"))
		tfs_buf_putc(out, '\n');
	tfs_buf_free(&room);
	return rc;
}
