/*
 * transaction.c
 *	  The current transaction's part of the log.
 *
 * Rows gather in one batch per stream.  Full batches and control calls are
 * appended to a blob, whose chunks are ordinary rows that commit or roll back
 * with the user's.  Just before commit, the commit record is written.
 *
 * A chunk that is stored inside a subtransaction rolls back with it, though it
 * may hold older bytes too.  So the first capture in a subtransaction saves the
 * writer with its unstored tail, and a rollback simply returns to that copy.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "capture/capture.h"
#include "log/commit.h"
#include "shmem/registry.h"
#include "shmem/writers.h"

typedef struct OpenBatch
{
	CapturedStream *stream;
	SegmentKind kind;
	SegmentBuilder *builder;
	SharedHold *hold;
} OpenBatch;

typedef struct Written
{
	BlobWriter segments;
	StringInfoData notes;
} Written;

typedef struct Savepoint
{
	struct Savepoint *outer;
	int level; /* rolling back this nesting level returns here */
	Written written;
} Savepoint;

typedef struct Transaction
{
	TimestampTz began;
	Written written;
	Savepoint *savepoint;
	List *batches;
	OpenBatch *current;
	bool tick;
	bool sealed;
} Transaction;

/* In TopTransactionContext; NULL until something is captured. */
static Transaction *transaction;

static void
flush_batch(OpenBatch *batch)
{
	int nrows = segment_flush(batch->builder, &transaction->written.segments);

	if (nrows > 0)
		notes_count_rows(&transaction->written.notes, batch->stream->def->id,
						 nrows);
	if (nrows > 0 && batch->kind == SEGMENT_RETRACTED)
		notes_add_once(&transaction->written.notes, NOTE_RETRACTED,
					   batch->stream->def->id);
}

static void
flush_batches(void)
{
	ListCell *cell;

	foreach(cell, transaction->batches)
		flush_batch(lfirst(cell));
}

static void
copy_bytes(StringInfo to, const StringInfoData *from)
{
	*to = *from;
	to->maxlen = from->len + 1;
	to->data = MemoryContextAlloc(TopTransactionContext, to->maxlen);
	memcpy(to->data, from->data, from->len);
}

static void
free_written(Written *written)
{
	pfree(written->segments.tail.data);
	pfree(written->notes.data);
}

/*
 * The open batches hold only outer levels' rows, but flushing them here could
 * store a chunk, so they are encoded into a tail that is allowed to be long.
 */
static void
push_savepoint(int level)
{
	Savepoint *savepoint =
		MemoryContextAlloc(TopTransactionContext, sizeof(Savepoint));
	Written *written = &transaction->written;

	written->segments.deferred = true;
	flush_batches();
	written->segments.deferred = false;

	savepoint->outer = transaction->savepoint;
	savepoint->level = level;
	savepoint->written = *written;
	copy_bytes(&savepoint->written.segments.tail, &written->segments.tail);
	copy_bytes(&savepoint->written.notes, &written->notes);
	transaction->savepoint = savepoint;
	blob_store_full_chunks(&written->segments);
}

static int
saved_level(const Savepoint *savepoint)
{
	return savepoint != NULL ? savepoint->level : 1;
}

static void
begin_capture(void)
{
	int level = GetCurrentTransactionNestLevel();

	if (unlikely(transaction == NULL))
	{
		MemoryContext previous = MemoryContextSwitchTo(TopTransactionContext);
		Transaction *fresh = palloc0(sizeof(Transaction));

		fresh->began = GetCurrentTimestamp();
		blob_writer_init(&fresh->written.segments, false);
		initStringInfo(&fresh->written.notes);
		MemoryContextSwitchTo(previous);
		transaction = fresh;
		registry_wake_at_end();
	}
	if (unlikely(transaction->sealed))
		ereport(ERROR, errcode(ERRCODE_INVALID_TRANSACTION_STATE),
				errmsg("cannot write to a stream while the transaction commits"));
	if (unlikely(level > saved_level(transaction->savepoint)))
		push_savepoint(level);
}

static OpenBatch *
switch_batch(CapturedStream *stream, SegmentKind kind)
{
	OpenBatch *batch = NULL;
	MemoryContext previous;
	ListCell *cell;

	foreach(cell, transaction->batches)
	{
		OpenBatch *other = lfirst(cell);

		if (other->stream == stream && other->kind == kind)
			batch = other;
		else if (other->stream != stream &&
				 other->stream->def->id == stream->def->id)
			flush_batch(other); /* the stream was altered; keep the order */
	}
	if (batch != NULL)
		return batch;

	previous = MemoryContextSwitchTo(TopTransactionContext);
	batch = palloc0(sizeof(OpenBatch));
	batch->stream = stream;
	batch->kind = kind;
	batch->builder = segment_builder_create(&stream->layout, kind);
	if (kind == SEGMENT_ROWS && stream->time_position >= 0)
	{
		TimestampTz since = transaction->batches == NIL ? transaction->began :
														  GetCurrentTimestamp();
		TimestampTz until = time_plus(since, stream->def->wait_for_writers);

		batch->hold = writers_hold(stream->def->id, until);
	}
	transaction->batches = lappend(transaction->batches, batch);
	MemoryContextSwitchTo(previous);
	return batch;
}

/*
 * The row has one entry per captured column.  Detoasted copies are left in the
 * current memory context.
 */
void
capture_row(CapturedStream *stream, const NullableDatum *row)
{
	OpenBatch *batch;
	TimestampTz time;

	begin_capture();
	if (unlikely(transaction->current == NULL ||
				 transaction->current->stream != stream))
		transaction->current = switch_batch(stream, SEGMENT_ROWS);
	batch = transaction->current;

	if (batch->hold != NULL && !row[stream->time_position].isnull &&
		time_read(&stream->time, row[stream->time_position].value, &time))
		writers_widen(batch->hold, time);
	if (segment_add_row(batch->builder, row))
		flush_batch(batch);
}

/* kind says which version of the row this is; columns are COLUMN_BITs. */
void
capture_change(CapturedStream *stream, SegmentKind kind, uint64 columns,
			   const NullableDatum *row)
{
	OpenBatch *batch;

	begin_capture();
	batch = switch_batch(stream, kind);
	transaction->current = NULL;
	segment_note_change(batch->builder, columns);
	if (segment_add_row(batch->builder, row))
		flush_batch(batch);
}

/* Has this transaction written rows of this kind to a stream? */
bool
capture_has_written(int32 stream, SegmentKind kind)
{
	ListCell *cell;

	foreach(cell, transaction != NULL ? transaction->batches : NIL)
	{
		OpenBatch *batch = lfirst(cell);

		if (batch->stream->def->id == stream && batch->kind == kind)
			return true;
	}
	return false;
}

void
capture_control(SegmentKind kind, int32 target, int32 version, TimestampTz time,
				const char *source)
{
	begin_capture();
	flush_batches();
	segment_write_control(&transaction->written.segments, kind, target, version,
						  time, source);
	notes_count_rows(&transaction->written.notes, target, 0);
}

/* What has been captured so far is in the new window's backfill. */
void
capture_window_created(int32 window)
{
	begin_capture();
	flush_batches();
	notes_add(&transaction->written.notes, NOTE_CREATED, window,
			  transaction->written.segments.size, 0);
}

/* Writes a commit record even if nothing else is captured. */
void
capture_tick(void)
{
	begin_capture();
	transaction->tick = true;
}

static void
write_commit_record(bool prepared)
{
	Written *written = &transaction->written;

	transaction->sealed = true;
	if (!catalog_exists())
		return; /* dropped by this transaction */

	PushActiveSnapshot(GetTransactionSnapshot());
	flush_batches();
	if (written->segments.size > 0 || transaction->tick)
	{
		TimestampTz now = GetCurrentTimestamp();
		bytea *record;

		notes_add_holds(&written->notes, now);
		record = commit_encode(&written->segments, &written->notes,
							   transaction->began, now);
		if (prepared)
			commit_store_prepared(record);
		else
			commit_store(record);
	}
	PopActiveSnapshot();
}

static void
transaction_callback(XactEvent event, void *arg)
{
	switch (event)
	{
		case XACT_EVENT_PRE_COMMIT:
		case XACT_EVENT_PRE_PREPARE:
			if (transaction != NULL)
				write_commit_record(event == XACT_EVENT_PRE_PREPARE);
			break;
		case XACT_EVENT_COMMIT:
		case XACT_EVENT_ABORT:
		case XACT_EVENT_PREPARE:
			transaction = NULL;
			writers_release();
			break;
		default:
			break;
	}
}

static void
subtransaction_callback(SubXactEvent event, SubTransactionId subid,
						SubTransactionId parent, void *arg)
{
	Savepoint *savepoint = transaction ? transaction->savepoint : NULL;
	ListCell *cell;

	if (savepoint == NULL ||
		savepoint->level != GetCurrentTransactionNestLevel())
		return;

	if (event == SUBXACT_EVENT_ABORT_SUB)
	{
		foreach(cell, transaction->batches)
			segment_discard(((OpenBatch *) lfirst(cell))->builder);
		free_written(&transaction->written);
		transaction->written = savepoint->written;
	}
	else
	{
		/* A parent that had captured nothing before inherits the savepoint. */
		if (event != SUBXACT_EVENT_COMMIT_SUB ||
			--savepoint->level > saved_level(savepoint->outer))
			return;
		free_written(&savepoint->written);
	}

	transaction->savepoint = savepoint->outer;
	pfree(savepoint);
}

void
capture_init(void)
{
	RegisterXactCallback(transaction_callback, NULL);
	RegisterSubXactCallback(subtransaction_callback, NULL);
}
