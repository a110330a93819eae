/*
 * consumers.c
 *	  Keeping a worker's list of windows in line with the catalogs.
 */
#include "postgres.h"

#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "worker/worker.h"

static Oid definitions_relid;

static void
relation_changed(Datum arg, Oid relid)
{
	ListCell *cell;

	if (!OidIsValid(relid) || relid == definitions_relid)
		worker.definitions_changed = true;
	foreach(cell, worker.consumers)
	{
		Consumer *consumer = lfirst(cell);

		consumer->stale |=
			!OidIsValid(relid) || list_member_oid(consumer->relations, relid);
	}
}

/* A function may have been inlined, or a role have lost its rights. */
static void
object_changed(Datum arg, int cache, uint32 hash)
{
	ListCell *cell;

	foreach(cell, worker.consumers)
		((Consumer *) lfirst(cell))->stale = true;
}

void
consumers_watch(void)
{
	worker.definitions_changed = true;
	CacheRegisterRelcacheCallback(relation_changed, 0);
	CacheRegisterSyscacheCallback(PROCOID, object_changed, 0);
	CacheRegisterSyscacheCallback(AUTHOID, object_changed, 0);
	CacheRegisterSyscacheCallback(AUTHMEMROLEMEM, object_changed, 0);
}

/* Its state must have been withdrawn from readers. */
void
consumer_discard_engine(Consumer *consumer)
{
	if (consumer->engine != NULL)
		MemoryContextDelete(consumer->engine->context);
	consumer->engine = NULL;
	consumer->caught_up = false;
	consumer->unsaved_since = 0;
	consumer->state_unsaved = false;
}

static Consumer *
take_consumer(int32 window_id)
{
	Consumer *consumer;
	ListCell *cell;

	foreach(cell, worker.consumers)
	{
		consumer = lfirst(cell);
		if (consumer->window_id == window_id)
		{
			worker.consumers = list_delete_cell(worker.consumers, cell);
			return consumer;
		}
	}
	consumer = MemoryContextAllocZero(worker.context, sizeof(Consumer));
	consumer->window_id = window_id;
	consumer->passed_commit = -1;
	consumer->tick_at = consumer->step_at = DT_NOEND;
	return consumer;
}

/* If the window has only lost this partition, a reader may be copying it. */
static void
drop_consumer(Consumer *consumer)
{
	window_lock_state(consumer->window_id, (int) worker.part, ExclusiveLock,
					  true);
	engine_withdraw(worker.area, worker.lane, consumer->window_id, true);
	consumer_discard_engine(consumer);
	list_free(consumer->relations);
	pfree(consumer);
}

static bool
is_attached(const CatalogRow *window)
{
	ListCell *cell;

	foreach(cell, catalog_rows(WINDOW_INPUT, NULL, row_int(window, "id")))
	{
		if (!stream_is_attached((int32) row_int(lfirst(cell), "stream_id")))
			return false;
	}
	return true;
}

/* Lane 0 tells writers and sync() how many lanes the database needs. */
static void
set_lanes(int nlanes)
{
	LWLockAcquire(registry->lock, LW_EXCLUSIVE);
	if (worker.database->nlanes != nlanes)
	{
		registry_wake_lanes(worker.database, false);
		worker.database->nlanes = nlanes;
		registry_wake_lanes(worker.database, false);
	}
	LWLockRelease(registry->lock);
}

/* The windows that have a partition in this lane. */
static List *
read_definitions(void)
{
	List *rows = catalog_rows(WINDOW_DEF, NULL, ANY_KEY);
	int64 nlanes = 1;
	ListCell *cell;

	foreach(cell, rows)
	{
		int64 parallelism = row_int(lfirst(cell), "parallelism");

		nlanes = Max(nlanes, parallelism);
		if (parallelism <= worker.part || !is_attached(lfirst(cell)))
			rows = foreach_delete_current(rows, cell);
	}
	if (worker.part == 0)
		set_lanes((int) Min(nlanes, MAX_LANES));
	worker.has_streams = catalog_rows(STREAM_ATTACHED, NULL, ANY_KEY) != NIL;
	worker.had_streams |= worker.has_streams;
	return rows;
}

void
consumers_refresh(void)
{
	MemoryContext previous;
	List *current = NIL;
	List *gone;
	List *rows;
	ListCell *cell;

	if (!worker.definitions_changed)
		return;
	worker.definitions_changed = false;
	definitions_relid = catalog_relid(WINDOW_DEF);
	rows = read_definitions();
	retention_request(true);

	previous = MemoryContextSwitchTo(worker.context);
	foreach(cell, rows)
	{
		Consumer *consumer = take_consumer((int32) row_int(lfirst(cell), "id"));

		consumer->paused = DatumGetBool(row_datum(lfirst(cell), "paused"));
		consumer->caught_up &= !consumer->paused && !consumer->stale;
		if (consumer->stale)
		{
			consumer->passed_commit = -1; /* it may have been given repairs */
			consumer->retry_at = 0;
		}
		current = lappend(current, consumer);
	}
	MemoryContextSwitchTo(previous);

	gone = worker.consumers;
	worker.consumers = current;
	if (gone != NIL || !worker.has_streams)
		trim_request(DT_NOBEGIN);
	foreach(cell, gone)
		drop_consumer(lfirst(cell));
	list_free(gone);
}
