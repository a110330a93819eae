/*
 * writers.c
 *	  Commit numbers in flight, and event times not yet committed.
 *
 * Each backend writes only its own slot, without locks.  A reader that races
 * with the end of a transaction may see a hold that no longer exists, which
 * only delays a watermark until the next log record.
 *
 * A prepared transaction's holds move to one of the slots after the backends',
 * which are handed out under the registry's lock.  They stay until its record
 * has a place in the order, or it is rolled back, or they expire.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/twophase.h"
#include "access/xact.h"
#include "storage/shmem.h"
#include "utils/timestamp.h"

#include "compat/compat.h"
#include "shmem/registry.h"
#include "shmem/writers.h"

/* The last hold stands for any further streams of the transaction. */
#define MAX_HOLDS 32

/* A committed transaction keeps its slot a little longer than PostgreSQL's. */
#define NUM_PREPARED (2 * max_prepared_xacts)
#define NUM_SLOTS (MaxBackends + NUM_PREPARED)

#define NOT_NUMBERED 0
#define BEING_NUMBERED PG_UINT64_MAX

struct SharedHold
{
	int32 stream;
	TimestampTz until;
	pg_atomic_uint64 least;
	pg_atomic_uint64 greatest;
};

typedef struct Writer
{
	Oid database;
	pid_t pid;
	pg_atomic_uint32 nholds;
	pg_atomic_uint64 number; /* drawn, but not yet visible */
	TransactionId xid;		 /* these two only for a prepared transaction */
	int64 prepared_as;
	SharedHold holds[MAX_HOLDS];
} Writer;

typedef struct Writers
{
	pg_atomic_uint64 epoch;
	pg_atomic_uint32 nused;
	pg_atomic_uint32 nprepared; /* no prepared slot from here on was used */
	pg_atomic_uint32 *used;		/* 1 + the index of each slot that ever was */
	Writer slots[FLEXIBLE_ARRAY_MEMBER];
} Writers;

static Writers *writers;
static Writer *me;

static Size
writers_size(void)
{
	return offsetof(Writers, slots) +
		   NUM_SLOTS * (sizeof(Writer) + sizeof(pg_atomic_uint32));
}

void
writers_request(void)
{
	RequestAddinShmemSpace(writers_size());
}

void
writers_startup(void)
{
	bool found;

	writers = ShmemInitStruct("streamwin writers", writers_size(), &found);
	if (found)
		return;

	pg_atomic_init_u64(&writers->epoch, 0);
	pg_atomic_init_u32(&writers->nused, 0);
	pg_atomic_init_u32(&writers->nprepared, 0);
	writers->used = (pg_atomic_uint32 *) &writers->slots[NUM_SLOTS];
	for (int i = 0; i < NUM_SLOTS; i++)
	{
		Writer *writer = &writers->slots[i];

		writer->database = InvalidOid;
		writer->pid = 0;
		pg_atomic_init_u32(&writers->used[i], 0);
		pg_atomic_init_u32(&writer->nholds, 0);
		pg_atomic_init_u64(&writer->number, NOT_NUMBERED);
		for (int j = 0; j < MAX_HOLDS; j++)
		{
			pg_atomic_init_u64(&writer->holds[j].least, 0);
			pg_atomic_init_u64(&writer->holds[j].greatest, 0);
		}
	}
}

static void
attach(void)
{
	if (me != NULL)
		return;

	me = &writers->slots[MyProcNumber];
	if (!OidIsValid(me->database))
	{
		uint32 place = pg_atomic_fetch_add_u32(&writers->nused, 1);

		pg_atomic_write_u32(&writers->used[place], MyProcNumber + 1);
	}
	me->database = MyDatabaseId;
	me->pid = MyProcPid;
	pg_memory_barrier();
}

/* The i'th used slot, if it is another backend's in this database. */
static Writer *
neighbour(uint32 i)
{
	uint32 index = pg_atomic_read_u32(&writers->used[i]);
	Writer *writer = index > 0 ? &writers->slots[index - 1] : me;

	return writer != me && writer->database == MyDatabaseId ? writer : NULL;
}

/* Finds or starts this transaction's hold on a stream. */
SharedHold *
writers_hold(int32 stream, TimestampTz until)
{
	SharedHold *hold;
	uint32 nholds;

	attach();
	nholds = pg_atomic_read_u32(&me->nholds);
	for (uint32 i = 0; i < nholds; i++)
	{
		if (me->holds[i].stream == stream || me->holds[i].stream == EVERY_STREAM)
			return &me->holds[i];
	}

	hold = &me->holds[nholds];
	hold->stream = nholds == MAX_HOLDS - 1 ? EVERY_STREAM : stream;
	hold->until = until;
	pg_atomic_write_u64(&hold->least, DT_NOEND);
	pg_atomic_write_u64(&hold->greatest, DT_NOBEGIN);
	pg_write_barrier();
	pg_atomic_write_u32(&me->nholds, nholds + 1);
	return hold;
}

void
writers_widen(SharedHold *hold, TimestampTz time)
{
	if (time < (TimestampTz) pg_atomic_read_u64(&hold->least))
		pg_atomic_write_u64(&hold->least, time);
	if (time > (TimestampTz) pg_atomic_read_u64(&hold->greatest))
		pg_atomic_write_u64(&hold->greatest, time);
}

/* Appends a Holder for each of a writer's unexpired holds. */
static List *
add_holders(List *holders, Writer *writer, TimestampTz now)
{
	uint32 nholds = writer != NULL ? pg_atomic_read_u32(&writer->nholds) : 0;

	pg_read_barrier();
	for (uint32 i = 0; i < nholds; i++)
	{
		SharedHold *shared = &writer->holds[i];
		Holder seen = {{shared->stream,
						(int64) pg_atomic_read_u64(&shared->least),
						(int64) pg_atomic_read_u64(&shared->greatest)},
					   shared->until,
					   writer->pid,
					   writer->xid};

		if (seen.until > now && seen.hold.least <= seen.hold.greatest)
			holders = lappend(holders, memcpy(palloc(sizeof(Holder)), &seen,
											  sizeof(Holder)));
	}
	return holders;
}

static Writer *
prepared_slot(uint32 i)
{
	return &writers->slots[MaxBackends + i];
}

static bool
still_holds(Writer *prepared, TimestampTz now)
{
	return add_holders(NIL, prepared, now) != NIL &&
		   !TransactionIdDidAbort(prepared->xid);
}

/* Other transactions' unexpired holds, as Holders. */
List *
writers_holders(TimestampTz now)
{
	List *holders = NIL;

	for (uint32 i = 0; i < pg_atomic_read_u32(&writers->nused); i++)
		holders = add_holders(holders, neighbour(i), now);

	/* In this order, a hold that is moving is seen at least once. */
	pg_read_barrier();
	for (uint32 i = 0; i < pg_atomic_read_u32(&writers->nprepared); i++)
	{
		Writer *prepared = prepared_slot(i);

		if (prepared->database == MyDatabaseId && still_holds(prepared, now))
			holders = add_holders(holders, prepared, now);
	}
	return holders;
}

static List *
merge_hold(List *holds, Hold *seen)
{
	ListCell *cell;

	foreach(cell, holds)
	{
		Hold *hold = lfirst(cell);

		if (hold->stream == seen->stream)
		{
			hold->least = Min(hold->least, seen->least);
			hold->greatest = Max(hold->greatest, seen->greatest);
			return holds;
		}
	}
	return lappend(holds, seen);
}

/* The same, as one Hold per stream. */
List *
writers_holds(TimestampTz now)
{
	List *holders = writers_holders(now);
	List *holds = NIL;
	ListCell *cell;

	foreach(cell, holders)
		holds = merge_hold(holds, &((Holder *) lfirst(cell))->hold);
	return holds;
}

/* Lets this transaction's holds outlast PREPARE. */
void
writers_prepare(int64 prepared_as)
{
	uint32 nholds = me != NULL ? pg_atomic_read_u32(&me->nholds) : 0;
	TransactionId xid = GetTopTransactionId();
	TimestampTz now = GetCurrentTimestamp();
	int i = 0;

	if (nholds == 0)
		return;
	LWLockAcquire(registry->lock, LW_EXCLUSIVE);
	while (i < NUM_PREPARED && still_holds(prepared_slot(i), now))
		i++;
	if (i < NUM_PREPARED)
	{
		Writer *slot = prepared_slot(i);

		pg_atomic_exchange_u32(&slot->nholds, 0);
		slot->database = MyDatabaseId;
		slot->xid = xid;
		slot->prepared_as = prepared_as;
		memcpy(slot->holds, me->holds, nholds * sizeof(SharedHold));
		pg_atomic_exchange_u32(&slot->nholds, nholds);
		if ((uint32) i == pg_atomic_read_u32(&writers->nprepared))
			pg_atomic_fetch_add_u32(&writers->nprepared, 1);
	}
	LWLockRelease(registry->lock);
}

/* The caller has drawn the number that the transaction's record will have. */
void
writers_end_prepared(int64 prepared_as)
{
	LWLockAcquire(registry->lock, LW_EXCLUSIVE);
	for (uint32 i = 0; i < pg_atomic_read_u32(&writers->nprepared); i++)
	{
		Writer *slot = prepared_slot(i);

		if (slot->database == MyDatabaseId && slot->prepared_as == prepared_as)
			pg_atomic_write_u32(&slot->nholds, 0);
	}
	LWLockRelease(registry->lock);
}

/* Must precede drawing a commit number, or writers_settled() could miss it. */
void
writers_begin_numbering(void)
{
	attach();
	pg_atomic_exchange_u64(&me->number, BEING_NUMBERED);
}

void
writers_numbered(int64 number)
{
	pg_atomic_write_u64(&me->number, number);
}

/*
 * The greatest number up to last_drawn such that no running transaction owns
 * it or a lower one.
 */
int64
writers_settled(int64 last_drawn)
{
	int64 settled = last_drawn;

	pg_memory_barrier();
	for (uint32 i = 0; i < pg_atomic_read_u32(&writers->nused); i++)
	{
		Writer *writer = neighbour(i);
		uint64 number;

		if (writer == NULL)
			continue;
		while ((number = pg_atomic_read_u64(&writer->number)) == BEING_NUMBERED)
		{
			CHECK_FOR_INTERRUPTS();
			pg_usleep(50);
		}
		if (number != NOT_NUMBERED)
			settled = Min(settled, (int64) number - 1);
	}
	return settled;
}

/* Called once the transaction's fate is visible to new snapshots. */
void
writers_release(void)
{
	if (me == NULL)
		return;
	pg_atomic_write_u32(&me->nholds, 0);
	pg_atomic_write_u64(&me->number, NOT_NUMBERED);
}

/*
 * When this server first wrote to any log since it started or was promoted.
 * Records with different epochs have downtime between them.
 */
TimestampTz
writers_epoch(TimestampTz now)
{
	uint64 epoch = pg_atomic_read_u64(&writers->epoch);

	if (epoch == 0 &&
		pg_atomic_compare_exchange_u64(&writers->epoch, &epoch, now))
		return now;
	return (TimestampTz) epoch;
}
