#include "config.h"

#include "cli/diff_report.h"

#include <inttypes.h>

#include "cli/columns.h"
#include "cli/terminal.h"
#include "view/view.h"

#define SHORTEST_FOLDED_RUN 4
#define MOST_KINDS_SHOWN 20 /* unless --by asks for them */
#define WIDEST_VALUE 60
#define PIPE_COLUMNS "NAME CHANGE A B CHANGED LARGEST RMS COSINE NONFINITE"

static const char *const change_names[] = {
	[TFS_SAME] = "same",
	[TFS_REMOVED] = "removed",
	[TFS_ADDED] = "added",
	[TFS_SHAPE_CHANGED] = "shape",
	[TFS_DTYPE_CHANGED] = "dtype",
	[TFS_VALUES_CHANGED] = "values",
	[TFS_SCALES_CHANGED] = "scales",
};

static const struct {
	const char *option, *heading;
} groupings[] = {
	[TFS_BY_KIND] = {"kind", "KIND"},
	[TFS_BY_LAYER] = {"layer", "LAYER"},
	[TFS_BY_DTYPE] = {"dtype", "DTYPE"},
};

struct printer {
	const struct tfs_comparison *comparison;
	const struct options *options;
	enum tfs_grouping grouping;
	struct tfs_groups pairs, unpaired[2]; /* the removed, and the added */
	bool is_paired_by_rules;
	struct table table; /* it has a `most_width` on a terminal */
	struct tfs_buf out, cell;
	struct tfs_json_writer json;
};

static void put_cell(struct printer *printer)
{
	printer->table.cells.failed |= printer->cell.failed;
	table_text(&printer->table, tfs_text_in(&printer->cell));
	tfs_buf_truncate(&printer->cell, 0);
}

static void add_figure(struct table *table, bool known, int digits, double figure)
{
	table_printf(table, known ? "%.*g" : "-", digits, figure);
}

static void add_relative(struct table *table, const struct tfs_difference *difference)
{
	add_figure(table, difference->measured, table->most_width ? 3 : 4,
		   tfs_relative_error(difference));
}

static void add_side(struct printer *printer, const struct tfs_tensor *tensor)
{
	tfs_buf_printf(&printer->cell, tensor ? "%s " : "-", tensor ? tensor->dtype->name : "");
	if (tensor)
		tfs_buf_shape(&printer->cell, tensor);
	put_cell(printer);
}

static void add_figures(struct table *table, const struct tfs_difference *difference)
{
	int digits = table->most_width ? 3 : 6;

	table_printf(table, difference->measured ? "%" PRIu64 : "-", difference->changed);
	add_figure(table, difference->measured, digits, difference->largest);
	add_figure(table, difference->measured, digits, tfs_rms_difference(difference));
	add_figure(table, difference->measured, digits + 3, tfs_cosine(difference));
	table_printf(table,
		     (table->most_width ? difference->changed_nonfinite : difference->measured)
			     ? "%" PRIu64
			     : "-",
		     difference->changed_nonfinite);
}

/* The table's alignment says how many of the columns are wanted. */
static void add_pipe_row(struct printer *printer, const struct tfs_finding *finding)
{
	struct table *table = &printer->table;

	table_text(table, tfs_finding_tensor(finding)->name);
	table_string(table, change_names[finding->change]);
	add_side(printer, finding->a);
	add_side(printer, finding->b);
	add_figures(table, &finding->difference);
	if (table->column)
		add_relative(table, &finding->difference);
	if (table->column)
		table_text(table, finding->b ? finding->b->name : tfs_text_of("-"));
}

/* In place of both sides' types and shapes, a terminal gets only what changed. */
static void add_terminal_row(struct printer *printer, const struct tfs_finding *finding)
{
	const struct tfs_tensor *a = finding->a, *b = finding->b;
	struct table *table = &printer->table;

	table_text(table, tfs_finding_tensor(finding)->name);
	add_relative(table, &finding->difference);
	if (finding->change == TFS_SHAPE_CHANGED) {
		tfs_buf_shape(&printer->cell, a);
		tfs_buf_puts(&printer->cell, " to ");
		tfs_buf_shape(&printer->cell, b);
	} else if (a && b && strcmp(a->dtype->name, b->dtype->name) != 0) {
		tfs_buf_printf(&printer->cell, "%s to %s", a->dtype->name, b->dtype->name);
	} else {
		tfs_buf_puts(&printer->cell, change_names[finding->change]);
	}
	put_cell(printer);
	add_figures(table, &finding->difference);
	table_text(table, a && b && !tfs_text_equal(a->name, b->name) ? b->name : tfs_text_of("-"));
}

static void add_folded_row(struct table *table, const struct tfs_group *kind,
			   enum tfs_change change)
{
	table_text(table, kind->name);
	if (table->most_width) {
		table_string(table, "-");
		table_printf(table, "%zu %s", kind->tally.count, change_names[change]);
	} else {
		table_string(table, change_names[change]);
		table_printf(table, change == TFS_REMOVED ? "%zu tensors" : "-", kind->tally.count);
		table_printf(table, change == TFS_ADDED ? "%zu tensors" : "-", kind->tally.count);
	}
	while (table->column)
		table_string(table, "-");
}

/* Many unpaired tensors of one kind share a row. False if this one has none of its own. */
static bool add_row(struct printer *printer, const struct tfs_finding *finding)
{
	struct tfs_group *kinds = printer->unpaired[!finding->a].list.items;
	struct tfs_group *kind =
		kinds && !(finding->a && finding->b) ? kinds + finding->group : NULL;

	if (!kind || kind->tally.count < SHORTEST_FOLDED_RUN) {
		(printer->table.most_width ? add_terminal_row : add_pipe_row)(printer, finding);
		return true;
	}
	if (!kind->name.data)
		return false;
	add_folded_row(&printer->table, kind, finding->change);
	kind->name.data = NULL; /* it has been shown */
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

static void write_relative(struct tfs_json_writer *json, const struct tfs_difference *difference)
{
	if (!difference->measured)
		return;
	tfs_json_put_double(tfs_json_key(json, "relative_error"), tfs_relative_error(difference));
	tfs_json_put_u64(tfs_json_key(json, "nonfinite_count"), difference->changed_nonfinite);
}

static bool write_row(struct printer *printer, const struct tfs_finding *finding)
{
	const struct tfs_difference *difference = &finding->difference;
	struct tfs_json_writer *json = &printer->json;

	tfs_json_begin_object(json);
	tfs_json_put_text(tfs_json_key(json, "name"), tfs_finding_tensor(finding)->name);
	if (printer->is_paired_by_rules && finding->b)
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
	}
	write_relative(json, difference);
	tfs_json_end_object(json);
	return true;
}

static int print_rows(struct printer *printer,
		      bool (*print)(struct printer *printer, const struct tfs_finding *finding),
		      struct tfs_ctx *ctx)
{
	const struct tfs_comparison *comparison = printer->comparison;
	uint64_t left = printer->options->top ? printer->options->top : UINT64_MAX;
	int rc = 0;

	for (size_t i = 0; !rc && left && i < comparison->findings.count; i++) {
		if (comparison->findings.items[i].change != TFS_SAME)
			left -= print(printer, &comparison->findings.items[i]);
		rc = flush_output(&printer->out, false, ctx);
	}
	return rc;
}

static void write_group(struct tfs_json_writer *json, const struct tfs_group *group)
{
	const struct tfs_tally *tally = &group->tally;

	tfs_json_begin_object(json);
	tfs_json_put_text(tfs_json_key(json, "name"), group->name);
	tfs_json_put_u64(tfs_json_key(json, "tensor_count"), tally->count);
	tfs_json_put_u64(tfs_json_key(json, "different_count"), tally->different);
	write_relative(json, &tally->floats);
	if (tally->measured) {
		tfs_json_put_double(tfs_json_key(json, "mean_relative_error"),
				    tally->sum / (double)tally->measured);
		tfs_json_put_double(tfs_json_key(json, "worst_relative_error"), tally->worst);
	}
	tfs_json_end_object(json);
}

static void write_metadata(struct tfs_json_writer *json, const struct tfs_metadata_change *change)
{
	tfs_json_begin_object(json);
	tfs_json_put_text(tfs_json_key(json, "key"), change->key);
	for (size_t side = 0; side < 2; side++)
		if (change->values[side].text)
			tfs_json_put_value(tfs_json_key(json, side ? "b" : "a"),
					   change->values[side]);
	tfs_json_end_object(json);
}

static int print_json(struct printer *printer, struct tfs_ctx *ctx)
{
	const struct tfs_comparison *comparison = printer->comparison;
	uint64_t skipped =
		comparison->models[0]->skipped_count + comparison->models[1]->skipped_count;
	struct tfs_json_writer *json = &printer->json;
	int rc;

	tfs_json_begin_object(json);
	if (printer->is_paired_by_rules) {
		tfs_json_begin_array(tfs_json_key(json, "rules"));
		for (size_t i = 0; i < comparison->pairing.rules.count; i++)
			tfs_json_put_string(json, comparison->pairing.rules.items[i]);
		tfs_json_end_array(json);
	}
	tfs_json_begin_array(tfs_json_key(json, "metadata"));
	for (size_t i = 0; i < comparison->metadata.count; i++)
		write_metadata(json, &comparison->metadata.items[i]);
	tfs_json_end_array(json);
	tfs_json_begin_array(tfs_json_key(json, "differences"));
	rc = print_rows(printer, write_row, ctx);
	tfs_json_end_array(json);
	if (printer->options->by) {
		tfs_json_begin_array(tfs_json_key(json, "groups"));
		for (size_t i = 0; i < printer->pairs.list.count; i++)
			write_group(json, &printer->pairs.list.items[i]);
		tfs_json_end_array(json);
	}
	write_relative(json, &comparison->total.floats);
	tfs_json_put_u64(tfs_json_key(json, "same_count"),
			 comparison->total.count - comparison->total.different);
	tfs_json_put_u64(tfs_json_key(json, "skipped_count"), skipped);
	tfs_json_put_bool(tfs_json_key(json, "identical"),
			  !skipped && !tfs_models_differ(comparison));
	tfs_json_end_object(json);
	return rc;
}

/* Prints the lines so far, and then the table. */
static int print_table(struct printer *printer, struct tfs_ctx *ctx)
{
	int rc = flush_output(&printer->out, true, ctx);

	return rc ? rc : table_print(&printer->table, ctx);
}

static void add_rules(struct printer *printer)
{
	const struct tfs_pairing *pairing = &printer->comparison->pairing;
	const char *separator = printer->table.most_width ? "\n  " : "; ";

	tfs_buf_puts(&printer->out,
		     pairing->rules.count ? "matched by name:" : "matched by equal names");
	for (size_t i = 0; i < pairing->rules.count; i++) {
		tfs_buf_puts(&printer->out, i || printer->table.most_width ? separator : " ");
		tfs_buf_printable(&printer->out, tfs_text_of(pairing->rules.items[i]));
	}
	tfs_buf_putc(&printer->out, '\n');
}

static void add_value(struct printer *printer, struct tfs_json value)
{
	struct tfs_buf shown = {0};

	if (value.len > WIDEST_VALUE && tfs_json_type(value) == TFS_JSON_ARRAY)
		tfs_buf_printf(&shown, "(%zu items) ", tfs_json_count(value));
	tfs_buf_add(&shown, value.text ? value.text : "-", value.text ? value.len : 1);
	add_shortened(&printer->cell, tfs_buf_text(&shown), WIDEST_VALUE, 0);
	printer->cell.failed |= shown.failed;
	put_cell(printer);
	tfs_buf_free(&shown);
}

/* Two formats have few keys in common, and a terminal only counts the rest. */
static int print_metadata(struct printer *printer, struct tfs_ctx *ctx)
{
	const struct tfs_comparison *comparison = printer->comparison;
	bool shared_only = printer->table.most_width && strcmp(comparison->models[0]->format,
							       comparison->models[1]->format) != 0;
	size_t hidden = 0;
	int rc;

	printer->table.alignment = "lll";
	table_heading(&printer->table, "METADATA A B");
	for (size_t i = 0; i < comparison->metadata.count; i++) {
		const struct tfs_metadata_change *change = &comparison->metadata.items[i];

		if (shared_only && !(change->values[0].text && change->values[1].text)) {
			hidden++;
			continue;
		}
		table_text(&printer->table, change->key);
		add_value(printer, change->values[0]);
		add_value(printer, change->values[1]);
	}
	rc = print_table(printer, ctx);
	if (hidden)
		tfs_buf_printf(&printer->out,
			       "metadata: %zu key%s on one side only; --json has them\n", hidden,
			       hidden == 1 ? "" : "s");
	if (comparison->metadata.count && comparison->total.different)
		tfs_buf_putc(&printer->out, '\n');
	return rc;
}

static int print_findings(struct printer *printer, struct tfs_ctx *ctx)
{
	struct table *table = &printer->table;
	int rc;

	if (table->most_width) {
		table->alignment = "lrlrrrrrl";
		table->optional = "NAME_B RMS COSINE LARGEST CHANGED";
		table_heading(table,
			      "NAME RELATIVE CHANGE CHANGED LARGEST RMS COSINE NONFINITE NAME_B");
	} else if (printer->is_paired_by_rules) {
		table->alignment = "llllrrrrrrl";
		table_heading(table, PIPE_COLUMNS " RELATIVE NAME_B");
	} else {
		table->alignment = printer->options->top ? "llllrrrrrr" : "llllrrrrr";
		table_heading(table,
			      printer->options->top ? PIPE_COLUMNS " RELATIVE" : PIPE_COLUMNS);
	}
	rc = print_rows(printer, add_row, ctx);
	return rc ? rc : print_table(printer, ctx);
}

static void add_group_row(struct table *table, const struct tfs_group *group)
{
	const struct tfs_tally *tally = &group->tally;
	int digits = table->most_width ? 3 : 4;

	table_text(table, group->name);
	if (table->most_width && tally->floats.changed_nonfinite)
		table_string(table, "not finite");
	else if (table->most_width)
		add_relative(table, &tally->floats);
	table_count(table, tally->count);
	table_count(table, tally->different);
	add_figure(table, tally->measured, digits, tally->sum / (double)tally->measured);
	add_figure(table, tally->measured, digits, tally->worst);
	if (!table->most_width)
		add_relative(table, &tally->floats);
}

static int print_groups(struct printer *printer, struct tfs_ctx *ctx)
{
	struct table *table = &printer->table;
	size_t hidden = 0;
	int rc;

	table->alignment = "lrrrrr";
	table->optional = "MEAN WORST TENSORS";
	table_string(table, groupings[printer->grouping].heading);
	table_heading(table, table->most_width
				     ? "RELATIVE TENSORS DIFFERENT MEAN WORST"
				     : "TENSORS DIFFERENT MEAN_RELATIVE WORST_RELATIVE RELATIVE");
	for (size_t i = 0; i < printer->pairs.list.count; i++) {
		const struct tfs_group *group = &printer->pairs.list.items[i];

		if (printer->options->by ||
		    (group->tally.different && table->rows <= MOST_KINDS_SHOWN))
			add_group_row(table, group);
		else
			hidden += group->tally.different > 0;
	}
	tfs_buf_puts(&printer->out, table->rows > 1 ? "\n" : "");
	rc = print_table(printer, ctx);
	if (hidden)
		tfs_buf_printf(&printer->out, "and %zu more kinds; --by kind shows all\n", hidden);
	return rc;
}

static void add_totals(struct printer *printer)
{
	const struct tfs_tally *total = &printer->comparison->total;
	const char *covered = "the whole model";

	if (total->floats.changed_nonfinite)
		covered = "the finite values";
	else if (printer->comparison->pattern || total->measured < total->count)
		covered = "the compared tensors";
	tfs_buf_printf(&printer->out, "%zu different, %zu the same\n", total->different,
		       total->count - total->different);
	if (total->floats.measured)
		tfs_buf_printf(&printer->out, "relative error of %s: %.4g\n", covered,
			       tfs_relative_error(&total->floats));
}

static int print_tables(struct printer *printer, struct tfs_ctx *ctx)
{
	int rc;

	printer->table.most_width = terminal_width();
	if (printer->is_paired_by_rules)
		add_rules(printer);
	rc = print_metadata(printer, ctx);
	if (rc || !printer->comparison->total.different)
		return rc;
	rc = print_findings(printer, ctx);
	if (!rc)
		rc = print_groups(printer, ctx);
	add_totals(printer);
	return rc;
}

static int make_groups(struct printer *printer, struct tfs_comparison *comparison,
		       struct tfs_ctx *ctx)
{
	const char *by = printer->options->by;
	int rc = 0;

	for (size_t i = 0; by && i < TFS_COUNT(groupings); i++)
		if (strcmp(by, groupings[i].option) == 0)
			printer->grouping = (enum tfs_grouping)i;
	if (by || comparison->by_meaning)
		rc = tfs_group_findings(comparison, printer->grouping, &printer->pairs, ctx);
	tfs_sort_groups(&printer->pairs, printer->grouping);
	for (size_t i = 0; !rc && comparison->by_meaning && i < 2; i++)
		rc = tfs_group_findings(comparison, i ? TFS_ADDED_BY_KIND : TFS_REMOVED_BY_KIND,
					&printer->unpaired[i], ctx);
	return rc;
}

int print_diff(struct tfs_comparison *comparison, const struct options *options,
	       struct tfs_ctx *ctx)
{
	struct printer printer = {.comparison = comparison,
				  .options = options,
				  .is_paired_by_rules = options->flags & (FLAG_MATCH | FLAG_RENAME),
				  .json.out = &printer.out};
	int rc = make_groups(&printer, comparison, ctx);

	if (options->top)
		tfs_sort_worst_first(comparison);
	if (!rc)
		rc = options->flags & FLAG_JSON ? print_json(&printer, ctx)
						: print_tables(&printer, ctx);
	if (!rc)
		rc = flush_output(&printer.out, true, ctx);
	tfs_groups_free(&printer.pairs);
	tfs_groups_free(&printer.unpaired[0]);
	tfs_groups_free(&printer.unpaired[1]);
	tfs_buf_free(&printer.table.cells);
	tfs_buf_free(&printer.cell);
	tfs_buf_free(&printer.out);
	return rc;
}
