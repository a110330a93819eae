/*
 * table_writer.c
 *	  Bulk inserts that honour whatever the user has put on the table.
 *
 * A table that has only indexes and constraints is written directly, as COPY
 * would.  With triggers, rules, policies or columns of the user's own, each
 * batch goes through an INSERT statement instead.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "executor/spi.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/tuplestore.h"

#include "compat/compat.h"
#include "sink/run_index.h"
#include "sink/table_writer.h"

#define MAX_BUFFERED_ROWS 512
#define MAX_BUFFERED_BYTES ((Size) 1024 * 1024)

struct TableWriter
{
	MemoryContext context;
	Relation rel;
	TupleDesc desc;
	AttrNumber *attnums;
	int nrows;

	Tuplestorestate *store; /* only for INSERT statements */

	EState *estate; /* the rest only for direct writes */
	ResultRelInfo *info;
	List *run_indexes; /* their positions in info */
	TupleDesc table_desc;
	MemoryContext rows_context;
	TupleTableSlot *slots[MAX_BUFFERED_ROWS];
};

/* The table's attribute number for each of these columns, found by name. */
AttrNumber *
table_match_columns(Oid relid, TupleDesc desc)
{
	AttrNumber *attnums = palloc(desc->natts * sizeof(AttrNumber));

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);

		attnums[i] = get_attnum(relid, NameStr(column->attname));
		if (attnums[i] <= 0 ||
			get_atttype(relid, attnums[i]) != column->atttypid)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("table \"%s\" has no column \"%s\" of type %s",
						   get_rel_name(relid), NameStr(column->attname),
						   format_type_be(column->atttypid)),
					errhint("The window writes that column; put it back as it was."));
	}
	return attnums;
}

char *
table_sql_name(Oid relid)
{
	return quote_qualified_identifier(get_namespace_name(get_rel_namespace(relid)),
									  get_rel_name(relid));
}

char *
table_sql_columns(TupleDesc desc)
{
	StringInfo list = makeStringInfo();

	for (int i = 0; i < desc->natts; i++)
	{
		const char *name = NameStr(TupleDescAttr(desc, i)->attname);

		appendStringInfo(list, "%s%s", i > 0 ? ", " : "",
						 quote_identifier(name));
	}
	return list->data;
}

static bool
can_write_directly(Relation rel, TupleDesc desc)
{
	return rel->rd_rel->relkind == RELKIND_RELATION &&
		   !rel->rd_rel->relispartition && rel->trigdesc == NULL &&
		   rel->rd_rules == NULL && !rel->rd_rel->relforcerowsecurity &&
		   RelationGetNumberOfAttributes(rel) == desc->natts;
}

static void
open_store(TableWriter *writer)
{
	MemoryContext previous = MemoryContextSwitchTo(writer->context);

	writer->store = tuplestore_begin_heap(false, false, work_mem);
	MemoryContextSwitchTo(previous);
}

/* The executor passes over an index that is not ready; those are ours to fill. */
static void
open_indexes(TableWriter *writer)
{
	ResultRelInfo *info = writer->info;

	ExecOpenIndices(info, false);
	for (int i = 0; i < info->ri_NumIndices; i++)
	{
		if (!run_index_is_possible(writer->rel, info->ri_IndexRelationDescs[i],
								   info->ri_IndexRelationInfo[i]))
			continue;
		info->ri_IndexRelationInfo[i]->ii_ReadyForInserts = false;
		writer->run_indexes = lappend_int(writer->run_indexes, i);
	}
}

/* desc describes the rows that will be added. */
TableWriter *
table_writer_open(Oid relid, TupleDesc desc)
{
	TableWriter *writer = palloc0(sizeof(TableWriter));

	writer->context = CurrentMemoryContext;
	writer->rel = table_open(relid, RowExclusiveLock);
	writer->desc = desc;
	writer->attnums = table_match_columns(relid, desc);
	if (!can_write_directly(writer->rel, desc))
	{
		open_store(writer);
		return writer;
	}

	writer->estate = CreateExecutorState();
	writer->info = makeNode(ResultRelInfo);
	InitResultRelInfo(writer->info, writer->rel, 0, NULL, 0);
	open_indexes(writer);
	writer->table_desc = CreateTupleDescCopy(RelationGetDescr(writer->rel));
	writer->rows_context =
		GenerationContextCreate(CurrentMemoryContext, "streamwin output",
								ALLOCSET_DEFAULT_SIZES);
	return writer;
}

static void
buffer_row(TableWriter *writer, const Datum *values, const bool *nulls)
{
	TupleTableSlot *slot = writer->slots[writer->nrows];

	if (slot == NULL)
	{
		MemoryContext previous = MemoryContextSwitchTo(writer->context);

		slot = MakeSingleTupleTableSlot(writer->table_desc,
										table_slot_callbacks(writer->rel));
		slot->tts_mcxt = writer->rows_context;
		writer->slots[writer->nrows] = slot;
		MemoryContextSwitchTo(previous);
	}
	for (int i = 0; i < writer->desc->natts; i++)
	{
		slot->tts_values[writer->attnums[i] - 1] = values[i];
		slot->tts_isnull[writer->attnums[i] - 1] = nulls[i];
	}
	ExecStoreVirtualTuple(slot);
	if (RelationGetDescr(writer->rel)->constr != NULL)
		ExecConstraints(writer->info, slot, writer->estate);
	ExecMaterializeSlot(slot);
}

void
table_writer_add(TableWriter *writer, const Datum *values, const bool *nulls)
{
	if (writer->store != NULL)
		tuplestore_putvalues(writer->store, writer->desc,
							 unconstify(Datum *, values),
							 unconstify(bool *, nulls));
	else
		buffer_row(writer, values, nulls);

	if (++writer->nrows == MAX_BUFFERED_ROWS ||
		(writer->store == NULL &&
		 MemoryContextMemAllocated(writer->rows_context, false) >
			 MAX_BUFFERED_BYTES))
		table_writer_flush(writer);
}

static void
insert_directly(TableWriter *writer)
{
	MemoryContext previous =
		MemoryContextSwitchTo(GetPerTupleMemoryContext(writer->estate));
	ResultRelInfo *info = writer->info;
	ListCell *cell;

	table_multi_insert(writer->rel, writer->slots, writer->nrows,
					   GetCurrentCommandId(true), 0, NULL);
	foreach(cell, writer->run_indexes)
		run_index_insert(writer->rel,
						 info->ri_IndexRelationDescs[lfirst_int(cell)],
						 info->ri_IndexRelationInfo[lfirst_int(cell)],
						 writer->slots, writer->nrows);
	for (int i = 0; i < writer->nrows; i++)
	{
		if (info->ri_NumIndices > list_length(writer->run_indexes))
			ExecInsertIndexTuples(info, writer->slots[i], writer->estate, false,
								  false, NULL, NIL, false);
		ExecClearTuple(writer->slots[i]);
	}
	MemoryContextSwitchTo(previous);
	ResetPerTupleExprContext(writer->estate);
	MemoryContextReset(writer->rows_context);
}

static void
insert_by_statement(TableWriter *writer)
{
	EphemeralNamedRelationData rows = {{"fired", InvalidOid, writer->desc,
										ENR_NAMED_TUPLESTORE, writer->nrows},
									   writer->store};

	SPI_connect();
	SPI_register_relation(&rows);
	SPI_execute(psprintf("INSERT INTO %s (%s) SELECT * FROM fired",
						 table_sql_name(RelationGetRelid(writer->rel)),
						 table_sql_columns(writer->desc)),
				false, 0);
	SPI_finish();

	/* Each scan adds a read pointer that only ending the store removes. */
	tuplestore_end(writer->store);
	open_store(writer);
}

void
table_writer_flush(TableWriter *writer)
{
	if (writer->nrows == 0)
		return;
	if (writer->store != NULL)
		insert_by_statement(writer);
	else
		insert_directly(writer);
	writer->nrows = 0;
}

void
table_writer_close(TableWriter *writer)
{
	table_writer_flush(writer);
	if (writer->store != NULL)
		tuplestore_end(writer->store);
	else
	{
		ExecCloseIndices(writer->info);
		FreeExecutorState(writer->estate);
	}
	table_close(writer->rel, NoLock);
}
