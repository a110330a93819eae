/*
 * sync.c
 *	  Waiting until the workers have caught up.
 *
 * The caller takes a ticket.  A worker that sees it consumes all that has
 * committed by then, and marks the ticket done.  Each level of a cascade writes
 * to the log in turn, and so takes one more ticket.
 */
#include "postgres.h"

#include "access/twophase.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/pg_class.h"
#include "pgstat.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"

#include "api/ddl.h"
#include "shmem/registry.h"

/* How often to look for a lock of our own in the worker's way. */
#define POLL_MSECS 100

typedef struct Answer
{
	bool done;
	bool has_worker;
	Oid blocked_on;
} Answer;

SQL_FUNCTION(streamwin_sync);

/* Asks, or asks again: the database's slot may have been recycled. */
static Answer
ask(uint64 *ticket)
{
	Answer answer = {0};
	Database *database;

	LWLockAcquire(registry->lock, LW_EXCLUSIVE);
	if (*ticket == 0)
		*ticket = ++registry->sync_tickets;
	database = registry_claim(MyDatabaseId);
	answer.done = database != NULL;
	for (int i = 0; database != NULL && i < database->nlanes; i++)
	{
		Lane *lane = &database->lanes[i];

		answer.done &= lane->sync_done >= *ticket;
		answer.has_worker |= lane->launched;
		if (OidIsValid(lane->blocked_on))
			answer.blocked_on = lane->blocked_on;
	}
	if (database != NULL && database->sync_wanted < *ticket)
	{
		database->sync_wanted = *ticket;
		registry_wake_lanes(database, true);
	}
	LWLockRelease(registry->lock);
	return answer;
}

static void
refuse_to_wait(const char *detail)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
			errmsg("sync() would wait for its own transaction"),
			errdetail_internal("%s", detail),
			errhint("Commit first, and then call it."));
}

/* The deadlock detector cannot see this wait, so look for the cycle here. */
static void
check_own_locks(Oid blocked_on)
{
	ListCell *cell;

	if (OidIsValid(blocked_on) &&
		CheckRelationOidLockedByMe(blocked_on, ShareLock, true))
		refuse_to_wait(psprintf("The transaction has locked \"%s\", which a window needs.",
								get_rel_name(blocked_on)));
	foreach(cell, catalog_rows(WINDOW_DEF, NULL, ANY_KEY))
	{
		if (window_locked_by_me((int32) row_int(lfirst(cell), "id")))
			refuse_to_wait(
				"The transaction has changed a window, or created one that reads it.");
	}
}

static void
report_timeout(Answer answer)
{
	const char *detail =
		"The workers have a backlog, or a transaction is slow to commit.";

	if (!answer.has_worker)
		detail =
			"No worker is running for this database; max_worker_processes may be too low.";
	else if (OidIsValid(answer.blocked_on))
		detail = psprintf("A window is waiting for a lock on \"%s\".",
						  get_rel_name(answer.blocked_on));
	ereport(ERROR, errcode(ERRCODE_QUERY_CANCELED), errmsg("sync() timed out"),
			errdetail_internal("%s", detail),
			errhint("See the view streamwin.windows."));
}

static void
wait_for_ticket(TimestampTz deadline)
{
	uint64 ticket = 0;
	Answer answer;

	ConditionVariablePrepareToSleep(&registry->synced);
	while (!(answer = ask(&ticket)).done)
	{
		TimestampTz now = GetCurrentTimestamp();
		long left =
			TimestampDifferenceMilliseconds(now, Min(deadline,
													 now + POLL_MSECS * 1000L));

		if (now >= deadline)
			report_timeout(answer);
		if (ConditionVariableTimedSleep(&registry->synced, left,
										PG_WAIT_EXTENSION))
			check_own_locks(answer.blocked_on);
	}
	ConditionVariableCancelSleep();
}

/* A failed window's error can quote its data, so only its owner sees that. */
static void
check_failures(void)
{
	ListCell *cell;

	foreach(cell, catalog_rows(WINDOW_PROGRESS, NULL, ANY_KEY))
	{
		CatalogRow *progress = lfirst(cell);
		char *trouble = row_string(progress, "trouble");
		Window *window;

		if (trouble == NULL || strcmp(trouble, "failed") != 0)
			continue;
		window = window_load((int32) row_int(progress, "window_id"));
		if (window == NULL || window->name == NULL || window->paused)
			continue;
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				object_ownercheck(RelationRelationId, window->result,
								  GetUserId()) ?
					errmsg("window \"%s\" has failed: %s", window->name,
						   row_string(progress, "last_error")) :
					errmsg("window \"%s\" has failed", window->name),
				errdetail("It keeps its input, and goes on once the cause is mended."),
				errhint("Mend the cause, or pause or drop the window."));
	}
}

/* How many windows a stream's rows have passed through. */
static int
cascade_depth(const CatalogRow *stream)
{
	int depth = 0;
	ListCell *cell;

	if (stream == NULL || row_isnull(stream, "upstream"))
		return 0;
	foreach(cell, catalog_rows(WINDOW_INPUT, NULL, row_int(stream, "upstream")))
	{
		int64 id = row_int(lfirst(cell), "stream_id");
		int above = cascade_depth(catalog_row(STREAM_DEF, NULL, id, ANY_KEY));

		depth = Max(depth, above);
	}
	return depth + 1;
}

Datum
streamwin_sync(PG_FUNCTION_ARGS)
{
	TimestampTz deadline = DT_NOEND;
	int levels = 0;
	ListCell *cell;

	registry_require();
	if (RecoveryInProgress() || IsolationUsesXactSnapshot())
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("sync() can run only on a primary, at isolation level READ COMMITTED"),
			errdetail(
				"Elsewhere, the caller could not see the output that it waited for."));
	restore_require_finished();
	if (!PG_ARGISNULL(0))
		deadline = time_plus(GetCurrentTimestamp(),
							 interval_length(PG_GETARG_INTERVAL_P(0), "timeout",
											 true, NULL));

	foreach(cell, catalog_rows(STREAM_DEF, NULL, ANY_KEY))
	{
		int depth = cascade_depth(lfirst(cell));

		levels = Max(levels, depth);
	}

	/* Lane 0 may number a prepared transaction after another lane has looked. */
	for (int i = 0; i <= levels + (max_prepared_xacts > 0); i++)
		wait_for_ticket(deadline);
	check_failures();
	PG_RETURN_VOID();
}
