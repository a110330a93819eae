/*
 * trigger.c
 *	  Capturing inserted rows.
 *
 * A stream has a row-level AFTER INSERT trigger, which PostgreSQL clones to
 * partitions and evaluates for every way of inserting.  The work is done by
 * its WHEN condition, streamwin.capture(NEW.tableoid, NEW), which then returns
 * false: no event is queued and no row is fetched a second time.
 *
 * Naming the whole row keeps the trigger valid through ALTER TABLE, but forming
 * it is slow and detoasts columns that we may not want.  So a planner support
 * function turns the call into capture(tableoid, stream, NULL, column, ...).
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/sysattr.h"
#include "access/xact.h"
#include "catalog/partition.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "nodes/supportnodes.h"
#include "replication/logicalworker.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "capture/capture.h"

/* The third argument only tells an expanded call from a written one. */
#define FIRST_COLUMN_ARG 3

SQL_FUNCTION(streamwin_capture);
SQL_FUNCTION(streamwin_capture_support);
SQL_FUNCTION(streamwin_capture_trigger);

/* A system column of OLD or NEW is such a Var only in a trigger's condition. */
static bool
is_trigger_tableoid(Node *node)
{
	Var *var = (Var *) node;

	return IsA(node, Var) && var->varattno == TableOidAttributeNumber &&
		   (var->varno == OUTER_VAR || var->varno == INNER_VAR);
}

/* Once in a transaction.  The log already covers the rows of a dump. */
static void
warn_uncounted(Oid relid, bool is_stream)
{
	static TimestampTz warned_in;

	if (session_loads_dump() || (!is_stream && IsLogicalWorker()) ||
		warned_in == GetCurrentTransactionStartTimestamp())
		return;
	warned_in = GetCurrentTransactionStartTimestamp();
	ereport(
		WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg("no window will count this change to \"%s\"",
			   get_rel_name(relid)),
		is_stream ?
			errdetail("The restore of the stream is not finished.") :
			errdetail("It has the triggers of a stream, but the definition was not restored."),
		is_stream ?
			errhint("Once all data has been loaded, have a superuser call streamwin.finish_restore().") :
			errhint("Restore the data of schema streamwin, or call streamwin.create_stream."));
}

/*
 * The stream that a capture function was called for, or NULL if it captures
 * nothing for now.  Every writer may execute these functions, so this makes
 * sure that the call comes from a trigger on the stream or a partition of it.
 */
CapturedStream *
capture_trigger_stream(FunctionCallInfo fcinfo, Oid stream_relid)
{
	FuncExpr *call = (FuncExpr *) fcinfo->flinfo->fn_expr;
	Oid table = PG_GETARG_OID(0);
	CapturedStream *stream;

	if (call == NULL || !IsA(call, FuncExpr) ||
		!is_trigger_tableoid(linitial(call->args)) ||
		(table != stream_relid &&
		 !(get_rel_relispartition(table) &&
		   list_member_oid(get_partition_ancestors(table), stream_relid))))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("function %s can be called only by a stream's own trigger",
					   get_func_name(fcinfo->flinfo->fn_oid)));

	stream = captured_stream(stream_relid);
	if (stream != NULL && stream->attached)
		return stream;
	warn_uncounted(stream_relid, stream != NULL);
	return NULL;
}

/* The table whose row type an argument has. */
Oid
capture_argument_relid(FunctionCallInfo fcinfo, int argument)
{
	return get_typ_typrelid(get_fn_expr_argtype(fcinfo->flinfo, argument));
}

/* Picks the captured columns out of a whole row of the stream. */
NullableDatum *
capture_deform(CapturedStream *stream, NullableDatum row)
{
	NullableDatum *columns =
		palloc(stream->layout.row.n * sizeof(NullableDatum));
	HeapTupleData tuple = {0};
	TupleDesc desc;
	Datum *values;
	bool *nulls;
	ListCell *cell;

	if (row.isnull)
		elog(ERROR, "trigger passed a null row");
	tuple.t_data = DatumGetHeapTupleHeader(row.value);
	tuple.t_len = HeapTupleHeaderGetDatumLength(tuple.t_data);
	desc = lookup_rowtype_tupdesc(HeapTupleHeaderGetTypeId(tuple.t_data), -1);
	values = palloc(desc->natts * sizeof(Datum));
	nulls = palloc(desc->natts);
	heap_deform_tuple(&tuple, desc, values, nulls);
	ReleaseTupleDesc(desc);
	foreach(cell, stream->def->columns)
	{
		int i = ((StreamColumn *) lfirst(cell))->attnum - 1;

		columns[foreach_current_index(cell)] =
			(NullableDatum){values[i], nulls[i]};
	}
	return columns;
}

/* A statement can call alter_stream() after its condition has been planned. */
static void
check_expanded_call(FunctionCallInfo fcinfo, const CapturedStream *stream)
{
	List *args = ((FuncExpr *) fcinfo->flinfo->fn_expr)->args;
	bool fits = PG_NARGS() - FIRST_COLUMN_ARG == stream->layout.row.n;

	/* A partition has numbers of its own, but is planned at its first row. */
	bool is_partition = PG_GETARG_OID(0) != stream->def->relid;

	for (int i = 0; fits && !is_partition && i < stream->layout.row.n; i++)
		fits = list_nth_node(Var, args, FIRST_COLUMN_ARG + i)->varattno ==
			   ((StreamColumn *) list_nth(stream->def->columns, i))->attnum;
	if (!fits)
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("cannot change the columns of stream \"%s\" in a statement that inserts into it",
					   stream->def->name),
				errdetail("The statement has begun with the old columns."),
				errhint("Call streamwin.alter_stream in a statement of its own."));
}

Datum
streamwin_capture(PG_FUNCTION_ARGS)
{
	CapturedStream *stream = fcinfo->flinfo->fn_extra;
	bool expanded = PG_NARGS() >= FIRST_COLUMN_ARG;
	NullableDatum *row;

	if (unlikely(stream == NULL))
	{
		stream = capture_trigger_stream(fcinfo,
										expanded ?
											PG_GETARG_OID(1) :
											capture_argument_relid(fcinfo, 1));
		if (stream == NULL)
			PG_RETURN_BOOL(false);
		if (expanded)
			check_expanded_call(fcinfo, stream);
		fcinfo->flinfo->fn_extra = stream;
	}

	row = expanded ? &fcinfo->args[FIRST_COLUMN_ARG] :
					 capture_deform(stream, fcinfo->args[1]);
	if (!capture_completes_move(fcinfo, stream, row))
		capture_row(stream, row);
	PG_RETURN_BOOL(false);
}

/* Returns the expanded call, or NULL to leave it as it is. */
static FuncExpr *
expand_call(const FuncExpr *call)
{
	Node *row = lsecond(call->args);
	Oid stream_relid = get_typ_typrelid(exprType(row));
	CapturedStream *stream;
	FuncExpr *expanded;
	Oid table;
	ListCell *cell;

	/* A partition's trigger converts its row to the stream's type. */
	while (IsA(row, ConvertRowtypeExpr))
		row = (Node *) ((ConvertRowtypeExpr *) row)->arg;
	if (!is_trigger_tableoid(linitial(call->args)) || !IsA(row, Var) ||
		((Var *) row)->varattno != InvalidAttrNumber)
		return NULL;

	stream = captured_stream(stream_relid);
	if (stream == NULL ||
		FIRST_COLUMN_ARG + stream->layout.row.n > FUNC_MAX_ARGS)
		return NULL;

	table = get_typ_typrelid(exprType(row));
	expanded = memcpy(palloc(sizeof(FuncExpr)), call, sizeof(FuncExpr));
	expanded->args =
		list_make3(linitial(call->args),
				   makeConst(OIDOID, -1, InvalidOid, sizeof(Oid),
							 ObjectIdGetDatum(stream_relid), false, true),
				   makeBoolConst(false, true));
	foreach(cell, stream->def->columns)
	{
		StreamColumn *column = lfirst(cell);
		AttrNumber attnum = column->attnum;

		if (table != stream_relid)
			attnum = get_attnum(table, column->name);
		expanded->args =
			lappend(expanded->args,
					makeVar(((Var *) row)->varno, attnum, column->type,
							column->typmod, column->collation, 0));
	}
	return expanded;
}

Datum
streamwin_capture_support(PG_FUNCTION_ARGS)
{
	Node *request = (Node *) PG_GETARG_POINTER(0);
	FuncExpr *call;

	if (!IsA(request, SupportRequestSimplify))
		PG_RETURN_POINTER(NULL);
	call = ((SupportRequestSimplify *) request)->fcall;
	PG_RETURN_POINTER(list_length(call->args) == 2 ? expand_call(call) : NULL);
}

/* A trigger must have a function, though its condition is never true. */
Datum
streamwin_capture_trigger(PG_FUNCTION_ARGS)
{
	return PointerGetDatum(NULL);
}
