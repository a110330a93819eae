/*
 * worker.c
 *	  The main loop of a worker.
 *
 * Each round gives every window that has work one bounded step, in its own
 * transaction.  Between rounds the worker holds no transaction and no snapshot.
 */
#include "postgres.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "access/twophase.h"
#include "access/xact.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "capture/capture.h"
#include "worker/worker.h"

/* Under a stream of small commits, rounds start this far apart. */
#define ROUND_INTERVAL MSECS(4)

/* For what no wake-up announces: a lock's release, a hold's expiry. */
#define POLL_INTERVAL MSECS(50)

/* How long a busy worker stays while other lanes wait for one. */
#define TURN_LENGTH MSECS(2000)

#define RESTART_DELAY MSECS(200)

/* After a step that failed, a window rests this many times as long. */
#define REST_RATIO 4

/* The request of a sync() that this worker is serving. */
typedef struct Sync
{
	uint64 ticket; /* 0 if there is none */
	int64 target;
	bool ticked;
} Sync;

#define UNKNOWN_TARGET (-1)

Worker worker;

static Sync sync_request;
static int64 settled;
static int64 last_tick;
static bool left_in_order;

extern PGDLLEXPORT void streamwin_worker_main(Datum arg);

void
worker_handle_signals(void)
{
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
}

/* Or until the latch is set. */
void
worker_sleep_until(TimestampTz time)
{
	TimestampTz now = GetCurrentTimestamp();

	time = Min(time, now + USECS_PER_HOUR);
	if (time > now)
		WaitLatch(MyLatch, WL_LATCH_SET | WL_EXIT_ON_PM_DEATH | WL_TIMEOUT,
				  TimestampDifferenceMilliseconds(now, time),
				  PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
	if (ConfigReloadPending)
	{
		ConfigReloadPending = false;
		ProcessConfigFile(PGC_SIGHUP);
	}
}

/*
 * If the extension has been dropped and created again, ids and commit numbers
 * have started over, and nothing that this process remembers is true.
 */
static void
exit_if_recreated(void)
{
	static Oid log;

	if (OidIsValid(log) && log != catalog_relid(LOG_COMMIT))
		proc_exit(0);
	log = catalog_relid(LOG_COMMIT);
}

/* Returns false, with no transaction, if the extension is locked or gone. */
bool
worker_begin_transaction(void)
{
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	worker.dropped = false;
	if (catalog_try_lock())
	{
		exit_if_recreated();
		return true;
	}
	worker.definitions_changed = true;
	worker.dropped = !catalog_exists();
	worker_commit();
	return false;
}

void
worker_commit(void)
{
	CommitTransactionCommand();
	MemoryContextSwitchTo(worker.round_context);
}

/* Runs transactions.  If one raises, logs the error, rolls back and returns it. */
ErrorData *
worker_try(void (*work)(void *), void *arg)
{
	ErrorData *volatile error = NULL;

	PG_TRY();
	{
		work(arg);
	}
	PG_CATCH();
	{
		HOLD_INTERRUPTS();
		MemoryContextSwitchTo(worker.round_context);
		error = CopyErrorData();
		EmitErrorReport();
		AbortOutOfAnyTransaction();
		FlushErrorState();
		MemoryContextSwitchTo(worker.round_context);
		RESUME_INTERRUPTS();
	}
	PG_END_TRY();
	return error;
}

static void
leave_lane(int code, Datum arg)
{
	Lane *lane = worker.lane;

	LWLockReleaseAll();
	LWLockAcquire(registry->lock, LW_EXCLUSIVE);
	lane->launched = false;
	lane->pid = 0;
	lane->latch = NULL;
	lane->published = InvalidDsaPointer;
	lane->blocked_on = InvalidOid;
	if (!left_in_order)
	{
		pg_atomic_write_u32(&lane->pending, 1);
		lane->not_before =
			Max(lane->not_before, GetCurrentTimestamp() + RESTART_DELAY);
	}
	if (registry->launcher != NULL)
		SetLatch(registry->launcher);
	LWLockRelease(registry->lock);
}

/* Fails also if launcher_stop_workers() came while this worker was starting. */
static bool
enter_lane(Oid database)
{
	LWLockAcquire(registry->lock, LW_EXCLUSIVE);
	worker.database = registry_find(database);
	if (worker.database != NULL &&
		worker.database->lanes[worker.part].pid == 0 &&
		worker.database->lanes[worker.part].not_before <= GetCurrentTimestamp())
	{
		worker.lane = &worker.database->lanes[worker.part];
		worker.lane->launched = true;
		worker.lane->pid = MyProcPid;
		worker.lane->latch = MyLatch;
		worker.lane->wake_at = 0;
	}
	LWLockRelease(registry->lock);
	return worker.lane != NULL;
}

/*
 * Output commits asynchronously: if a crash loses it, it loses the position
 * that was stored with it, and the output is written again.
 */
static void
fix_settings(void)
{
	static const char *const settings[][2] = {
		{"default_transaction_isolation", "read committed"},
		{"default_transaction_read_only", "off"},
		{"synchronous_commit", "off"},
		{"session_replication_role", "origin"},
		{"row_security", "on"},
		{"lock_timeout", "500ms"},
		{"transaction_timeout", "0"},
		{"exit_on_error", "off"},
		{"application_name", "streamwin"},
	};

	for (size_t i = 0; i < lengthof(settings); i++)
	{
		if (GetConfigOption(settings[i][0], true, false) != NULL)
			SetConfigOption(settings[i][0], settings[i][1], PGC_SUSET,
							PGC_S_OVERRIDE);
	}
}

/*
 * A segment's columns are too large for a memory context to keep.  glibc would
 * return them to the kernel after each segment, and fault them in again.
 */
static void
keep_freed_memory(void)
{
#ifdef __GLIBC__
	mallopt(M_MMAP_THRESHOLD, 1024 * 1024);
	mallopt(M_TRIM_THRESHOLD, 8 * 1024 * 1024);
#endif
}

static void
write_tick(void)
{
	if (!worker_begin_transaction())
		return;
	capture_tick();
	worker_commit();
	last_tick = settled + 1;
}

static void
number_prepared_transactions(void)
{
	bool found = worker.part == 0;

	while (found && worker_begin_transaction())
	{
		PushActiveSnapshot(GetTransactionSnapshot());
		found = commit_number_prepared();
		PopActiveSnapshot();
		worker_commit();
	}
}

static bool
sync_is_wanted(void)
{
	return sync_request.ticket == 0 &&
		   worker.database->sync_wanted > worker.lane->sync_done;
}

/* A failed window is tried again for each sync(), in case it has been mended. */
static void
accept_sync(void)
{
	ListCell *cell;

	if (!sync_is_wanted())
		return;
	LWLockAcquire(registry->lock, LW_SHARED);
	sync_request = (Sync){worker.database->sync_wanted, UNKNOWN_TARGET, false};
	LWLockRelease(registry->lock);
	foreach(cell, worker.consumers)
		((Consumer *) lfirst(cell))->retry_at = 0;
}

static bool
is_held(const Consumer *consumer)
{
	return consumer->engine != NULL && consumer->engine->clock->times->held;
}

/* For a sync(), time must be brought up to date even if nothing is due. */
static bool
wants_tick(const Consumer *consumer, TimestampTz now, bool for_sync)
{
	if (consumer->paused || consumer->engine == NULL || !consumer->caught_up ||
		consumer->retry_at != 0)
		return false;
	if (is_held(consumer) && engine_hold_is_released(consumer->engine, now))
		return true;
	return consumer->tick_at <= now ||
		   (for_sync && engine_is_timed(consumer->engine));
}

static bool
any_wants_tick(bool for_sync)
{
	TimestampTz now = GetCurrentTimestamp();
	ListCell *cell;

	foreach(cell, worker.consumers)
	{
		if (wants_tick(lfirst(cell), now, for_sync))
			return true;
	}
	return false;
}

static bool
all_have_passed(int64 number)
{
	ListCell *cell;

	foreach(cell, worker.consumers)
	{
		Consumer *consumer = lfirst(cell);
		bool failed = consumer->backoff > 0 && consumer->retry_at != 0;

		if (!consumer->paused && !failed && consumer->passed_commit < number)
			return false;
	}
	return !worker.definitions_changed;
}

static void
finish_sync(void)
{
	LWLockAcquire(registry->lock, LW_EXCLUSIVE);
	worker.lane->sync_done = sync_request.ticket;
	if (worker.database->sync_wanted > sync_request.ticket)
		pg_atomic_write_u32(&worker.lane->pending, 1);
	LWLockRelease(registry->lock);
	ConditionVariableBroadcast(&registry->synced);
	sync_request.ticket = 0;
}

/* When a consumer next needs a step. */
static TimestampTz
step_due(const Consumer *consumer)
{
	if (consumer->paused)
		return DT_NOEND;
	if (consumer->retry_at != 0)
		return consumer->retry_at;
	if (!consumer->caught_up || consumer->passed_commit < settled ||
		(worker.leaving && consumer->unsaved_since != 0))
		return DT_NOBEGIN;
	return consumer->step_at;
}

/*
 * Each retry may recover a large state or wait for a row lock, and must not
 * take the worker away from the other windows.
 */
static void
take_step(Consumer *consumer)
{
	TimestampTz started = GetCurrentTimestamp();
	TimestampTz now;

	consumer->blocked_on = InvalidOid;
	consumer_step(consumer, settled);
	retention_request(false);
	now = GetCurrentTimestamp();
	if (consumer->retry_at != 0)
		consumer->retry_at =
			Max(consumer->retry_at, now + REST_RATIO * (now - started));
}

/* Returns whether it left work that should be taken up without a pause. */
static bool
run_round(void)
{
	TimestampTz now = GetCurrentTimestamp();
	bool unfinished = false;
	bool awaited;
	Oid blocked_on = InvalidOid;
	ListCell *cell;

	pg_atomic_exchange_u32(&worker.lane->pending, 0);
	accept_sync();
	awaited = sync_request.ticket != 0; /* its caller may ask again at once */
	if (max_prepared_xacts > 0 || worker.definitions_changed)
		number_prepared_transactions();
	if (!worker_begin_transaction())
		return false;
	consumers_refresh();
	if (sync_request.target == UNKNOWN_TARGET)
		sync_request.target = catalog_lastval(COMMIT_NUMBERS);
	settled = Max(settled, commit_settled());
	worker_commit();

	foreach(cell, worker.consumers)
	{
		Consumer *consumer = lfirst(cell);

		if (step_due(consumer) <= now)
			take_step(consumer);
		unfinished |= step_due(consumer) == DT_NOBEGIN;
		if (!consumer->paused && OidIsValid(consumer->blocked_on))
			blocked_on = consumer->blocked_on;
	}
	worker.lane->blocked_on = blocked_on;

	if (sync_request.ticket != 0 && all_have_passed(sync_request.target))
	{
		if (sync_request.ticked || !any_wants_tick(true))
			finish_sync();
		else
		{
			write_tick();
			sync_request = (Sync){sync_request.ticket, UNKNOWN_TARGET, true};
			return true;
		}
	}
	else if (settled >= last_tick && any_wants_tick(false))
		write_tick();

	if (worker.database->checkpointed)
		retention_request(false);
	trim_log(settled, (unfinished || awaited) && !worker.leaving);
	retention_step();
	return unfinished || worker.definitions_changed;
}

static TimestampTz
next_deadline(void)
{
	TimestampTz soon = GetCurrentTimestamp() + POLL_INTERVAL;
	TimestampTz deadline =
		worker.definitions_changed ? soon : Min(trim_due(), retention_due());
	ListCell *cell;

	foreach(cell, worker.consumers)
	{
		Consumer *consumer = lfirst(cell);

		deadline = Min(deadline, step_due(consumer));
		if (!consumer->paused && consumer->retry_at == 0)
		{
			deadline = Min(deadline,
						   settled >= last_tick ? consumer->tick_at : DT_NOEND);
			deadline = Min(deadline, is_held(consumer) ? soon : DT_NOEND);
		}
	}
	return deadline;
}

/* Takes on one of the launcher's requests for a worker to make room. */
static bool
should_yield(bool busy)
{
	bool yield;

	if (registry->yields_wanted == 0 ||
		((busy || sync_request.ticket != 0) &&
		 GetCurrentTimestamp() - worker.lane->served_at <
			 TURN_LENGTH + 10 * worker.recovery_time))
		return false;

	LWLockAcquire(registry->lock, LW_EXCLUSIVE);
	yield = registry->yields_wanted > 0;
	registry->yields_wanted -= yield;
	LWLockRelease(registry->lock);
	return yield;
}

/* Blocks never move, so a lower bound is met by recovering in a new worker. */
static bool
bound_was_lowered(void)
{
	static int previous;
	bool lowered = max_state_memory < previous;

	previous = max_state_memory;
	return lowered && pg_atomic_read_u64(&registry->state_bytes) >
						  (uint64) max_state_memory * 1024;
}

static bool
is_needed(void)
{
	if (worker.dropped)
		return false;
	return worker.definitions_changed || worker.consumers != NIL ||
		   (worker.part == 0 && (worker.has_streams || trim_due() != DT_NOEND));
}

/* The next worker of this lane has to recover, so spare it the replay. */
static void
leave(bool come_back)
{
	TimestampTz deadline;

	worker.leaving = true;
	trim_request(DT_NOBEGIN);
	run_round();
	deadline = next_deadline();

	LWLockAcquire(registry->lock, LW_EXCLUSIVE);
	if (come_back || sync_request.ticket != 0)
		deadline = DT_NOBEGIN;
	worker.lane->wake_at = deadline != DT_NOEND && is_needed() ? deadline : 0;
	LWLockRelease(registry->lock);
	if (sync_request.ticket != 0 && !is_needed())
		finish_sync();
	left_in_order = true;
	proc_exit(0);
}

static void
wait_for_work(TimestampTz round_started)
{
	TimestampTz deadline;
	long stats_delay = pgstat_report_stat(false);

	pgstat_report_activity(STATE_IDLE, NULL);
	if (!sync_is_wanted())
		worker_sleep_until(round_started + ROUND_INTERVAL);

	deadline = next_deadline();
	if (stats_delay > 0)
		deadline = Min(deadline, GetCurrentTimestamp() + MSECS(stats_delay));
	pg_atomic_exchange_u32(&worker.lane->waiting, 1);
	worker_sleep_until(pg_atomic_read_u32(&worker.lane->pending) ? DT_NOBEGIN :
																   deadline);
	pg_atomic_write_u32(&worker.lane->waiting, 0);
}

void
streamwin_worker_main(Datum arg)
{
	worker.part = (unsigned char) MyBgworkerEntry->bgw_extra[0];
	worker_handle_signals();
	BackgroundWorkerInitializeConnectionByOid(DatumGetObjectId(arg), InvalidOid,
											  0);
	if (!enter_lane(MyDatabaseId))
		proc_exit(0);
	before_shmem_exit(leave_lane, 0);

	worker.context = AllocSetContextCreate(TopMemoryContext, "streamwin worker",
										   ALLOCSET_DEFAULT_SIZES);
	worker.round_context =
		AllocSetContextCreate(TopMemoryContext, "streamwin round",
							  ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(worker.round_context);
	fix_settings();
	keep_freed_memory();
	consumers_watch();

	for (;;)
	{
		TimestampTz started = GetCurrentTimestamp();
		bool unfinished = run_round();

		if (bound_was_lowered())
			leave(true);
		if (!is_needed() || should_yield(unfinished))
			leave(false);
		if (unfinished)
		{
			pgstat_report_stat(false);
			worker_sleep_until(DT_NOBEGIN);
		}
		else
			wait_for_work(started);
		MemoryContextReset(worker.round_context);
	}
}
