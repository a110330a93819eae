/*
 * update.c
 *	  Noticing UPDATEs of rows that windows have already counted.
 *
 * As in trigger.c, the work is done in the conditions of AFTER triggers, which
 * see a row as it was really stored.  An UPDATE that moves a row to another
 * partition shows up as a DELETE and then an INSERT; the two are put together
 * again here, so that the row is not counted twice.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/table.h"
#include "storage/bufmgr.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "capture/capture.h"
#include "catalog/window.h"

SQL_FUNCTION(streamwin_capture_update);
SQL_FUNCTION(streamwin_capture_delete);

/* A statement that updates rows of a stream.  Triggers can nest them. */
typedef struct Statement
{
	dlist_node node;
	MemoryContext context; /* both identifies the statement and holds this */
	MemoryContextCallback at_end;
	CapturedStream *stream;
	Datum old_row; /* deleted by a move and not yet inserted, or 0 */
	void **checks; /* capture_update_hook's state for each reader */
} Statement;

UpdateCheck capture_update_hook;

static dlist_head statements = DLIST_STATIC_INIT(statements);

static bool
same_value(ValueType *type, NullableDatum a, NullableDatum b)
{
	if (a.isnull || b.isnull)
		return a.isnull == b.isnull;
	return datum_image_eq(value_to_stored(type, a.value),
						  value_to_stored(type, b.value), type->byval,
						  type->length);
}

static void
refuse_update(const CapturedStream *stream, const StreamColumn *column,
			  const CatalogRow *reader)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot update column \"%s\" of stream \"%s\"", column->name,
				   stream->def->name),
			errdetail("Window \"%s\" has already read it.",
					  window_reader_name(reader)),
			errhint("To allow such updates, use streamwin.alter_stream with on_update => 'repair' or 'ignore'."));
}

static TimestampTz
event_time(CapturedStream *stream, const NullableDatum *row)
{
	TimestampTz time;

	for (int i = 0; i < stream->layout.row.n; i++)
	{
		if (list_nth(stream->def->columns, i) == stream->def->time_column &&
			!row[i].isnull && time_read(&stream->time, row[i].value, &time))
			return time;
	}
	return DT_NOEND;
}

static void
check_repairable(Statement *statement, CapturedStream *stream, int reader,
				 const NullableDatum *row)
{
	TimestampTz time = event_time(stream, row);
	MemoryContext previous = MemoryContextSwitchTo(statement->context);

	capture_update_hook(&statement->checks[reader],
						(int32) row_int(list_nth(stream->readers, reader),
										"window_id"),
						stream->def, time);
	MemoryContextSwitchTo(previous);
}

static void
row_updated(Statement *statement, const NullableDatum *old_row,
			const NullableDatum *new_row)
{
	CapturedStream *stream = statement->stream;
	Bitmapset *affected = NULL;
	uint64 changed = 0;
	ListCell *cell;

	for (int i = 0;
		 stream->def->on_update != ON_UPDATE_IGNORE && i < stream->layout.row.n;
		 i++)
	{
		StreamColumn *column = list_nth(stream->def->columns, i);

		if (same_value(&stream->layout.row.types[i], old_row[i], new_row[i]))
			continue;
		changed |= COLUMN_BIT(column->id);
		foreach(cell, stream->readers)
		{
			if (column != stream->def->time_column &&
				!window_reading_column(list_make1(lfirst(cell)), column->id))
				continue;
			if (stream->def->on_update == ON_UPDATE_ERROR)
				refuse_update(stream, column, lfirst(cell));
			affected = bms_add_member(affected, foreach_current_index(cell));
		}
	}
	if (affected == NULL)
		return;

	for (int reader = -1; (reader = bms_next_member(affected, reader)) >= 0;)
	{
		check_repairable(statement, stream, reader, old_row);
		check_repairable(statement, stream, reader, new_row);
	}
	capture_change(stream, SEGMENT_RETRACTED, changed, old_row);
	capture_change(stream, SEGMENT_REVISED, changed, new_row);
}

static CapturedStream *
calling_stream(FunctionCallInfo fcinfo)
{
	if (fcinfo->flinfo->fn_extra == NULL)
		fcinfo->flinfo->fn_extra =
			capture_trigger_stream(fcinfo, capture_argument_relid(fcinfo, 1));
	return fcinfo->flinfo->fn_extra;
}

/*
 * After a move, the condition of the partitioned table's own UPDATE trigger is
 * evaluated too, perhaps with no tableoid.  The partitions' triggers, which
 * convert their rows to its type, have already dealt with that row.
 */
static bool
repeats_move(FunctionCallInfo fcinfo)
{
	FuncExpr *call = (FuncExpr *) fcinfo->flinfo->fn_expr;

	return fcinfo->flinfo->fn_extra == NULL && call != NULL &&
		   IsA(call, FuncExpr) && IsA(lsecond(call->args), Var) &&
		   get_rel_relkind(capture_argument_relid(fcinfo, 1)) ==
			   RELKIND_PARTITIONED_TABLE;
}

static Statement *
find_statement(FunctionCallInfo fcinfo, const CapturedStream *stream)
{
	dlist_iter iter;

	dlist_foreach(iter, &statements)
	{
		Statement *statement = dlist_container(Statement, node, iter.cur);

		if (statement->context == fcinfo->flinfo->fn_mcxt &&
			statement->stream->def->id == stream->def->id)
			return statement;
	}
	return NULL;
}

static void
forget_statement(void *arg)
{
	dlist_delete(&((Statement *) arg)->node);
}

static Statement *
current_statement(FunctionCallInfo fcinfo, CapturedStream *stream)
{
	MemoryContext context = fcinfo->flinfo->fn_mcxt;
	Statement *statement = find_statement(fcinfo, stream);

	if (statement != NULL)
		return statement;
	statement = MemoryContextAllocZero(context, sizeof(Statement));
	statement->context = context;
	statement->stream = stream;
	statement->checks =
		MemoryContextAllocZero(context,
							   list_length(stream->readers) * sizeof(void *));
	statement->at_end =
		(MemoryContextCallback){.func = forget_statement, .arg = statement};
	MemoryContextRegisterResetCallback(context, &statement->at_end);
	dlist_push_head(&statements, &statement->node);
	return statement;
}

/* capture_update(NEW.tableoid, OLD, NEW) */
Datum
streamwin_capture_update(PG_FUNCTION_ARGS)
{
	CapturedStream *stream =
		repeats_move(fcinfo) ? NULL : calling_stream(fcinfo);

	if (stream != NULL && stream->readers != NIL)
		row_updated(current_statement(fcinfo, stream),
					capture_deform(stream, fcinfo->args[1]),
					capture_deform(stream, fcinfo->args[2]));
	PG_RETURN_BOOL(false);
}

static void
begin_move(Statement *statement, Datum old_row)
{
	MemoryContext previous = MemoryContextSwitchTo(statement->context);

	if (statement->old_row != 0)
		pfree(DatumGetPointer(statement->old_row));
	statement->old_row = datumCopy(old_row, false, -1);
	MemoryContextSwitchTo(previous);
}

static bool
moved_away(Oid relid, ItemPointer tid)
{
	Relation rel = table_open(relid, NoLock);
	HeapTupleData tuple = {.t_self = *tid};
	Buffer buffer;
	bool moved = false;

	if (rel->rd_tableam == GetHeapamTableAmRoutine() &&
		heap_fetch(rel, SnapshotAny, &tuple, &buffer, false))
	{
		moved = HeapTupleHeaderIndicatesMovedPartitions(tuple.t_data);
		ReleaseBuffer(buffer);
	}
	table_close(rel, NoLock);
	return moved;
}

/* capture_delete(OLD.tableoid, OLD, OLD.ctid), on partitioned streams only */
Datum
streamwin_capture_delete(PG_FUNCTION_ARGS)
{
	CapturedStream *stream = calling_stream(fcinfo);

	if (stream != NULL &&
		moved_away(PG_GETARG_OID(0), (ItemPointer) PG_GETARG_POINTER(2)))
		begin_move(current_statement(fcinfo, stream), PG_GETARG_DATUM(1));
	PG_RETURN_BOOL(false);
}

/* Is this inserted row the second half of an UPDATE? */
bool
capture_completes_move(FunctionCallInfo fcinfo, CapturedStream *stream,
					   const NullableDatum *row)
{
	Statement *move = find_statement(fcinfo, stream);

	if (likely(move == NULL) || move->old_row == 0)
		return false;
	row_updated(move,
				capture_deform(stream, (NullableDatum){move->old_row, false}),
				row);
	pfree(DatumGetPointer(move->old_row));
	move->old_row = 0;
	return true;
}
