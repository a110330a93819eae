/*
 * step.c
 *	  One transaction of one window: consume, write, and record how far.
 *
 * An error is handled like a crash of that window alone.  Its state is thrown
 * away, and recovered when it is tried again.
 */
#include "postgres.h"

#include <math.h>

#include "access/xact.h"
#include "pgstat.h"
#include "storage/lmgr.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "repair/repair.h"
#include "worker/worker.h"

#define STEP_BUDGET MSECS(20)
#define MIN_BACKOFF MSECS(250)
#define MAX_BACKOFF MSECS(8000)
#define LOCK_RETRY MSECS(20)
#define REPORT_BLOCKED_AFTER MSECS(1000)

/* A checkpoint is written when this much log would have to be replayed... */
#define MIN_REPLAY_BYTES ((int64) 64 * 1024 * 1024)
#define REPLAY_TO_STATE_RATIO 4

/* ...or, to let the log be trimmed, after a second per megabyte of state. */
#define MIN_CHECKPOINT_AGE MSECS(1000)
#define MAX_CHECKPOINT_AGE MSECS(60000)

/* State this much smaller than its arenas is reloaded to give memory back. */
#define SHRINK_RATIO 4
#define SHRINK_SLACK ((Size) 4 * 1024 * 1024)

typedef struct Step
{
	Consumer *consumer;
	Engine *engine;
	CatalogRow *progress;
	TimestampTz started;
	bool was_caught_up;
	bool replaced; /* repair has checkpointed new state, so the engine is
					  outdated */
	Production production;
} Step;

typedef struct Attempt
{
	Consumer *consumer;
	int64 settled;
	bool done;
} Attempt;

static CatalogRow *
read_progress(const Consumer *consumer)
{
	return catalog_row(WINDOW_PROGRESS, GetActiveSnapshot(),
					   consumer->window_id, worker.part);
}

/* In a transaction of its own, if the window is still there and not locked. */
static void
record_trouble(const Consumer *consumer, const char *state, const char *message)
{
	CatalogRow *progress;

	if (!worker_begin_transaction())
		return;
	if (window_lock(consumer->window_id, ShareLock, false))
	{
		PushActiveSnapshot(GetTransactionSnapshot());
		progress = read_progress(consumer);
		if (progress != NULL)
		{
			row_set_string(progress, "trouble", state);
			row_set_string(progress, "last_error", message);
			row_add(progress, "restarts", strcmp(state, "failed") == 0);
			catalog_store(progress);
		}
		PopActiveSnapshot();
	}
	worker_commit();
}

static void
report_activity(const char *doing, const Window *def)
{
	pgstat_report_activity(STATE_RUNNING,
						   psprintf("%s window %s", doing, def->name));
}

static bool
try_lock(Consumer *consumer, Oid relid, LOCKMODE mode)
{
	if (ConditionalLockRelationOid(relid, mode))
		return true;
	consumer->blocked_on = relid;
	return false;
}

/* Returns the window's definition, or NULL if something is in the way. */
static Window *
lock_window(Consumer *consumer)
{
	Window *def;
	ListCell *cell;

	if (!window_lock(consumer->window_id, ShareLock, false) ||
		worker.definitions_changed ||
		!window_lock_state(consumer->window_id, (int) worker.part,
						   ExclusiveLock, false))
		return NULL;

	def = consumer->engine != NULL && !consumer->stale ?
			  consumer->engine->def :
			  window_load(consumer->window_id);
	if (def == NULL || !try_lock(consumer, def->result, RowExclusiveLock) ||
		!try_lock(consumer, def->late, RowExclusiveLock) ||
		!try_lock(consumer, def->query, AccessShareLock))
		return NULL;
	foreach(cell, consumer->relations)
	{
		if (!try_lock(consumer, lfirst_oid(cell), AccessShareLock))
			return NULL;
	}
	return worker.definitions_changed ? NULL : def;
}

static void
create_area(void)
{
	MemoryContext previous = MemoryContextSwitchTo(worker.context);

	worker.area = block_create_area();
	MemoryContextSwitchTo(previous);
	if (worker.area != NULL)
		worker.lane->area = dsa_get_handle(worker.area);
}

static void
make_engine_ready(Consumer *consumer, const CatalogRow *progress)
{
	MemoryContext previous = CurrentMemoryContext;
	TimestampTz started = GetCurrentTimestamp();

	if (consumer->engine != NULL && !consumer->stale)
		return;

	consumer->stale = false;
	if (consumer->engine != NULL)
		engine_prepare(consumer->engine);
	else
	{
		if (worker.area == NULL)
			create_area();
		consumer->engine =
			engine_create(consumer->window_id, worker.part, worker.area);
		MemoryContextSetParent(consumer->engine->context, worker.context);
		engine_recover(consumer->engine, progress);
		consumer->engine->needs_repair = repair_is_pending(consumer->engine);
		worker.recovery_time += GetCurrentTimestamp() - started;
	}

	MemoryContextSwitchTo(worker.context);
	list_free(consumer->relations);
	consumer->relations = list_copy(consumer->engine->plan->relations);
	consumer->relations =
		lappend_oid(consumer->relations, consumer->engine->def->result);
	MemoryContextSwitchTo(previous);
}

static Size
state_size(const Engine *engine)
{
	return engine->control->used_bytes + engine->groups->used_bytes;
}

static TimestampTz
checkpoint_due(const Consumer *consumer)
{
	Duration age =
		consumer->state_unsaved ? (Duration) state_size(consumer->engine) : 0;

	if (consumer->unsaved_since == 0)
		return DT_NOEND;
	return consumer->unsaved_since +
		   Min(Max(age, MIN_CHECKPOINT_AGE), MAX_CHECKPOINT_AGE);
}

/* While it works off a backlog, only the cost of replay counts. */
static bool
needs_checkpoint(const Step *step)
{
	Consumer *consumer = step->consumer;
	Engine *engine = step->engine;

	return step->production.must_checkpoint ||
		   (engine->changed && !engine->plan->repeatable) ||
		   engine->log_bytes >
			   Max(MIN_REPLAY_BYTES,
				   REPLAY_TO_STATE_RATIO * (int64) state_size(engine)) ||
		   (worker.leaving && consumer->unsaved_since != 0) ||
		   (step->was_caught_up && checkpoint_due(consumer) <= step->started);
}

static void
checkpoint(Step *step)
{
	Consumer *consumer = step->consumer;
	Engine *engine = step->engine;
	TimestampTz started = GetCurrentTimestamp();

	if (consumer->state_unsaved)
	{
		report_activity("checkpointing", engine->def);
		checkpoint_write(engine, step->progress);
		repair_forget_expired(engine, step->progress);
		row_set(step->progress, "checkpoint_duration",
				Int64GetDatum(GetCurrentTimestamp() - started));
	}
	row_set(step->progress, "checkpoint_commit",
			Int64GetDatum(engine->state->cursor.commit));
	row_set(step->progress, "checkpoint_at", TimestampTzGetDatum(started));
	engine->log_bytes = 0;
	consumer->unsaved_since = 0;
	consumer->state_unsaved = false;
}

static bool
is_mostly_empty(const Engine *engine)
{
	const Arena *arena = engine->groups;

	return arena->memory_bytes + arena->disk_bytes >
		   SHRINK_RATIO * (arena->used_bytes -
						   group_spare_bytes(&engine->windower->table)) +
			   SHRINK_SLACK;
}

/* Repair needs the engine to have consumed all that the snapshot sees. */
static void
produce(Step *step, int64 settled)
{
	Consumer *consumer = step->consumer;
	Engine *engine = step->engine;
	Production *production = &step->production;

	production->through =
		engine->needs_repair ?
			commit_visible_through(GetActiveSnapshot(), settled) :
			settled;
	production->deadline =
		GetCurrentTimestamp() + STEP_BUDGET + consumer->budget;
	production->max_rows =
		(int64) ceil(engine->def->max_emit_rate * STEP_BUDGET / USECS_PER_SEC);
	engine_produce(engine, step->progress, production);

	if (engine->needs_repair && production->caught_up &&
		engine_is_aligned(engine))
	{
		engine->changed = true;
		step->replaced = repair_run(engine, step->progress,
									GetCurrentTimestamp() + STEP_BUDGET);
		engine->needs_repair = repair_is_pending(engine);
	}
	consumer->caught_up = production->caught_up && !engine->needs_repair;
}

static void
schedule_next_step(Step *step, int64 rows_written)
{
	Consumer *consumer = step->consumer;
	Engine *engine = step->engine;
	double rate = engine->def->max_emit_rate;

	if (!engine->state->cursor.firing && !engine->needs_repair)
		consumer->passed_commit = engine->state->cursor.commit - 1;
	consumer->passed_commit =
		Max(consumer->passed_commit, engine->sweep.repaired_through);
	consumer->tick_at = engine_deadline(engine);
	consumer->step_at =
		Min(checkpoint_due(consumer), early_output_due(engine, step->progress));
	consumer->backoff = consumer->retry_at = consumer->blocked_since = 0;
	consumer->rest_until = 0;
	if (rate > 0)
	{
		double rest = (double) rows_written / rate * USECS_PER_SEC;

		consumer->rest_until = step->started + (Duration) Min(rest, 1e15);
	}

	/* What follows consuming costs the same for a short step as for a long one. */
	consumer->budget =
		2 * (GetCurrentTimestamp() - step->production.consumed_at);
}

static void
run_step(Step *step, const Window *def, int64 settled)
{
	Consumer *consumer = step->consumer;
	bool recovering;
	int64 rows_before;
	Identity saved;
	Engine *engine;
	bool checkpointing;

	engine_withdraw(worker.area, worker.lane, consumer->window_id, false);
	step->progress = read_progress(consumer);
	rows_before = row_int(step->progress, "rows_out");
	if (consumer->engine != NULL &&
		consumer->engine->generation != row_int(step->progress, "generation"))
		consumer_discard_engine(consumer);
	recovering = consumer->engine == NULL;
	identity_assume(def, &saved);
	if (recovering)
		report_activity("recovering", def);
	make_engine_ready(consumer, step->progress);
	engine = step->engine = consumer->engine;
	report_activity(engine->state->cursor.commit == engine->def->first_commit ?
						"backfilling" :
						"running",
					engine->def);

	produce(step, settled);
	consumer->state_unsaved |=
		engine->changed || (engine_is_timed(engine) && engine->log_bytes > 0);
	if (consumer->unsaved_since == 0 &&
		(consumer->state_unsaved || engine->log_bytes > 0))
		consumer->unsaved_since = step->started;
	checkpointing = !step->replaced && needs_checkpoint(step);
	if (checkpointing)
		checkpoint(step);
	identity_restore(&saved);

	if (engine->changed || checkpointing || recovering ||
		!row_isnull(step->progress, "trouble"))
	{
		engine_note_progress(engine, step->progress);
		catalog_store(step->progress);
	}
	engine->changed = false;

	schedule_next_step(step, row_int(step->progress, "rows_out") - rows_before);

	if (step->replaced || (checkpointing && !recovering &&
						   step->was_caught_up && is_mostly_empty(engine)))
		consumer_discard_engine(consumer);
	else
		engine_publish(engine, worker.lane, row_int(step->progress, "outputs"));
	if (checkpointing || step->replaced)
		trim_after_checkpoint();
}

/* Returns false if a lock was in the way. */
static bool
try_step(Consumer *consumer, int64 settled)
{
	Step step = {consumer, .started = GetCurrentTimestamp(),
				 .was_caught_up = consumer->caught_up};
	Window *def;

	if (!worker_begin_transaction())
		return false;
	def = lock_window(consumer);
	if (def != NULL)
	{
		PushCopiedSnapshot(GetTransactionSnapshot());
		run_step(&step, def, settled);
		PopActiveSnapshot();
	}
	worker_commit();
	return def != NULL;
}

static void
handle_blocked(Consumer *consumer)
{
	TimestampTz now = GetCurrentTimestamp();

	if (worker.definitions_changed)
		return;
	consumer->retry_at = now + LOCK_RETRY;
	consumer->backoff = 0;
	if (consumer->blocked_since == 0)
		consumer->blocked_since = now;
	else if (now - consumer->blocked_since > REPORT_BLOCKED_AFTER)
	{
		record_trouble(
			consumer, "blocked",
			"another transaction has locked a table or a row that the window needs");
		consumer->blocked_since = DT_NOEND;
	}
}

/* Readers may be copying state that was published before a failed commit. */
static void
discard_after_error(Consumer *consumer)
{
	StartTransactionCommand();
	if (consumer->engine != NULL && catalog_exists())
		window_lock_state(consumer->window_id, (int) worker.part, ExclusiveLock,
						  true);
	engine_withdraw(worker.area, worker.lane, consumer->window_id, false);
	consumer_discard_engine(consumer);
	worker_commit();
}

static void
handle_error(Consumer *consumer, const ErrorData *error)
{
	discard_after_error(consumer);
	consumer->passed_commit = -1;
	if (block_shared_memory_ran_out())
		return;
	if (error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
		error->sqlerrcode == ERRCODE_T_R_DEADLOCK_DETECTED ||
		error->sqlerrcode == ERRCODE_QUERY_CANCELED)
	{
		handle_blocked(consumer);
		return;
	}

	record_trouble(consumer, "failed", error->message);
	consumer->backoff =
		Min(Max(2 * consumer->backoff, MIN_BACKOFF), MAX_BACKOFF);
	consumer->retry_at = GetCurrentTimestamp() + consumer->backoff;
}

static void
step_error_context(void *arg)
{
	errcontext("streamwin window %d", ((Consumer *) arg)->window_id);
}

static void
attempt_step(void *arg)
{
	Attempt *attempt = arg;
	ErrorContextCallback context = {error_context_stack, step_error_context,
									attempt->consumer};

	error_context_stack = &context;
	attempt->done = try_step(attempt->consumer, attempt->settled);
	error_context_stack = context.previous;
}

void
consumer_step(Consumer *consumer, int64 settled)
{
	Attempt attempt = {consumer, settled};
	ErrorData *error;

	if (consumer->rest_until > GetCurrentTimestamp() && !consumer->stale)
	{
		consumer->retry_at = consumer->rest_until;
		return;
	}

	error = worker_try(attempt_step, &attempt);
	if (error != NULL)
		handle_error(consumer, error);
	else if (!attempt.done)
		handle_blocked(consumer);
}
