/*
 * feed.c
 *	  Applying one stream's segments to the clock and the windows.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "catalog/expression.h"
#include "engine/rows.h"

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
	Node *mark;

	identity_become(feed->owner, &saved);
	mark = expression_parse(relid, "watermark", feed->stream->watermark,
							TIMESTAMPTZOID);
	feed->marks = program_create(relid, step_context);
	program_term(feed->marks, (Expr *) mark);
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
	feed->owner = relation_owner(stream->relid);
	feed->ids = palloc0(feed->natts * sizeof(int));
	feed->types = palloc0(feed->natts * sizeof(ValueType));
	describe_columns(feed, planned->stream);
	describe_columns(feed, stream);
	if (stream->time_column != NULL)
		time_reader_init(&feed->time, stream);
	if (stream->watermark != NULL)
		prepare_marks(feed, engine->plan->step_context);

	engine->state->versions[input] = stream->version;
	tell_clock(engine->clock, input, stream);
	MemoryContextSwitchTo(previous);
}

/* The watermark expression's value for each row; NULL where it raised. */
static Vector
evaluate_marks(Rows *rows)
{
	Vector marks = vector_of_nulls(rows->n);
	Identity saved;
	Batch batch;

	identity_become(rows->feed->owner, &saved);
	batch = rows_evaluate(rows, rows->feed->marks);
	identity_restore(&saved);

	for (int i = 0; i < batch.n; i++)
	{
		int row = rows_index(rows, &batch.terms[TERM_SEQUENCE], i);

		vectors_row(&batch.terms[NUM_FIXED_TERMS], 1, i, &marks.values[row],
					&marks.nulls[row]);
	}
	return marks;
}

static void
move_clock(Rows *rows)
{
	const Stream *stream = rows->feed->stream;
	Vector marks;

	if (rows->feed->marks != NULL)
		marks = evaluate_marks(rows);
	clock_observe(rows->engine->clock, rows->input,
				  stream->source_column != NULL ?
					  rows_unpack(rows, stream->source_column->attnum) :
					  NULL,
				  &rows->times, rows->bounds,
				  rows->feed->marks != NULL ? &marks : NULL, rows->n);
}

/* Drops the rows that have no time, or on which the watermark expression raised. */
static void
drop_unusable(Rows *rows, Batch *batch)
{
	uint16 *usable = palloc(batch->n * sizeof(uint16));
	int kept = 0;

	for (int i = 0; i < batch->n; i++)
	{
		int row = rows_index(rows, &batch->terms[TERM_SEQUENCE], i);

		if (vector_isnull(&rows->times, row))
			rows_reject(rows, row, ROW_NO_TIME,
						"the event time is null, infinite or out of range");
		if (rows->verdicts == NULL || rows->verdicts[row] == ROW_ACCEPTED)
			usable[kept++] = i;
	}
	batch_keep(batch, usable, kept);
}

/* Partition 0 reports the rows that were rejected before they had a key. */
static void
keep_own_partition(Rows *rows, Batch *batch)
{
	Windower *windower = rows->engine->windower;
	uint32 part = rows->engine->part;
	bool *is_own =
		windower_flag_partition(windower,
								windower_keys(windower, rows->input, batch),
								batch->n, part);
	uint16 *own = palloc(batch->n * sizeof(uint16));

	batch_keep(batch, own, rows_where(is_own, batch->n, own));
	if (part != 0)
		rows->verdicts = NULL;
}

/* State that grows because of rows far ahead of the watermark grows on disk. */
static bool
is_ahead(const Rows *rows, const Batch *batch)
{
	Duration drift = rows->feed->stream->max_drift;

	return drift != FOREVER &&
		   bounds_of((int64 *) batch->terms[TERM_TIME].values, batch->n)
				   .greatest >
			   time_plus(rows->engine->windower->state->watermark, drift);
}

static void
add_part(Rows *rows, Batch *batch)
{
	Windower *windower = rows->engine->windower;
	Vector sequence = batch->terms[TERM_SEQUENCE];
	int n = batch->n;
	uint8 *verdicts;

	windower->arena->prefer_disk = is_ahead(rows, batch);
	verdicts = windower->methods->add(windower, rows->input, batch);
	windower->arena->prefer_disk = false;

	for (int i = 0; verdicts != NULL && i < n; i++)
	{
		if (verdicts[i] != ROW_ACCEPTED)
			rows_reject(rows, rows_index(rows, &sequence, i), verdicts[i],
						verdicts[i] == ROW_NO_TIME ?
							"a bound of its window is out of range" :
							NULL);
	}
}

static void
add_to_windows(Rows *rows, const Batch *batch)
{
	int size =
		windower_rows_at_once(rows->engine->windower, rows->input, batch);

	for (int first = 0; first < batch->n; first += size)
	{
		Batch part = batch_part(batch, first, size);

		add_part(rows, &part);
	}
}

/* The rows that count for this partition, with their terms. */
static Batch
select_rows(Rows *rows)
{
	Batch batch =
		rows_evaluate(rows, rows->engine->plan->inputs[rows->input].program);

	if (rows->times.nulls != NULL || rows->verdicts != NULL)
		drop_unusable(rows, &batch);
	if (rows->engine->def->parallelism > 1)
		keep_own_partition(rows, &batch);
	return batch;
}

/* A row that is not late can still touch a final session, and should join it. */
static void
mark_late_rows(Rows *rows, Vector sequence, int n)
{
	const Window *def = rows->engine->def;
	TimestampTz final =
		window_final_through(def, rows->engine->windower->state->watermark);

	for (int i = 0; i < n; i++)
	{
		int row = rows_index(rows, &sequence, i);
		TimestampTz time = DatumGetTimestampTz(rows->times.values[row]);

		if (time <= final &&
			(def->kind == WINDOW_SESSION ||
			 (rows->verdicts != NULL && rows->verdicts[row] != ROW_ACCEPTED)))
			tally_mark(rows->engine->tally, time, REPAIR_FOR_LATE_ROW);
	}
}

static void
feed_new_rows(Rows *rows)
{
	Engine *engine = rows->engine;
	Batch batch;

	engine->state->cursor.rows += rows->n;
	move_clock(rows);
	batch = select_rows(rows);
	add_to_windows(rows, &batch);

	if (engine->tally != NULL)
		tally_count(engine->tally, &rows->times, rows->bounds, rows->n, +1);
	if (engine->tally != NULL && engine->def->repair_late)
		mark_late_rows(rows, batch.terms[TERM_SEQUENCE], batch.n);
	rows_report(rows);
}

static bool
reads_changed_column(const Rows *rows)
{
	const Bitmapset *read = rows->engine->plan->inputs[rows->input].columns;
	const StreamColumn *time = rows->feed->stream->time_column;
	uint64 bits = time != NULL ? COLUMN_BIT(time->id) : 0;

	for (int attnum = 0; (attnum = bms_next_member(read, attnum)) > 0;)
		bits |= COLUMN_BIT(rows->feed->ids[attnum - 1]);
	return (bits & rows->segment->changed) != 0;
}

/*
 * The old or new versions of rows that have changed.  They leave the clock and
 * the state alone, and only mark what must be recomputed.
 */
static void
feed_changed_rows(Rows *rows)
{
	Engine *engine = rows->engine;
	bool retracted = rows->segment->kind == SEGMENT_RETRACTED;
	Batch batch;

	if (engine->windower->output == NULL || !reads_changed_column(rows))
		return;

	batch = select_rows(rows);
	for (int i = 0; i < batch.n; i++)
	{
		if (engine->tally != NULL)
			tally_mark(engine->tally,
					   DatumGetTimestampTz(batch.terms[TERM_TIME].values[i]),
					   REPAIR_FOR_CHANGE);
		else
			rows_reject(rows, rows_index(rows, &batch.terms[TERM_SEQUENCE], i),
						ROW_ERROR,
						"the row has changed, and this window cannot be recomputed");
	}
	if (!retracted || engine->tally == NULL)
		rows_report(rows);
}

/* Adds the rows within a range, which were read from the stream's table. */
void
feed_stored_rows(Engine *engine, int input, const Segment *segment,
				 TimeRange range)
{
	MemoryContext previous = MemoryContextSwitchTo(engine->batch_context);
	Rows rows = rows_open(engine, input, segment);
	bool *outside = palloc(rows.n);
	Batch batch;

	for (int i = 0; i < rows.n; i++)
		outside[i] = vector_isnull(&rows.times, i) ||
					 !range_has(range, rows.times.values[i]);
	rows.times.nulls = memchr(outside, true, rows.n) != NULL ? outside : NULL;

	engine->state->cursor.rows += rows.n;
	batch = select_rows(&rows);
	add_to_windows(&rows, &batch);
	if (engine->tally != NULL)
		tally_count(engine->tally, &rows.times, rows.bounds, rows.n, +1);

	for (int i = 0; rows.verdicts != NULL && i < rows.n; i++)
	{
		if (outside[i] || rows.verdicts[i] != ROW_ERROR)
			rows.verdicts[i] = ROW_ACCEPTED;
		engine->saw_errors |= rows.verdicts[i] == ROW_ERROR;
	}
	rows_report(&rows);
	MemoryContextSwitchTo(previous);
	MemoryContextReset(engine->batch_context);
}

static void
feed_rows(Engine *engine, int input, const Segment *segment)
{
	Rows rows = rows_open(engine, input, segment);

	engine->state->cursor.rows_of_commit += rows.n;
	if (segment->kind == SEGMENT_ROWS)
	{
		feed_new_rows(&rows);
		return;
	}
	if (engine->tally != NULL)
		tally_count(engine->tally, &rows.times, rows.bounds, rows.n,
					segment->kind == SEGMENT_RETRACTED ? -1 : +1);
	feed_changed_rows(&rows);
}

void
feed_segment(Engine *engine, int input, const Segment *segment)
{
	const Control *control = segment_control(segment);

	if (segment->version > engine->state->versions[input])
		feed_open(engine, input, segment->version, clock_alter_stream);

	if (segment_has_rows(segment))
		feed_rows(engine, input, segment);
	else if (segment->kind == SEGMENT_HEARTBEAT)
		clock_heartbeat(engine->clock, input,
						control->has_source ? control->source : NULL,
						control->time);
	else if (segment->kind == SEGMENT_IDLE)
		clock_mark_idle(engine->clock, input,
						control->has_source ? control->source : NULL);
}
