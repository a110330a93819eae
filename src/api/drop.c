/*
 * drop.c
 *	  The event trigger that removes streams and windows with their tables.
 */
#include "postgres.h"

#include "commands/event_trigger.h"
#include "executor/spi.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"

#include "api/ddl.h"
#include "shmem/registry.h"

SQL_FUNCTION(streamwin_after_drop);

/* Without the lock, it could be a table that is too new for our caches. */
static bool
is_dropped(const CatalogRow *row, const char *column)
{
	Oid relid = row_relid(row, column);

	return CheckRelationOidLockedByMe(relid, AccessExclusiveLock, false) &&
		   get_rel_name(relid) == NULL;
}

/* Did the command name the relation, rather than cascade to it? */
static bool
is_named(Oid relid)
{
	bool named;

	SPI_connect();
	SPI_execute(
		psprintf("SELECT FROM pg_catalog.pg_event_trigger_dropped_objects() WHERE original"
				 " AND classid OPERATOR(pg_catalog.=) '%u' AND objid OPERATOR(pg_catalog.=) '%u'",
				 RelationRelationId, relid),
		true, 0);
	named = SPI_processed > 0;
	SPI_finish();
	return named;
}

static void
report_loss(const CatalogRow *window, const char *part)
{
	char *name = get_rel_name(row_relid(window, "result"));

	if (is_named(row_relid(window, part)))
		ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
				errmsg("cannot drop a part of window \"%s\"", name),
				errdetail("The window needs its query, its late table and its live view."),
				errhint("Use streamwin.drop_window."));
	ereport(NOTICE, errmsg("drop cascades to window \"%s\"", name),
			errdetail("Its result table stays, and is no longer written."));
}

/* Returns whether the window lost a relation, and so had to go. */
static bool
remove_if_broken(CatalogRow *window)
{
	int64 id = row_int(window, "id");
	int lost = 0;

	while (lost < NUM_WINDOW_PARTS && !is_dropped(window, window_parts[lost]))
		lost++;
	if (lost == NUM_WINDOW_PARTS)
		return false;
	if (lost > 0 && !session_loads_dump())
		report_loss(window, window_parts[lost]);

	window_lock((int32) id, ExclusiveLock, true);
	window = catalog_row(WINDOW_DEF, NULL, id, ANY_KEY);
	if (window == NULL)
		return true;

	/* pg_restore --clean drops each part itself. */
	if (session_loads_dump())
	{
		row_set_null(window, "live");
		row_set_null(window, "query");
	}
	window_remove(window, DROP_CASCADE);
	return true;
}

Datum
streamwin_after_drop(PG_FUNCTION_ARGS)
{
	bool again = true;
	ListCell *cell;

	if (registry == NULL || !CALLED_AS_EVENT_TRIGGER(fcinfo) ||
		!catalog_exists())
		PG_RETURN_VOID();

	/* Removing a window drops views, on which others may have depended. */
	while (again)
	{
		again = false;
		foreach(cell, catalog_rows(WINDOW_DEF, NULL, ANY_KEY))
			again |= remove_if_broken(lfirst(cell));
	}
	foreach(cell, catalog_rows(STREAM_DEF, NULL, ANY_KEY))
	{
		if (is_dropped(lfirst(cell), "relid"))
			stream_remove(lfirst(cell));
	}
	PG_RETURN_VOID();
}
