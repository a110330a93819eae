/*
 * partitions.c
 *	  Following commands that name a partition of a stream.
 *
 * Detaching a partition is like deleting its rows, and attaching one is like
 * inserting them.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "executor/spi.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "api/ddl.h"
#include "capture/capture.h"
#include "sink/table_writer.h"

typedef struct Capturer
{
	DestReceiver receiver;
	CapturedStream *stream;
	MemoryContext row_context;
	int64 nrows;
} Capturer;

static bool
capture_slot(TupleTableSlot *slot, DestReceiver *receiver)
{
	Capturer *capturer = (Capturer *) receiver;
	MemoryContext previous = MemoryContextSwitchTo(capturer->row_context);
	int natts = slot->tts_tupleDescriptor->natts;
	NullableDatum *row = palloc(natts * sizeof(NullableDatum));

	for (int i = 0; i < natts; i++)
		row[i].value = slot_getattr(slot, i + 1, &row[i].isnull);
	capture_row(capturer->stream, row);
	capturer->nrows++;
	MemoryContextSwitchTo(previous);
	MemoryContextReset(capturer->row_context);
	return true;
}

/* Takes every row, whatever the isolation level and policies.  Returns how many. */
static int64
capture_table(CapturedStream *stream, Oid relid)
{
	Capturer capturer = {*None_Receiver, stream};
	SPIExecuteOptions options = {.read_only = true, .dest = &capturer.receiver};
	StringInfo sql = makeStringInfo();
	Oid user;
	int context;
	ListCell *cell;

	appendStringInfoString(sql, "SELECT");
	foreach(cell, stream->def->columns)
		appendStringInfo(sql, "%s %s",
						 foreach_current_index(cell) > 0 ? "," : "",
						 quote_identifier(((StreamColumn *) lfirst(cell))->name));
	appendStringInfo(sql, " FROM %s", table_sql_name(relid));

	SPI_connect();
	capturer.receiver.receiveSlot = capture_slot;
	capturer.row_context =
		AllocSetContextCreate(CurrentMemoryContext, "streamwin attached row",
							  ALLOCSET_DEFAULT_SIZES);
	GetUserIdAndSecContext(&user, &context);
	SetUserIdAndSecContext(user, context | SECURITY_NOFORCE_RLS);
	PushCopiedSnapshot(GetLatestSnapshot());
	SPI_execute_extended(sql->data, &options);
	PopActiveSnapshot();
	SetUserIdAndSecContext(user, context);
	SPI_finish();
	return capturer.nrows;
}

static void
capture_partition(Oid relid, Oid partition)
{
	CapturedStream *stream;
	int64 nrows;

	/* A backfill's snapshot would see the rows, and not know of our record. */
	log_lock_trimming(RowExclusiveLock, true);
	stream = captured_stream(relid);
	if (windows_reading(stream->def->id) == NIL)
		return;

	nrows = capture_table(stream, partition);
	if (nrows > 0)
		ereport(NOTICE,
				errmsg("the rows of \"%s\" count as inserted into stream \"%s\"",
					   get_rel_name(partition), stream->def->name),
				errdetail("It has %lld.", (long long) nrows));
}

void
partitions_follow(Node *statement)
{
	Oid table = ddl_target(statement);
	List *attachments = ddl_commands(statement, AT_AttachPartition);
	List *tables = list_make1_oid(table);
	ListCell *cell;

	if (!OidIsValid(table))
		return;
	if (get_rel_relispartition(table))
		tables = list_concat(tables, get_partition_ancestors(table));

	foreach(cell, tables)
	{
		CatalogRow *stream = stream_row(lfirst_oid(cell));
		AlterTableCmd *attach =
			attachments != NIL ? linitial(attachments) : NULL;

		if (stream == NULL || !stream_is_attached((int32) row_int(stream, "id")))
			continue;
		if (lfirst_oid(cell) != table)
			triggers_check(stream, table, statement);
		if (attach != NULL &&
			get_rel_relkind(table) == RELKIND_PARTITIONED_TABLE)
		{
			RangeVar *partition = castNode(PartitionCmd, attach->def)->name;

			capture_partition(lfirst_oid(cell),
							  RangeVarGetRelid(partition, NoLock, false));
		}
	}
}
