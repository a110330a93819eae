/*
 * share.c
 *	  Letting other processes see a worker's state.
 *
 * A reader needs state that fits the result rows its snapshot sees: no window
 * twice and none missing.  Both the state and the progress row say how many
 * transactions have written output.  If they agree, the reader copies the
 * state.  If not, or if no worker has it, the reader recovers a private engine
 * under its own snapshot, which is always right.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "utils/memutils.h"

#include "engine/engine.h"
#include "shmem/registry.h"

/* How long a reader waits for the worker's transaction before it recovers. */
#define LOCK_ATTEMPTS 200
#define LOCK_RETRY_USECS 500

/* The links are guarded by the registry's lock, the rest by the state lock. */
typedef struct Published
{
	dsa_pointer next;
	int32 window_id;
	bool valid;
	int64 outputs;
	dsa_pointer control;
	dsa_pointer groups;
} Published;

/* The link that leads to a window's entry, or that ends the list. */
static dsa_pointer *
find_link(dsa_area *area, Lane *lane, int32 window_id)
{
	dsa_pointer *link = &lane->published;
	Published *entry;

	while ((entry = dsa_get_address(area, *link)) != NULL &&
		   entry->window_id != window_id)
		link = &entry->next;
	return link;
}

static void
free_if_valid(dsa_area *area, dsa_pointer pointer)
{
	if (DsaPointerIsValid(pointer))
		dsa_free(area, pointer);
}

static void
describe(Arena *arena, dsa_pointer *description)
{
	if (!arena->blocks_changed && DsaPointerIsValid(*description))
		return;
	free_if_valid(arena->area, *description);
	*description = InvalidDsaPointer;
	*description = arena_describe(arena);
}

/* The worker holds the state lock exclusively. */
void
engine_publish(Engine *engine, Lane *lane, int64 outputs)
{
	dsa_area *area = engine->control->area;
	dsa_pointer *link;
	Published *entry;

	if (area == NULL)
		return;
	link = find_link(area, lane, engine->window_id);
	if (!DsaPointerIsValid(*link))
	{
		dsa_pointer pointer = block_shared_allocate(area, sizeof(Published));

		if (!DsaPointerIsValid(pointer))
			return;
		*(Published *) dsa_get_address(area, pointer) =
			(Published){.window_id = engine->window_id};
		LWLockAcquire(registry->lock, LW_EXCLUSIVE);
		*link = pointer;
		LWLockRelease(registry->lock);
	}

	entry = dsa_get_address(area, *link);
	describe(engine->control, &entry->control);
	describe(engine->groups, &entry->groups);
	entry->outputs = outputs;
	entry->valid =
		DsaPointerIsValid(entry->control) && DsaPointerIsValid(entry->groups);
}

/*
 * Must precede any change to published state.  The worker holds the state lock
 * exclusively, unless the window has been dropped.
 */
void
engine_withdraw(dsa_area *area, Lane *lane, int32 window_id, bool dropped)
{
	dsa_pointer *link = area != NULL ? find_link(area, lane, window_id) : NULL;
	dsa_pointer pointer = link != NULL ? *link : InvalidDsaPointer;
	Published *entry;

	if (!DsaPointerIsValid(pointer))
		return;
	entry = dsa_get_address(area, pointer);
	entry->valid = false;
	if (!dropped)
		return;

	LWLockAcquire(registry->lock, LW_EXCLUSIVE);
	*link = entry->next;
	LWLockRelease(registry->lock);
	free_if_valid(area, entry->control);
	free_if_valid(area, entry->groups);
	dsa_free(area, pointer);
}

static bool
lock_state(const Engine *engine)
{
	for (int i = 0; i < LOCK_ATTEMPTS; i++)
	{
		if (window_lock_state(engine->window_id, (int) engine->part, ShareLock,
							  false))
			return true;
		CHECK_FOR_INTERRUPTS();
		pg_usleep(LOCK_RETRY_USECS);
	}
	return false;
}

/* A worker unregisters its area under the lock before it lets go of it. */
static dsa_area *
attach(const Engine *engine, Published *entry)
{
	Database *database;
	Lane *lane;
	dsa_area *area = NULL;

	LWLockAcquire(registry->lock, LW_SHARED);
	database = registry_find(MyDatabaseId);
	lane = database != NULL ? &database->lanes[engine->part] : NULL;
	if (lane != NULL && DsaPointerIsValid(lane->published) &&
		lane->pid != MyProcPid)
	{
		Published *found;

		area = dsa_attach(lane->area);
		found =
			dsa_get_address(area, *find_link(area, lane, engine->window_id));
		if (found != NULL)
			*entry = *found;
	}
	LWLockRelease(registry->lock);
	return area;
}

/* With a filter, the engine has been prepared, and takes only some groups. */
static Arena *
copy_groups(Engine *engine, dsa_area *area, dsa_pointer description,
			KeyFilter *filter)
{
	Arena *groups = arena_copy(area, description, filter != NULL);

	if (groups == NULL || filter == NULL)
		return groups;
	windower_copy_keys(engine->windower, groups, filter);
	arena_reset(groups);
	if (!key_filter_gave_up(filter))
		return engine->groups;

	/* This leaves it ready for recovery, should the copy fail. */
	arena_reset(engine->groups);
	return arena_copy(area, description, false);
}

static bool
copy_published(Engine *engine, int64 outputs, bool with_groups,
			   KeyFilter *filter)
{
	MemoryContext previous;
	Published entry = {0};
	Arena *control = NULL;
	Arena *groups = engine->groups;
	dsa_area *area;

	if (RecoveryInProgress() || !lock_state(engine))
		return false;
	previous = MemoryContextSwitchTo(engine->context);
	area = attach(engine, &entry);
	if (entry.valid && (entry.outputs == outputs || !with_groups))
	{
		control = arena_copy(area, entry.control, false);
		if (with_groups && control != NULL)
			groups = copy_groups(engine, area, entry.groups, filter);
	}
	if (area != NULL)
		dsa_detach(area);
	MemoryContextSwitchTo(previous);
	window_unlock_state(engine->window_id, (int) engine->part, ShareLock);

	if (control == NULL || groups == NULL)
		return false;
	engine->control = control;
	engine->groups = groups;
	return true;
}

static Engine *
create_private(const CatalogRow *progress)
{
	return engine_create((int32) row_int(progress, "window_id"),
						 (uint32) row_int(progress, "part"), NULL);
}

static Engine *
fill(Engine *engine, const CatalogRow *progress, bool with_groups,
	 KeyFilter *filter)
{
	if (copy_published(engine, row_int(progress, "outputs"), with_groups,
					   filter))
		engine_prepare(engine);
	else
		engine_recover(engine, progress);
	return engine;
}

/*
 * A private engine for a progress row that was read with the active snapshot.
 * Without groups, only its clock is of use.  The caller holds the window's lock
 * and has assumed its identity.
 */
Engine *
engine_snapshot(const CatalogRow *progress, bool with_groups)
{
	return fill(create_private(progress), progress, with_groups, NULL);
}

/*
 * The same, only for emit_open.  It may lack the groups whose result rows would
 * fail these conditions; see key_filter_create().
 */
Engine *
engine_snapshot_keys(const CatalogRow *progress, const AttrNumber *attnums,
					 List *conditions, ParamListInfo params)
{
	Engine *engine = create_private(progress);
	KeyFilter *filter = NULL;

	if (conditions != NIL)
		engine_prepare(engine);
	if (conditions != NIL && engine->windower->methods->copy_keys != NULL)
		filter = key_filter_create(engine->plan, attnums, conditions, params);
	return fill(engine, progress, true, filter);
}
