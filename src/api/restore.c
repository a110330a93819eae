/*
 * restore.c
 *	  Coming back from a dump, and keeping replication out of our tables.
 *
 * A restore loads rows, log and definitions in any order, so nothing may be
 * captured, run or trimmed until it ends.  Streams are therefore attached
 * through a table that is not dumped, and finish_restore() fills it.  A
 * materialized view calls that, because a restore refreshes those last.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/pg_namespace.h"
#include "commands/trigger.h"
#include "replication/logicalworker.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"

#include "api/ddl.h"
#include "engine/engine.h"

SQL_FUNCTION(streamwin_finish_restore);
SQL_FUNCTION(streamwin_guard_table);

static Oid
find_view(void)
{
	return get_relname_relid("restore_trigger",
							 get_rel_namespace(catalog_relid(STREAM_DEF)));
}

/* A dump refreshes only a view that is populated. */
static bool
is_arranged(void)
{
	Relation view = try_relation_open(find_view(), AccessShareLock);
	bool populated = view != NULL && RelationIsPopulated(view);

	if (view != NULL)
		relation_close(view, AccessShareLock);
	return populated;
}

/* Made at run time, since a dump leaves out what the extension's script made. */
void
restore_arrange(void)
{
	Identity saved;

	if (is_arranged())
		return;
	LockDatabaseObject(NamespaceRelationId,
					   get_rel_namespace(catalog_relid(STREAM_DEF)), 0,
					   ShareUpdateExclusiveLock);
	identity_become(relation_owner(catalog_relid(STREAM_DEF)), &saved);
	if (!OidIsValid(find_view()))
		api_execute(
			"CREATE MATERIALIZED VIEW streamwin.restore_trigger AS"
			" SELECT streamwin.finish_restore() AS streams;"
			" ALTER MATERIALIZED VIEW streamwin.restore_trigger DEPENDS ON EXTENSION streamwin;"
			" COMMENT ON MATERIALIZED VIEW streamwin.restore_trigger IS"
			" 'internal: starts streams and windows at the end of a restore'");
	else
		api_execute("REFRESH MATERIALIZED VIEW streamwin.restore_trigger");
	identity_restore(&saved);
}

static List *
detached_streams(void)
{
	List *streams = catalog_rows(STREAM_DEF, NULL, ANY_KEY);
	ListCell *cell;

	if (list_length(streams) ==
		list_length(catalog_rows(STREAM_ATTACHED, NULL, ANY_KEY)))
		return NIL;

	/* Looking twice tells a stream that has just been dropped from these. */
	foreach(cell, streams)
	{
		int64 id = row_int(lfirst(cell), "id");

		if (stream_is_attached((int32) id) ||
			catalog_row(STREAM_DEF, NULL, id, ANY_KEY) == NULL)
			streams = foreach_delete_current(streams, cell);
	}
	return streams;
}

void
restore_require_finished(void)
{
	List *streams = detached_streams();

	if (streams != NIL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("restore of stream \"%s\" is not finished",
					   get_rel_name(row_relid(linitial(streams), "relid"))),
				errdetail("Until it is, no rows are counted and no windows run."),
				errhint("Once all data has been loaded, have a superuser call streamwin.finish_restore()."));
}

/* Returns the number of streams that it attached. */
Datum
streamwin_finish_restore(PG_FUNCTION_ARGS)
{
	List *streams;
	ListCell *cell;

	api_begin_any_change(fcinfo);
	if (detached_streams() == NIL)
		PG_RETURN_INT32(0);

	LockRelationOid(catalog_relid(STREAM_ATTACHED), ShareRowExclusiveLock);
	streams = detached_streams();
	foreach(cell, streams)
	{
		Oid relid = row_relid(lfirst(cell), "relid");

		LockRelationOid(relid, ShareRowExclusiveLock);
		triggers_check(lfirst(cell), relid, NULL);
		stream_set_attached(lfirst(cell), true);
	}

	/* pg_restore --disable-triggers leaves them enabled, but not ALWAYS. */
	for (int table = 0; table < NUM_CATALOG_TABLES; table++)
		triggers_arm(catalog_relid(table),
					 catalog_function("guard_table", 0, NULL));
	restore_arrange();
	PG_RETURN_INT32(list_length(streams));
}

/*
 * Fires for SQL and logical replication, and never for our own writes.  A
 * publication FOR ALL TABLES sends the publisher's log and definitions, which
 * must not mix with the subscriber's.
 */
Datum
streamwin_guard_table(PG_FUNCTION_ARGS)
{
	TriggerData *data = (TriggerData *) fcinfo->context;

	if (!CALLED_AS_TRIGGER(fcinfo))
		elog(ERROR, "not called as a trigger");
	if (IsLogicalWorker())
		return PointerGetDatum(NULL);
	if (!superuser())
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to change \"%s\"",
					   RelationGetRelationName(data->tg_relation)),
				errdetail("Only a superuser can write to the tables of streamwin."),
				errhint("Use the functions in schema streamwin."));
	return PointerGetDatum(TRIGGER_FIRED_BY_UPDATE(data->tg_event) ?
							   data->tg_newtuple :
							   data->tg_trigtuple);
}
