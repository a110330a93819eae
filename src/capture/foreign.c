/*
 * foreign.c
 *	  Streams that keep no rows: foreign tables of the server "streamwin".
 *
 * Inserting into one only captures the row, and reading one finds nothing.
 */
#include "postgres.h"

#include "access/reloptions.h"
#include "foreign/fdwapi.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "capture/capture.h"

SQL_FUNCTION(streamwin_fdw_handler);
SQL_FUNCTION(streamwin_fdw_validator);

typedef struct Inserter
{
	CapturedStream *stream;
	int *places; /* of the captured columns in a row of the table */
	NullableDatum row[FLEXIBLE_ARRAY_MEMBER];
} Inserter;

static void
estimate_size(PlannerInfo *root, RelOptInfo *rel, Oid relid)
{
	rel->rows = 0;
}

static void
add_paths(PlannerInfo *root, RelOptInfo *rel, Oid relid)
{
	mark_dummy_rel(rel);
}

static int
supported_commands(Relation rel)
{
	return 1 << CMD_INSERT;
}

static Inserter *
create_inserter(CapturedStream *stream)
{
	int ncolumns = stream->layout.row.n;
	Inserter *inserter =
		palloc(offsetof(Inserter, row) + ncolumns * sizeof(NullableDatum));

	inserter->stream = stream;
	inserter->places = palloc(ncolumns * sizeof(int));
	for (int i = 0; i < ncolumns; i++)
		inserter->places[i] =
			((StreamColumn *) list_nth(stream->def->columns, i))->attnum - 1;
	return inserter;
}

static void
begin_insert(ModifyTableState *state, ResultRelInfo *info)
{
	Relation rel = info->ri_RelationDesc;
	CapturedStream *stream = captured_stream(RelationGetRelid(rel));

	if (rel->rd_rel->relispartition)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("cannot insert into \"%s\" while it is a partition",
					   RelationGetRelationName(rel)),
				errdetail("A stream that keeps no rows cannot be part of another table."),
				errhint("Detach it."));
	if (stream == NULL || !stream->attached)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("\"%s\" is not a stream yet",
					   RelationGetRelationName(rel)),
				errdetail("It keeps no rows, so these would be lost."),
				errhint("Call streamwin.create_stream first, or finish the restore."));
	info->ri_FdwState = create_inserter(stream);
}

static void
begin_modify(ModifyTableState *state, ResultRelInfo *info, List *private,
			 int index, int flags)
{
	if (!(flags & EXEC_FLAG_EXPLAIN_ONLY))
		begin_insert(state, info);
}

/* PostgreSQL leaves a foreign table's constraints to its server. */
static TupleTableSlot *
insert_row(EState *estate, ResultRelInfo *info, TupleTableSlot *slot,
		   TupleTableSlot *plan_slot)
{
	Inserter *inserter = info->ri_FdwState;
	int ncolumns = inserter->stream->layout.row.n;
	MemoryContext previous =
		MemoryContextSwitchTo(GetPerTupleMemoryContext(estate));

	if (RelationGetDescr(info->ri_RelationDesc)->constr != NULL)
		ExecConstraints(info, slot, estate);
	slot_getallattrs(slot);
	for (int i = 0; i < ncolumns; i++)
	{
		inserter->row[i].value = slot->tts_values[inserter->places[i]];
		inserter->row[i].isnull = slot->tts_isnull[inserter->places[i]];
	}
	capture_row(inserter->stream, inserter->row);
	MemoryContextSwitchTo(previous);
	return slot;
}

Datum
streamwin_fdw_handler(PG_FUNCTION_ARGS)
{
	FdwRoutine *routine = makeNode(FdwRoutine);

	routine->GetForeignRelSize = estimate_size;
	routine->GetForeignPaths = add_paths;
	routine->IsForeignRelUpdatable = supported_commands;
	routine->BeginForeignModify = begin_modify;
	routine->BeginForeignInsert = begin_insert;
	routine->ExecForeignInsert = insert_row;
	PG_RETURN_POINTER(routine);
}

Datum
streamwin_fdw_validator(PG_FUNCTION_ARGS)
{
	if (untransformRelOptions(PG_GETARG_DATUM(0)) != NIL)
		ereport(ERROR, errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
				errmsg("server \"streamwin\" takes no options"),
				errdetail("A stream's options are not those of its foreign table."),
				errhint("Pass them to streamwin.create_stream."));
	PG_RETURN_VOID();
}

bool
is_rowless_table(Oid relid)
{
	return get_rel_relkind(relid) == RELKIND_FOREIGN_TABLE &&
		   GetFdwRoutineByRelId(relid)->ExecForeignInsert == insert_row;
}
