/*
 * feed.c
 *	  Applying one stream's segments to the clock and the windows.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "catalog/expression.h"
#include "engine/engine.h"

/* A segment of rows on its way through. */
typedef struct Rows
{
	Engine *engine;
	Feed *feed;
	const Segment *segment;
	int n;
	Vector *columns; /* decoded on demand */
	Vector times;
	uint64 first_sequence;
	uint8 *verdicts; /* NULL while every row is accepted */
	char **details;
} Rows;

static void
describe_columns(Feed *feed, const Stream *stream)
{
	ListCell *cell;

	foreach(cell, stream->columns)
	{
		StreamColumn *column = lfirst(cell);

		feed->ids[column->attnum - 1] = column->id;
		value_type_init(&feed->types[column->attnum - 1], column->type);
	}
}

/* The stream's owner wrote the expression, so it runs with that role's rights. */
static void
prepare_marks(Feed *feed, MemoryContext step_context)
{
	Oid relid = feed->stream->relid;
	Identity saved;

	feed->owner = relation_owner(relid);
	identity_become(feed->owner, &saved);
	feed->marks = program_create(relid, step_context);
	program_term(feed->marks, (Expr *) expression_parse(relid, "watermark",
														feed->stream->watermark,
														TIMESTAMPTZOID));
	program_prepare(feed->marks);
	identity_restore(&saved);
}

/* Switches an input to a version of its stream's options, and tells the clock. */
void
feed_open(Engine *engine, int input, int32 version, ClockStreamSetter tell_clock)
{
	Feed *feed = &engine->feeds[input];
	PlanInput *planned = &engine->plan->inputs[input];
	MemoryContext previous = MemoryContextSwitchTo(engine->runtime);
	Stream *stream = stream_load(planned->stream->id, version);

	*feed = (Feed){.stream = stream, .natts = planned->program->desc->natts};
	feed->name =
		DatumGetCString(DirectFunctionCall1(regclassout,
											ObjectIdGetDatum(stream->relid)));
	feed->ids = palloc0(feed->natts * sizeof(int));
	feed->types = palloc0(feed->natts * sizeof(ValueType));
	describe_columns(feed, planned->stream);
	describe_columns(feed, stream);
	if (stream->time_column != NULL)
		time_reader_init(&feed->time, stream);
	if (stream->watermark != NULL)
		prepare_marks(feed, engine->plan->step_context);

	engine->state->versions[input] = version;
	tell_clock(engine->clock, input, stream);
	MemoryContextSwitchTo(previous);
}

static const Vector *
column(Rows *rows, AttrNumber attnum)
{
	Vector *vector = &rows->columns[attnum - 1];

	if (vector->values == NULL)
		*vector = segment_column(rows->segment, rows->feed->ids[attnum - 1],
								 &rows->feed->types[attnum - 1]);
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
								 column(rows, stream->time_column->attnum),
								 rows->n);
	if (stream->time_column != NULL && stream->upstream == 0)
		return times;

	shifted = palloc(rows->n * sizeof(Datum));
	for (int i = 0; i < rows->n; i++)
		shifted[i] = times.values != NULL ?
						 times.values[i] - 1 :
						 TimestampTzGetDatum(rows->engine->clock->times->now);
	return (Vector){shifted, times.nulls};
}

static void
reject(Rows *rows, int row, Verdict verdict, char *detail)
{
	if (rows->verdicts == NULL)
		rows->details = palloc0(rows->n * sizeof(char *));
	rows->verdicts = windower_reject(rows->verdicts, rows->n, row, verdict);
	rows->details[row] = detail;
}

static inline int
row_of(const Rows *rows, const Vector *sequence, int i)
{
	return (int) (sequence->values[i] - rows->first_sequence);
}

static Batch
evaluate(Rows *rows, Program *program)
{
	Vector fixed[NUM_FIXED_TERMS] = {[TERM_TIME] = rows->times};
	Batch batch = {rows->n, NUM_FIXED_TERMS, fixed};
	Datum *sequence = palloc(rows->n * sizeof(Datum));
	uint64 first = rows->first_sequence;
	char **errors;

	for (int i = 0; i < batch.n; i++)
		sequence[i] = first + i;
	fixed[TERM_SEQUENCE].values = sequence;
	for (int attnum = 0;
		 (attnum = bms_next_member(program->columns, attnum)) > 0;)
		column(rows, (AttrNumber) attnum);

	errors = program_run(program, rows->columns, &batch);
	for (int i = 0; errors != NULL && i < rows->n; i++)
	{
		if (errors[i] != NULL)
			reject(rows, i, ROW_ERROR, errors[i]);
	}
	return batch;
}

/* The watermark expression's value for each row; NULL where it raised. */
static Vector
evaluate_marks(Rows *rows)
{
	Vector marks = {palloc0(rows->n * sizeof(Datum)),
					memset(palloc(rows->n), true, rows->n)};
	Identity saved;
	Batch batch;

	identity_become(rows->feed->owner, &saved);
	batch = evaluate(rows, rows->feed->marks);
	identity_restore(&saved);

	for (int i = 0; i < batch.n; i++)
	{
		int row = row_of(rows, &batch.terms[TERM_SEQUENCE], i);

		vectors_row(&batch.terms[NUM_FIXED_TERMS], 1, i, &marks.values[row],
					&marks.nulls[row]);
	}
	return marks;
}

static void
move_clock(Rows *rows, int input)
{
	const Stream *stream = rows->feed->stream;
	Vector marks;

	if (rows->feed->marks != NULL)
		marks = evaluate_marks(rows);
	clock_observe(rows->engine->clock, input,
				  stream->source_column != NULL ?
					  column(rows, stream->source_column->attnum) :
					  NULL,
				  &rows->times, rows->feed->marks != NULL ? &marks : NULL,
				  rows->n);
}

/* Drops the rows that have no time, or on which the watermark expression raised. */
static void
drop_unusable(Rows *rows, Batch *batch)
{
	uint16 *usable = palloc(batch->n * sizeof(uint16));
	int kept = 0;

	for (int i = 0; i < batch->n; i++)
	{
		int row = row_of(rows, &batch->terms[TERM_SEQUENCE], i);

		if (vector_isnull(&rows->times, row))
			reject(rows, row, ROW_NO_TIME,
				   "the event time is null, infinite or out of range");
		if (rows->verdicts == NULL || rows->verdicts[row] == ROW_ACCEPTED)
			usable[kept++] = i;
	}
	batch_keep(batch, usable, kept);
}

/* Partition 0 reports the rows that were rejected before they had a key. */
static void
keep_own_partition(Rows *rows, int input, Batch *batch)
{
	Windower *windower = rows->engine->windower;
	uint32 *parts =
		windower_partitions(windower, windower_keys(windower, input, batch),
							batch->n);
	uint16 *own = palloc(batch->n * sizeof(uint16));
	uint32 part = rows->engine->part;
	int kept = 0;

	for (int i = 0; i < batch->n; i++)
	{
		own[kept] = i;
		kept += parts[i] == part;
	}
	batch_keep(batch, own, kept);
	if (part != 0)
		rows->verdicts = NULL;
}

/* State that grows because of rows far ahead of the watermark grows on disk. */
static bool
is_ahead(const Rows *rows, const Batch *batch)
{
	Duration drift = rows->feed->stream->max_drift;

	return drift != FOREVER &&
		   vector_greatest(&batch->terms[TERM_TIME], batch->n) >
			   time_plus(rows->engine->windower->state->watermark, drift);
}

static void
add_to_windows(Rows *rows, int input, Batch *batch)
{
	Windower *windower = rows->engine->windower;
	Vector sequence = batch->terms[TERM_SEQUENCE];
	int n = batch->n;
	uint8 *verdicts;

	windower->arena->prefer_disk = is_ahead(rows, batch);
	verdicts = windower->methods->add(windower, input, batch);
	windower->arena->prefer_disk = false;

	for (int i = 0; verdicts != NULL && i < n; i++)
	{
		if (verdicts[i] != ROW_ACCEPTED)
			reject(rows, row_of(rows, &sequence, i), verdicts[i],
				   verdicts[i] == ROW_NO_TIME ?
					   "a bound of its window is out of range" :
					   NULL);
	}
}

static void
prepare_for_late_rows(Engine *engine, Feed *feed)
{
	MemoryContext previous = MemoryContextSwitchTo(engine->runtime);
	List *columns = feed->stream->columns;
	ListCell *cell;

	feed->late_desc = CreateTemplateTupleDesc(list_length(columns));
	foreach(cell, columns)
	{
		StreamColumn *column = lfirst(cell);

		TupleDescInitEntry(feed->late_desc,
						   (AttrNumber) (foreach_current_index(cell) + 1),
						   column->name, getBaseType(column->type), -1, 0);
	}
	BlessTupleDesc(feed->late_desc);
	fmgr_info(F_TO_JSONB, &feed->to_jsonb);
	fmgr_info_set_expr((Node *)
						   makeFuncExpr(F_TO_JSONB, JSONBOID,
										list_make1(makeNullConst(RECORDOID, -1,
																 InvalidOid)),
										InvalidOid, InvalidOid,
										COERCE_EXPLICIT_CALL),
					   &feed->to_jsonb);
	MemoryContextSwitchTo(previous);
}

static void
report(Rows *rows, const Vector *columns, int row)
{
	Feed *feed = rows->feed;
	StreamColumn *source = feed->stream->source_column;
	Output *output = rows->engine->windower->output;
	int natts = feed->late_desc->natts;
	Datum *values = palloc(natts * sizeof(Datum));
	bool *nulls = palloc(natts);
	LateRow late = {feed->name};

	vectors_row(columns, natts, row, values, nulls);
	vectors_row(&rows->times, 1, row, &late.time.value, &late.time.isnull);
	if (source != NULL && !vector_isnull(column(rows, source->attnum), row))
		late.source =
			source_to_text(source, column(rows, source->attnum)->values[row]);
	late.watermark = rows->engine->windower->state->watermark;
	late.verdict = rows->verdicts[row];
	late.detail = rows->details[row];
	late.data =
		FunctionCall1(&feed->to_jsonb,
					  HeapTupleGetDatum(heap_form_tuple(feed->late_desc, values,
														nulls)));
	output->late(output, &late);
}

static void
report_rejected(Rows *rows)
{
	Feed *feed = rows->feed;
	Vector *columns =
		palloc(list_length(feed->stream->columns) * sizeof(Vector));
	MemoryContext row_context =
		AllocSetContextCreate(CurrentMemoryContext, "streamwin late row",
							  ALLOCSET_DEFAULT_SIZES);
	MemoryContext previous;
	ListCell *cell;

	if (feed->late_desc == NULL)
		prepare_for_late_rows(rows->engine, feed);
	foreach(cell, feed->stream->columns)
		columns[foreach_current_index(cell)] =
			*column(rows, ((StreamColumn *) lfirst(cell))->attnum);

	previous = MemoryContextSwitchTo(row_context);
	for (int row = 0; row < rows->n; row++)
	{
		if (rows->verdicts[row] != ROW_ACCEPTED)
			report(rows, columns, row);
		MemoryContextReset(row_context);
	}
	MemoryContextSwitchTo(previous);
}

static void
feed_rows(Engine *engine, int input, const Segment *segment)
{
	Cursor *cursor = &engine->state->cursor;
	Rows rows = {engine, &engine->feeds[input], segment, (int) segment->nrows};
	Batch batch;

	rows.columns = palloc0(rows.feed->natts * sizeof(Vector));
	rows.times = read_times(&rows);
	rows.first_sequence = cursor->rows;
	cursor->rows += rows.n;
	cursor->rows_of_commit += rows.n;

	move_clock(&rows, input);
	batch = evaluate(&rows, engine->plan->inputs[input].program);
	if (rows.times.nulls != NULL || rows.verdicts != NULL)
		drop_unusable(&rows, &batch);
	if (engine->def->parallelism > 1)
		keep_own_partition(&rows, input, &batch);
	if (batch.n > 0)
		add_to_windows(&rows, input, &batch);

	if (rows.verdicts != NULL && engine->windower->output != NULL)
		report_rejected(&rows);
}

void
feed_segment(Engine *engine, int input, const Segment *segment)
{
	const Control *control = segment_control(segment);

	if (segment->version > engine->state->versions[input])
		feed_open(engine, input, segment->version, clock_alter_stream);

	if (segment->kind == SEGMENT_ROWS)
		feed_rows(engine, input, segment);
	else if (segment->kind == SEGMENT_HEARTBEAT)
		clock_heartbeat(engine->clock, input,
						control->has_source ? control->source : NULL,
						control->time);
	else if (segment->kind == SEGMENT_IDLE)
		clock_mark_idle(engine->clock, input,
						control->has_source ? control->source : NULL);
}
