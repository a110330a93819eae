/*
 * rows.c
 *	  Decoding and evaluating a segment's rows, and reporting those rejected.
 */
#include "postgres.h"

#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "compat/vectorized.h"
#include "engine/rows.h"

/* It may still need vector_expand(). */
Vector *
rows_unpack(Rows *rows, int attnum)
{
	Vector *vector = &rows->columns[attnum - 1];

	if (vector->values == NULL)
		*vector = segment_column(rows->segment, rows->feed->ids[attnum - 1],
								 &rows->feed->types[attnum - 1]);
	return vector;
}

const Vector *
rows_column(Rows *rows, AttrNumber attnum)
{
	Vector *vector = rows_unpack(rows, attnum);

	vector_expand(vector, rows->n);
	return vector;
}

/* A row of a result table belongs just before the end of its window. */
static Vector
read_times(Rows *rows)
{
	const Stream *stream = rows->feed->stream;
	Vector times = {NULL};
	Datum *shifted;

	if (stream->time_column != NULL)
		times = time_read_vector(&rows->feed->time,
								 rows_column(rows, stream->time_column->attnum),
								 rows->n, &rows->bounds);
	if (stream->time_column != NULL && stream->upstream == 0)
		return times;

	shifted = palloc(rows->n * sizeof(Datum));
	for (int i = 0; i < rows->n; i++)
		shifted[i] = times.values != NULL ?
						 times.values[i] - 1 :
						 TimestampTzGetDatum(rows->engine->clock->times->now);
	rows->bounds = bounds_of((int64 *) shifted, rows->n);
	return (Vector){shifted, times.nulls};
}

void
rows_reject(Rows *rows, int row, Verdict verdict, char *detail)
{
	if (rows->verdicts == NULL)
		rows->details = palloc0(rows->n * sizeof(char *));
	rows->verdicts = windower_reject(rows->verdicts, rows->n, row, verdict);
	rows->details[row] = detail;
}

VECTORIZED static Datum *
consecutive_numbers(uint64 first, int n)
{
	Datum *numbers = palloc(n * sizeof(Datum));

	for (int i = 0; i < n; i++)
		numbers[i] = first + i;
	return numbers;
}

Batch
rows_evaluate(Rows *rows, Program *program)
{
	Vector fixed[NUM_FIXED_TERMS] = {[TERM_TIME] = rows->times};
	Batch batch = {rows->n, NUM_FIXED_TERMS, fixed, rows->bounds};
	char **errors;

	fixed[TERM_SEQUENCE].values =
		consecutive_numbers(rows->first_sequence, rows->n);
	for (int attnum = 0;
		 (attnum = bms_next_member(program->columns, attnum)) > 0;)
		rows_unpack(rows, attnum);

	errors = program_run(program, rows->columns, &batch);
	for (int i = 0; errors != NULL && i < rows->n; i++)
	{
		if (errors[i] != NULL)
			rows_reject(rows, i, ROW_ERROR, errors[i]);
	}
	return batch;
}

Rows
rows_open(Engine *engine, int input, const Segment *segment)
{
	Rows rows = {engine, input, &engine->feeds[input], segment,
				 (int) segment->nrows};

	rows.columns = palloc0(rows.feed->natts * sizeof(Vector));
	rows.times = read_times(&rows);
	rows.first_sequence = engine->state->cursor.rows;
	return rows;
}

static void
prepare_for_late_rows(Engine *engine, Feed *feed)
{
	MemoryContext previous = MemoryContextSwitchTo(engine->runtime);
	List *columns = feed->stream->columns;
	TupleDesc desc = CreateTemplateTupleDesc(list_length(columns));
	ListCell *cell;

	foreach(cell, columns)
	{
		StreamColumn *column = lfirst(cell);

		TupleDescInitEntry(desc, (AttrNumber) (foreach_current_index(cell) + 1),
						   column->name, getBaseType(column->type), -1, 0);
	}
	row_to_jsonb_init(&feed->json, desc);
	MemoryContextSwitchTo(previous);
}

/* The stream's owner chose the types, whose casts to json are users' code. */
static Datum
late_data(Feed *feed, Datum *values, bool *nulls)
{
	Identity saved;
	Datum data;

	if (feed->owner == GetUserId())
		return row_to_jsonb(&feed->json, values, nulls);
	identity_become(feed->owner, &saved);
	data = row_to_jsonb(&feed->json, values, nulls);
	identity_restore(&saved);
	return data;
}

static void
report(Rows *rows, const Vector *columns, int row)
{
	Feed *feed = rows->feed;
	StreamColumn *source = feed->stream->source_column;
	Output *output = rows->engine->windower->output;
	int natts = feed->json.desc->natts;
	Datum *values = palloc(natts * sizeof(Datum));
	bool *nulls = palloc(natts);
	LateRow late = {feed->name};

	vectors_row(columns, natts, row, values, nulls);
	vectors_row(&rows->times, 1, row, &late.time.value, &late.time.isnull);
	if (source != NULL && !vector_isnull(rows_column(rows, source->attnum), row))
		late.source =
			source_to_text(source,
						   rows_column(rows, source->attnum)->values[row]);
	late.watermark = rows->engine->windower->state->watermark;
	late.verdict = rows->verdicts[row];
	late.detail = rows->details[row];
	late.data = late_data(feed, values, nulls);
	output->late(output, &late);
}

void
rows_report(Rows *rows)
{
	Feed *feed = rows->feed;
	Vector *columns;
	MemoryContext row_context;
	MemoryContext previous;
	ListCell *cell;

	if (rows->verdicts == NULL || rows->engine->windower->output == NULL)
		return;

	columns = palloc(list_length(feed->stream->columns) * sizeof(Vector));
	row_context =
		AllocSetContextCreate(CurrentMemoryContext, "streamwin late row",
							  ALLOCSET_DEFAULT_SIZES);
	if (feed->json.desc == NULL)
		prepare_for_late_rows(rows->engine, feed);
	foreach(cell, feed->stream->columns)
		columns[foreach_current_index(cell)] =
			*rows_column(rows, ((StreamColumn *) lfirst(cell))->attnum);

	previous = MemoryContextSwitchTo(row_context);
	for (int row = 0; row < rows->n; row++)
	{
		if (rows->verdicts[row] != ROW_ACCEPTED)
			report(rows, columns, row);
		MemoryContextReset(row_context);
	}
	MemoryContextSwitchTo(previous);
}
