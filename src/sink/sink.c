/*
 * sink.c
 *	  Writing result rows, and passing them on to downstream windows.
 *
 * A window that has never been written is simply inserted.  Anything that may
 * replace stored rows goes through a Delta.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "commands/async.h"

#include "sink/sink.h"

TupleDesc
result_row_desc(TupleDesc query_output)
{
	int natts = query_output->natts + RESULT_EXTRA_COLUMNS;
	TupleDesc desc = CreateTemplateTupleDesc(natts);

	TupleDescInitEntry(desc, RESULT_START + 1, "window_start", TIMESTAMPTZOID,
					   -1, 0);
	TupleDescInitEntry(desc, RESULT_END + 1, "window_end", TIMESTAMPTZOID, -1,
					   0);
	for (int i = 1; i <= query_output->natts; i++)
		TupleDescCopyEntry(desc, (AttrNumber) (RESULT_FIRST_COLUMN + i),
						   query_output, (AttrNumber) i);
	TupleDescInitEntry(desc, (AttrNumber) natts, "is_closed", BOOLOID, -1, 0);
	return desc;
}

/* Columns that the user has added to the result table are passed as NULL. */
static void
pass_row(Sink *sink, SegmentKind kind, const Datum *values, const bool *nulls)
{
	List *columns = sink->downstream->def->columns;
	NullableDatum *row = palloc(list_length(columns) * sizeof(NullableDatum));

	for (int c = 0; c < list_length(columns); c++)
	{
		row[c].isnull = true;
		for (int i = 0; i < sink->desc->natts; i++)
		{
			if (sink->attnums[i] ==
				((StreamColumn *) list_nth(columns, c))->attnum)
				row[c] = (NullableDatum){values[i], nulls[i]};
		}
	}
	if (kind == SEGMENT_ROWS)
		capture_row(sink->downstream, row);
	else
		capture_change(sink->downstream, kind, ALL_COLUMN_BITS, row);
	pfree(row);
}

static void
note_change(Sink *sink, SegmentKind kind, const Datum *values, const bool *nulls)
{
	TimeRange window = {DatumGetTimestampTz(values[RESULT_START]),
						DatumGetTimestampTz(values[RESULT_END])};

	sink->changed = range_hull(sink->changed, window);
	if (sink->downstream != NULL && DatumGetBool(values[sink->desc->natts - 1]))
		pass_row(sink, kind, values, nulls);
}

/* A row that ends behind the watermark already passed on is a correction. */
void
sink_insert(Sink *sink, Datum *values, bool *nulls)
{
	TimestampTz end = DatumGetTimestampTz(values[RESULT_END]);
	int128 length = (int128) end - DatumGetTimestampTz(values[RESULT_START]);
	bool corrects =
		end <= sink->passed && !window_is_counted(sink->windower->def);

	if (sink->result == NULL)
	{
		MemoryContext previous = MemoryContextSwitchTo(sink->context);

		sink->result =
			table_writer_open(sink->windower->def->result, sink->desc);
		MemoryContextSwitchTo(previous);
	}
	table_writer_add(sink->result, values, nulls);
	note_change(sink, corrects ? SEGMENT_REVISED : SEGMENT_ROWS, values, nulls);
	sink->written_through = Max(sink->written_through, end);
	sink->longest = (Duration) Max(sink->longest, Min(length, FOREVER));
	sink->output.full |= ++sink->rows_out == sink->max_rows;
}

/* Must come before the row is deleted. */
void
sink_note_deletion(Sink *sink, Datum *values, bool *nulls)
{
	if (OidIsValid(sink->export) && !sink->correcting &&
		DatumGetBool(values[sink->desc->natts - 1]))
	{
		sink->correcting = true;
		export_update(sink->export, sink->passed, true);
	}
	note_change(sink, SEGMENT_RETRACTED, values, nulls);
}

Delta *
sink_delta(Sink *sink)
{
	if (sink->delta == NULL)
		sink->delta = delta_create(sink);
	return sink->delta;
}

static void
add_row(void *arg, Datum *values, bool *nulls)
{
	Sink *sink = arg;

	if (sink->muted)
		return;

	/* A unique index of the user's needs deletions to come first. */
	if (sink->delta != NULL && !delta_is_empty(sink->delta))
		delta_add(sink->delta, values, nulls, +1);
	else
		sink_insert(sink, values, nulls);
}

static void
retract_row(void *arg, Datum *values, bool *nulls)
{
	Sink *sink = arg;

	if (sink->muted)
		return;
	if (delta_is_large(sink_delta(sink)))
		delta_apply(sink->delta);
	delta_add(sink->delta, values, nulls, -1);
}

static void
begin_window(Output *output, TimestampTz start, TimestampTz end)
{
	Sink *sink = (Sink *) output;

	sink->replacing = end <= sink->written_through && !sink->muted;
	if (sink->replacing)
		delta_replace(sink_delta(sink), (WindowSet){start, start, end, end});
}

static void
end_window(Output *output)
{
	Sink *sink = (Sink *) output;

	if (sink->replacing)
		delta_apply(sink->delta);
	sink->replacing = false;
}

Sink *
sink_open(Windower *windower, CatalogRow *progress)
{
	Sink *sink = palloc0(sizeof(Sink));

	sink->output =
		(Output){add_row, begin_window, end_window, retract_row, late_write};
	sink->context = CurrentMemoryContext;
	sink->windower = windower;
	sink->progress = progress;
	sink->part = (uint32) row_int(progress, "part");
	sink->desc = result_row_desc(windower->plan->output);
	sink->passed = row_int(progress, "watermark");
	sink->written_through = row_int(progress, "written_through");
	sink->longest = row_int(progress, "longest_window");
	sink->changed = EMPTY_RANGE;
	sink->export = export_find(windower->def);
	sink->downstream = captured_stream(windower->def->result);
	if (sink->downstream != NULL)
		sink->attnums = table_match_columns(windower->def->result, sink->desc);
	return sink;
}

/* Passes on the progress row's watermark, and counts what was written in it. */
void
sink_close(Sink *sink)
{
	CatalogRow *progress = sink->progress;
	const Window *def = sink->windower->def;

	if (sink->delta != NULL)
		delta_apply(sink->delta);
	if (sink->result != NULL)
		table_writer_close(sink->result);
	if (sink->late != NULL)
		table_writer_close(sink->late);

	if (sink->downstream != NULL &&
		row_int(progress, "watermark") > sink->passed)
		capture_control(SEGMENT_HEARTBEAT, sink->downstream->def->id,
						sink->downstream->def->version,
						row_int(progress, "watermark"), NULL);
	if (OidIsValid(sink->export) &&
		(row_int(progress, "watermark") > sink->passed || sink->correcting))
		export_update(sink->export, row_int(progress, "watermark"), false);
	row_add(progress, "rows_late", sink->rows_late);
	if (sink->changed.from > sink->changed.to)
		return;

	row_set(progress, "written_through",
			TimestampTzGetDatum(sink->written_through));
	row_set(progress, "longest_window", Int64GetDatum(sink->longest));
	row_add(progress, "rows_out", sink->rows_out);
	row_add(progress, "outputs", 1);
	if (def->notify != NULL)
		Async_Notify(def->notify, def->name);
}
