/*
 * retention.c
 *	  Deciding what keep_rows and keep_results remove, and when.
 *
 * Lane 0 makes passes over all the tables concerned, one step in each round.
 * Every step reads the options and watermarks afresh, so nothing has to be
 * remembered across a restart, and a change takes effect at once.
 */
#include "postgres.h"

#include "pgstat.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "window/grid.h"
#include "worker/expire.h"
#include "worker/worker.h"

#define PASS_INTERVAL MSECS(1000)
#define RETRY_INTERVAL MSECS(10000)

/* Passes are this many times as far apart as they spend finding nothing. */
#define REST_RATIO 20

typedef enum JobKind
{
	JOB_ROWS,
	JOB_RESULTS,
	JOB_LATE_ROWS
} JobKind;

typedef struct Job
{
	JobKind kind;
	int32 id; /* of the stream or window */
	Sweep sweep;
} Job;

static List *jobs; /* what is left of this pass, the next one last */
static bool wanted;
static bool unused; /* no stream or window has these options */
static TimestampTz not_before = DT_NOBEGIN;
static Duration rest;

TimestampTz
retention_due(void)
{
	if (jobs != NIL)
		return DT_NOBEGIN;
	return wanted ? not_before : DT_NOEND;
}

void
retention_request(bool options_changed)
{
	unused &= !options_changed;
	wanted |= worker.part == 0 && !unused;
}

static void
add_job(JobKind kind, int32 id, Oid relid)
{
	MemoryContext previous = MemoryContextSwitchTo(worker.context);
	Job *job = palloc(sizeof(Job));

	*job = (Job){kind, id, {relid}};
	jobs = lappend(jobs, job);
	MemoryContextSwitchTo(previous);
}

static void
begin_pass(void *arg)
{
	ListCell *cell;

	if (!worker_begin_transaction())
		return;
	foreach(cell, catalog_rows(STREAM_DEF, NULL, ANY_KEY))
	{
		CatalogRow *row = lfirst(cell);

		if (!row_isnull(stream_options_row(row), "keep_rows"))
			add_job(JOB_ROWS, (int32) row_int(row, "id"),
					row_relid(row, "relid"));
	}
	foreach(cell, catalog_rows(WINDOW_DEF, NULL, ANY_KEY))
	{
		CatalogRow *row = lfirst(cell);
		int32 id = (int32) row_int(row, "id");

		if (row_isnull(row, "keep_results"))
			continue;
		add_job(JOB_RESULTS, id, row_relid(row, "result"));
		add_job(JOB_LATE_ROWS, id, row_relid(row, "late"));
	}
	unused = jobs == NIL;
	worker_commit();
}

/* The least value of a time over a window's partitions. */
static TimestampTz
least_progress(const Window *window, const char *column)
{
	TimestampTz least = DT_NOEND;
	ListCell *cell;

	foreach(cell, catalog_rows(WINDOW_PROGRESS, NULL, window->id))
	{
		TimestampTz time = row_isnull(lfirst(cell), column) ?
							   DT_NOBEGIN :
							   row_int(lfirst(cell), column);

		least = Min(least, time);
	}
	return least;
}

/* All windows of the rows before this have been final for as long as keep. */
static TimestampTz
rows_expire_before(const Window *window, Duration keep)
{
	TimestampTz time;
	Tick first_kept;
	Grid grid;

	if (window_is_keyed(window))
		return time_minus(least_progress(window, "final_before"), keep);

	time = time_minus(window_final_through(window,
										   least_progress(window, "watermark")),
					  keep);
	if (TIMESTAMP_NOT_FINITE(time))
		return time;
	grid_init(&grid, window);
	first_kept = grid_next_end(&grid, grid_tick(&grid, time));
	return Min(time, grid_time(&grid, grid_window_start(&grid, first_kept)));
}

/* A stream that no window reads has no watermark, and keeps its rows. */
static Expiry
expiry_of_rows(int32 id)
{
	List *readers = windows_reading(id);
	TimestampTz before = END_TIMESTAMP - USECS_PER_DAY;
	Stream *stream;
	ListCell *cell;

	if (readers == NIL || !stream_is_attached(id))
		return (Expiry){DT_NOBEGIN};
	stream = stream_load(id, CURRENT_VERSION);
	foreach(cell, readers)
	{
		Window *window =
			window_load((int32) row_int(lfirst(cell), "window_id"));
		TimestampTz time = window != NULL ?
							   rows_expire_before(window, stream->keep_rows) :
							   DT_NOBEGIN;

		before = Min(before, time);
	}
	return stream->keep_rows != FOREVER ? expiry_of_stream(stream, before) :
										  (Expiry){DT_NOBEGIN};
}

/* A result that can still change stays, and a paused window is left alone. */
static Expiry
expiry_of_output(JobKind kind, int32 id)
{
	Window *window = window_load(id);
	TimestampTz watermark;

	if (window == NULL || window->paused)
		return (Expiry){DT_NOBEGIN};
	watermark = least_progress(window, "watermark");
	if (window->keep_results == FOREVER)
		return (Expiry){DT_NOBEGIN};
	if (kind == JOB_LATE_ROWS)
		return (Expiry){
			time_minus(watermark, window->keep_results), NULL, "event_time",
			"(event_time OPERATOR(pg_catalog.<) $1 OR event_time IS NULL AND watermark OPERATOR(pg_catalog.<) $1)",
			window};
	return (Expiry){
		window_expired_through(window, watermark), NULL, "window_start",
		"window_start OPERATOR(pg_catalog.<=) $1 AND window_end OPERATOR(pg_catalog.<=) $1 AND is_closed",
		window};
}

static void
job_error_context(void *arg)
{
	errcontext("streamwin %s", (const char *) arg);
}

/* A window that is being created is not yet among its stream's readers. */
static bool
lock_job(const Job *job)
{
	return job->kind == JOB_ROWS ? log_lock_trimming(ExclusiveLock, false) :
								   window_lock(job->id, ShareLock, false);
}

static void
run_job(void *arg)
{
	Job *job = arg;
	ErrorContextCallback context = {error_context_stack, job_error_context};
	Expiry expiry = {DT_NOBEGIN};
	char *name;
	ListCell *cell;

	job->sweep = (Sweep){job->sweep.relid, job->sweep.next_block,
						 .finished = true, .postponed = true};
	if (!worker_begin_transaction())
		return;
	name = get_rel_name(job->sweep.relid);
	job->sweep.postponed = !lock_job(job);
	if (name != NULL && !job->sweep.postponed)
		expiry = job->kind == JOB_ROWS ? expiry_of_rows(job->id) :
										 expiry_of_output(job->kind, job->id);
	if (expiry.before != DT_NOBEGIN)
	{
		context.arg = psprintf("removing old rows from %s", name);
		pgstat_report_activity(STATE_RUNNING, context.arg);
		error_context_stack = &context;
		PushActiveSnapshot(GetTransactionSnapshot());
		expire_step(&expiry, &job->sweep);
		PopActiveSnapshot();
		error_context_stack = context.previous;
	}
	foreach(cell, job->sweep.partitions)
		add_job(job->kind, job->id, lfirst_oid(cell));
	worker_commit();
}

/* An error ends the work on one table, until the next pass. */
static void
step_job(Job *job)
{
	TimestampTz started = GetCurrentTimestamp();
	bool failed = worker_try(run_job, job) != NULL;

	if (!job->sweep.removed)
		rest += REST_RATIO * (GetCurrentTimestamp() - started);
	if (failed)
		rest = Max(rest, RETRY_INTERVAL);
	wanted |= failed || job->sweep.postponed;
	if (failed || job->sweep.finished)
	{
		jobs = list_delete_ptr(jobs, job);
		pfree(job);
	}
}

void
retention_step(void)
{
	if (retention_due() > GetCurrentTimestamp())
		return;
	if (jobs == NIL)
	{
		wanted = false;
		rest = worker_try(begin_pass, NULL) != NULL ? RETRY_INTERVAL : 0;
	}
	if (jobs != NIL)
		step_job(llast(jobs));
	not_before = GetCurrentTimestamp() + Max(rest, PASS_INTERVAL);
}
