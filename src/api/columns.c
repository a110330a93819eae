/*
 * columns.c
 *	  Following changes to a stream's columns.
 *
 * What a window's query reads, PostgreSQL protects and renames through the
 * query's view.  Options name columns too, and those are looked after here.
 */
#include "postgres.h"

#include "catalog/pg_inherits.h"
#include "storage/lmgr.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

#include "api/ddl.h"
#include "catalog/expression.h"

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

static pg_noreturn void
refuse_change(const CatalogRow *stream, const char *column, const char *detail,
			  const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
			errmsg("cannot drop or retype column \"%s\" of stream \"%s\"",
				   column, get_rel_name(row_relid(stream, "relid"))),
			errdetail_internal("%s", detail), errhint("%s", hint));
}

/* The oldest version of a stream's options that a window could replay under. */
static int32
oldest_version_needed(const CatalogRow *reader)
{
	Window *window = window_load((int32) row_int(reader, "window_id"));
	int32 oldest = PG_INT32_MAX;
	int input = 0;
	ListCell *cell;

	while (list_nth_int(window->streams, input) != row_int(reader, "stream_id"))
		input++;
	foreach(cell, catalog_rows(WINDOW_PROGRESS, NULL, window->id))
	{
		Datum *versions;
		bool *nulls;

		if (row_array(lfirst(cell), "checkpoint_versions", &versions, &nulls) <=
			input)
			return 0;
		oldest = Min(oldest, DatumGetInt32(versions[input]));
	}
	return oldest;
}

/* Earlier options that name the column could not be loaded any more. */
static void
forget_old_options(const CatalogRow *stream, List *readers, const char *name)
{
	ListCell *cell;
	ListCell *reader;

	foreach(cell, catalog_rows(STREAM_OPTIONS, NULL, row_int(stream, "id")))
	{
		if (!options_name(lfirst(cell), name))
			continue;
		foreach(reader, readers)
		{
			if (oldest_version_needed(lfirst(reader)) <=
				row_int(lfirst(cell), "version"))
				refuse_change(
					stream, name,
					psprintf("Window \"%s\" still needs earlier options of the stream, which name it.",
							 window_reader_name(lfirst(reader))),
					"Commit the change of options, and try again once the window has caught up and written a checkpoint.");
		}
		catalog_delete(lfirst(cell));
	}
}

/* A column has been dropped, or has another type or other values. */
static void
release_column(const CatalogRow *stream, int id, const char *name)
{
	List *readers = windows_reading((int32) row_int(stream, "id"));
	CatalogRow *reader = window_reading_column(readers, id);
	bool named = options_name(stream_options_row(stream), name);

	if (reader == NULL && named && readers != NIL)
		reader = linitial(readers);
	if (reader != NULL || named)
		refuse_change(stream, name,
					  reader != NULL ? psprintf("Window \"%s\" reads it.",
												window_reader_name(reader)) :
									   "The stream's options name it.",
					  "Drop the window, or drop or alter the stream, first.");
	forget_old_options(stream, readers, name);
}

static void
unlist_dropped(const CatalogRow *stream, Oid relid)
{
	CatalogRow *options = stream_options_row(stream);
	List *names = row_strings(options, "columns");
	ListCell *cell;

	if (names == NIL)
		return;
	foreach(cell, names)
	{
		if (get_attnum(relid, lfirst(cell)) == InvalidAttrNumber)
			names = foreach_delete_current(names, cell);
	}
	row_set_strings(options, "columns", names);
	catalog_store(options);
}

static bool
inherits_from(Oid table, Oid ancestor)
{
	return list_member_oid(find_all_inheritors(ancestor, NoLock, NULL), table);
}

/* USING, a new precision and SET EXPRESSION change values, though the type
 * stays. */
static bool
is_rewritten(Node *statement, Oid relid, const char *name)
{
	ListCell *cell;

	foreach(cell, list_concat(ddl_commands(statement, AT_AlterColumnType),
							  ddl_commands(statement, AT_SetExpression)))
	{
		if (strcmp(lfirst_node(AlterTableCmd, cell)->name, name) == 0)
			return inherits_from(relid, ddl_target(statement));
	}
	return false;
}

void
columns_follow(CatalogRow *stream, Node *statement)
{
	Oid relid = row_relid(stream, "relid");
	List *before;
	List *after;
	bool changed;

	if (!CheckRelationOidLockedByMe(relid, AccessExclusiveLock, false))
		return;
	if (IsA(statement, RenameStmt) &&
		(((RenameStmt *) statement)->renameType == OBJECT_COLUMN ||
		 ((RenameStmt *) statement)->renameType == OBJECT_ATTRIBUTE))
		follow_rename(stream, relid, (RenameStmt *) statement);

	before = row_strings(stream, "column_names");
	changed = stream_reconcile_columns(stream);
	after = row_strings(stream, "column_names");
	for (int i = 0; i < list_length(before); i++)
	{
		char *name = list_nth(before, i);

		if (name != NULL && (list_nth(after, i) == NULL ||
							 is_rewritten(statement, relid, name)))
			release_column(stream, i + 1, name);
	}
	if (!changed)
		return;
	unlist_dropped(stream, relid);
	catalog_store(stream);
	CacheInvalidateRelcacheByRelid(relid);
}
