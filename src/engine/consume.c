/*
 * consume.c
 *	  Running an engine over the log.
 *
 * Work comes in units: begin a commit, apply one of its segments, end it, or
 * fire.  A run can stop after any unit, and replay can stop at the same place.
 * The watermark moves only where a commit begins or ends, so rows that commit
 * together never make each other late.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "engine/engine.h"
#include "log/reader.h"

/* What reading a commit record costs, in bytes of segments. */
#define COMMIT_COST 512

/* Units and rows between two looks at the clock; a one-row commit has four. */
#define WORK_PER_CLOCK_READING 4

static int
compare_numbers(const void *a, const void *b)
{
	return (*(const int64 *) a > *(const int64 *) b) -
		   (*(const int64 *) a < *(const int64 *) b);
}

static bool
is_in_backfill(const Window *window, const LogReader *reader)
{
	int64 numbers[] = {reader->number, reader->commit->prepared_as};

	for (size_t i = 0; window->nbackfilled > 0 && i < lengthof(numbers); i++)
	{
		if (bsearch(&numbers[i], window->backfilled, window->nbackfilled,
					sizeof(int64), compare_numbers) != NULL)
			return true;
	}
	return false;
}

static void
open_log(LogReader *reader, const Window *window, int64 from)
{
	log_open(reader, GetActiveSnapshot(), Max(from, window->first_commit + 1));
}

/* The window's first record is its backfill. */
static bool
read_commit(LogReader *reader, const Window *window, int64 from, int64 through)
{
	if (from == window->first_commit)
	{
		log_set_commit(reader, from, PointerGetDatum(window->backfill));
		return true;
	}
	while (log_next_commit(reader, through))
	{
		if (!is_in_backfill(window, reader))
			return true;
	}
	return false;
}

/* How many rows a record has for the window; -1 if not even a control call. */
static int64
rows_for(const Window *window, const Commit *commit)
{
	int64 rows = -1;

	for (uint32 i = 0; i < commit->nnotes; i++)
	{
		const Note *note = &commit->notes[i];

		if (note->kind == NOTE_SEGMENTS &&
			(note->target == window->id ||
			 list_member_int(window->streams, note->target)))
			rows = Max(rows, 0) + note->first;
	}
	return rows;
}

static void
settle(Engine *engine, const Commit *commit)
{
	Windower *windower = engine->windower;
	ClockTimes *times = engine->clock->times;
	int64 was_held = times->held;
	bool moved;

	clock_settle(engine->clock,
				 clock_hold_limit(engine->clock, commit->notes, commit->nnotes,
								  windower->methods->oldest_accepted(windower)));
	moved = times->watermark > windower->state->watermark;
	engine->changed |= moved || times->held != was_held ||
					   counted_next_expiry(windower) <= times->uptime;
	engine->state->cursor.firing |= moved;

	windower->uptime = times->uptime;
	if (moved || engine->def->ttl != FOREVER)
		windower_advance(windower, times->watermark);
}

/*
 * Time that passed before the transaction began has its effect before the rows
 * do, as it would have had if a worker had been there to write a tick.  But a
 * held watermark stays: this may be the transaction that it was waiting for.
 */
static void
begin_commit(Engine *engine, const LogReader *reader)
{
	Cursor *cursor = &engine->state->cursor;
	const Commit *commit = reader->commit;
	const Note *created = commit_note(commit, NOTE_CREATED, engine->window_id);
	bool relevant = rows_for(engine->def, commit) >= 0;

	engine->log_bytes += COMMIT_COST;
	cursor->commit = reader->number;
	if (!relevant && !engine_is_timed(engine) && !engine->clock->times->held)
	{
		cursor->commit++;
		return;
	}

	if (relevant && engine_is_timed(engine) && !engine->clock->times->held &&
		reader->number != engine->def->first_commit)
	{
		clock_set_time(engine->clock, commit->began, commit->epoch);
		settle(engine, commit);
	}
	clock_set_time(engine->clock, commit->arrived, commit->epoch);
	cursor->offset = !relevant		 ? commit->size :
					 created != NULL ? created->first :
									   0;
}

static void
expect(bool condition, const Engine *engine)
{
	if (unlikely(!condition))
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("streamwin log is damaged"),
				errdetail("Commit %lld does not fit window \"%s\".",
						  (long long) engine->state->cursor.commit,
						  engine->def->name));
}

static void
apply_segment(Engine *engine, const Segment *segment)
{
	engine->log_bytes += segment->size;
	engine->state->cursor.offset += segment->size;
	engine->windower->uptime = engine->clock->times->uptime;

	if (segment->kind == SEGMENT_FIRE && segment->target == engine->window_id)
	{
		engine->changed = true;
		expect(engine->def->kind == WINDOW_GLOBAL, engine);
		counted_fire_all(engine->windower);
	}
	for (int i = 0; i < engine->plan->ninputs; i++)
	{
		if (segment->target == engine->plan->inputs[i].stream->id)
		{
			engine->changed = true;
			expect(segment->version > 0, engine);
			feed_segment(engine, i, segment);
		}
	}
}

static void
end_commit(Engine *engine, const Commit *commit)
{
	Cursor *cursor = &engine->state->cursor;

	for (int i = 0; i < engine->plan->ninputs; i++)
		expect(engine->state->versions[i] > 0, engine);
	settle(engine, commit);
	cursor->commit++;
	cursor->offset = NOT_BEGUN;
	cursor->rows_of_commit = 0;
}

/* Fires one unit, and returns false if none was due. */
bool
engine_fire(Engine *engine, int64 limit)
{
	MemoryContext previous = MemoryContextSwitchTo(engine->batch_context);
	bool fired = engine->windower->methods->fire_next(engine->windower, limit);

	MemoryContextSwitchTo(previous);
	MemoryContextReset(engine->batch_context);
	engine->changed |= fired;
	return fired;
}

static void
commit_is_missing(int64 number)
{
	ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("streamwin log is damaged"),
			errdetail("Commit %lld is missing.", (long long) number));
}

/* Does one unit of work.  Returns false if there is none up to through. */
static bool
do_unit(Engine *engine, LogReader *reader, int64 through)
{
	Cursor *cursor = &engine->state->cursor;
	const Segment *segment = NULL;
	MemoryContext previous;

	if (cursor->firing)
	{
		cursor->firing = engine_fire(engine, PG_INT64_MAX);
		if (!cursor->firing)
			cursor->passed = engine->windower->state->watermark;
		return true;
	}

	if (cursor->offset == NOT_BEGUN &&
		!read_commit(reader, engine->def, cursor->commit, through))
	{
		cursor->commit = Max(cursor->commit, through + 1);
		return false;
	}
	if (reader->commit == NULL &&
		!read_commit(reader, engine->def, cursor->commit, cursor->commit))
		commit_is_missing(cursor->commit);
	if (cursor->offset != NOT_BEGUN && cursor->offset < reader->commit->size)
		segment = log_segment(reader, cursor->offset);

	previous = MemoryContextSwitchTo(engine->batch_context);
	if (cursor->offset == NOT_BEGUN)
		begin_commit(engine, reader);
	else if (segment != NULL)
		apply_segment(engine, segment);
	else
		end_commit(engine, reader->commit);
	MemoryContextSwitchTo(previous);
	MemoryContextReset(engine->batch_context);
	return true;
}

/*
 * Consumes the log up to a settled commit number, as the active snapshot sees
 * it.  Returns false if it stopped early: at the deadline, or with a full output.
 */
bool
engine_consume(Engine *engine, int64 through, TimestampTz deadline)
{
	const Output *output = engine->windower->output;
	LogReader reader;
	bool more = true;
	int64 work = 0;

	open_log(&reader, engine->def, engine->state->cursor.commit);
	while (more)
	{
		int64 rows = engine->state->cursor.rows;

		more = do_unit(engine, &reader, through);
		work += 1 + engine->state->cursor.rows - rows;
		if (output != NULL && output->full)
			break;
		if (work >= WORK_PER_CLOCK_READING && GetCurrentTimestamp() >= deadline)
			break;
		work %= WORK_PER_CLOCK_READING;
	}
	log_close(&reader);
	return !more;
}

static bool
has_reached(const Cursor *cursor, Position target)
{
	return cursor->commit != target.commit ? cursor->commit > target.commit :
											 cursor->offset >= target.offset;
}

/* Brings the state to where an earlier run left it, with no output. */
void
engine_replay(Engine *engine, Position target)
{
	Cursor *cursor = &engine->state->cursor;
	LogReader reader;

	engine_begin(engine, NULL);
	open_log(&reader, engine->def, cursor->commit);
	while (!has_reached(cursor, target))
	{
		if (!do_unit(engine, &reader,
					 target.commit - (target.offset == NOT_BEGUN)) &&
			!has_reached(cursor, target))
			commit_is_missing(target.commit);
	}
	log_close(&reader);

	while (cursor->firing && engine_fire(engine, target.fired_to))
		CHECK_FOR_INTERRUPTS();
	engine_flush(engine);
}

/* The committed rows that a partition of a window has yet to consume. */
int64
engine_backlog(const Window *window, const CatalogRow *progress)
{
	int64 from = row_int(progress, "commit_number");
	int64 rows = -row_int(progress, "rows_of_commit");
	LogReader reader;

	open_log(&reader, window, from);
	for (; read_commit(&reader, window, from, PG_INT64_MAX);
		 from = reader.number + 1)
		rows += Max(rows_for(window, reader.commit), 0);
	log_close(&reader);
	return rows;
}

/* When the first of those rows arrived, or DT_NOEND if there is none. */
TimestampTz
engine_backlog_since(const Window *window, const CatalogRow *progress)
{
	int64 from = row_int(progress, "commit_number");
	TimestampTz since = DT_NOEND;
	LogReader reader;

	open_log(&reader, window, from);
	for (;
		 since == DT_NOEND && read_commit(&reader, window, from, PG_INT64_MAX);
		 from = reader.number + 1)
	{
		if (rows_for(window, reader.commit) > 0)
			since = reader.commit->arrived;
	}
	log_close(&reader);
	return since;
}

/* Also true if there are more records than it is willing to look at. */
bool
engine_backlog_has_revisions(const Window *window, const CatalogRow *progress,
							 int max_commits)
{
	int64 from = row_int(progress, "commit_number");
	bool found = false;
	LogReader reader;
	ListCell *cell;

	open_log(&reader, window, from);
	for (; !found && read_commit(&reader, window, from, PG_INT64_MAX);
		 from = reader.number + 1)
	{
		found = max_commits-- == 0;
		foreach(cell, window->streams)
			found |= commit_note(reader.commit, NOTE_RETRACTED,
								 lfirst_int(cell)) != NULL;
	}
	log_close(&reader);
	return found;
}

/*
 * Has the engine consumed everything for it that the active snapshot sees?  The
 * snapshot then shows the streams' tables as of the engine's position.
 */
bool
engine_is_aligned(const Engine *engine)
{
	const Cursor *cursor = &engine->state->cursor;
	bool aligned =
		cursor->offset == NOT_BEGUN && !cursor->firing &&
		catalog_rows(LOG_PREPARED, GetActiveSnapshot(), ANY_KEY) == NIL;
	int64 from = cursor->commit;
	LogReader reader;

	open_log(&reader, engine->def, from);
	for (; aligned && read_commit(&reader, engine->def, from, PG_INT64_MAX);
		 from = reader.number + 1)
		aligned = rows_for(engine->def, reader.commit) <= 0;
	log_close(&reader);
	return aligned;
}
