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

/* One job reads about this many rows, if the table lets it read only those. */
#define ROWS_PER_JOB 100000

/* Otherwise each job reads the whole table, so there should be few. */
#define JOBS_WITHOUT_INDEX 8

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

static double
rows_per_job(const Engine *engine)
{
	double rows = ROWS_PER_JOB;

	for (int i = 0; i < engine->plan->ninputs; i++)
	{
		const Stream *stream = engine->plan->inputs[i].stream;

		if (!stream_has_time_index(stream))
			rows += stream_size_in_rows(stream) / JOBS_WITHOUT_INDEX;
	}
	return rows;
}

/*
 * The first marked buckets that no unmarked one separates.  A run does not
 * cross from final windows into open ones, which cost more to repair.
 */
static bool
next_run(const Engine *engine, TimestampTz final_through, double max_rows,
		 TimeRange *run)
{
	BucketScan marked;
	BucketScan tallied;
	Bucket *bucket;
	Bucket *counted = NULL;
	double rows = 0;

	bucket_scan_begin(&marked, WINDOW_REPAIR, NULL, owner_of(engine), ALL_TIME);
	bucket = bucket_scan_next(&marked);
	*run = EMPTY_RANGE;
	if (bucket != NULL)
	{
		bucket_scan_begin(&tallied, WINDOW_TALLY, NULL, owner_of(engine),
						  (TimeRange){bucket->range.from, DT_NOEND});
		counted = bucket_scan_next(&tallied);
		do
		{
			*run = range_hull(*run, bucket->range);
			for (; counted != NULL && counted->range.from < run->to;
				 counted = bucket_scan_next(&tallied))
				rows += (double) counted->rows;
			bucket = bucket_scan_next(&marked);
		} while (bucket != NULL && rows < max_rows &&
				 (counted == NULL ||
				  counted->range.from >= bucket->range.from) &&
				 (bucket->range.to <= final_through || run->to > final_through));
		bucket_scan_end(&tallied);
	}
	bucket_scan_end(&marked);
	return run->from < run->to;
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
adopt(Recomputation *job)
{
	Engine hybrid = *job->live;

	hybrid.windower = job->engine->windower;
	checkpoint_write(&hybrid, job->progress);

	row_set(job->progress, "unwritten_end", TimestampTzGetDatum(DT_NOBEGIN));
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

/* Returns whether the window's state has been replaced. */
static bool
repair(Engine *engine, CatalogRow *progress, TimeRange run, bool rebuilding)
{
	Recomputation job = {progress, run, engine};
	bool replaced = false;
	bool complete;
	TimeRange lost;

	if (engine->def->kind == WINDOW_SESSION)
		job.range = range_widen(job.range, engine->def->size);
	do
	{
		recompute_load(&job);
		if (recompute_find_loss(&job, &lost))
		{
			if (rebuilding && run.to == DT_NOEND)
				refuse_new_query(engine->def, lost);
			give_up(&job, run, lost, rebuilding);
			recompute_end(&job);
			return replaced;
		}
		complete = recompute_store(&job);
		if (job.reaches_open)
			adopt(&job);
		replaced |= job.reaches_open;
	} while (!complete);

	if (rebuilding)
		replace_errors(&job, run);
	late_mark_repaired(engine->def, run);
	buckets_delete(WINDOW_REPAIR, owner_of(engine),
				   job.reaches_open ? (TimeRange){run.from, DT_NOEND} : run);
	recompute_end(&job);
	return replaced;
}

static bool
repair_runs(Engine *engine, CatalogRow *progress, TimestampTz deadline,
			bool rebuilding)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "streamwin repair",
							  ALLOCSET_DEFAULT_SIZES);
	MemoryContext previous = MemoryContextSwitchTo(context);
	TimestampTz final =
		window_final_through(engine->def, row_int(progress, "watermark"));
	double max_rows = rows_per_job(engine);
	bool replaced = false;
	TimeRange run;

	while ((rebuilding || !replaced) && next_run(engine, final, max_rows, &run))
	{
		if (!rebuilding)
			pgstat_report_activity(STATE_RUNNING,
								   psprintf("repairing window %s from %s",
											engine->def->name,
											time_text(run.from)));
		replaced |= repair(engine, progress, run, rebuilding);
		MemoryContextReset(context);
		if (GetCurrentTimestamp() > deadline)
			break;
	}
	MemoryContextSwitchTo(previous);
	MemoryContextDelete(context);
	return replaced;
}

/*
 * Repairs until the deadline.  Returns true if the engine is now out of date,
 * and must be recovered from the checkpoint that was written.
 */
bool
repair_run(Engine *engine, CatalogRow *progress, TimestampTz deadline)
{
	return repair_runs(engine, progress, deadline, false);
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

	buckets_copy(owner_of(engine), owner_of(engine),
				 (TimeRange){DT_NOBEGIN, final}, REPAIR_FOR_CHANGE);
	repair_runs(engine, progress, DT_NOEND, true);
	repair(engine, progress, (TimeRange){final, DT_NOEND}, true);
}
