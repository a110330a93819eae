/*
 * guard.c
 *	  Refusing a change that could not be repaired.
 *
 * Whether a window can be repaired at all follows from its definition.  Whether
 * rows have been removed from the windows that an UPDATE touches takes
 * counting, which a writer does only while it is cheap.  If it gives up, and
 * rows are in fact missing, the worker says so in the late table.
 */
#include "postgres.h"

#include "utils/rls.h"
#include "utils/snapmgr.h"

#include "engine/table_scan.h"
#include "repair/repair.h"

/* For one statement and one window. */
#define MAX_ROWS_COUNTED 50000
#define ROWS_PER_QUERY 500

typedef struct Guard
{
	Window *window;
	List *streams;
	Extent extent;
	TimeRange checked;
	double unindexed_rows; /* what each count reads besides its own rows */
	double budget;
} Guard;

/* Raises an error unless all windows downstream can follow a correction. */
void
repair_require_readers_possible(const Window *window, const char *action)
{
	CatalogRow *results = stream_row(window->result);
	ListCell *cell;

	foreach(cell, results != NULL ?
					  windows_reading((int32) row_int(results, "id")) :
					  NIL)
	{
		int32 reader = (int32) row_int(lfirst(cell), "window_id");

		repair_require_possible(window_load(reader), action);
	}
}

void
repair_require_possible(const Window *window, const char *action)
{
	window_require_repairable(window, action);
	repair_require_readers_possible(window, action);
}

/* Has this transaction written rows to its streams?  They are not in the log
 * yet. */
bool
repair_has_own_rows(const Window *window)
{
	ListCell *cell;

	foreach(cell, window->streams)
	{
		if (capture_has_written(lfirst_int(cell), SEGMENT_ROWS) ||
			capture_has_written(lfirst_int(cell), SEGMENT_RETRACTED) ||
			capture_has_written(lfirst_int(cell), SEGMENT_REVISED))
			return true;
	}
	return false;
}

/* Tallies are not comparable with the table while times are being moved. */
static Guard *
create_guard(int32 window_id, const Stream *updated)
{
	Guard *guard = palloc0(sizeof(Guard));
	CatalogRow *progress =
		catalog_row(WINDOW_PROGRESS, GetActiveSnapshot(), window_id, 0);
	ListCell *cell;

	guard->window = window_load(window_id);
	guard->checked = EMPTY_RANGE;
	if (guard->window == NULL)
		return guard;
	repair_require_possible(guard->window,
							psprintf("update stream \"%s\"", updated->name));
	if (progress == NULL || engine_backlog_has_revisions(guard->window, progress,
														 MAX_ROWS_COUNTED / 50))
		return guard;

	extent_init(&guard->extent, guard->window);
	foreach(cell, guard->window->streams)
	{
		Stream *stream = stream_load(lfirst_int(cell), CURRENT_VERSION);

		if (capture_has_written(stream->id, SEGMENT_RETRACTED) ||
			check_enable_rls(stream->relid, relation_owner(stream->relid),
							 true) == RLS_ENABLED)
			return guard;
		if (!stream_has_time_index(stream))
			guard->unindexed_rows += stream_size_in_rows(stream);
		guard->streams = lappend(guard->streams, stream);
	}
	guard->budget = MAX_ROWS_COUNTED;
	return guard;
}

static int64
tallied_rows(Guard *guard, TimeRange range)
{
	BucketScan scan;
	Bucket *bucket;
	int64 rows = 0;

	bucket_scan_begin(&scan, WINDOW_TALLY, GetActiveSnapshot(),
					  bucket_owner(guard->window->id, 0), range);
	while (rows < MAX_ROWS_COUNTED && (bucket = bucket_scan_next(&scan)) != NULL)
		rows += bucket->rows;
	bucket_scan_end(&scan);
	return rows;
}

static int64
stored_rows(Guard *guard, TimeRange range)
{
	int64 rows = 0;
	ListCell *cell;

	foreach(cell, guard->streams)
	{
		Identity saved;

		identity_become(relation_owner(((Stream *) lfirst(cell))->relid),
						&saved);
		rows += stream_count(lfirst(cell), range);
		identity_restore(&saved);
	}
	return rows;
}

/* The statement's snapshot shows the table as it was before the UPDATE. */
static void
check_update(void **state, int32 window_id, const Stream *stream,
			 TimestampTz time)
{
	Guard *guard = *state != NULL ? *state : create_guard(window_id, stream);
	TimeRange range = {time, time_plus(time, 1)};
	int64 tallied;

	*state = guard;
	if (guard->budget <= 0 || TIMESTAMP_NOT_FINITE(time) ||
		range_covers(guard->checked, range))
		return;
	guard->checked = extent_bucket(&guard->extent, time);
	range = extent_whole_buckets(&guard->extent,
								 extent_of_windows(&guard->extent, range));
	tallied = tallied_rows(guard, range);
	guard->budget -= (double) tallied + guard->unindexed_rows + ROWS_PER_QUERY;

	if (guard->budget > 0 && stored_rows(guard, range) < tallied)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot update stream \"%s\"", stream->name),
			errdetail("Window \"%s\" cannot be recomputed around this row, because other rows there have been removed.",
					  guard->window->name),
			errhint("Accept the removal with streamwin.refresh and force => true, or set the stream's on_update to 'ignore'."));
}

void
repair_init(void)
{
	capture_update_hook = check_update;
}
