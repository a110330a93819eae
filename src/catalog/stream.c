/*
 * stream.c
 *	  Loading, checking and storing stream definitions.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/varlena.h"

#include "catalog/stream.h"
#include "catalog/window.h"
#include "compat/compat.h"

/* Column ids are stored in 16 bits. */
#define MAX_COLUMN_ID PG_UINT16_MAX

CatalogRow *
stream_row(Oid relid)
{
	List *rows =
		catalog_rows_where(STREAM_DEF, "relid", ObjectIdGetDatum(relid));

	return rows != NIL ? linitial(rows) : NULL;
}

CatalogRow *
stream_options_row(const CatalogRow *stream)
{
	return catalog_row(STREAM_OPTIONS, NULL, row_int(stream, "id"),
					   row_int(stream, "version"));
}

/* False while a restore may still be loading the stream's rows or log. */
bool
stream_is_attached(int32 id)
{
	return catalog_row(STREAM_ATTACHED, NULL, id, ANY_KEY) != NULL;
}

/* The caller's lock on the table keeps writers out. */
void
stream_set_attached(const CatalogRow *stream, bool attached)
{
	CatalogRow *row = catalog_new_row(STREAM_ATTACHED);

	row_set(row, "stream_id", row_datum(stream, "id"));
	if (attached)
		catalog_store(row);
	else
		catalog_delete_all(STREAM_ATTACHED, row_int(stream, "id"));
	CacheInvalidateRelcacheByRelid(row_relid(stream, "relid"));
	windows_changed();
}

/* Every dump begins by turning these two off, and little else does. */
bool
session_loads_dump(void)
{
	return !check_function_bodies && !row_security;
}

StreamColumn *
stream_column(const Stream *stream, AttrNumber attnum)
{
	ListCell *cell;

	foreach(cell, stream->columns)
	{
		if (((StreamColumn *) lfirst(cell))->attnum == attnum)
			return lfirst(cell);
	}
	return NULL;
}

/* Takes the name as it is, or else as SQL would read it. */
StreamColumn *
stream_column_named(const Stream *stream, const char *name)
{
	StreamColumn *column =
		stream_column(stream, get_attnum(stream->relid, name));
	List *parts;

	if (column == NULL && SplitIdentifierString(pstrdup(name), '.', &parts) &&
		list_length(parts) == 1)
		column =
			stream_column(stream, get_attnum(stream->relid, linitial(parts)));
	if (column == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("column \"%s\" of relation \"%s\" does not exist", name,
					   stream->name),
				errdetail("A stream's options name columns of its own table."),
				errhint("Check the column's spelling."));
	return column;
}

static List *
load_columns(const CatalogRow *row, Oid relid)
{
	List *columns = NIL;
	ListCell *cell;

	foreach(cell, row_strings(row, "column_names"))
	{
		StreamColumn *column = palloc(sizeof(StreamColumn));

		column->id = foreach_current_index(cell) + 1;
		column->name = lfirst(cell);
		if (column->name == NULL)
			continue;
		column->attnum = get_attnum(relid, column->name);
		if (column->attnum == InvalidAttrNumber)
			continue;
		get_atttypetypmodcoll(relid, column->attnum, &column->type,
							  &column->typmod, &column->collation);
		columns = lappend(columns, column);
	}
	return columns;
}

static void
narrow_columns(Stream *stream, List *names)
{
	List *columns = NIL;
	ListCell *cell;

	foreach(cell, names)
	{
		StreamColumn *column =
			stream_column(stream, get_attnum(stream->relid, lfirst(cell)));

		if (column != NULL)
			columns = lappend(columns, column);
	}
	stream->columns = columns;
}

static int64
parse_time_unit(const char *unit)
{
	static const char *const names[] = {"ns", "us", "ms", "s"};
	int64 nanoseconds = 1;

	for (size_t i = 0; i < lengthof(names); i++, nanoseconds *= 1000)
	{
		if (pg_strcasecmp(unit, names[i]) == 0)
			return nanoseconds;
	}
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid time_unit \"%s\"", unit),
			errdetail("It says what a numeric time column counts since 1970."),
			errhint("Use 's', 'ms', 'us' or 'ns'."));
}

static bool
is_numeric_time(const StreamColumn *column)
{
	switch (getBaseType(column->type))
	{
		case TIMESTAMPTZOID:
		case TIMESTAMPOID:
		case DATEOID:
			return false;
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case FLOAT4OID:
		case FLOAT8OID:
		case NUMERICOID:
			return true;
		default:
			ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
					errmsg("column \"%s\" cannot be a time column",
						   column->name),
					errdetail("Its type is %s.", format_type_be(column->type)),
					errhint("Use a timestamptz, timestamp or date column, or a number with time_unit."));
	}
}

static void
load_time_column(Stream *stream, const CatalogRow *options)
{
	char *name = row_string(options, "time_column");
	char *unit = row_string(options, "time_unit");
	bool numeric = false;

	if (name != NULL)
	{
		stream->time_column = stream_column_named(stream, name);
		numeric = is_numeric_time(stream->time_column);
	}
	if (numeric && unit == NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("time column \"%s\" needs a time_unit", name),
				errdetail("It is a number, which could count any unit since 1970."),
				errhint("Add time_unit => 's', 'ms', 'us' or 'ns'."));
	if (!numeric && unit != NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("time_unit applies only to a numeric time column"),
				errdetail("Stream \"%s\" has none.", stream->name),
				errhint("Leave time_unit out."));
	if (numeric)
		stream->time_unit = parse_time_unit(unit);
}

static OnUpdate
parse_on_update(const char *value)
{
	if (pg_strcasecmp(value, "repair") == 0)
		return ON_UPDATE_REPAIR;
	if (pg_strcasecmp(value, "error") == 0)
		return ON_UPDATE_ERROR;
	if (pg_strcasecmp(value, "ignore") == 0)
		return ON_UPDATE_IGNORE;
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid on_update \"%s\"", value),
			errdetail("It says what happens when an UPDATE changes a column that a window reads."),
			errhint("Use 'repair', 'error' or 'ignore'."));
}

static double
load_completeness(const CatalogRow *options)
{
	double share;

	if (row_isnull(options, "completeness"))
		return 0;
	share = DatumGetFloat8(row_datum(options, "completeness"));
	if (!(share > 0 && share < 1))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid completeness %g", share),
				errdetail("It is the share of rows that the watermark should wait for."),
				errhint("Use a number between 0 and 1, such as 0.99."));
	return share;
}

static void
load_options(Stream *stream, const CatalogRow *options)
{
	char *source = row_string(options, "source_column");

	load_time_column(stream, options);
	if (source != NULL)
		stream->source_column = stream_column_named(stream, source);
	if (!row_isnull(options, "columns"))
		narrow_columns(stream, row_strings(options, "columns"));

	stream->zone = zone_by_name(row_string(options, "timezone"));
	stream->out_of_orderness = row_duration(options, "out_of_orderness", true);
	stream->watermark = row_string(options, "watermark");
	stream->completeness = load_completeness(options);
	stream->sources = row_strings(options, "sources");
	stream->idle_timeout = row_duration(options, "idle_timeout", false);
	stream->idle_advance = DatumGetBool(row_datum(options, "idle_advance"));
	stream->max_drift = row_duration(options, "max_drift", true);
	stream->keep_rows = row_duration(options, "keep_rows", true);
	stream->max_lag = row_duration(options, "max_lag", false);
	stream->max_future = row_duration(options, "max_future", true);
	stream->on_update = parse_on_update(row_string(options, "on_update"));
	if (!row_isnull(options, "wait_for_writers"))
		stream->wait_for_writers =
			row_duration(options, "wait_for_writers", true);
}

static Stream *
load(const CatalogRow *row, int32 version)
{
	Stream *stream = palloc0(sizeof(Stream));
	CatalogRow *options;

	stream->id = (int32) row_int(row, "id");
	stream->version =
		version != CURRENT_VERSION ? version : (int32) row_int(row, "version");
	stream->relid = row_relid(row, "relid");
	stream->name = get_rel_name(stream->relid);
	stream->upstream = (int32) row_int(row, "upstream");
	stream->columns = load_columns(row, stream->relid);

	options = catalog_row(STREAM_OPTIONS, NULL, stream->id, stream->version);
	if (options == NULL)
		elog(ERROR, "stream %d has no version %d", stream->id, stream->version);
	load_options(stream, options);
	return stream;
}

/* Raises an error if the options are not valid. */
Stream *
stream_load(int32 id, int32 version)
{
	CatalogRow *row = catalog_row(STREAM_DEF, NULL, id, ANY_KEY);

	if (row == NULL)
		elog(ERROR, "stream %d does not exist", id);
	return load(row, version);
}

/* NULL if the relation is not a stream. */
Stream *
stream_find(Oid relid)
{
	CatalogRow *row = stream_row(relid);

	return row != NULL ? load(row, CURRENT_VERSION) : NULL;
}

/*
 * Brings the column list in line with the table: columns that were dropped or
 * retyped lose their ids, and new or retyped ones get fresh ids.  Returns
 * whether the row changed.
 */
bool
stream_reconcile_columns(CatalogRow *stream)
{
	Relation rel = relation_open(row_relid(stream, "relid"), AccessShareLock);
	TupleDesc desc = RelationGetDescr(rel);
	List *names = row_strings(stream, "column_names");
	Datum *old_types;
	bool *old_nulls;
	int n = row_array(stream, "column_types", &old_types, &old_nulls);
	Datum *types = palloc0((n + desc->natts) * sizeof(Datum));
	bool *gone = palloc0(n + desc->natts);
	Bitmapset *listed = NULL;
	bool changed = false;

	for (int i = 0; i < n; i++)
	{
		char *name = list_nth(names, i);
		int attnum = name ? get_attnum(RelationGetRelid(rel), name) : 0;

		types[i] = old_types[i];
		gone[i] = attnum <= 0 || TupleDescAttr(desc, attnum - 1)->atttypid !=
									 DatumGetObjectId(types[i]);
		if (gone[i])
			list_nth_cell(names, i)->ptr_value = NULL;
		else
			listed = bms_add_member(listed, attnum);
		changed |= gone[i] != old_nulls[i];
	}
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);

		if (attribute->attisdropped || bms_is_member(i + 1, listed) ||
			attribute->attgenerated == ATTRIBUTE_GENERATED_VIRTUAL)
			continue;
		names = lappend(names, NameStr(attribute->attname));
		types[n++] = ObjectIdGetDatum(attribute->atttypid);
		changed = true;
	}
	if (n > MAX_COLUMN_ID)
		ereport(ERROR, errcode(ERRCODE_TOO_MANY_COLUMNS),
				errmsg("stream \"%s\" has had more than %d columns",
					   RelationGetRelationName(rel), MAX_COLUMN_ID));

	row_set_strings(stream, "column_names", names);
	row_set_array(stream, "column_types", types, gone, n);
	relation_close(rel, NoLock);
	return changed;
}

/* Stores a new stream, and returns its first options for the caller to fill. */
CatalogRow *
stream_register(Oid relid, int32 upstream)
{
	CatalogRow *stream = catalog_new_row(STREAM_DEF);
	CatalogRow *options = catalog_new_row(STREAM_OPTIONS);
	Datum id = Int64GetDatum(catalog_nextval(OBJECT_IDS));

	row_set(stream, "id", id);
	row_set(stream, "relid", ObjectIdGetDatum(relid));
	row_set(stream, "version", Int64GetDatum(1));
	if (upstream != 0)
		row_set(stream, "upstream", Int64GetDatum(upstream));
	stream_reconcile_columns(stream);
	catalog_store(stream);

	/* Other streams are attached once they have their triggers. */
	if (upstream != 0)
		stream_set_attached(stream, true);

	row_set(options, "stream_id", id);
	row_set(options, "version", Int64GetDatum(1));
	return options;
}

void
stream_unregister(CatalogRow *stream)
{
	Oid relid = row_relid(stream, "relid");

	catalog_delete_all(STREAM_OPTIONS, row_int(stream, "id"));
	catalog_delete_all(STREAM_ATTACHED, row_int(stream, "id"));
	catalog_delete(stream);
	if (get_rel_name(relid) != NULL)
		CacheInvalidateRelcacheByRelid(relid);
}
