/*
 * registry.h
 *	  Which databases have work, and which processes serve them.
 *
 * A database is served by one worker per lane.  Lane n runs partition n of
 * every window that has one, so most databases have only lane 0.
 */
#ifndef STREAMWIN_REGISTRY_H
#define STREAMWIN_REGISTRY_H

#include "datatype/timestamp.h"
#include "storage/condition_variable.h"
#include "storage/latch.h"
#include "storage/lwlock.h"
#include "utils/dsa.h"

/* Databases that have a worker or wait for one, at any one time. */
#define MAX_DATABASES 1024
#define MAX_LANES 16

/* Fields that are not atomic are guarded by the registry's lock. */
typedef struct Lane
{
	pg_atomic_uint32 pending; /* woken since the worker last looked */
	pg_atomic_uint32 waiting; /* the worker wants its latch set on a wake */
	bool launched;			  /* a worker is starting or running */
	pid_t pid;				  /* set while it runs */
	Latch *latch;
	TimestampTz wake_at;	/* when to launch one unasked; 0 is never */
	TimestampTz not_before; /* throttles launches */
	TimestampTz served_at;	/* the longest unserved lane is launched first */
	uint64 sync_done;		/* the latest sync ticket that it has honoured */
	Oid blocked_on;			/* a relation that it cannot lock */
	dsa_handle area;		/* where its windows' state is */
	dsa_pointer published;	/* list of that state, for readers */
} Lane;

typedef struct Database
{
	Oid id; /* InvalidOid in a free slot */
	int nlanes;
	uint64 sync_wanted;
	bool checkpointed; /* a hint that the log can be trimmed; needs no lock */
	Lane lanes[MAX_LANES];
} Database;

typedef struct Registry
{
	LWLock *lock;
	Latch *launcher;
	int area_tranche;
	uint64 sync_tickets;
	ConditionVariable synced;
	int yields_wanted;			  /* lanes that are waiting for a worker */
	pg_atomic_uint64 state_bytes; /* window state in shared memory */
	int ndatabases;				  /* no slot from here on has been used */
	Database databases[MAX_DATABASES];
} Registry;

extern Registry *registry;

extern void registry_init(void);
extern void registry_request(void);
extern void registry_startup(void);
extern void registry_require(void);

extern Database *registry_find(Oid id);
extern Database *registry_claim(Oid id);
extern void registry_wake(void);
extern void registry_wake_at_end(void);
extern void registry_visit_at_commit(Oid id);
extern void registry_wake_lanes(Database *database, bool urgent);

#endif /* STREAMWIN_REGISTRY_H */
