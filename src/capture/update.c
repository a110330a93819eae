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

/* A statement that moves rows of a stream.  Triggers can nest such statements. */
typedef struct Move
{
	dlist_node node;
	MemoryContext statement; /* both identifies the statement and holds this */
	MemoryContextCallback at_end;
	int32 stream;
	Datum old_row; /* deleted and not yet inserted, or 0 */
} Move;

static dlist_head moves = DLIST_STATIC_INIT(moves);

/* The window_input row of a window that this column matters to, or NULL. */
static CatalogRow *
reader_of(const CapturedStream *stream, const StreamColumn *column)
{
	if (column == stream->def->time_column && stream->readers != NIL)
		return linitial(stream->readers);
	return window_reading_column(stream->readers, column->id);
}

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
row_updated(CapturedStream *stream, const NullableDatum *old_row,
			const NullableDatum *new_row)
{
	if (stream->def->on_update == ON_UPDATE_IGNORE)
		return;

	for (int i = 0; i < stream->layout.row.n; i++)
	{
		StreamColumn *column = list_nth(stream->def->columns, i);
		CatalogRow *reader;

		if (same_value(&stream->layout.row.types[i], old_row[i], new_row[i]) ||
			(reader = reader_of(stream, column)) == NULL)
			continue;
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot update column \"%s\" of stream \"%s\"",
					   column->name, stream->def->name),
				errdetail("Window \"%s\" has already read it.",
						  window_load((int32) row_int(reader, "window_id"))
							  ->name),
				errhint("To allow such updates without changing results, use streamwin.alter_stream with on_update => 'ignore'."));
	}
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

/* capture_update(NEW.tableoid, OLD, NEW) */
Datum
streamwin_capture_update(PG_FUNCTION_ARGS)
{
	CapturedStream *stream =
		repeats_move(fcinfo) ? NULL : calling_stream(fcinfo);

	if (stream != NULL && stream->readers != NIL)
		row_updated(stream, capture_deform(stream, fcinfo->args[1]),
					capture_deform(stream, fcinfo->args[2]));
	PG_RETURN_BOOL(false);
}

static Move *
find_move(FunctionCallInfo fcinfo, const CapturedStream *stream)
{
	dlist_iter iter;

	dlist_foreach(iter, &moves)
	{
		Move *move = dlist_container(Move, node, iter.cur);

		if (move->statement == fcinfo->flinfo->fn_mcxt &&
			move->stream == stream->def->id)
			return move;
	}
	return NULL;
}

static void
forget_move(void *arg)
{
	dlist_delete(&((Move *) arg)->node);
}

static void
begin_move(FunctionCallInfo fcinfo, const CapturedStream *stream)
{
	MemoryContext previous = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);
	Move *move = find_move(fcinfo, stream);

	if (move == NULL)
	{
		move = palloc0(sizeof(Move));
		move->statement = CurrentMemoryContext;
		move->stream = stream->def->id;
		move->at_end =
			(MemoryContextCallback){.func = forget_move, .arg = move};
		MemoryContextRegisterResetCallback(move->statement, &move->at_end);
		dlist_push_head(&moves, &move->node);
	}
	if (move->old_row != 0)
		pfree(DatumGetPointer(move->old_row));
	move->old_row = datumCopy(PG_GETARG_DATUM(1), false, -1);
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
		begin_move(fcinfo, stream);
	PG_RETURN_BOOL(false);
}

/* Is this inserted row the second half of an UPDATE? */
bool
capture_completes_move(FunctionCallInfo fcinfo, CapturedStream *stream,
					   const NullableDatum *row)
{
	Move *move = find_move(fcinfo, stream);

	if (likely(move == NULL) || move->old_row == 0)
		return false;
	row_updated(stream,
				capture_deform(stream, (NullableDatum){move->old_row, false}),
				row);
	pfree(DatumGetPointer(move->old_row));
	move->old_row = 0;
	return true;
}
