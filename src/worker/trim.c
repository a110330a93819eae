/*
 * trim.c
 *	  Deleting the part of the log that every window has checkpointed past.
 *
 * Lane 0 does this, in bounded steps.  It also vacuums the log, so that space
 * is reused within seconds rather than whenever autovacuum comes round.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "commands/vacuum.h"
#include "pgstat.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/snapmgr.h"

#include "log/reader.h"
#include "worker/worker.h"

#define TRIM_INTERVAL MSECS(1000)
#define MAX_POSTPONEMENT MSECS(3000)
#define RETRY_INTERVAL MSECS(10000)

/* Rows deleted in one transaction, a chunk counting as several. */
#define MAX_WORK 8192
#define CHUNK_WEIGHT 8

#define MIN_PAGES_TO_VACUUM 128
#define RECORDS_PER_PAGE 40

static TimestampTz due = DT_NOEND;
static TimestampTz not_before = DT_NOBEGIN; /* after an error */
static int64 trimmed_to; /* no record is numbered below this */
static int64 seen;		 /* the settled number at the last attempt */
static int64 dead_records;

TimestampTz
trim_due(void)
{
	return due;
}

void
trim_request(TimestampTz when)
{
	if (worker.part == 0)
		due = Min(due, Max(when, not_before));
}

/* Another lane's checkpoint reaches lane 0 as a request in the registry. */
void
trim_after_checkpoint(void)
{
	worker.database->checkpointed = true;
	if (worker.part != 0)
		registry_wake_at_end();
}

/* Returns false if the work allowed ran out first. */
static bool
delete_blob(int64 blob, int64 *work)
{
	int64 allowed = *work / CHUNK_WEIGHT;
	int64 deleted = blob_delete(blob, allowed);

	*work -= deleted * CHUNK_WEIGHT;
	return blob == 0 || deleted < allowed;
}

/* The first record that some window needs.  Deletes used backfills too. */
static int64
first_needed(int64 settled, int64 *work)
{
	int64 needed = settled + 1;
	ListCell *cell;
	ListCell *part;

	foreach(cell, catalog_rows(WINDOW_DEF, GetActiveSnapshot(), ANY_KEY))
	{
		CatalogRow *window = lfirst(cell);
		int64 id = row_int(window, "id");
		int64 first_commit = row_int(window, "first_commit");
		int64 oldest = PG_INT64_MAX;

		foreach(part, catalog_rows(WINDOW_PROGRESS, GetActiveSnapshot(), id))
			oldest = Min(oldest, row_int(lfirst(part), "checkpoint_commit"));
		needed = Min(needed, Max(oldest, first_commit + 1));
		if (oldest > first_commit && window_lock((int32) id, ShareLock, false))
			delete_blob(backfill_blob(window), work);
	}
	return needed;
}

/* Returns false if there is more to delete. */
static bool
delete_records(int64 before, int64 work)
{
	LogReader reader;
	bool finished = true;

	LockRelationOid(catalog_relid(LOG_COMMIT), RowExclusiveLock);
	log_open(&reader, GetActiveSnapshot(), trimmed_to);
	while (finished && log_next_commit(&reader, before - 1))
	{
		trimmed_to = reader.number;
		finished = delete_blob(reader.commit->blob, &work) && work-- > 0;
		if (finished)
		{
			simple_heap_delete(reader.scan.table, &reader.tid);
			dead_records++;
		}
	}
	log_close(&reader);
	if (finished)
		trimmed_to = Max(trimmed_to, before);
	return finished && work >= CHUNK_WEIGHT;
}

/* Never truncates, which would take a lock that writers wait for. */
static bool
vacuum_if_worthwhile(CatalogTable table, int64 dead_pages)
{
	VacuumParams params = {
		.options = VACOPT_VACUUM,
		.freeze_min_age = -1,
		.freeze_table_age = -1,
		.multixact_freeze_min_age = -1,
		.multixact_freeze_table_age = -1,
		.log_min_duration = -1,
		.index_cleanup = VACOPTVALUE_ENABLED,
		.truncate = VACOPTVALUE_DISABLED,
		.nworkers = -1,
	};
	bool worthwhile;
	Relation rel;

	if (dead_pages < MIN_PAGES_TO_VACUUM || !worker_begin_transaction())
		return false;
	worthwhile = ConditionalLockRelationOid(catalog_relid(table),
											ShareUpdateExclusiveLock);
	if (worthwhile)
	{
		rel = table_open(catalog_relid(table), NoLock);
		worthwhile = dead_pages >= RelationGetNumberOfBlocks(rel) / 8;
		PushActiveSnapshot(GetTransactionSnapshot());
		if (worthwhile)
			table_relation_vacuum(rel, &params, GetAccessStrategy(BAS_VACUUM));
		PopActiveSnapshot();
		table_close(rel, NoLock);
	}
	worker_commit();
	return worthwhile;
}

/* A restore may have loaded the log, but not yet the windows that need it. */
static bool
may_trim(void)
{
	return log_lock_trimming(ExclusiveLock, false) &&
		   list_length(catalog_rows(STREAM_DEF, NULL, ANY_KEY)) ==
			   list_length(catalog_rows(STREAM_ATTACHED, NULL, ANY_KEY)) &&
		   worker.had_streams;
}

static void
trim_step(void *arg)
{
	TimestampTz now = GetCurrentTimestamp();
	int64 work = MAX_WORK;

	if (!worker_begin_transaction())
		return;

	pgstat_report_activity(STATE_RUNNING, "trimming the log");
	due = worker.has_streams ? now + TRIM_INTERVAL : DT_NOEND;
	if (may_trim())
	{
		int64 before;

		PushActiveSnapshot(GetTransactionSnapshot());
		before = first_needed(seen, &work);
		due = delete_records(before, work) ? DT_NOEND : DT_NOBEGIN;
		PopActiveSnapshot();
	}
	worker_commit();

	if (due == DT_NOBEGIN)
		return;
	if (vacuum_if_worthwhile(LOG_COMMIT, dead_records / RECORDS_PER_PAGE))
		dead_records = 0;
	if (vacuum_if_worthwhile(BLOB_CHUNK, blob_chunks_deleted))
		blob_chunks_deleted = 0;
}

/* Working off a backlog comes first, for a while.  An error here stops no
 * window. */
void
trim_log(int64 settled, bool behind)
{
	TimestampTz now = GetCurrentTimestamp();

	if (worker.part != 0)
		return;
	if (worker.database->checkpointed)
		trim_request(now + TRIM_INTERVAL / 10);
	worker.database->checkpointed = false;
	if (settled != seen)
		trim_request(now + TRIM_INTERVAL);
	seen = settled;
	if (due <= now - (behind ? MAX_POSTPONEMENT : 0) &&
		worker_try(trim_step, NULL) != NULL)
	{
		trimmed_to = 0;
		due = not_before = now + RETRY_INTERVAL;
	}
}
