/*
 * arguments.c
 *	  Checking callers and their arguments.
 *
 * An option's argument has the name and type of the column that stores it, so
 * options are copied without being listed here.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_class.h"
#include "executor/spi.h"
#include "funcapi.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "api/ddl.h"
#include "shmem/registry.h"

SQL_FUNCTION(streamwin_unchanged);

/* The default of every option of an alter function; see is_given(). */
Datum
streamwin_unchanged(PG_FUNCTION_ARGS)
{
	PG_RETURN_NULL();
}

/* Tells an option that was left out from one that was set to NULL. */
static bool
is_given(FunctionCallInfo fcinfo, int i)
{
	FuncExpr *call = (FuncExpr *) fcinfo->flinfo->fn_expr;
	Oid type = ANYELEMENTOID;
	Node *argument;

	if (!PG_ARGISNULL(i) || call == NULL)
		return true;
	argument = list_nth(call->args, i);
	return !IsA(argument, FuncExpr) ||
		   ((FuncExpr *) argument)->funcid !=
			   catalog_function("unchanged", 1, &type);
}

static char **
argument_names(FunctionCallInfo fcinfo)
{
	HeapTuple tuple =
		SearchSysCache1(PROCOID, ObjectIdGetDatum(fcinfo->flinfo->fn_oid));
	Oid *types;
	char **names;
	char *modes;

	get_func_arg_info(tuple, &types, &names, &modes);
	ReleaseSysCache(tuple);
	return names;
}

static void
refuse_null(const char *name)
{
	ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
			errmsg("%s must not be null", name),
			errdetail("NULL has no meaning for this argument."),
			errhint("Give it a value, or leave it out if it has a default."));
}

void
api_begin_any_change(FunctionCallInfo fcinfo)
{
	char *name = psprintf("%s()", get_func_name(fcinfo->flinfo->fn_oid));

	registry_require();
	PreventCommandIfReadOnly(name);
	PreventCommandIfParallelMode(name);
}

/* For every call that writes.  Dropping is the way out of a broken restore. */
void
api_begin_change(FunctionCallInfo fcinfo)
{
	api_begin_any_change(fcinfo);
	if (strncmp(get_func_name(fcinfo->flinfo->fn_oid), "drop_", 5) != 0)
		restore_require_finished();
}

static int
argument_named(FunctionCallInfo fcinfo, const char *name)
{
	char **names = argument_names(fcinfo);
	int i = 0;

	while (strcmp(names[i], name) != 0)
		i++;
	return i;
}

bool
api_is_given(FunctionCallInfo fcinfo, const char *name)
{
	return is_given(fcinfo, argument_named(fcinfo, name));
}

Datum
api_required(FunctionCallInfo fcinfo, const char *name)
{
	int i = argument_named(fcinfo, name);

	if (PG_ARGISNULL(i))
		refuse_null(name);
	return PG_GETARG_DATUM(i);
}

void
api_require_read_committed(const char *function)
{
	if (IsolationUsesXactSnapshot())
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("%s() can run only at isolation level READ COMMITTED",
					   function),
				errdetail("It must see all that the window has consumed."),
				errhint("Call it in a transaction of its own."));
}

/* Sets each column of the row for which an argument was given. */
void
api_copy_options(FunctionCallInfo fcinfo, CatalogRow *row)
{
	char **names = argument_names(fcinfo);

	for (int i = 0; i < PG_NARGS(); i++)
	{
		int attnum = SPI_fnumber(row->desc, names[i]);

		if (attnum <= 0 ||
			SPI_gettypeid(row->desc, attnum) !=
				get_fn_expr_argtype(fcinfo->flinfo, i) ||
			!is_given(fcinfo, i))
			continue;
		row->values[attnum - 1] = PG_GETARG_DATUM(i);
		row->nulls[attnum - 1] = PG_ARGISNULL(i);
	}
}

void
api_require_option(const CatalogRow *row, const char *name)
{
	if (row_isnull(row, name))
		refuse_null(name);
}

void
api_check_owner(Oid relid)
{
	if (!object_ownercheck(RelationRelationId, relid, GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER,
					   get_relkind_objtype(get_rel_relkind(relid)),
					   get_rel_name(relid));
}

/* The caller checks rights, and has locked the table. */
CatalogRow *
api_find_stream(Oid relid)
{
	CatalogRow *row = stream_row(relid);

	if (window_row(relid) != NULL)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("\"%s\" is the result table of a window",
					   get_rel_name(relid)),
				errdetail("As a stream, it takes its rows and its watermark from that window."),
				errhint("Call this for the streams that the window reads."));
	if (row == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("\"%s\" is not a stream", get_rel_name(relid)),
				errdetail("The view streamwin.streams lists those that are."),
				errhint("Make it one with streamwin.create_stream."));
	return row;
}

/* Checks that the caller owns a stream, and locks its table. */
CatalogRow *
api_stream(Oid relid, LOCKMODE mode)
{
	api_check_owner(relid);
	LockRelationOid(relid, mode);
	return api_find_stream(relid);
}

void
api_require_event_time(const Stream *stream)
{
	if (stream->time_column == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("stream \"%s\" is in processing time", stream->name),
				errdetail("Its watermark is the server's clock."),
				errhint("Use a stream that has a time_column."));
}

/* Locks the window that has this result table.  The caller checks rights. */
CatalogRow *
api_window(Oid relid, LOCKMODE mode)
{
	CatalogRow *row = window_row(relid);

	if (row != NULL && mode != NoLock)
	{
		window_lock((int32) row_int(row, "id"), mode, true);
		row = window_row(relid);
	}
	if (row == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("\"%s\" is not a window", get_rel_name(relid)),
				errdetail("The view streamwin.windows lists those that are."),
				errhint("Give the name that was passed to streamwin.create_window."));
	return row;
}

/*
 * Keeps the window from being dropped, without making pause_window() wait for a
 * dashboard's transaction: dropping it drops its query.
 */
Window *
api_window_to_read(Oid result)
{
	CatalogRow *row = window_row(result);

	if (row != NULL)
		LockRelationOid(row_relid(row, "query"), AccessShareLock);
	return window_from_row(api_window(result, NoLock));
}

CatalogRow *
api_window_to_change(FunctionCallInfo fcinfo)
{
	Oid relid = DatumGetObjectId(api_required(fcinfo, "name"));

	api_begin_change(fcinfo);
	api_check_owner(relid);
	return api_window(relid, ExclusiveLock);
}

/* Runs a command as the caller.  Names in it must have been quoted. */
void
api_execute(const char *format, ...)
{
	StringInfoData sql;
	int needed = 0;

	initStringInfo(&sql);
	do
	{
		va_list arguments;

		enlargeStringInfo(&sql, needed);
		va_start(arguments, format);
		needed = appendStringInfoVA(&sql, format, arguments);
		va_end(arguments);
	} while (needed != 0);

	SPI_connect();
	SPI_execute(sql.data, false, 0);
	SPI_finish();
}
