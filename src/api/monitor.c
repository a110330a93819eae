/*
 * monitor.c
 *	  What the workers view and the progress of a backfill are read from.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/tuplestore.h"

#include "api/api.h"
#include "log/commit.h"
#include "shmem/registry.h"

SQL_FUNCTION(streamwin_lanes);
SQL_FUNCTION(streamwin_backfill_rows);

/* NULL for a lane that has neither a worker nor work. */
static const char *
lane_state(Lane *lane, TimestampTz now)
{
	if (lane->pid != 0)
		return OidIsValid(lane->blocked_on) ? "blocked" : "running";
	if (lane->launched)
		return "starting";
	if (pg_atomic_read_u32(&lane->pending))
		return "waiting";
	if (lane->wake_at != 0)
		return lane->wake_at <= now ? "waiting" : "scheduled";
	return NULL;
}

static void
list_lanes(Database *database, ReturnSetInfo *result)
{
	TimestampTz now = GetCurrentTimestamp();

	for (int i = 0; i < MAX_LANES; i++)
	{
		Lane *lane = &database->lanes[i];
		const char *state = lane_state(lane, now);
		Datum values[] = {ObjectIdGetDatum(database->id),
						  Int32GetDatum(i),
						  Int32GetDatum(lane->pid),
						  state != NULL ? CStringGetTextDatum(state) : 0,
						  TimestampTzGetDatum(lane->served_at),
						  ObjectIdGetDatum(lane->blocked_on)};
		bool nulls[lengthof(values)] = {[2] = lane->pid == 0,
										[4] = lane->served_at == 0,
										[5] = !OidIsValid(lane->blocked_on)};

		if (state != NULL)
			tuplestore_putvalues(result->setResult, result->setDesc, values,
								 nulls);
	}
}

/* Only pg_monitor sees other databases. */
Datum
streamwin_lanes(PG_FUNCTION_ARGS)
{
	bool sees_all = has_privs_of_role(GetUserId(), ROLE_PG_MONITOR);

	registry_require();
	InitMaterializedSRF(fcinfo, 0);
	for (int d = 0; d < registry->ndatabases; d++)
	{
		Database database;

		LWLockAcquire(registry->lock, LW_SHARED);
		database = registry->databases[d];
		LWLockRelease(registry->lock);
		if (database.id == MyDatabaseId || (sees_all && OidIsValid(database.id)))
			list_lanes(&database, (ReturnSetInfo *) fcinfo->resultinfo);
	}
	return 0;
}

/* backfill_rows(window_def.backfill_record) */
Datum
streamwin_backfill_rows(PG_FUNCTION_ARGS)
{
	Commit *commit = commit_decode(PG_GETARG_DATUM(0), makeStringInfo());
	int64 rows = 0;

	for (uint32 i = 0; i < commit->nnotes; i++)
	{
		if (commit->notes[i].kind == NOTE_SEGMENTS)
			rows += commit->notes[i].first;
	}
	PG_RETURN_INT64(rows);
}
