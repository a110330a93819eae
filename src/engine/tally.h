/*
 * tally.h
 *	  How many rows a window's streams have had in each bucket of event time,
 *	  and which buckets need repair.
 *
 * Repair recomputes from the user's tables, so it must know when rows have left
 * them.  It does by finding fewer than were tallied.  Every row with a time
 * counts, even if it is late or filtered out.  Tallies are output, like result
 * rows: each step stores its changes, and replay makes none.
 */
#ifndef STREAMWIN_TALLY_H
#define STREAMWIN_TALLY_H

#include "utils/hsearch.h"

#include "log/value.h"
#include "window/extent.h"

/* In order of urgency. */
typedef enum RepairCause
{
	REPAIR_NOT_NEEDED,
	REPAIR_FOR_LATE_ROW, /* which the late table already shows */
	REPAIR_FOR_CHANGE
} RepairCause;

typedef struct Bucket
{
	TimeRange range;
	int64 rows;
	RepairCause cause;
} Bucket;

/* Counts in memory. */
typedef struct RowTally
{
	Extent extent;
	HTAB *buckets;
	Bucket *recent;
} RowTally;

/* A cursor over stored buckets, in time order. */
typedef struct BucketScan
{
	CatalogScan scan;
	TimestampTz to;
	CatalogTable table;
	Bucket bucket;
	ItemPointerData tid;
} BucketScan;

extern RowTally *tally_create(const Window *window);
extern void tally_count(RowTally *tally, const Vector *times, MinMax bounds,
						int n, int change);
extern void tally_add(RowTally *tally, TimestampTz time, int64 rows);
extern void tally_mark(RowTally *tally, TimestampTz time, RepairCause cause);
extern TimeRange tally_span(const RowTally *tally);
extern int64 tally_rows(const RowTally *tally, TimestampTz bucket_start);
extern bool tally_store(const RowTally *tally, int64 owner);

/* The tables WINDOW_TALLY and WINDOW_REPAIR both hold buckets. */
extern int64 bucket_owner(int32 window_id, uint32 part);
extern void bucket_scan_begin(BucketScan *scan, CatalogTable table,
							  Snapshot snapshot, int64 owner, TimeRange range);
extern Bucket *bucket_scan_next(BucketScan *scan);
extern void bucket_scan_end(BucketScan *scan);
extern void bucket_store(int64 owner, const Bucket *bucket);
extern RepairCause buckets_delete(CatalogTable table, int64 owner,
								  TimeRange range);
extern void buckets_copy(int64 from_owner, int64 owner, TimeRange range,
						 RepairCause cause);

#define ALL_TIME ((TimeRange){DT_NOBEGIN, DT_NOEND})

#endif /* STREAMWIN_TALLY_H */
