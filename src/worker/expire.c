/*
 * expire.c
 *	  Dropping old partitions, and deleting old rows.
 *
 * Each table is changed with SQL, as its owner, so triggers, foreign keys and
 * publications work as usual.  A request for a lock would make writers queue
 * behind it, so work that would have to wait for one is left for later.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/partition.h"
#include "catalog/pg_am.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/partcache.h"
#include "utils/syscache.h"

#include "engine/engine.h"
#include "sink/table_writer.h"
#include "worker/expire.h"

#define ROWS_PER_STEP 4096
#define BLOCKS_PER_STEP 64

/* How much of a partition's range has expired. */
typedef enum Share
{
	SHARE_NONE,
	SHARE_SOME,
	SHARE_ALL
} Share;

Expiry
expiry_of_stream(const Stream *stream, TimestampTz before)
{
	const char *column = stream->time_column->name;

	return (Expiry){
		before, stream, column,
		psprintf("%s OPERATOR(pg_catalog.<) $1", quote_identifier(column))};
}

static int64
utc_offset(pg_tz *zone, TimestampTz time)
{
	pg_time_t seconds = timestamptz_to_time_t(time);
	struct pg_tm *local = pg_localtime(&seconds, zone);

	return local != NULL ? local->tm_gmtoff * USECS_PER_SEC : -USECS_PER_DAY;
}

/* The bound as a value that the column's indexes can compare; never later. */
static Datum
bound_value(const Expiry *expiry, Oid *type)
{
	const Stream *stream = expiry->stream;
	TimestampTz time = expiry->before;

	*type = stream != NULL ? getBaseType(stream->time_column->type) :
							 TIMESTAMPTZOID;
	if (*type == TIMESTAMPTZOID)
		return TimestampTzGetDatum(time);

	if (stream->time_unit != 0)
	{
		int128 nanoseconds = ((int128) time - UNIX_EPOCH) * 1000;
		int128 count = nanoseconds / stream->time_unit -
					   (nanoseconds % stream->time_unit < 0);

		*type = INT8OID;
		return Int64GetDatum(Max(Min(count, PG_INT64_MAX), PG_INT64_MIN));
	}

	/* Around a change of the clocks, local times are not in order. */
	*type = TIMESTAMPOID;
	time += Min(utc_offset(stream->zone, time - USECS_PER_HOUR),
				utc_offset(stream->zone, time + USECS_PER_HOUR));
	return TimestampGetDatum(time);
}

/* The first column of a range partition's bound. */
static TimestampTz
bound_time(const Stream *stream, List *datums, TimestampTz if_unknown)
{
	PartitionRangeDatum *first = linitial(datums);
	TimeReader reader;
	TimestampTz time;

	time_reader_init(&reader, stream);
	return first->kind == PARTITION_RANGE_DATUM_VALUE &&
				   time_read(&reader, ((Const *) first->value)->constvalue,
							 &time) ?
			   time :
			   if_unknown;
}

static bool
is_ranged_by(Oid relid, const char *column)
{
	Relation rel = table_open(relid, NoLock);
	PartitionKey key = RelationGetPartitionKey(rel);
	bool ranged = key->strategy == PARTITION_STRATEGY_RANGE &&
				  key->partattrs[0] == get_attnum(relid, column);

	table_close(rel, NoLock);
	return ranged;
}

/* The partition and its parent are locked. */
static Share
expired_share(const Expiry *expiry, Oid relid, Oid parent)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	bool isnull;
	Datum stored =
		SysCacheGetAttr(RELOID, tuple, Anum_pg_class_relpartbound, &isnull);
	PartitionBoundSpec *bounds = stringToNode(TextDatumGetCString(stored));
	TimestampTz end;

	ReleaseSysCache(tuple);
	if (bounds->is_default || !is_ranged_by(parent, expiry->column))
		return SHARE_SOME;

	/* With further key columns, the upper bound's own time is in the range. */
	end = bound_time(expiry->stream, bounds->upperdatums, DT_NOEND);
	if (time_plus(end, list_length(bounds->upperdatums) > 1) <= expiry->before)
		return SHARE_ALL;
	return bound_time(expiry->stream, bounds->lowerdatums, DT_NOBEGIN) <
				   expiry->before ?
			   SHARE_SOME :
			   SHARE_NONE;
}

/* Returns false if something depends on the table, or a lock is in the way. */
static bool
try_command(const char *command, Oid relid)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	volatile bool done = false;

	BeginInternalSubTransaction(NULL);
	PG_TRY();
	{
		SPI_execute(psprintf("%s %s", command, table_sql_name(relid)), false, 0);
		ReleaseCurrentSubTransaction();
		done = true;
	}
	PG_CATCH();
	{
		if (geterrcode() != ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST &&
			geterrcode() != ERRCODE_FEATURE_NOT_SUPPORTED &&
			geterrcode() != ERRCODE_LOCK_NOT_AVAILABLE)
			PG_RE_THROW();
		MemoryContextSwitchTo(context);
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;
	return done;
}

static BlockNumber
count_blocks(Oid relid)
{
	Relation rel = table_open(relid, NoLock);
	BlockNumber nblocks = RelationGetNumberOfBlocks(rel);

	table_close(rel, NoLock);
	return nblocks;
}

/*
 * Dropping a partition needs its parent to itself, which a busy stream seldom
 * allows.  Truncating it does not, and frees the space meanwhile.
 */
static bool
remove_partition(Sweep *sweep, Oid parent)
{
	if (!ConditionalLockRelationOid(sweep->relid, AccessExclusiveLock))
	{
		sweep->postponed = true;
		return true;
	}
	sweep->postponed = !ConditionalLockRelationOid(parent, AccessExclusiveLock);
	if (!sweep->postponed)
	{
		if (try_command("DROP TABLE", sweep->relid))
			return true;
		UnlockRelationOid(parent, AccessExclusiveLock);
	}
	if (get_rel_relkind(sweep->relid) == RELKIND_RELATION &&
		(count_blocks(sweep->relid) == 0 ||
		 try_command("TRUNCATE", sweep->relid)))
		return true;
	UnlockRelationOid(sweep->relid, AccessExclusiveLock);
	return false;
}

static bool
has_index_on(Oid relid, const char *column)
{
	Relation rel = table_open(relid, NoLock);
	bool found = false;
	ListCell *cell;

	foreach(cell, RelationGetIndexList(rel))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);

		found |=
			index->rd_rel->relam == BTREE_AM_OID &&
			index->rd_index->indisvalid &&
			index->rd_index->indkey.values[0] == get_attnum(relid, column) &&
			RelationGetIndexPredicate(index) == NIL;
		index_close(index, NoLock);
	}
	table_close(rel, NoLock);
	return found;
}

/* Without an index, a step is bounded by the blocks that it reads. */
static void
delete_rows(const Expiry *expiry, Sweep *sweep)
{
	char *table = table_sql_name(sweep->relid);
	bool indexed = has_index_on(sweep->relid, expiry->column);
	BlockNumber nblocks = count_blocks(sweep->relid);
	BlockNumber end =
		Min((uint64) sweep->next_block + BLOCKS_PER_STEP, nblocks);
	Oid type;
	Datum bound = bound_value(expiry, &type);
	char *limit =
		indexed ?
			psprintf("ORDER BY %s LIMIT %d", quote_identifier(expiry->column),
					 ROWS_PER_STEP) :
			psprintf("AND ctid OPERATOR(pg_catalog.>=) '(%u,0)' AND ctid OPERATOR(pg_catalog.<) '(%u,0)'",
					 sweep->next_block, end);

	SPI_execute_with_args(
		psprintf("DELETE FROM ONLY %s WHERE ctid OPERATOR(pg_catalog.=) ANY"
				 " (ARRAY(SELECT ctid FROM ONLY %s WHERE %s %s FOR UPDATE SKIP LOCKED))",
				 table, table, expiry->condition, limit),
		1, &type, &bound, NULL, false, 0);
	sweep->removed = SPI_processed > 0;
	sweep->next_block = end;
	sweep->finished = indexed ? SPI_processed < ROWS_PER_STEP : end == nblocks;
}

/* Returns whether that settled it.  The table may have been detached meanwhile. */
static bool
expire_by_bounds(const Expiry *expiry, Sweep *sweep)
{
	List *ancestors = get_partition_ancestors(sweep->relid);
	Share share;

	if (!list_member_oid(ancestors, expiry->stream->relid))
		return true;
	if (!ConditionalLockRelationOid(linitial_oid(ancestors), AccessShareLock))
	{
		sweep->postponed = true;
		return true;
	}
	share = expired_share(expiry, sweep->relid, linitial_oid(ancestors));
	return share == SHARE_NONE ||
		   (share == SHARE_ALL && sweep->next_block == 0 &&
			remove_partition(sweep, linitial_oid(ancestors)));
}

static void
expire_table(const Expiry *expiry, Sweep *sweep)
{
	char kind = get_rel_relkind(sweep->relid);
	bool settled;

	SPI_connect();
	settled = expiry->stream != NULL && sweep->relid != expiry->stream->relid &&
			  expire_by_bounds(expiry, sweep);
	if (!settled && kind == RELKIND_RELATION)
		delete_rows(expiry, sweep);
	SPI_finish();
	if (!settled && kind == RELKIND_PARTITIONED_TABLE)
		sweep->partitions = find_inheritance_children(sweep->relid, NoLock);
}

void
expire_step(const Expiry *expiry, Sweep *sweep)
{
	Identity saved;

	*sweep = (Sweep){sweep->relid, sweep->next_block, .finished = true};
	sweep->postponed =
		!ConditionalLockRelationOid(sweep->relid, RowExclusiveLock);
	if (sweep->postponed || get_rel_name(sweep->relid) == NULL)
		return;

	if (expiry->window != NULL)
		identity_assume(expiry->window, &saved);
	else
		identity_become(relation_owner(sweep->relid), &saved);
	set_config_option("lock_timeout", "1ms", PGC_USERSET, PGC_S_SESSION,
					  GUC_ACTION_SAVE, true, 0, false);
	expire_table(expiry, sweep);
	identity_restore(&saved);
}
