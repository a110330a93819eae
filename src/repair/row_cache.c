/*
 * row_cache.c
 *	  Reading a stream's rows for recomputation, with or without a time index.
 *
 * Without one, any range costs a scan of the whole table.  The rows that a job
 * will need are then read once into a temporary file, and the span of times in
 * each segment stands in for the index.
 */
#include "postgres.h"

#include "storage/buffile.h"
#include "utils/memutils.h"

#include "engine/rows.h"
#include "engine/table_scan.h"
#include "repair/repair.h"

typedef struct CachedSegment
{
	int input;
	TimeRange times;
	int file;
	off_t offset;
	Size size;
} CachedSegment;

struct RowCache
{
	MemoryContext context;
	TimeRange range;
	Bitmapset *inputs; /* those that are in the file */
	BufFile *file;
	List *segments;
};

typedef struct InputScan
{
	Engine *engine;
	int input;
	TimeRange range;
	RowCache *cache;
} InputScan;

static void
scan_table(InputScan *scan, SegmentCallback callback)
{
	PlanInput *planned = &scan->engine->plan->inputs[scan->input];
	Stream stream = *planned->stream;
	BlobWriter out;
	ListCell *cell;

	/* The late table shows whole rows; the query needs only its own columns. */
	stream.columns = list_copy(stream.columns);
	foreach(cell, stream.columns)
	{
		StreamColumn *column = lfirst(cell);

		if (scan->engine->windower->output == NULL &&
			column != stream.time_column &&
			!bms_is_member(column->attnum, planned->columns))
			stream.columns = foreach_delete_current(stream.columns, cell);
	}

	blob_writer_init(&out, false);
	out.deferred = true;
	stream_scan(&stream, &scan->range, &out, callback, scan);
}

static void
feed_scanned(BlobWriter *out, void *arg)
{
	InputScan *scan = arg;

	feed_stored_rows(scan->engine, scan->input, (Segment *) out->tail.data,
					 scan->range);
	resetStringInfo(&out->tail);
}

static TimeRange
times_of(Engine *engine, int input, const Segment *segment)
{
	MemoryContext previous = MemoryContextSwitchTo(engine->batch_context);
	Rows rows = rows_open(engine, input, segment);
	TimeRange times = EMPTY_RANGE;

	for (int i = 0; i < rows.n; i++)
	{
		TimestampTz time = DatumGetTimestampTz(rows.times.values[i]);

		if (!vector_isnull(&rows.times, i))
			times = range_hull(times, (TimeRange){time, time + 1});
	}
	MemoryContextSwitchTo(previous);
	MemoryContextReset(engine->batch_context);
	return times;
}

static void
cache_scanned(BlobWriter *out, void *arg)
{
	InputScan *scan = arg;
	RowCache *cache = scan->cache;
	MemoryContext previous = MemoryContextSwitchTo(cache->context);
	CachedSegment *cached = palloc(sizeof(CachedSegment));

	cached->input = scan->input;
	cached->times =
		times_of(scan->engine, scan->input, (Segment *) out->tail.data);
	cached->size = out->tail.len;
	if (cache->file == NULL)
		cache->file = BufFileCreateTemp(false);
	BufFileTell(cache->file, &cached->file, &cached->offset);
	BufFileWrite(cache->file, out->tail.data, cached->size);
	cache->segments = lappend(cache->segments, cached);
	MemoryContextSwitchTo(previous);
	resetStringInfo(&out->tail);
}

/* Reads the rows in a range, of those inputs that have no time index. */
RowCache *
row_cache_create(Engine *engine, TimeRange range)
{
	RowCache *cache = palloc0(sizeof(RowCache));

	cache->context = CurrentMemoryContext;
	cache->range = range;
	for (int i = 0; i < engine->plan->ninputs; i++)
	{
		if (stream_has_time_index(engine->plan->inputs[i].stream))
			continue;
		scan_table(&(InputScan){engine, i, range, cache}, cache_scanned);
		cache->inputs = bms_add_member(cache->inputs, i);
	}
	return cache;
}

void
row_cache_close(RowCache *cache)
{
	if (cache != NULL && cache->file != NULL)
		BufFileClose(cache->file);
}

static void
feed_cached(const InputScan *scan)
{
	BufFile *file = scan->cache->file;
	ListCell *cell;

	foreach(cell, scan->cache->segments)
	{
		CachedSegment *cached = lfirst(cell);
		Segment *segment;

		if (cached->input != scan->input ||
			!range_meets(cached->times, scan->range))
			continue;
		CHECK_FOR_INTERRUPTS();
		segment = palloc(cached->size);
		if (BufFileSeek(file, cached->file, cached->offset, SEEK_SET) != 0 ||
			BufFileRead(file, segment, cached->size) != cached->size)
			ereport(ERROR, errcode_for_file_access(),
					errmsg("could not read from temporary file: %m"));
		feed_stored_rows(scan->engine, scan->input, segment, scan->range);
		pfree(segment);
	}
}

/* Gives an engine its streams' rows in a range.  The cache may be NULL. */
void
feed_range(Engine *engine, TimeRange range, RowCache *cache)
{
	for (int i = 0; i < engine->plan->ninputs; i++)
	{
		InputScan scan = {engine, i, range, cache};

		if (cache != NULL && bms_is_member(i, cache->inputs) &&
			range_covers(cache->range, range))
			feed_cached(&scan);
		else
			scan_table(&scan, feed_scanned);
	}
}
