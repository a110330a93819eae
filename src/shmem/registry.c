/*
 * registry.c
 *	  The shared list of databases with work, and waking their workers.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/shmem.h"

#include "shmem/registry.h"

Registry *registry;

static bool wake_at_end;
static Oid visit_at_commit;

static void wake(Oid id);

static void
wake_at_end_callback(XactEvent event, void *arg)
{
	if (event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT &&
		event != XACT_EVENT_PREPARE)
		return;
	if (wake_at_end)
		registry_wake();
	if (OidIsValid(visit_at_commit) && event == XACT_EVENT_COMMIT)
		wake(visit_at_commit);
	wake_at_end = false;
	visit_at_commit = InvalidOid;
}

/* Call this before capture_init(): callbacks run in reverse order. */
void
registry_init(void)
{
	RegisterXactCallback(wake_at_end_callback, NULL);
}

void
registry_request(void)
{
	RequestAddinShmemSpace(sizeof(Registry));
	RequestNamedLWLockTranche("streamwin", 1);
}

void
registry_startup(void)
{
	bool found;

	registry = ShmemInitStruct("streamwin registry", sizeof(Registry), &found);
	if (found)
		return;

	memset(registry, 0, sizeof(Registry));
	registry->lock = &GetNamedLWLockTranche("streamwin")->lock;
	registry->area_tranche = registry->lock->tranche;
	ConditionVariableInit(&registry->synced);
	pg_atomic_init_u64(&registry->state_bytes, 0);
}

void
registry_require(void)
{
	if (registry == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("streamwin was not loaded at server start"),
				errdetail("It needs shared memory and background workers."),
				errhint("Add streamwin to shared_preload_libraries and restart the server."));
}

/* The caller holds the lock. */
Database *
registry_find(Oid id)
{
	for (int i = 0; i < registry->ndatabases; i++)
	{
		if (registry->databases[i].id == id)
			return &registry->databases[i];
	}
	return NULL;
}

/*
 * Finds or makes a database's slot; NULL if all are taken.  The caller holds
 * the lock exclusively.
 */
Database *
registry_claim(Oid id)
{
	Database *database = registry_find(id);

	if (database != NULL)
		return database;

	database = registry_find(InvalidOid);
	if (database == NULL && registry->ndatabases < MAX_DATABASES)
		database = &registry->databases[registry->ndatabases++];
	if (database == NULL)
		return NULL;

	memset(database, 0, sizeof(Database));
	database->id = id;
	database->nlanes = 1;
	for (int i = 0; i < MAX_LANES; i++)
	{
		pg_atomic_init_u32(&database->lanes[i].pending, 0);
		pg_atomic_init_u32(&database->lanes[i].waiting, 0);
	}
	return database;
}

/*
 * A worker under load naps between rounds without asking to be woken, which
 * spares writers a signal per commit.  An urgent wake cuts the nap short.  The
 * caller holds the lock.
 */
void
registry_wake_lanes(Database *database, bool urgent)
{
	for (int i = 0; i < database->nlanes; i++)
	{
		Lane *lane = &database->lanes[i];
		bool was_pending = pg_atomic_exchange_u32(&lane->pending, 1);

		if (lane->latch != NULL)
		{
			if (urgent || pg_atomic_read_u32(&lane->waiting))
				SetLatch(lane->latch);
		}
		else if (!was_pending && registry->launcher != NULL)
			SetLatch(registry->launcher);
	}
}

static void
wake(Oid id)
{
	Database *database;

	LWLockAcquire(registry->lock, LW_SHARED);
	database = registry_find(id);
	if (database == NULL)
	{
		LWLockRelease(registry->lock);
		LWLockAcquire(registry->lock, LW_EXCLUSIVE);
		database = registry_claim(id);
	}
	if (database != NULL)
		registry_wake_lanes(database, false);
	LWLockRelease(registry->lock);
}

/* Tells this database's workers to look for work.  Never fails. */
void
registry_wake(void)
{
	wake(MyDatabaseId);
}

/* The same for another database, once the launcher can see it. */
void
registry_visit_at_commit(Oid id)
{
	visit_at_commit = id;
}

/* Also after an abort: a worker may be waiting for what we held. */
void
registry_wake_at_end(void)
{
	wake_at_end = true;
}
