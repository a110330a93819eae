/*
 * launcher.c
 *	  Starting workers for the databases that have work.
 *
 * A database that the launcher has not seen before gets a worker, which leaves
 * at once if it finds no streams.  After that, backends ask for one through the
 * registry.  When there are more lanes than workers, workers are asked to
 * yield, and lanes take turns.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_database.h"
#include "postmaster/bgworker.h"
#include "storage/ipc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "worker/worker.h"

/* For a worker slot that something else may free without telling us. */
#define SLOT_RETRY MSECS(200)
#define FAILED_START_DELAY MSECS(1000)

/* For a database that was copied with its windows, and has had no write. */
#define DATABASE_POLL MSECS(10000)

/* Time for a command that needs a database to itself to lock it. */
#define STOP_DELAY MSECS(1000)
#define STOP_ATTEMPTS 500

typedef struct Launch
{
	BackgroundWorkerHandle *handle;
	Lane *lane;
	TimestampTz at;
} Launch;

typedef struct Candidate
{
	Database *database;
	int part;
} Candidate;

int max_workers;

static List *launches;	/* workers that have not been seen to stop */
static List *known;		/* the databases that could be connected to last time */
static List *unvisited; /* databases that the registry had no room for */

extern PGDLLEXPORT void streamwin_launcher_main(Datum arg);

static BackgroundWorker
describe_worker(const char *type, const char *function)
{
	BackgroundWorker description = {
		.bgw_flags =
			BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_library_name = "streamwin",
	};

	strlcpy(description.bgw_name, type, sizeof(description.bgw_name));
	strlcpy(description.bgw_type, type, sizeof(description.bgw_type));
	strlcpy(description.bgw_function_name, function,
			sizeof(description.bgw_function_name));
	return description;
}

void
launcher_register(void)
{
	BackgroundWorker launcher =
		describe_worker("streamwin launcher", "streamwin_launcher_main");

	launcher.bgw_restart_time = 1;
	RegisterBackgroundWorker(&launcher);
}

/* Returns whether any worker was still there to be asked. */
static bool
ask_to_stop(Oid id)
{
	Database *database;
	bool running = false;

	LWLockAcquire(registry->lock, LW_EXCLUSIVE);
	database = registry_find(id);
	for (int i = 0; database != NULL && i < MAX_LANES; i++)
	{
		database->lanes[i].not_before = GetCurrentTimestamp() + STOP_DELAY;
		if (database->lanes[i].pid != 0)
			running |= kill(database->lanes[i].pid, SIGTERM) == 0;
	}
	LWLockRelease(registry->lock);
	return running;
}

/*
 * Ends a database's workers, and keeps new ones away for a moment.  Waits,
 * because DROP DATABASE WITH (FORCE) lets only a superuser end one.
 */
void
launcher_stop_workers(Oid database)
{
	for (int i = 0; i < STOP_ATTEMPTS && ask_to_stop(database); i++)
	{
		CHECK_FOR_INTERRUPTS();
		pg_usleep(MSECS(10));
	}
}

static List *
connectable_databases(void)
{
	MemoryContext context = CurrentMemoryContext;
	List *ids = NIL;
	Relation rel;
	TableScanDesc scan;
	HeapTuple tuple;

	StartTransactionCommand();
	GetTransactionSnapshot();
	MemoryContextSwitchTo(context);
	rel = table_open(DatabaseRelationId, AccessShareLock);
	scan = table_beginscan_catalog(rel, 0, NULL);
	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		Form_pg_database form = (Form_pg_database) GETSTRUCT(tuple);

		if (form->datallowconn && !database_is_invalid_form(form))
			ids = lappend_oid(ids, form->oid);
	}
	table_endscan(scan);
	table_close(rel, AccessShareLock);
	CommitTransactionCommand();
	MemoryContextSwitchTo(context);
	return ids;
}

static void
notice_new_databases(List *connectable)
{
	MemoryContext previous;
	List *added;

	if (equal(connectable, known))
		return;
	added = list_difference_oid(connectable, known);
	previous = MemoryContextSwitchTo(TopMemoryContext);
	unvisited = list_concat_unique_oid(unvisited, added);
	list_free(known);
	known = list_copy(connectable);
	MemoryContextSwitchTo(previous);
}

/* A worker that reached its lane frees the lane itself. */
static void
reap_workers(TimestampTz now)
{
	ListCell *cell;

	foreach(cell, launches)
	{
		Launch *launch = lfirst(cell);
		pid_t pid;

		if (GetBackgroundWorkerPid(launch->handle, &pid) != BGWH_STOPPED)
			continue;
		if (launch->lane->served_at == launch->at && launch->lane->launched)
		{
			launch->lane->launched = false;
			launch->lane->not_before = now + FAILED_START_DELAY;
		}
		pfree(launch->handle);
		pfree(launch);
		launches = foreach_delete_current(launches, cell);
	}
}

/* When the lane should next get a worker. */
static TimestampTz
launch_due(Lane *lane)
{
	if (lane->launched)
		return DT_NOEND;
	if (pg_atomic_read_u32(&lane->pending))
		return lane->not_before;
	return lane->wake_at != 0 ? Max(lane->wake_at, lane->not_before) : DT_NOEND;
}

static bool
is_in_use(Database *database)
{
	for (int i = 0; i < MAX_LANES; i++)
	{
		if (database->lanes[i].launched ||
			launch_due(&database->lanes[i]) != DT_NOEND)
			return true;
	}
	return false;
}

/* Slots are kept while there is room, since sync() may yet read them. */
static void
recycle_slots(List *connectable)
{
	for (int d = 0; d < registry->ndatabases; d++)
	{
		Database *database = &registry->databases[d];
		bool gone = !list_member_oid(connectable, database->id);

		for (int i = 0; gone && i < MAX_LANES; i++)
		{
			pg_atomic_write_u32(&database->lanes[i].pending, 0);
			database->lanes[i].wake_at = 0;
		}
		if ((gone || d >= MAX_DATABASES / 2) && !is_in_use(database))
			database->id = InvalidOid;
	}

	while (unvisited != NIL && (registry->ndatabases < MAX_DATABASES * 3 / 4 ||
								registry_find(InvalidOid) != NULL))
	{
		if (list_member_oid(connectable, llast_oid(unvisited)))
			registry_wake_lanes(registry_claim(llast_oid(unvisited)), false);
		unvisited = list_delete_last(unvisited);
	}
}

static int
compare_candidates(const ListCell *a, const ListCell *b)
{
	const Candidate *x = lfirst(a);
	const Candidate *y = lfirst(b);

	return timestamp_cmp_internal(x->database->lanes[x->part].served_at,
								  y->database->lanes[y->part].served_at);
}

/* The lanes that are due, the longest unserved first. */
static List *
find_candidates(TimestampTz now, int *running, TimestampTz *next)
{
	List *candidates = NIL;

	for (int d = 0; d < registry->ndatabases; d++)
	{
		Database *database = &registry->databases[d];

		for (int i = 0; OidIsValid(database->id) && i < MAX_LANES; i++)
		{
			TimestampTz due = launch_due(&database->lanes[i]);

			*running += database->lanes[i].launched;
			if (due <= now)
			{
				Candidate *candidate = palloc(sizeof(Candidate));

				*candidate = (Candidate){database, i};
				candidates = lappend(candidates, candidate);
			}
			else
				*next = Min(*next, due);
		}
	}
	list_sort(candidates, compare_candidates);
	return candidates;
}

static bool
launch_worker(const Candidate *candidate, TimestampTz now)
{
	BackgroundWorker description =
		describe_worker("streamwin worker", "streamwin_worker_main");
	MemoryContext previous = MemoryContextSwitchTo(TopMemoryContext);
	Launch launch = {NULL, &candidate->database->lanes[candidate->part], now};

	description.bgw_main_arg = ObjectIdGetDatum(candidate->database->id);
	description.bgw_extra[0] = (char) candidate->part;
	description.bgw_notify_pid = MyProcPid;
	if (RegisterDynamicBackgroundWorker(&description, &launch.handle))
	{
		launch.lane->launched = true;
		launch.lane->served_at = now;
		launches = lappend(launches, memcpy(palloc(sizeof(Launch)), &launch,
											sizeof(Launch)));
	}
	MemoryContextSwitchTo(previous);
	return launch.handle != NULL;
}

static void
ask_for_yields(int waiting)
{
	registry->yields_wanted = waiting;
	for (int d = 0; waiting > 0 && d < registry->ndatabases; d++)
	{
		for (int i = 0; i < MAX_LANES; i++)
		{
			if (registry->databases[d].lanes[i].latch != NULL)
				SetLatch(registry->databases[d].lanes[i].latch);
		}
	}
}

/* Returns when to look again. */
static TimestampTz
launch_workers(void)
{
	static TimestampTz warned_at;
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz next = now + DATABASE_POLL;
	List *connectable = connectable_databases();
	List *candidates;
	int running = 0;

	notice_new_databases(connectable);
	LWLockAcquire(registry->lock, LW_EXCLUSIVE);
	reap_workers(now);
	recycle_slots(connectable);
	candidates = find_candidates(now, &running, &next);

	/* A worker that has left its lane counts until its process is gone. */
	for (; candidates != NIL &&
		   Max(running, list_length(launches)) < max_workers &&
		   launch_worker(linitial(candidates), now);
		 running++)
		candidates = list_delete_first(candidates);
	ask_for_yields(list_length(candidates) + Max(running - max_workers, 0));
	LWLockRelease(registry->lock);

	if (candidates != NIL && running == 0 && launches == NIL &&
		now - warned_at > USECS_PER_MINUTE)
	{
		warned_at = now;
		ereport(WARNING, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("could not start a streamwin worker: out of background worker slots"),
				errdetail("Rows are kept in the log until a worker can start."),
				errhint("Raise max_worker_processes."));
	}
	return candidates != NIL ? Min(next, now + SLOT_RETRY) : next;
}

/* A worker that an earlier launcher asked for may find its lane taken. */
static void
set_launcher(int code, Datum latch)
{
	LWLockAcquire(registry->lock, LW_EXCLUSIVE);
	registry->launcher = (Latch *) DatumGetPointer(latch);
	for (int d = 0; d < registry->ndatabases; d++)
	{
		for (int i = 0; i < MAX_LANES; i++)
			registry->databases[d].lanes[i].launched =
				registry->databases[d].lanes[i].pid != 0;
	}
	LWLockRelease(registry->lock);
}

void
streamwin_launcher_main(Datum arg)
{
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "streamwin launcher",
							  ALLOCSET_DEFAULT_SIZES);

	if (IsBinaryUpgrade)
		proc_exit(0);
	worker_handle_signals();
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);
	before_shmem_exit(set_launcher, PointerGetDatum(NULL));
	set_launcher(0, PointerGetDatum(MyLatch));

	MemoryContextSwitchTo(context);
	for (;;)
	{
		worker_sleep_until(launch_workers());
		MemoryContextReset(context);
	}
}
