/*
 * stream.c
 *	  create_stream(), alter_stream() and drop_stream().
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

#include "api/ddl.h"
#include "capture/capture.h"
#include "catalog/expression.h"
#include "clock/clock.h"
#include "sink/table_writer.h"

typedef struct CaptureTrigger
{
	const char *event;
	const char *condition;
} CaptureTrigger;

/* The last is needed only where a row can move between partitions. */
static const CaptureTrigger triggers[] = {
	{"insert", "capture(NEW.tableoid, NEW.*)"},
	{"update", "capture_update(NEW.tableoid, OLD.*, NEW.*)"},
	{"delete", "capture_delete(OLD.tableoid, OLD.*, OLD.ctid)"},
};

SQL_FUNCTION(streamwin_create_stream);
SQL_FUNCTION(streamwin_alter_stream);
SQL_FUNCTION(streamwin_drop_stream);

static void
create_triggers(const Stream *stream)
{
	char *table = table_sql_name(stream->relid);
	bool partitioned =
		get_rel_relkind(stream->relid) == RELKIND_PARTITIONED_TABLE;

	if (is_rowless_table(stream->relid))
		return;
	for (size_t i = 0; i < lengthof(triggers) - !partitioned; i++)
	{
		char *name = psprintf("streamwin_%s_%d", triggers[i].event, stream->id);

		api_execute("CREATE TRIGGER %s AFTER %s ON %s FOR EACH ROW WHEN (streamwin.%s)"
					" EXECUTE FUNCTION streamwin.capture_trigger();"
					" ALTER TABLE %s ENABLE ALWAYS TRIGGER %s",
					name, triggers[i].event, table, triggers[i].condition,
					table, name);
	}
}

static void
refuse_table(Relation rel, const char *detail, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("\"%s\" cannot be a stream", RelationGetRelationName(rel)),
			errdetail_internal("%s", detail), errhint("%s", hint));
}

static void
check_table(Oid relid)
{
	Relation rel = relation_open(relid, NoLock);
	Form_pg_class form = rel->rd_rel;

	if (stream_row(relid) != NULL || window_row(relid) != NULL)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("\"%s\" is already a stream",
					   RelationGetRelationName(rel)),
				errdetail("A table can be made a stream once, and a result table is one from the start."),
				errhint("Change a stream's options with streamwin.alter_stream."));
	if (form->relkind != RELKIND_RELATION &&
		form->relkind != RELKIND_PARTITIONED_TABLE && !is_rowless_table(relid))
		refuse_table(
			rel, "It is not a table.",
			"Use an ordinary or partitioned table, or a foreign table of server streamwin.");
	if (form->relpersistence == RELPERSISTENCE_TEMP)
		refuse_table(rel, "It is temporary.",
					 "Use a permanent or unlogged table.");
	if (OidIsValid(form->reloftype))
		refuse_table(rel, "It is a typed table.",
					 "Detach it from its type with ALTER TABLE ... NOT OF.");
	if (form->relkind == RELKIND_RELATION &&
		find_inheritance_children(relid, NoLock) != NIL)
		refuse_table(rel,
					 "Rows inserted into its inheritance children would not be seen.",
					 "Use declarative partitioning.");
	relation_close(rel, NoLock);
}

static void
refuse_combination(const char *message, const char *detail, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg_internal("%s", message), errdetail_internal("%s", detail),
			errhint("%s", hint));
}

/* Returns a source's name in a form that reads the same under any settings. */
char *
stream_check_source(const Stream *stream, const char *source)
{
	Datum value;
	char *name;
	int level;

	if (stream->source_column == NULL)
		refuse_combination(
			"stream has no source_column",
			"Without one, the stream is a single source, which has no name.",
			"Set source_column, or name no source.");
	if (source == NULL)
		return NULL;
	value = source_from_text(stream->source_column, source);
	level = portable_settings_begin();
	name = source_to_text(stream->source_column, value);
	AtEOXact_GUC(true, level);
	return name;
}

static void
check_sources(const Stream *stream, CatalogRow *options)
{
	ListCell *cell;

	if (stream->source_column != NULL &&
		!key_type_supported(stream->source_column->type))
		refuse_combination("source_column cannot have that type",
						   "Its values cannot be hashed.",
						   "Use a column of a type such as text, integer or uuid.");
	foreach(cell, stream->sources)
		lfirst(cell) = stream_check_source(stream, lfirst(cell));
	if (stream->sources != NIL)
		row_set_strings(options, "sources", stream->sources);

	if (stream->time_column == NULL &&
		(stream->source_column != NULL || stream->watermark != NULL ||
		 stream->idle_timeout != FOREVER || stream->idle_advance ||
		 stream->max_lag != FOREVER || stream->completeness != 0))
		refuse_combination(
			"options for event time need a time_column",
			"In processing time the clock is the only source, and it is never idle.",
			"Leave out source_column, watermark, completeness, idle_timeout, idle_advance and max_lag.");
	if (stream->watermark != NULL && stream->completeness != 0)
		refuse_combination(
			"cannot use both watermark and completeness",
			"A watermark expression replaces the bound that completeness adapts.",
			"Leave one of them out.");
}

/* create_stream() cannot tell an option that is left out from its default. */
static void
check_processing_time(FunctionCallInfo fcinfo, const Stream *stream)
{
	const struct
	{
		const char *name;
		Duration value;
		Duration by_default;
	} options[] = {
		{"out_of_orderness", stream->out_of_orderness, 5 * USECS_PER_SEC},
		{"max_future", stream->max_future, 5 * USECS_PER_MINUTE},
		{"wait_for_writers", stream->wait_for_writers, USECS_PER_MINUTE},
	};

	for (size_t i = 0; stream->time_column == NULL && i < lengthof(options); i++)
	{
		if (api_is_given(fcinfo, options[i].name) &&
			options[i].value != options[i].by_default)
			refuse_combination(
				psprintf("%s needs a time_column", options[i].name),
				"In processing time a row has the time of its commit, and is never early or late.",
				"Leave it out.");
	}
}

static void
check_retention(const Stream *stream)
{
	if (stream->keep_rows != FOREVER &&
		(stream->time_column == NULL ||
		 get_rel_relkind(stream->relid) == RELKIND_FOREIGN_TABLE))
		refuse_combination("keep_rows needs stored rows with a time_column",
						   "Their event time decides when they are deleted.",
						   "Leave keep_rows out.");
}

/* Returns the columns that it reads. */
static Bitmapset *
normalize_watermark(CatalogRow *options, Oid relid)
{
	char *text = row_string(options, "watermark");
	Node *expression;

	if (text == NULL)
		return NULL;
	expression = expression_parse(relid, "watermark", text, TIMESTAMPTZOID);
	if (!expression_is_repeatable(expression))
		refuse_combination(
			"watermark must depend on the row alone",
			"It calls a function that can give another value when the log is replayed.",
			"Use only IMMUTABLE functions, and not now().");
	row_set_string(options, "watermark",
				   expression_deparse(relid, list_make1(expression)));
	return expression_columns(expression, NULL);
}

static void
check_readers(const Stream *stream, const Stream *whole)
{
	List *readers = windows_reading(stream->id);
	ListCell *cell;

	foreach(cell, whole->columns)
	{
		StreamColumn *column = lfirst(cell);
		CatalogRow *reader = window_reading_column(readers, column->id);

		if (reader != NULL && stream_column(stream, column->attnum) == NULL)
			ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
					errmsg("cannot stop capturing column \"%s\"", column->name),
					errdetail("Window \"%s\" reads it.",
							  window_reader_name(reader)),
					errhint("Keep it in the columns option."));
	}
}

static Stream *
store_and_load(CatalogRow *options)
{
	catalog_store(options);
	return stream_load((int32) row_int(options, "stream_id"),
					   (int32) row_int(options, "version"));
}

/* Checks and stores a version of the options, with names as the table has them. */
static Stream *
store_options(FunctionCallInfo fcinfo, CatalogRow *options, Oid relid)
{
	Bitmapset *needed;
	bool narrowed;
	List *listed;
	List *names = NIL;
	Stream *whole;
	Stream *stream;
	ListCell *cell;

	api_copy_options(fcinfo, options);
	needed = normalize_watermark(options, relid);
	narrowed = !row_isnull(options, "columns");
	listed = row_strings(options, "columns");
	api_require_option(options, "out_of_orderness");
	api_require_option(options, "idle_advance");
	api_require_option(options, "on_update");
	if (row_isnull(options, "timezone"))
		row_set_string(options, "timezone",
					   pg_get_timezone_name(session_timezone));

	row_set_null(options, "columns");
	whole = store_and_load(options);
	if (whole->time_column != NULL)
		row_set_string(options, "time_column", whole->time_column->name);
	if (whole->source_column != NULL)
		row_set_string(options, "source_column", whole->source_column->name);

	foreach(cell, listed)
	{
		const char *name = lfirst(cell) != NULL ? lfirst(cell) : "";

		needed =
			bms_add_member(needed, stream_column_named(whole, name)->attnum);
	}
	foreach(cell, whole->columns)
	{
		StreamColumn *column = lfirst(cell);

		if (bms_is_member(column->attnum, needed) ||
			column == whole->time_column || column == whole->source_column)
			names = lappend(names, column->name);
	}
	if (narrowed)
		row_set_strings(options, "columns", names);

	check_sources(whole, options);
	check_processing_time(fcinfo, whole);
	check_retention(whole);
	stream = store_and_load(options);
	check_readers(stream, whole);
	CacheInvalidateRelcacheByRelid(relid);
	return stream;
}

Datum
streamwin_create_stream(PG_FUNCTION_ARGS)
{
	Oid relid = DatumGetObjectId(api_required(fcinfo, "stream"));
	CatalogRow *options;

	api_begin_change(fcinfo);
	api_check_owner(relid);
	LockRelationOid(relid, ShareRowExclusiveLock);
	check_table(relid);

	restore_arrange();
	triggers_drop(relid);
	options = stream_register(relid, 0);
	create_triggers(store_options(fcinfo, options, relid));
	triggers_check(stream_row(relid), relid, NULL);
	stream_set_attached(stream_row(relid), true);
	PG_RETURN_VOID();
}

/* The lock waits out writers, so none writes the old version after the new. */
Datum
streamwin_alter_stream(PG_FUNCTION_ARGS)
{
	Oid relid = DatumGetObjectId(api_required(fcinfo, "stream"));
	CatalogRow *row;
	CatalogRow *options;
	Stream *stream;
	Datum version;

	api_begin_change(fcinfo);
	row = api_stream(relid, ShareRowExclusiveLock);
	options = stream_options_row(row);
	version = Int64GetDatum(row_int(row, "version") + 1);
	ItemPointerSetInvalid(&options->tid);
	row_set(options, "version", version);
	stream = store_options(fcinfo, options, relid);

	row_set(row, "version", version);
	catalog_store(row);
	capture_control(SEGMENT_OPTIONS, stream->id, stream->version, 0, NULL);
	windows_changed();
	PG_RETURN_VOID();
}

/* Also for a stream whose table has been dropped. */
void
stream_remove(CatalogRow *stream)
{
	Oid relid = row_relid(stream, "relid");

	stream_unregister(stream);
	windows_changed();
	triggers_drop(relid);
}

Datum
streamwin_drop_stream(PG_FUNCTION_ARGS)
{
	Oid relid = DatumGetObjectId(api_required(fcinfo, "stream"));
	CatalogRow *row;

	api_begin_change(fcinfo);
	row = api_stream(relid, AccessExclusiveLock);
	stream_require_unread(row, "stream");
	stream_remove(row);
	PG_RETURN_VOID();
}

void
stream_require_unread(const CatalogRow *stream, const char *what)
{
	Oid relid = row_relid(stream, "relid");
	List *readers = windows_reading((int32) row_int(stream, "id"));

	if (readers != NIL)
		ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
				errmsg("cannot drop %s \"%s\" because a window reads it", what,
					   get_rel_name(relid)),
				errdetail("Window \"%s\" depends on it.",
						  window_reader_name(linitial(readers))),
				errhint("Drop that window first, with streamwin.drop_window."));
}
