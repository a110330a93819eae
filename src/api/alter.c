/*
 * alter.c
 *	  The event trigger that follows changes to a stream's columns.
 *
 * What a window's query reads, PostgreSQL protects and renames through the
 * query's view.  Options name columns too, and those are looked after here.
 */
#include "postgres.h"

#include "commands/event_trigger.h"
#include "storage/lmgr.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

#include "api/api.h"
#include "catalog/expression.h"
#include "shmem/registry.h"

SQL_FUNCTION(streamwin_after_alter);

static List *
rename_in_list(List *names, const RenameStmt *rename)
{
	ListCell *cell;

	foreach(cell, names)
	{
		if (lfirst(cell) != NULL && strcmp(lfirst(cell), rename->subname) == 0)
			lfirst(cell) = rename->newname;
	}
	return names;
}

static void
rename_in_names(CatalogRow *row, const char *column, const RenameStmt *rename)
{
	if (!row_isnull(row, column))
		row_set_strings(row, column,
						rename_in_list(row_strings(row, column), rename));
}

static void
rename_in_name(CatalogRow *row, const char *column, const RenameStmt *rename)
{
	row_set_string(row, column,
				   linitial(rename_in_list(list_make1(row_string(row, column)),
										   rename)));
}

static void
rename_in_expression(CatalogRow *row, const char *column, Oid relid,
					 const RenameStmt *rename)
{
	if (!row_isnull(row, column))
		row_set_string(row, column,
					   expression_rename(relid, row_string(row, column),
										 rename->subname, rename->newname));
}

static void
rename_in_window(int64 id, Oid relid, const RenameStmt *rename)
{
	CatalogRow *window;
	char *key;
	char *fire_when;

	window_lock((int32) id, ExclusiveLock, true);
	window = catalog_row(WINDOW_DEF, NULL, id, ANY_KEY);
	key = row_string(window, "key");
	fire_when = row_string(window, "fire_when");
	rename_in_expression(window, "key", relid, rename);
	rename_in_expression(window, "fire_when", relid, rename);

	if (list_length(catalog_rows(WINDOW_INPUT, NULL, id)) > 1 &&
		((key && strcmp(key, row_string(window, "key")) != 0) ||
		 (fire_when && strcmp(fire_when, row_string(window, "fire_when")) != 0)))
		ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
				errmsg("cannot rename column \"%s\" of stream \"%s\"",
					   rename->subname, get_rel_name(relid)),
				errdetail("The key or fire_when of window \"%s\" names it in all of its streams.",
						  window_from_row(window)->name));
	catalog_store(window);
}

static void
follow_rename(CatalogRow *stream, Oid relid, const RenameStmt *rename)
{
	ListCell *cell;

	if (get_attnum(relid, rename->subname) != InvalidAttrNumber ||
		get_attnum(relid, rename->newname) == InvalidAttrNumber)
		return;

	rename_in_names(stream, "column_names", rename);
	catalog_store(stream);
	foreach(cell, catalog_rows(STREAM_OPTIONS, NULL, row_int(stream, "id")))
	{
		CatalogRow *options = lfirst(cell);

		rename_in_name(options, "time_column", rename);
		rename_in_name(options, "source_column", rename);
		rename_in_names(options, "columns", rename);
		rename_in_expression(options, "watermark", relid, rename);
		catalog_store(options);
	}
	foreach(cell, windows_reading((int32) row_int(stream, "id")))
		rename_in_window(row_int(lfirst(cell), "window_id"), relid, rename);
}

static bool
options_name(const CatalogRow *options, const char *column)
{
	char *time = row_string(options, "time_column");
	char *source = row_string(options, "source_column");
	char *watermark = row_string(options, "watermark");

	return (time && strcmp(time, column) == 0) ||
		   (source && strcmp(source, column) == 0) ||
		   (watermark && expression_names_column(watermark, column));
}

/* A column has been dropped, or has another type. */
static void
check_not_needed(const CatalogRow *stream, int id, const char *name)
{
	List *readers = windows_reading((int32) row_int(stream, "id"));
	CatalogRow *reader = window_reading_column(readers, id);
	bool named = options_name(stream_options_row(stream), name);

	if (reader == NULL && named && readers != NIL)
		reader = linitial(readers);
	if (reader != NULL || named)
		ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
				errmsg("cannot drop or retype column \"%s\" of stream \"%s\"",
					   name,
					   get_rel_name(DatumGetObjectId(row_datum(stream,
															   "relid")))),
				reader != NULL ?
					errdetail("Window \"%s\" reads it.",
							  window_load((int32) row_int(reader, "window_id"))
								  ->name) :
					errdetail("The stream's options name it."),
				errhint("Drop the window, or drop or alter the stream, first."));
}

static void
follow_columns(CatalogRow *stream, Oid relid)
{
	List *before = row_strings(stream, "column_names");
	List *after;

	if (!stream_reconcile_columns(stream))
		return;
	after = row_strings(stream, "column_names");
	for (int i = 0; i < list_length(before); i++)
	{
		if (list_nth(before, i) != NULL && list_nth(after, i) == NULL)
			check_not_needed(stream, i + 1, list_nth(before, i));
	}
	catalog_store(stream);
	CacheInvalidateRelcacheByRelid(relid);
}

/* A command can change the columns only of a table that it has locked. */
Datum
streamwin_after_alter(PG_FUNCTION_ARGS)
{
	Node *statement;
	ListCell *cell;

	if (registry == NULL || !CALLED_AS_EVENT_TRIGGER(fcinfo) ||
		!catalog_exists())
		PG_RETURN_VOID();

	statement = ((EventTriggerData *) fcinfo->context)->parsetree;
	foreach(cell, catalog_rows(STREAM_DEF, NULL, ANY_KEY))
	{
		CatalogRow *stream = lfirst(cell);
		Oid relid = DatumGetObjectId(row_datum(stream, "relid"));

		if (!CheckRelationOidLockedByMe(relid, AccessExclusiveLock, false) ||
			!stream_is_attached((int32) row_int(stream, "id")))
			continue;
		if (IsA(statement, RenameStmt) &&
			((RenameStmt *) statement)->renameType == OBJECT_COLUMN)
			follow_rename(stream, relid, (RenameStmt *) statement);
		follow_columns(stream, relid);
	}
	PG_RETURN_VOID();
}
