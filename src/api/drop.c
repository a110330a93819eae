/*
 * drop.c
 *	  The event trigger that removes streams and windows with their tables.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "commands/event_trigger.h"
#include "executor/spi.h"
#include "utils/lsyscache.h"

#include "api/api.h"
#include "shmem/registry.h"

SQL_FUNCTION(streamwin_after_drop);

static Oid
row_relid(const CatalogRow *row, const char *column)
{
	return DatumGetObjectId(row_datum(row, column));
}

static bool
is_gone(const CatalogRow *row, const char *column)
{
	return get_rel_name(row_relid(row, column)) == NULL;
}

/* The relations that the command named, and whether it dropped any at all. */
static List *
named_in_drop(bool *any)
{
	MemoryContext context = CurrentMemoryContext;
	List *relids = NIL;
	bool isnull;

	SPI_connect();
	SPI_execute("SELECT classid, objid, original FROM pg_catalog.pg_event_trigger_dropped_objects()"
				" WHERE NOT is_temporary",
				true, 0);
	MemoryContextSwitchTo(context);
	for (uint64 i = 0; i < SPI_processed; i++)
	{
		HeapTuple tuple = SPI_tuptable->vals[i];
		TupleDesc desc = SPI_tuptable->tupdesc;

		if (DatumGetObjectId(SPI_getbinval(tuple, desc, 1, &isnull)) !=
			RelationRelationId)
			continue;
		*any = true;
		if (DatumGetBool(SPI_getbinval(tuple, desc, 3, &isnull)))
			relids = lappend_oid(relids,
								 DatumGetObjectId(SPI_getbinval(tuple, desc, 2,
																&isnull)));
	}
	SPI_finish();
	return relids;
}

/* Returns whether the window lost a relation, and so had to go. */
static bool
remove_if_broken(CatalogRow *window, List *named)
{
	static const char *const parts[] = {"result", "query", "late", "live"};
	bool broken = false;

	for (size_t i = 0; i < lengthof(parts); i++)
	{
		if (!is_gone(window, parts[i]))
			continue;
		if (!broken && i > 0 &&
			list_member_oid(named, row_relid(window, parts[i])))
			ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
					errmsg("cannot drop a part of window \"%s\"",
						   get_rel_name(row_relid(window, "result"))),
					errdetail("The window needs its query, its late table and its live view."),
					errhint("Use streamwin.drop_window."));
		broken = true;
	}
	if (broken)
	{
		window_lock((int32) row_int(window, "id"), ExclusiveLock, true);
		window = catalog_row(WINDOW_DEF, NULL, row_int(window, "id"), ANY_KEY);
		if (window != NULL)
			window_remove(window, DROP_CASCADE);
	}
	return broken;
}

Datum
streamwin_after_drop(PG_FUNCTION_ARGS)
{
	bool again = false;
	List *named;
	ListCell *cell;

	if (registry == NULL || !CALLED_AS_EVENT_TRIGGER(fcinfo))
		PG_RETURN_VOID();

	/* Removing a window drops views, on which others may have depended. */
	named = named_in_drop(&again);
	while (again)
	{
		again = false;
		foreach(cell, catalog_rows(WINDOW_DEF, NULL, ANY_KEY))
			again |= remove_if_broken(lfirst(cell), named);
		foreach(cell, catalog_rows(STREAM_DEF, NULL, ANY_KEY))
		{
			CatalogRow *stream = lfirst(cell);

			if (is_gone(stream, "relid"))
				stream_remove(stream);
		}
	}
	PG_RETURN_VOID();
}
