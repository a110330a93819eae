/*
 * diagnose.c
 *	  What diagnose() needs to know and the status views do not show.
 */
#include "postgres.h"

#include "funcapi.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/tuplestore.h"

#include "api/api.h"
#include "engine/engine.h"
#include "shmem/writers.h"

SQL_FUNCTION(streamwin_window_outlook);
SQL_FUNCTION(streamwin_window_sightings);
SQL_FUNCTION(streamwin_window_holds);

typedef void (*EngineReport)(Engine *engine, const CatalogRow *progress,
							 Oid caller, ReturnSetInfo *result);

/* Calls report for each partition, or without groups for the first only. */
static Datum
report_engines(FunctionCallInfo fcinfo, bool with_groups, EngineReport report)
{
	Oid caller = GetUserId();
	Window *window;
	Identity saved;
	ListCell *cell;

	InitMaterializedSRF(fcinfo, 0);
	window = api_window_to_watch(PG_GETARG_OID(0));
	if (window == NULL)
		return 0;

	identity_assume(window, &saved);
	foreach(cell, catalog_rows(WINDOW_PROGRESS, GetActiveSnapshot(), window->id))
	{
		Engine *engine;

		if (!row_isnull(lfirst(cell), "trouble"))
			continue; /* recovering it could raise the window's own error */
		engine = engine_snapshot(lfirst(cell), with_groups);
		report(engine, lfirst(cell), caller,
			   (ReturnSetInfo *) fcinfo->resultinfo);
		MemoryContextDelete(engine->context);
		if (!with_groups)
			break;
	}
	identity_restore(&saved);
	return 0;
}

/* The end of the first window that has rows and has not fired. */
static TimestampTz
next_end(Engine *engine)
{
	if (window_is_counted(engine->def))
		return DT_NOEND;
	engine_begin(engine, NULL);
	return engine->windower->methods->emit_open(engine->windower, DT_NOBEGIN);
}

static TimestampTz
window_start(const Window *window, TimestampTz end)
{
	Grid grid;

	grid_init(&grid, window);
	return grid_time(&grid, grid_window_start(&grid, grid_tick(&grid, end)));
}

static void
report_outlook(Engine *engine, const CatalogRow *progress, Oid caller,
			   ReturnSetInfo *result)
{
	TimestampTz end = next_end(engine);
	bool on_grid = end != DT_NOEND && engine->def->kind != WINDOW_SESSION;
	TimestampTz since = engine_backlog_since(engine->def, progress);
	Datum values[] = {
		TimestampTzGetDatum(on_grid ? window_start(engine->def, end) : 0),
		TimestampTzGetDatum(end), TimestampTzGetDatum(since),
		BoolGetDatum(window_can_be_shared(engine->plan)),
		BoolGetDatum(engine->repairable)};
	bool nulls[lengthof(values)] = {!on_grid, end == DT_NOEND,
									since == DT_NOEND};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

Datum
streamwin_window_outlook(PG_FUNCTION_ARGS)
{
	return report_engines(fcinfo, true, report_outlook);
}

static void
report_sighting(const Stream *stream, const Sighting *seen, bool ahead,
				ReturnSetInfo *result)
{
	Datum values[] = {ObjectIdGetDatum(stream->relid), BoolGetDatum(ahead),
					  TimestampTzGetDatum(seen->time),
					  TimestampTzGetDatum(seen->arrived)};
	bool nulls[lengthof(values)] = {false};

	if (seen->arrived != 0)
		tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

static void
report_sightings(Engine *engine, const CatalogRow *progress, Oid caller,
				 ReturnSetInfo *result)
{
	for (int i = 0; i < engine->clock->nstreams; i++)
	{
		const ClockStream *stream = &engine->clock->streams[i];

		if (stream->def == NULL || !api_can_watch(stream->def->relid, caller))
			continue;
		report_sighting(stream->def, &stream->state->latest, false, result);
		report_sighting(stream->def, &stream->state->ahead, true, result);
	}
}

Datum
streamwin_window_sightings(PG_FUNCTION_ARGS)
{
	return report_engines(fcinfo, false, report_sightings);
}

static void
report_holds(Engine *engine, const CatalogRow *progress, Oid caller,
			 ReturnSetInfo *result)
{
	Windower *windower = engine->windower;
	ListCell *cell;

	foreach(cell, engine->clock->times->held ?
					  writers_holders(GetCurrentTimestamp()) :
					  NIL)
	{
		Holder *holder = lfirst(cell);
		Note note = {.kind = NOTE_HOLD,
					 .target = holder->hold.stream,
					 .first = holder->hold.least,
					 .second = holder->hold.greatest};
		TimestampTz limit =
			clock_hold_limit(engine->clock, &note, 1,
							 windower->methods->oldest_accepted(windower));
		Datum values[] = {
			Int32GetDatum(holder->pid), TransactionIdGetDatum(holder->prepared),
			TimestampTzGetDatum(limit), TimestampTzGetDatum(holder->until)};
		bool nulls[lengthof(values)] = {holder->pid == 0, holder->pid != 0};

		if (limit != DT_NOEND)
			tuplestore_putvalues(result->setResult, result->setDesc, values,
								 nulls);
	}
}

Datum
streamwin_window_holds(PG_FUNCTION_ARGS)
{
	return report_engines(fcinfo, true, report_holds);
}
