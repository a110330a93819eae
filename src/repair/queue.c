/*
 * queue.c
 *	  The worker's side of repair: working off the marked buckets.
 *
 * This runs only in a step whose snapshot sees exactly the commits that the
 * window has consumed, so the tables hold just the rows that its state and its
 * tallies stand for.
 */
#include "postgres.h"

#include "pgstat.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "engine/table_scan.h"
#include "repair/repair.h"
#include "window/slice.h"

/* One job reads about this many rows, if the table lets it read only those. */
#define ROWS_PER_JOB 100000

/* Otherwise each job reads the whole table, so there should be few. */
#define JOBS_WITHOUT_INDEX 8

/* What it costs to start on a run of buckets, in rows. */
#define ROWS_PER_RUN 1000

/* A worker's turn at repair, or all of a rebuild. */
typedef struct Turn
{
	Engine *engine;
	CatalogRow *progress;
	TimestampTz from; /* where the sweep has come to */
	bool rebuilding;
	double max_rows; /* of a job */
	RowCache *cache;
	bool patched;  /* the engine's state has changed */
	bool replaced; /* there is a checkpoint of other state than the engine's */
} Turn;

static int64
owner_of(const Engine *engine)
{
	return bucket_owner(engine->window_id, engine->part);
}

bool
repair_is_pending(const Engine *engine)
{
	BucketScan scan;
	bool pending;

	bucket_scan_begin(&scan, WINDOW_REPAIR, NULL, owner_of(engine), ALL_TIME);
	pending = bucket_scan_next(&scan) != NULL;
	bucket_scan_end(&scan);
	return pending;
}

/* Rows before this are only in windows whose results keep_results removes. */
static TimestampTz
expiry_horizon(Engine *engine, const CatalogRow *progress)
{
	Windower *windower = engine->windower;
	TimestampTz time =
		window_expired_through(engine->def, row_int(progress, "watermark"));
	Extent extent;

	if (TIMESTAMP_NOT_FINITE(time))
		return DT_NOBEGIN;
	extent_init(&extent, engine->def);
	if (extent.gap > 0)
		time = Min(time_minus(time, row_int(progress, "longest_window")),
				   windower->methods->oldest_held(windower));
	return extent_whole_buckets(&extent,
								extent_of_windows(&extent,
												  (TimeRange){time, DT_NOEND}))
		.from;
}

/* Where there is no result to protect or repair, no bucket is needed. */
void
repair_forget_expired(Engine *engine, const CatalogRow *progress)
{
	TimeRange expired = {DT_NOBEGIN, engine->repairable ?
										 expiry_horizon(engine, progress) :
										 DT_NOBEGIN};

	if (expired.to == DT_NOBEGIN)
		return;
	buckets_delete(WINDOW_TALLY, owner_of(engine), expired);
	buckets_delete(WINDOW_REPAIR, owner_of(engine), expired);
}

static bool
all_have_time_index(const Window *window, double *unindexed_rows)
{
	bool indexed = true;
	ListCell *cell;

	*unindexed_rows = 0;
	foreach(cell, window->streams)
	{
		const Stream *stream = stream_load(lfirst_int(cell), CURRENT_VERSION);

		if (stream_has_time_index(stream))
			continue;
		indexed = false;
		*unindexed_rows += stream_size_in_rows(stream);
	}
	return indexed;
}

double
repair_rows_per_job(const Window *window)
{
	double rows;

	all_have_time_index(window, &rows);
	return ROWS_PER_JOB + rows / JOBS_WITHOUT_INDEX;
}

/*
 * The next marked buckets, up to a job's worth, or as many as share a window
 * with the first.  Unless gaps are allowed, they are a run: no unmarked bucket
 * separates them, and they do not cross from final windows into open ones.
 */
static bool
next_marked(const Turn *turn, bool with_gaps, TimeRange *range)
{
	const Window *def = turn->engine->def;
	int64 owner = owner_of(turn->engine);
	TimestampTz final =
		window_final_through(def, row_int(turn->progress, "watermark"));
	BucketScan marked;
	BucketScan tallied;
	Bucket *bucket;
	Bucket *counted;
	Extent extent;
	TimestampTz reach;
	double rows = 0;

	bucket_scan_begin(&marked, WINDOW_REPAIR, NULL, owner,
					  (TimeRange){turn->from, DT_NOEND});
	bucket = bucket_scan_next(&marked);
	if (bucket == NULL)
	{
		bucket_scan_end(&marked);
		return false;
	}

	*range = bucket->range;
	extent_init(&extent, def);
	reach = extent_of_windows(&extent, *range).to;
	bucket_scan_begin(&tallied, WINDOW_TALLY, NULL, owner,
					  (TimeRange){range->from, DT_NOEND});
	counted = bucket_scan_next(&tallied);
	while ((bucket = bucket_scan_next(&marked)) != NULL)
	{
		bool gap = false;

		for (; counted != NULL && counted->range.from < bucket->range.from &&
			   (with_gaps ? rows < turn->max_rows : !gap);
			 counted = bucket_scan_next(&tallied))
		{
			rows += (double) counted->rows;
			gap |= counted->range.from >= range->to;
		}
		gap |= range->to <= final && bucket->range.to > final;
		rows += gap ? ROWS_PER_RUN : 0;
		if ((gap && !with_gaps) ||
			(rows >= turn->max_rows && bucket->range.from >= reach))
			break;
		range->to = bucket->range.to;
	}
	bucket_scan_end(&tallied);
	bucket_scan_end(&marked);
	return true;
}

static char *
time_text(TimestampTz time)
{
	return DatumGetCString(DirectFunctionCall1(timestamptz_out,
											   TimestampTzGetDatum(time)));
}

static void
report_loss(Engine *engine, CatalogRow *progress, TimeRange lost)
{
	Sink *sink = sink_open(engine->windower, progress);
	LateRow row = {.stream = engine->feeds[0].name,
				   .time = {TimestampTzGetDatum(lost.from)},
				   .watermark = row_int(progress, "watermark"),
				   .verdict = ROW_ERROR,
				   .data = DirectFunctionCall1(jsonb_in, CStringGetDatum("{}"))};

	row.detail =
		psprintf("rows from %s to %s have been removed, so a change to their windows could not be applied",
				 time_text(lost.from), time_text(lost.to));
	sink->output.late(&sink->output, &row);
	sink_close(sink);
}

/* Unmarks the buckets whose windows have lost rows; the rest get another turn. */
static void
give_up(Recomputation *job, TimeRange run, TimeRange lost, bool quietly)
{
	Extent *extent = &job->engine->tally->extent;
	TimeRange affected =
		extent_whole_buckets(extent, extent_of_windows(extent, lost));
	RepairCause cause;

	affected =
		(TimeRange){Max(affected.from, run.from), Min(affected.to, run.to)};
	cause = buckets_delete(WINDOW_REPAIR, owner_of(job->live), affected);
	if (cause == REPAIR_NOT_NEEDED)
		cause = buckets_delete(WINDOW_REPAIR, owner_of(job->live), run);
	if (cause == REPAIR_FOR_CHANGE && !quietly)
		report_loss(job->live, job->progress, lost);
}

/* Makes the recomputed open windows the window's state, by way of a checkpoint. */
static void
adopt(Turn *turn, const Recomputation *job)
{
	Engine hybrid = *turn->engine;

	hybrid.windower = job->engine->windower;
	checkpoint_write(&hybrid, turn->progress);
	turn->replaced = true;
}

/* Refills the slices of a run.  Their rows count as the first to have come. */
static void
patch(Turn *turn, TimeRange run)
{
	Engine *engine = turn->engine;
	int64 rows = engine->state->cursor.rows;

	sliced_forget(engine->windower, run);
	engine->state->cursor.rows = 0;
	feed_range(engine, run, turn->cache);
	engine_flush(engine);
	engine->state->cursor.rows = rows;
	turn->patched = true;
}

/* A new query raises on other rows than the old one did. */
static void
replace_errors(Recomputation *job, TimeRange range)
{
	Sink *sink;

	if (job->live->part != 0)
		return;
	late_forget_errors(job->live->def, range);
	if (!job->engine->saw_errors)
		return;
	sink = sink_open(job->live->windower, job->progress);
	recompute_report_errors(job, range, &sink->output);
	sink_close(sink);
}

static void
refuse_new_query(const Window *window, TimeRange lost)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot recompute the open windows of \"%s\"", window->name),
			errdetail("Rows from %s to %s have been removed.",
					  time_text(lost.from), time_text(lost.to)),
			errhint("Wait until those windows are final."));
}

static void
mark_overlapping(Turn *turn, const Recomputation *job, TimeRange range)
{
	int64 owner = owner_of(turn->engine);

	if (range.from >= range.to)
		return;
	range = extent_whole_buckets(&job->engine->tally->extent, range);
	buckets_copy(owner, owner, range, REPAIR_FOR_LATE_ROW);
	turn->from = Min(turn->from, range.from);
}

/* The job has been loaded, and has all its rows. */
static void
finish_run(Turn *turn, Recomputation *job, TimeRange run)
{
	bool all_open = job->range.to == DT_NOEND;
	TimeRange changed;

	recompute_retally(job, true);
	changed = recompute_store(job);
	if (all_open)
		adopt(turn, job);
	else if (job->reaches_open && !turn->rebuilding)
		patch(turn, run);
	if (job->reaches_open)
		row_set(turn->progress, "unwritten_end",
				TimestampTzGetDatum(DT_NOBEGIN));

	run.to = all_open ? DT_NOEND : run.to;
	late_mark_repaired(turn->engine->def, job->range);
	buckets_delete(WINDOW_REPAIR, owner_of(turn->engine), run);
	turn->from = run.to;
	mark_overlapping(turn, job, (TimeRange){changed.from, job->range.from});
	mark_overlapping(turn, job, (TimeRange){job->range.to, changed.to});
}

static void
repair(Turn *turn, TimeRange run)
{
	const Window *def = turn->engine->def;
	Recomputation job = {turn->progress, run, turn->engine,
						 .cache = turn->cache};
	TimeRange lost;

	if (def->kind == WINDOW_SESSION)
		job.range = range_widen(job.range, def->size);
	recompute_load(&job);
	if (!recompute_find_loss(&job, &lost))
	{
		finish_run(turn, &job, run);
		if (turn->rebuilding)
			replace_errors(&job, run);
	}
	else if (turn->rebuilding && run.to == DT_NOEND)
		refuse_new_query(def, lost);
	else
		give_up(&job, run, lost, turn->rebuilding);
	recompute_end(&job);
}

static bool
may_go_on(const Turn *turn)
{
	return turn->rebuilding || !turn->replaced;
}

/* One run, or without a time index all those that can share a scan. */
static void
do_job(Turn *turn, TimeRange range, bool indexed)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "streamwin repair run",
							  ALLOCSET_DEFAULT_SIZES);
	const Window *def = turn->engine->def;
	MemoryContext previous;
	TimeRange run;

	if (!turn->rebuilding)
		pgstat_report_activity(STATE_RUNNING,
							   psprintf("repairing window %s from %s",
										def->name, time_text(range.from)));
	if (!indexed)
		turn->cache =
			row_cache_create(turn->engine,
							 recompute_reach(def, turn->progress, range));

	previous = MemoryContextSwitchTo(context);
	while (may_go_on(turn) && next_marked(turn, false, &run) &&
		   run.from < range.to)
	{
		repair(turn, (TimeRange){run.from, Min(run.to, range.to)});
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(previous);
	row_cache_close(turn->cache);
	turn->cache = NULL;
}

/* Under max_emit_rate, a job reads a second's worth, and a turn is one job. */
static void
take_turn(Turn *turn, TimestampTz deadline)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "streamwin repair job",
							  ALLOCSET_DEFAULT_SIZES);
	const Window *def = turn->engine->def;
	double unindexed_rows;
	bool indexed = all_have_time_index(def, &unindexed_rows);
	bool paced = def->max_emit_rate > 0 && !turn->rebuilding;
	MemoryContext previous;
	TimeRange range;

	turn->max_rows = repair_rows_per_job(def);
	if (paced)
		turn->max_rows =
			Min(turn->max_rows,
				def->max_emit_rate + unindexed_rows / JOBS_WITHOUT_INDEX);

	previous = MemoryContextSwitchTo(context);
	while (may_go_on(turn) && next_marked(turn, !indexed, &range))
	{
		do_job(turn, range, indexed);
		MemoryContextReset(context);
		if (paced || GetCurrentTimestamp() > deadline)
			break;
	}
	MemoryContextSwitchTo(previous);
	MemoryContextDelete(context);
}

/*
 * Repairs until the deadline.  Returns true if the engine is now out of date,
 * and must be recovered from the checkpoint that was written.
 */
bool
repair_run(Engine *engine, CatalogRow *progress, TimestampTz deadline)
{
	RepairSweep *sweep = &engine->sweep;
	Turn turn = {engine, progress, sweep->begun ? sweep->at : DT_NOBEGIN};
	TimeRange rest;

	if (!sweep->begun)
		sweep->commit = engine->state->cursor.commit - 1;
	repair_forget_expired(engine, progress);
	take_turn(&turn, deadline);

	turn.max_rows = 0;
	sweep->at = turn.from;
	sweep->begun = next_marked(&turn, false, &rest);
	if (!sweep->begun)
		sweep->repaired_through = sweep->commit;

	/* Replay would not repeat a patch. */
	if (turn.patched && !turn.replaced)
		checkpoint_write(engine, progress);
	return turn.replaced;
}

/*
 * Recomputes, for a new query, every window that still has its rows, and writes
 * a checkpoint of the open ones.
 */
void
repair_everything(Engine *engine, CatalogRow *progress)
{
	TimestampTz final =
		window_final_through(engine->def, row_int(progress, "watermark"));
	Turn turn = {engine, progress, DT_NOBEGIN, true};

	buckets_copy(owner_of(engine), owner_of(engine),
				 (TimeRange){DT_NOBEGIN, final}, REPAIR_FOR_CHANGE);
	take_turn(&turn, DT_NOEND);
	repair(&turn, (TimeRange){final, DT_NOEND});
}
