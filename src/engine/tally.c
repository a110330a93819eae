/*
 * tally.c
 *	  Counting rows by bucket, and storing the counts.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/xact.h"
#include "storage/lmgr.h"
#include "utils/memutils.h"

#include "engine/tally.h"
#include "shmem/registry.h"

/* A batch that spans more buckets than this is counted row by row. */
#define MAX_PASSES 4

/* The last is the number of rows, or in WINDOW_REPAIR the cause. */
enum
{
	BUCKET_OWNER,
	BUCKET_FROM,
	BUCKET_TO,
	BUCKET_VALUE,
	BUCKET_COLUMNS
};

RowTally *
tally_create(const Window *window)
{
	RowTally *tally = palloc0(sizeof(RowTally));
	HASHCTL control = {.keysize = sizeof(TimestampTz),
					   .entrysize = sizeof(Bucket),
					   .hcxt = CurrentMemoryContext};

	extent_init(&tally->extent, window);
	tally->buckets = hash_create("streamwin tally", 8, &control,
								 HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	return tally;
}

static inline Bucket *
bucket_of(RowTally *tally, Datum time)
{
	if (unlikely(tally->recent == NULL ||
				 !range_has(tally->recent->range, time)))
	{
		TimeRange range =
			extent_bucket(&tally->extent, DatumGetTimestampTz(time));
		bool found;

		tally->recent =
			hash_search(tally->buckets, &range.from, HASH_ENTER, &found);
		if (!found)
			*tally->recent = (Bucket){range};
	}
	return tally->recent;
}

static inline bool
is_counted(Bucket *const *done, int ndone, Datum time)
{
	for (int b = 0; b < ndone; b++)
	{
		if (range_has(done[b]->range, time))
			return true;
	}
	return false;
}

/* change is 1 for rows that have come, and -1 for rows that have gone. */
void
tally_count(RowTally *tally, const Vector *times, MinMax bounds, int n,
			int change)
{
	Bucket *done[MAX_PASSES];
	int ndone = 0;
	int left = n;

	if (times->nulls == NULL &&
		bounds.greatest <
			bucket_of(tally, TimestampTzGetDatum(bounds.least))->range.to)
	{
		tally->recent->rows += (int64) change * n;
		return;
	}
	for (int i = 0; i < n && left > 0; i++)
	{
		Bucket *bucket;
		int count = 1;

		if (vector_isnull(times, i) || is_counted(done, ndone, times->values[i]))
			continue;
		bucket = bucket_of(tally, times->values[i]);
		if (ndone < MAX_PASSES && times->nulls == NULL)
		{
			count = count_between((int64 *) times->values + i, n - i,
								  bucket->range.from, bucket->range.to);
			done[ndone++] = bucket;
		}
		bucket->rows += (int64) change * count;
		left -= count;
	}
}

void
tally_add(RowTally *tally, TimestampTz time, int64 rows)
{
	bucket_of(tally, TimestampTzGetDatum(time))->rows += rows;
}

void
tally_mark(RowTally *tally, TimestampTz time, RepairCause cause)
{
	Bucket *bucket = bucket_of(tally, TimestampTzGetDatum(time));

	bucket->cause = Max(bucket->cause, cause);
}

int64
tally_rows(const RowTally *tally, TimestampTz bucket_start)
{
	Bucket *bucket =
		hash_search(tally->buckets, &bucket_start, HASH_FIND, NULL);

	return bucket != NULL ? bucket->rows : 0;
}

/* From the first to the last bucket that it has touched. */
TimeRange
tally_span(const RowTally *tally)
{
	TimeRange span = EMPTY_RANGE;
	HASH_SEQ_STATUS status;
	Bucket *bucket;

	hash_seq_init(&status, tally->buckets);
	while ((bucket = hash_seq_search(&status)) != NULL)
		span = range_hull(span, bucket->range);
	return span;
}

/* Each partition of a window keeps its own buckets, as of its own position. */
int64
bucket_owner(int32 window_id, uint32 part)
{
	return (int64) window_id * MAX_LANES + part;
}

static CatalogRow *
bucket_row(CatalogTable table, int64 owner, TimeRange range)
{
	/* The least time would mean ANY_KEY. */
	int64 from = Max(range.from, DT_NOBEGIN + 1);
	CatalogRow *row = catalog_row(table, NULL, owner, from);

	if (row == NULL)
	{
		row = catalog_new_row(table);
		row_set(row, "owner", Int64GetDatum(owner));
		row_set(row, "from_time", Int64GetDatum(from));
		row_set(row, "to_time", Int64GetDatum(range.to));
	}
	return row;
}

/* Adds a bucket's rows to the stored ones, and queues its repair. */
void
bucket_store(int64 owner, const Bucket *bucket)
{
	CatalogRow *row;

	if (bucket->rows != 0)
	{
		row = bucket_row(WINDOW_TALLY, owner, bucket->range);
		row_add(row, "rows", bucket->rows);
		catalog_store(row);
	}
	if (bucket->cause == REPAIR_NOT_NEEDED)
		return;
	row = bucket_row(WINDOW_REPAIR, owner, bucket->range);
	if (bucket->cause > row_int(row, "cause"))
	{
		row_set(row, "cause", Int64GetDatum(bucket->cause));
		catalog_store(row);
	}
}

/* Returns whether any bucket needs repair. */
bool
tally_store(const RowTally *tally, int64 owner)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "streamwin bucket",
							  ALLOCSET_DEFAULT_SIZES);
	MemoryContext previous = MemoryContextSwitchTo(context);
	HASH_SEQ_STATUS status;
	Bucket *bucket;
	bool marked = false;

	hash_seq_init(&status, tally->buckets);
	while ((bucket = hash_seq_search(&status)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		bucket_store(owner, bucket);
		marked |= bucket->cause != REPAIR_NOT_NEEDED;
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(previous);
	MemoryContextDelete(context);
	return marked;
}

/* Scans the buckets that start within a range. */
void
bucket_scan_begin(BucketScan *scan, CatalogTable table, Snapshot snapshot,
				  int64 owner, TimeRange range)
{
	catalog_scan_begin(&scan->scan, table, snapshot, owner, range.from);
	scan->table = table;
	scan->to = range.to;
}

Bucket *
bucket_scan_next(BucketScan *scan)
{
	HeapTuple tuple = catalog_scan_next(&scan->scan);
	Datum values[BUCKET_COLUMNS];
	bool nulls[BUCKET_COLUMNS];

	CHECK_FOR_INTERRUPTS();
	if (tuple == NULL)
		return NULL;
	heap_deform_tuple(tuple, RelationGetDescr(scan->scan.table), values, nulls);
	scan->tid = tuple->t_self;
	scan->bucket = (Bucket){
		{DatumGetInt64(values[BUCKET_FROM]), DatumGetInt64(values[BUCKET_TO])}};
	if (scan->table == WINDOW_TALLY)
		scan->bucket.rows = DatumGetInt64(values[BUCKET_VALUE]);
	else
		scan->bucket.cause = (RepairCause) DatumGetInt64(values[BUCKET_VALUE]);
	return scan->bucket.range.from < scan->to ? &scan->bucket : NULL;
}

void
bucket_scan_end(BucketScan *scan)
{
	catalog_scan_end(&scan->scan);
}

/* Returns the most urgent cause that any of them had. */
RepairCause
buckets_delete(CatalogTable table, int64 owner, TimeRange range)
{
	BucketScan scan;
	RepairCause cause = REPAIR_NOT_NEEDED;

	LockRelationOid(catalog_relid(table), RowExclusiveLock);
	bucket_scan_begin(&scan, table, NULL, owner, range);
	while (bucket_scan_next(&scan) != NULL)
	{
		cause = Max(cause, scan.bucket.cause);
		simple_heap_delete(scan.scan.table, &scan.tid);
	}
	bucket_scan_end(&scan);
	CommandCounterIncrement();
	return cause;
}

/* Stores the buckets of one tally, in a range, under an owner and a cause. */
void
buckets_copy(int64 from_owner, int64 owner, TimeRange range, RepairCause cause)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "streamwin bucket",
							  ALLOCSET_DEFAULT_SIZES);
	MemoryContext previous;
	BucketScan scan;
	Bucket *bucket;

	bucket_scan_begin(&scan, WINDOW_TALLY, NULL, from_owner, range);
	while ((bucket = bucket_scan_next(&scan)) != NULL)
	{
		previous = MemoryContextSwitchTo(context);
		bucket_store(owner,
					 &(Bucket){bucket->range,
							   owner != from_owner ? bucket->rows : 0, cause});
		MemoryContextSwitchTo(previous);
		MemoryContextReset(context);
	}
	bucket_scan_end(&scan);
	MemoryContextDelete(context);
}
