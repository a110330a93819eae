/*
 * sink.c
 *	  Writing result rows, and passing them on to downstream windows.
 *
 * A window that has never been written is simply inserted.  Anything that may
 * replace stored rows goes through a Delta.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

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

void
sink_insert(Sink *sink, Datum *values, bool *nulls)
{
	if (sink->result == NULL)
	{
		MemoryContext previous = MemoryContextSwitchTo(sink->context);

		sink->result =
			table_writer_open(sink->windower->def->result, sink->desc);
		MemoryContextSwitchTo(previous);
	}
	table_writer_add(sink->result, values, nulls);
	sink->written_through =
		Max(sink->written_through, DatumGetTimestampTz(values[RESULT_END]));
	sink->rows_out++;
	sink->changed = true;
}

/* Columns that the user has added to the result table are passed as NULL. */
static void
pass_row(Sink *sink, const Datum *values, const bool *nulls)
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
	capture_row(sink->downstream, row);
	pfree(row);
}

static Delta *
delta_of(Sink *sink)
{
	if (sink->delta == NULL)
		sink->delta = delta_create(sink);
	return sink->delta;
}

static void
add_row(void *arg, Datum *values, bool *nulls)
{
	Sink *sink = arg;

	if (sink->downstream != NULL && DatumGetBool(values[sink->desc->natts - 1]))
		pass_row(sink, values, nulls);

	/* A unique index of the user's needs deletions to come first. */
	if (sink->replacing || (sink->delta != NULL && !delta_is_empty(sink->delta)))
		delta_add(sink->delta, values, nulls, +1);
	else
		sink_insert(sink, values, nulls);
}

static void
retract_row(void *arg, Datum *values, bool *nulls)
{
	Delta *delta = delta_of(arg);

	if (delta_is_large(delta))
		delta_apply(delta);
	delta_add(delta, values, nulls, -1);
}

static void
begin_window(Output *output, TimestampTz start, TimestampTz end)
{
	Sink *sink = (Sink *) output;

	sink->replacing = end <= sink->written_through;
	if (sink->replacing)
		delta_replace_window(delta_of(sink), start, end);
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
sink_open(Windower *windower, uint32 part, TimestampTz written_through)
{
	Sink *sink = palloc0(sizeof(Sink));

	sink->output =
		(Output){add_row, begin_window, end_window, retract_row, late_write};
	sink->context = CurrentMemoryContext;
	sink->windower = windower;
	sink->part = part;
	sink->desc = result_row_desc(windower->plan->output);
	sink->written_through = written_through;
	sink->downstream = captured_stream(windower->def->result);
	if (sink->downstream != NULL)
		sink->attnums = table_match_columns(windower->def->result, sink->desc);
	return sink;
}

/* Every row that ends by this time must have been added. */
void
sink_pass_watermark(Sink *sink, TimestampTz watermark)
{
	if (sink->downstream != NULL)
		capture_control(SEGMENT_HEARTBEAT, sink->downstream->def->id,
						sink->downstream->def->version, watermark, NULL);
}

void
sink_close(Sink *sink)
{
	if (sink->delta != NULL)
		delta_apply(sink->delta);
	if (sink->result != NULL)
		table_writer_close(sink->result);
	if (sink->late != NULL)
		table_writer_close(sink->late);
}
