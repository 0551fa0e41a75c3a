#include "config.h"

#include "cli/diff_report.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "cli/cli.h"
#include "cli/columns.h"
#include "view/view.h"

#define SHORTEST_FOLDED_RUN 4
#define MOST_KINDS_SHOWN 20
#define COLUMNS "NAME CHANGE A B CHANGED LARGEST RMS COSINE NONFINITE"

static const char *const change_names[] = {"same", "removed", "added", "shape", "dtype", "values"};

/* The tensors whose names differ only in numbers: those that are paired, or else of one side. */
struct kind {
	struct tfs_text name;
	enum change change; /* REMOVED, ADDED, or SAME for any that are paired */
	size_t count, different;
	double worst, sum; /* of the relative errors that are known */
	size_t measured;
	bool shown;
};

struct printer {
	const struct diff_report *report;
	TFS_ARRAY(struct kind) kinds;
	struct tfs_hash_table kind_names;
	struct tfs_arena arena;
	struct table table;
	struct tfs_buf out;
	struct tfs_json_writer json;
};

static struct tfs_text name_of(const struct finding *finding)
{
	return (finding->a ? finding->a : finding->b)->name;
}

static void fold_numbers(struct tfs_buf *out, struct tfs_text name)
{
	for (size_t at = 0; at < name.len; at++) {
		bool starts = !at || strchr("./_", name.data[at - 1]);
		size_t digits = starts ? strspn(name.data + at, "0123456789") : 0;

		if (digits && strchr("./", name.data[at + digits])) {
			tfs_buf_putc(out, '*');
			at += digits - 1;
		} else {
			tfs_buf_putc(out, name.data[at]);
		}
	}
}

static struct kind *find_kind(struct printer *printer, struct tfs_text name, enum change change)
{
	struct tfs_hash_search search = {.hash = tfs_hash(name.data, name.len, change)};
	struct kind *kind;
	size_t at;

	while (printer->kinds.items && tfs_hash_next(&printer->kind_names, &search, &at)) {
		kind = &printer->kinds.items[at];
		if (kind->change == change && tfs_text_equal(kind->name, name))
			return kind;
	}
	name.data = tfs_arena_text(&printer->arena, name.data, name.len);
	kind = name.data ? TFS_PUSH(&printer->kinds) : NULL;
	if (!kind || !tfs_hash_add(&printer->kind_names, search.hash, printer->kinds.count - 1))
		return NULL;
	*kind = (struct kind){.name = name, .change = change};
	return kind;
}

static int count_kind(struct printer *printer, struct finding *finding, struct tfs_ctx *ctx)
{
	double error = tfs_relative_error(&finding->difference);
	struct tfs_buf name = {0};
	struct kind *kind = NULL;

	fold_numbers(&name, name_of(finding));
	if (!name.failed)
		kind = find_kind(printer, tfs_text_in(&name),
				 finding->a && finding->b ? SAME : finding->change);
	tfs_buf_free(&name);
	if (!kind)
		return tfs_no_memory(ctx);
	finding->kind = (size_t)(kind - printer->kinds.items);
	kind->count++;
	kind->different += finding->change != SAME;
	kind->measured += finding->change == SAME || finding->difference.measured;
	kind->sum += error;
	kind->worst = fmax(kind->worst, error);
	return 0;
}

/* A NaN or an infinity on one side is the worst, and what has no figures comes last. */
static double badness(const struct finding *finding)
{
	if (finding->change == SAME || !finding->difference.measured)
		return -1;
	return finding->difference.changed_nonfinite ? INFINITY
						     : tfs_relative_error(&finding->difference);
}

static int worst_finding_first(const void *left, const void *right)
{
	const struct finding *a = left, *b = right;
	int order = (badness(a) < badness(b)) - (badness(a) > badness(b));

	return order ? order : tfs_compare(a->position, b->position);
}

static int worst_kind_first(const void *left, const void *right)
{
	const struct kind *a = left, *b = right;
	int order = (a->worst < b->worst) - (a->worst > b->worst);

	if (!order)
		order = tfs_compare(b->different, a->different);
	return order ? order : strcmp(a->name.data, b->name.data);
}

static void add_side(struct table *table, const struct tfs_tensor *tensor)
{
	struct tfs_buf text = {0};

	if (tensor) {
		tfs_buf_printf(&text, "%s ", tensor->dtype->name);
		tfs_buf_shape(&text, tensor);
	}
	table->cells.failed |= text.failed;
	table_string(table, tensor ? tfs_buf_text(&text) : "-");
	tfs_buf_free(&text);
}

static void add_row(struct printer *printer, const struct finding *finding)
{
	const struct tfs_difference *difference = &finding->difference;
	struct table *table = &printer->table;

	table_text(table, name_of(finding));
	table_string(table, change_names[finding->change]);
	add_side(table, finding->a);
	add_side(table, finding->b);
	table_printf(table, difference->measured ? "%" PRIu64 : "-", difference->changed);
	table_printf(table, difference->measured ? "%.6g" : "-", difference->largest);
	table_printf(table, difference->measured ? "%.6g" : "-", tfs_rms_difference(difference));
	table_printf(table, difference->measured ? "%.9g" : "-", tfs_cosine(difference));
	table_printf(table, difference->measured ? "%" PRIu64 : "-", difference->changed_nonfinite);
	if (!printer->report->pairing)
		return;
	table_printf(table, difference->measured ? "%.4g" : "-", tfs_relative_error(difference));
	table_text(table, finding->b ? finding->b->name : tfs_text_of("-"));
}

/* Many unpaired tensors of one kind share a row. False if this one has none of its own. */
static bool add_folded_row(struct printer *printer, const struct finding *finding)
{
	struct kind *kind = printer->report->pairing ? &printer->kinds.items[finding->kind] : NULL;
	struct table *table = &printer->table;

	if (!kind || kind->change == SAME || kind->count < SHORTEST_FOLDED_RUN) {
		add_row(printer, finding);
		return true;
	}
	if (kind->shown)
		return false;
	kind->shown = true;
	table_text(table, kind->name);
	table_string(table, change_names[kind->change]);
	table_printf(table, finding->a ? "%zu tensors" : "-", kind->count);
	table_printf(table, finding->b ? "%zu tensors" : "-", kind->count);
	while (table->column)
		table_string(table, "-");
	return true;
}

static void write_side(struct tfs_json_writer *json, const char *key,
		       const struct tfs_tensor *tensor)
{
	if (!tensor)
		return;
	tfs_json_begin_object(tfs_json_key(json, key));
	tfs_json_put_string(tfs_json_key(json, "dtype"), tensor->dtype->name);
	tfs_json_put_u64_array(tfs_json_key(json, "shape"), tensor->shape, tensor->rank);
	tfs_json_end_object(json);
}

static bool write_row(struct printer *printer, const struct finding *finding)
{
	const struct tfs_difference *difference = &finding->difference;
	struct tfs_json_writer *json = &printer->json;

	tfs_json_begin_object(json);
	tfs_json_put_text(tfs_json_key(json, "name"), name_of(finding));
	if (printer->report->pairing && finding->b)
		tfs_json_put_text(tfs_json_key(json, "name_b"), finding->b->name);
	tfs_json_put_string(tfs_json_key(json, "change"), change_names[finding->change]);
	write_side(json, "a", finding->a);
	write_side(json, "b", finding->b);
	if (difference->measured) {
		tfs_json_put_u64(tfs_json_key(json, "changed_count"), difference->changed);
		tfs_json_put_double(tfs_json_key(json, "max_difference"), difference->largest);
		tfs_json_put_double(tfs_json_key(json, "rms_difference"),
				    tfs_rms_difference(difference));
		tfs_json_put_double(tfs_json_key(json, "cosine"), tfs_cosine(difference));
		tfs_json_put_u64(tfs_json_key(json, "nonfinite_count"),
				 difference->changed_nonfinite);
	}
	if (difference->measured && printer->report->pairing)
		tfs_json_put_double(tfs_json_key(json, "relative_error"),
				    tfs_relative_error(difference));
	tfs_json_end_object(json);
	return true;
}

static int print_rows(struct printer *printer,
		      bool (*print)(struct printer *printer, const struct finding *finding),
		      struct tfs_ctx *ctx)
{
	const struct diff_report *report = printer->report;
	uint64_t left = report->top ? report->top : UINT64_MAX;
	int rc = 0;

	for (size_t i = 0; !rc && left && i < report->findings.count; i++) {
		if (report->findings.items[i].change != SAME)
			left -= print(printer, &report->findings.items[i]);
		rc = flush_output(&printer->out, false, ctx);
	}
	return rc;
}

static int print_json(struct printer *printer, struct tfs_ctx *ctx)
{
	const struct diff_report *report = printer->report;
	struct tfs_json_writer *json = &printer->json;
	int rc;

	tfs_json_begin_object(json);
	if (report->pairing) {
		tfs_json_begin_array(tfs_json_key(json, "rules"));
		for (size_t i = 0; i < report->pairing->rules.count; i++)
			tfs_json_put_string(json, report->pairing->rules.items[i]);
		tfs_json_end_array(json);
	}
	tfs_json_begin_array(tfs_json_key(json, "differences"));
	rc = print_rows(printer, write_row, ctx);
	tfs_json_end_array(json);
	tfs_json_put_u64(tfs_json_key(json, "same_count"), report->same);
	tfs_json_put_bool(tfs_json_key(json, "identical"), !report->different);
	tfs_json_end_object(json);
	return rc;
}

static int print_rules(struct printer *printer, struct tfs_ctx *ctx)
{
	const struct pairing *pairing = printer->report->pairing;

	tfs_buf_puts(&printer->out,
		     pairing->rules.count ? "matched by name: " : "matched by equal names");
	for (size_t i = 0; i < pairing->rules.count; i++) {
		tfs_buf_puts(&printer->out, i ? "; " : "");
		tfs_buf_printable(&printer->out, tfs_text_of(pairing->rules.items[i]));
	}
	tfs_buf_putc(&printer->out, '\n');
	return flush_output(&printer->out, true, ctx);
}

/* The kinds of paired tensors that differ most. */
static int print_summary(struct printer *printer, struct tfs_ctx *ctx)
{
	struct table *table = &printer->table;
	size_t count = 0;
	int rc;

	qsort(printer->kinds.items, printer->kinds.count, sizeof(struct kind), worst_kind_first);
	table->alignment = "lrrrr";
	table_heading(table, "KIND TENSORS DIFFERENT MEAN_RELATIVE WORST_RELATIVE");
	for (size_t i = 0; i < printer->kinds.count; i++) {
		const struct kind *kind = &printer->kinds.items[i];

		if (kind->change != SAME || !kind->different || count++ >= MOST_KINDS_SHOWN)
			continue;
		table_text(table, kind->name);
		table_count(table, kind->count);
		table_count(table, kind->different);
		table_printf(table, kind->measured ? "%.4g" : "-",
			     kind->sum / (double)kind->measured);
		table_printf(table, kind->measured ? "%.4g" : "-", kind->worst);
	}
	tfs_buf_puts(&printer->out, count ? "\n" : "");
	rc = flush_output(&printer->out, true, ctx);
	if (count > MOST_KINDS_SHOWN)
		tfs_buf_printf(&printer->out, "and %zu more kinds\n", count - MOST_KINDS_SHOWN);
	return rc ? rc : table_print(table, ctx);
}

static int print_tables(struct printer *printer, struct tfs_ctx *ctx)
{
	const struct diff_report *report = printer->report;
	int rc = report->pairing ? print_rules(printer, ctx) : 0;

	if (rc || !report->different)
		return rc;
	printer->table.alignment = report->pairing ? "llllrrrrrrl" : "llllrrrrr";
	table_heading(&printer->table, report->pairing ? COLUMNS " RELATIVE NAME_B" : COLUMNS);
	rc = print_rows(printer, add_folded_row, ctx);
	if (!rc)
		rc = table_print(&printer->table, ctx);
	if (!rc && report->pairing)
		rc = print_summary(printer, ctx);
	tfs_buf_printf(&printer->out, "%zu different, %zu the same\n", report->different,
		       report->same);
	return rc;
}

int print_diff(struct diff_report *report, struct tfs_ctx *ctx)
{
	struct printer printer = {.report = report, .json.out = &printer.out};
	struct finding *findings = report->findings.items;
	int rc = 0;

	for (size_t i = 0; !rc && report->pairing && i < report->findings.count; i++) {
		findings[i].position = i;
		rc = count_kind(&printer, &findings[i], ctx);
	}
	if (report->top && findings)
		qsort(findings, report->findings.count, sizeof(*findings), worst_finding_first);
	if (!rc)
		rc = report->as_json ? print_json(&printer, ctx) : print_tables(&printer, ctx);
	if (!rc)
		rc = flush_output(&printer.out, true, ctx);
	free(printer.kinds.items);
	tfs_hash_free(&printer.kind_names);
	tfs_arena_free(&printer.arena);
	tfs_buf_free(&printer.table.cells);
	tfs_buf_free(&printer.out);
	return rc;
}
