/*
 * refresh.c
 *	  refresh() and verify(): recomputing windows in the caller's transaction.
 */
#include "postgres.h"

#include <float.h>

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "pgstat.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/tuplestore.h"

#include "api/api.h"
#include "repair/repair.h"

#define NOTICE_INTERVAL (10 * USECS_PER_SEC)

typedef struct Refresh
{
	const Window *window;
	TimeRange range;
	bool force;
	bool counts_agree; /* every row that it reads is tallied or in the log */
	double rows_per_job;
	int64 rows; /* tallied in the range, by all partitions */
	int64 rows_done;
	TimestampTz noticed_at;
} Refresh;

typedef struct Report
{
	ReturnSetInfo *result;
	RowToJson json;
} Report;

SQL_FUNCTION(streamwin_refresh);
SQL_FUNCTION(streamwin_verify);

static TimeRange
requested_range(FunctionCallInfo fcinfo)
{
	TimeRange range = {PG_ARGISNULL(1) ? DT_NOBEGIN : PG_GETARG_TIMESTAMPTZ(1),
					   PG_ARGISNULL(2) ? DT_NOEND : PG_GETARG_TIMESTAMPTZ(2)};

	if (range.from >= range.to)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("from_time must be before to_time"),
				errdetail("The range includes from_time, but not to_time."),
				errhint("Give a range that overlaps the windows that you mean."));
	return range;
}

/* Rows that this transaction has moved or replaced look just like removed ones. */
static void
require_no_own_changes(const Window *window)
{
	ListCell *cell;

	foreach(cell, window->streams)
	{
		if (capture_has_written(lfirst_int(cell), SEGMENT_RETRACTED))
			ereport(
				ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
				errmsg("cannot refresh window \"%s\" in a transaction that has changed its input",
					   window->name),
				errdetail("It could not tell changed rows from removed ones."),
				errhint("Commit first.  The window then follows those changes by itself."));
	}
}

static void
refuse_loss(const Window *window, TimeRange lost)
{
	char *from = pstrdup(timestamptz_to_str(lost.from));

	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg("cannot refresh window \"%s\" where rows have been removed",
			   window->name),
		errdetail("From %s to %s, its streams have fewer rows than they once had.",
				  from, timestamptz_to_str(lost.to)),
		errhint("Refresh another range, or use force => true to count only the rows that are left."));
}

static int64
owner_of(const CatalogRow *progress)
{
	return bucket_owner((int32) row_int(progress, "window_id"),
						(uint32) row_int(progress, "part"));
}

static TimeRange
final_range(const Refresh *refresh, const CatalogRow *progress)
{
	TimestampTz watermark = row_int(progress, "watermark");

	return (TimeRange){Max(refresh->range.from,
						   window_expired_through(refresh->window, watermark)),
					   Min(refresh->range.to,
						   window_final_through(refresh->window, watermark))};
}

/*
 * Returns the rows tallied in a range, having cut it short at the first end of
 * a window that follows max_rows of them.
 */
static int64
measure_job(const Window *window, const CatalogRow *progress, TimeRange *range,
			double max_rows)
{
	BucketScan scan;
	Bucket *bucket;
	Extent extent;
	int64 rows = 0;

	extent_init(&extent, window);
	bucket_scan_begin(&scan, WINDOW_TALLY, NULL, owner_of(progress), *range);
	while ((bucket = bucket_scan_next(&scan)) != NULL &&
		   bucket->range.from < range->to)
	{
		rows += bucket->rows;
		if ((double) rows >= max_rows)
			range->to =
				Min(range->to, extent_of_windows(&extent, bucket->range).to);
	}
	bucket_scan_end(&scan);
	return rows;
}

static void
report_progress(Refresh *refresh)
{
	TimestampTz now = GetCurrentTimestamp();
	char *text = psprintf("refreshing window %s: %lld of %lld rows",
						  refresh->window->name,
						  (long long) Min(refresh->rows_done, refresh->rows),
						  (long long) refresh->rows);

	pgstat_report_activity(STATE_RUNNING, text);
	if (now - refresh->noticed_at >= NOTICE_INTERVAL)
	{
		refresh->noticed_at = now;
		ereport(NOTICE, errmsg_internal("%s", text));
	}
}

/* Counts the rows that the worker has yet to add to its tallies, or take away. */
static RowTally *
tally_backlog(const Window *window, const CatalogRow *progress)
{
	RowTally *tally = tally_create(window);
	Engine *engine;

	if (engine_backlog(window, progress) == 0)
		return tally;
	engine =
		engine_create(window->id, (uint32) row_int(progress, "part"), NULL);
	engine_recover_clock(engine, progress);
	engine->tally = tally;
	engine_consume(engine, PG_INT64_MAX - 1, DT_NOEND);
	MemoryContextDelete(engine->context);
	return tally;
}

/* A final session may have joined an open one, which only the worker has. */
static void
hand_over_sessions(const Window *window, const Recomputation *job)
{
	buckets_copy(owner_of(job->progress), owner_of(job->progress),
				 (TimeRange){time_minus(job->end_limit,
										2 * window->size + USECS_PER_SEC),
							 DT_NOEND},
				 REPAIR_FOR_LATE_ROW);
	row_add(job->progress, "generation", 1);
	CacheInvalidateRelcacheByRelid(window->result);
	windows_changed();
}

/* Returns the span of the sessions that changed. */
static TimeRange
refresh_range(const Refresh *refresh, Recomputation job, TimeRange range)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "streamwin refresh",
							  ALLOCSET_DEFAULT_SIZES);
	MemoryContext previous = MemoryContextSwitchTo(context);
	TimeRange changed;
	TimeRange lost;

	job.range = range;
	recompute_load(&job);
	if (recompute_find_loss(&job, &lost))
	{
		require_no_own_changes(refresh->window);
		if (!refresh->force)
			refuse_loss(refresh->window, lost);
	}
	recompute_retally(&job, refresh->counts_agree);
	changed = recompute_store(&job);
	late_mark_repaired(refresh->window, range);
	if (refresh->window->kind == WINDOW_SESSION && job.reaches_open)
		hand_over_sessions(refresh->window, &job);
	recompute_end(&job);
	MemoryContextSwitchTo(previous);
	MemoryContextDelete(context);
	return changed;
}

/*
 * While the worker has changes to follow, a session that is final in the table
 * can be open in its state, now or once it reads on.  Writing that one would
 * show it twice, so all from the first such session on is left to the worker.
 */
static void
stop_at_open_sessions(const Refresh *refresh, Recomputation *job)
{
	Engine *engine = engine_snapshot(job->progress, true);
	TimeRange unread = tally_span(job->backlog);
	TimeRange open =
		range_hull(unread, sessions_overlapping(engine->windower, ALL_TIME));

	if (open.from < job->end_limit &&
		(unread.from < unread.to || repair_is_pending(engine)))
	{
		job->end_limit = open.from;
		if (refresh->range.to > open.from)
			hand_over_sessions(refresh->window, job);
	}
	MemoryContextDelete(engine->context);
}

/* The range grows, in both directions, by the sessions that change at its ends. */
static void
refresh_partition(Refresh *refresh, CatalogRow *progress)
{
	const Window *window = refresh->window;
	TimeRange all = final_range(refresh, progress);
	Recomputation job = {
		.progress = progress,
		.end_limit =
			window_final_through(window, row_int(progress, "watermark")),
		.backlog = tally_backlog(window, progress)};

	if (window->kind == WINDOW_SESSION)
		stop_at_open_sessions(refresh, &job);
	all.to = Min(all.to, job.end_limit);

	for (TimeRange part = all; part.from < all.to;
		 part = (TimeRange){part.to, all.to})
	{
		TimeRange changed;

		report_progress(refresh);
		refresh->rows_done +=
			measure_job(window, progress, &part, refresh->rows_per_job);
		if (job.cache == NULL && part.to < all.to)
			recompute_cache(&job, all);
		changed = refresh_range(refresh, job, part);
		all.to = Max(all.to, Min(changed.to, job.end_limit));
		while (changed.from < all.from)
		{
			TimeRange before = {changed.from, all.from};

			all.from = before.from;
			changed = refresh_range(refresh, job, before);
		}
	}
	row_cache_close(job.cache);
	catalog_store(progress);
}

Datum
streamwin_refresh(PG_FUNCTION_ARGS)
{
	Refresh refresh = {.force = DatumGetBool(api_required(fcinfo, "force")),
					   .range = requested_range(fcinfo),
					   .noticed_at = GetCurrentTimestamp()};
	const Window *window;
	List *partitions;
	Identity saved;
	ListCell *cell;

	api_require_read_committed("refresh");
	window = refresh.window = window_from_row(api_window_to_change(fcinfo));
	repair_require_possible(window, "refresh");

	PushCopiedSnapshot(GetTransactionSnapshot());
	identity_assume(window, &saved);
	refresh.rows_per_job = repair_rows_per_job(window);
	refresh.counts_agree =
		!repair_has_own_rows(window) &&
		catalog_rows(LOG_PREPARED, GetActiveSnapshot(), ANY_KEY) == NIL;
	partitions = catalog_rows(WINDOW_PROGRESS, GetActiveSnapshot(), window->id);
	foreach(cell, partitions)
	{
		TimeRange range = final_range(&refresh, lfirst(cell));

		refresh.rows += measure_job(window, lfirst(cell), &range, DBL_MAX);
	}
	foreach(cell, partitions)
		refresh_partition(&refresh, lfirst(cell));
	identity_restore(&saved);
	PopActiveSnapshot();
	pgstat_report_activity(STATE_RUNNING, debug_query_string != NULL ?
											  debug_query_string :
											  "");
	PG_RETURN_VOID();
}

static void
report_difference(void *arg, Datum *values, bool *nulls, bool stored)
{
	Report *report = arg;
	Datum row[] = {values[RESULT_START], values[RESULT_END],
				   CStringGetTextDatum(stored ? "unexpected" : "missing"),
				   row_to_jsonb(&report->json, values, nulls)};
	bool row_nulls[lengthof(row)] = {nulls[RESULT_START], nulls[RESULT_END]};

	tuplestore_putvalues(report->result->setResult, report->result->setDesc,
						 row, row_nulls);
}

static void
verify_partition(const Window *window, CatalogRow *progress, TimeRange range,
				 ReturnSetInfo *result)
{
	TimestampTz closed_through = row_int(progress, "watermark");
	Recomputation job = {
		progress,
		{Max(range.from, window_expired_through(window, closed_through)),
		 Min(range.to, closed_through)},
		NULL,
		Min(closed_through, DT_NOEND - 1)};
	Report report = {result};
	Sink *sink;

	if (job.range.from >= job.range.to)
		return;
	recompute_load(&job);
	sink = sink_open(job.engine->windower, progress);
	row_to_jsonb_init(&report.json, sink->desc);
	delta_only_compare(sink_delta(sink), report_difference, &report);
	recompute_emit(&job, sink);
	sink_close(sink);
	recompute_end(&job);
}

Datum
streamwin_verify(PG_FUNCTION_ARGS)
{
	Oid relid = DatumGetObjectId(api_required(fcinfo, "name"));
	TimeRange range = requested_range(fcinfo);
	Window *window;
	Identity saved;
	ListCell *cell;

	api_check_owner(relid);
	window = api_window_to_read(relid);
	window_require_repairable(window, "verify");
	InitMaterializedSRF(fcinfo, 0);

	identity_assume(window, &saved);
	foreach(cell, catalog_rows(WINDOW_PROGRESS, GetActiveSnapshot(), window->id))
		verify_partition(window, lfirst(cell), range,
						 (ReturnSetInfo *) fcinfo->resultinfo);
	identity_restore(&saved);
	return 0;
}
