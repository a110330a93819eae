/*
 * inspect.c
 *	  Reading a window's state and plan: the sources view, the backlog and
 *	  explain().
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"
#include "utils/tuplestore.h"

#include "api/api.h"
#include "engine/engine.h"

SQL_FUNCTION(streamwin_window_sources);
SQL_FUNCTION(streamwin_backlog_rows);
SQL_FUNCTION(streamwin_explain);

static bool
can_select(Oid relid)
{
	return pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) == ACLCHECK_OK;
}

void
api_require_select(Oid relid)
{
	if (!can_select(relid))
		aclcheck_error(ACLCHECK_NO_PRIV,
					   get_relkind_objtype(get_rel_relkind(relid)),
					   get_rel_name(relid));
}

static const char *
source_state_name(const Clock *clock, const Stream *stream, const Source *source)
{
	if (source->state == SOURCE_IDLE)
		return "idle";
	if (source->state == SOURCE_LAGGING)
		return "lagging";
	if (stream->max_drift != FOREVER &&
		source->watermark >
			time_plus(clock->times->watermark, stream->max_drift))
		return "ahead";
	return "active";
}

/* The names of sources are the stream's data. */
static void
list_sources(Clock *clock, int input, bool named, ReturnSetInfo *result)
{
	const Stream *stream = clock->streams[input].def;
	TimestampTz now = GetCurrentTimestamp();
	int64 uptime = clock->times->uptime +
				   Max(now - Max(clock->times->now, PgStartTime), 0);
	ListCell *cell;

	foreach(cell, source_list(clock, input))
	{
		Source *source = source_at(clock, lfirst_int(cell));
		char *name = named ? source_name(clock, input, lfirst_int(cell)) : NULL;
		Interval silence = {.time = uptime - source->last_arrival};
		Datum values[] = {
			ObjectIdGetDatum(stream->relid),
			name ? CStringGetTextDatum(name) : 0,
			TimestampTzGetDatum(source->watermark),
			CStringGetTextDatum(source_state_name(clock, stream, source)),
			IntervalPGetDatum(&silence)};
		bool nulls[lengthof(values)] = {false, name == NULL};

		tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	}
}

bool
api_can_watch(Oid relid, Oid role)
{
	return pg_class_aclcheck(relid, role, ACL_SELECT) == ACLCHECK_OK ||
		   has_privs_of_role(role, ROLE_PG_MONITOR);
}

/* NULL if the window is gone, or hidden from the caller. */
Window *
api_window_to_watch(Oid result)
{
	if (window_row(result) == NULL || !api_can_watch(result, GetUserId()))
		return NULL;
	return api_window_to_read(result);
}

Datum
streamwin_window_sources(PG_FUNCTION_ARGS)
{
	Oid caller = GetUserId();
	Window *window;
	CatalogRow *progress;
	Identity saved;
	Engine *engine;

	InitMaterializedSRF(fcinfo, 0);
	window = api_window_to_watch(PG_GETARG_OID(0));
	if (window == NULL)
		return 0;
	progress = catalog_row(WINDOW_PROGRESS, GetActiveSnapshot(), window->id, 0);
	if (progress == NULL || !row_isnull(progress, "trouble"))
		return 0; /* recovering it could raise the window's own error */

	identity_assume(window, &saved);
	engine = engine_snapshot(progress, false);
	for (int i = 0; i < engine->clock->nstreams; i++)
	{
		const Stream *stream = engine->clock->streams[i].def;

		if (stream != NULL)
			list_sources(engine->clock, i,
						 pg_class_aclcheck(stream->relid, caller, ACL_SELECT) ==
								 ACLCHECK_OK &&
							 check_enable_rls(stream->relid, caller, true) !=
								 RLS_ENABLED,
						 (ReturnSetInfo *) fcinfo->resultinfo);
	}
	MemoryContextDelete(engine->context);
	identity_restore(&saved);
	return 0;
}

Datum
streamwin_backlog_rows(PG_FUNCTION_ARGS)
{
	CatalogRow *row = window_row(PG_GETARG_OID(0));
	int64 backlog = 0;
	ListCell *cell;

	if (row == NULL || !api_can_watch(PG_GETARG_OID(0), GetUserId()))
		PG_RETURN_NULL();
	foreach(cell, catalog_rows(WINDOW_PROGRESS, GetActiveSnapshot(),
							   row_int(row, "id")))
	{
		int64 rows = engine_backlog(window_from_row(row), lfirst(cell));

		backlog = Max(backlog, rows);
	}
	PG_RETURN_INT64(backlog);
}

Datum
streamwin_explain(PG_FUNCTION_ARGS)
{
	Window *window = api_window_to_read(PG_GETARG_OID(0));
	Identity saved;
	char *text;

	api_require_select(window->result);
	identity_assume(window, &saved);
	text = plan_explain(plan_create(window));
	identity_restore(&saved);
	PG_RETURN_TEXT_P(cstring_to_text(text));
}
