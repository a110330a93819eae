/*
 * refresh.c
 *	  refresh() and verify(): recomputing windows in the caller's transaction.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "pgstat.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"
#include "utils/tuplestore.h"

#include "api/api.h"
#include "repair/repair.h"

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

static void
refresh_partition(const Window *window, CatalogRow *progress, TimeRange range,
				  bool force)
{
	TimestampTz final_through =
		window_final_through(window, row_int(progress, "watermark"));
	int64 owner = bucket_owner(window->id, (uint32) row_int(progress, "part"));
	Recomputation job = {progress,
						 {range.from, Min(range.to, final_through)},
						 NULL,
						 final_through};
	TimeRange lost;

	if (job.range.from >= job.range.to)
		return;
	do
	{
		recompute_load(&job);
		if (recompute_find_loss(&job, &lost) && !force)
			refuse_loss(window, lost);
		recompute_accept_loss(&job);
	} while (!recompute_store(&job));
	late_mark_repaired(window, job.range);

	/* A final session may have joined an open one, which only the worker has. */
	if (window->kind == WINDOW_SESSION && job.reaches_open)
	{
		buckets_copy(owner, owner,
					 (TimeRange){time_minus(final_through,
											2 * window->size + USECS_PER_SEC),
								 DT_NOEND},
					 REPAIR_FOR_LATE_ROW);
		row_add(progress, "generation", 1);
		CacheInvalidateRelcacheByRelid(window->result);
		windows_changed();
	}
	recompute_end(&job);
	catalog_store(progress);
}

Datum
streamwin_refresh(PG_FUNCTION_ARGS)
{
	bool force = DatumGetBool(api_required(fcinfo, "force"));
	TimeRange range = requested_range(fcinfo);
	Window *window;
	Identity saved;
	ListCell *cell;

	api_require_read_committed("refresh");
	window = window_from_row(api_window_to_change(fcinfo));
	repair_require_possible(window, "refresh");

	PushCopiedSnapshot(GetTransactionSnapshot());
	identity_assume(window, &saved);
	foreach(cell, catalog_rows(WINDOW_PROGRESS, GetActiveSnapshot(), window->id))
		refresh_partition(window, lfirst(cell), range, force);
	identity_restore(&saved);
	PopActiveSnapshot();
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
verify_partition(CatalogRow *progress, TimeRange range, ReturnSetInfo *result)
{
	TimestampTz closed_through = row_int(progress, "watermark");
	Recomputation job = {progress,
						 {range.from, Min(range.to, closed_through)},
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
		verify_partition(lfirst(cell), range,
						 (ReturnSetInfo *) fcinfo->resultinfo);
	identity_restore(&saved);
	return 0;
}
