/*
 * recompute.c
 *	  Computing the windows over a range of time from the streams' tables.
 *
 * The caller has assumed the window's identity, and keeps the worker off it.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "repair/repair.h"

/* Passes on only the rows of the windows that were asked for. */
typedef struct Filter
{
	Output output;
	Recomputation *job;
	Sink *sink;
} Filter;

static int64
owner_of(const Recomputation *job)
{
	return bucket_owner(job->engine->window_id, job->engine->part);
}

static TimestampTz
final_through(const Recomputation *job)
{
	return window_final_through(job->engine->def,
								row_int(job->progress, "watermark"));
}

static void
start_engine(Recomputation *job)
{
	recompute_end(job);
	job->engine = engine_create((int32) row_int(job->progress, "window_id"),
								(uint32) row_int(job->progress, "part"), NULL);
	engine_prepare(job->engine);
	for (int i = 0; i < job->engine->plan->ninputs; i++)
		feed_open(job->engine, i, CURRENT_VERSION, clock_attach_stream);
	engine_begin(job->engine, NULL);
}

void
recompute_end(Recomputation *job)
{
	if (job->engine != NULL)
		MemoryContextDelete(job->engine->context);
	job->engine = NULL;
}

/* Sets needed and reaches_open from what is known of the windows so far. */
static void
measure(Recomputation *job)
{
	Extent extent;
	TimeRange sessions;
	TimestampTz last_end;

	extent_init(&extent, job->engine->def);
	job->needed = extent_of_windows(&extent, job->range);
	last_end = job->needed.to;
	if (extent.gap > 0)
	{
		sessions = sessions_overlapping(job->engine->windower, job->range);
		last_end = sessions.to;
		if (job->live != NULL)
			last_end =
				Max(last_end,
					sessions_overlapping(job->live->windower, job->range).to);
		job->needed =
			range_hull(job->needed,
					   (TimeRange){time_minus(sessions.from, extent.gap),
								   time_plus(sessions.to, 1)});
	}
	job->needed = extent_whole_buckets(&extent, job->needed);
	job->reaches_open = last_end > final_through(job);
}

/* An open session may have taken in final ones, whose results must then go. */
static TimestampTz
open_windows_start(const Recomputation *job)
{
	TimeRange open = {final_through(job), DT_NOEND};

	if (job->engine->def->kind != WINDOW_SESSION)
		return open.from;
	return Min(open.from,
			   sessions_overlapping(job->engine->windower, open).from);
}

/* The worker replaces its open sessions all together, or not at all. */
static void
measure_and_extend(Recomputation *job)
{
	bool sessions = job->engine->def->kind == WINDOW_SESSION;

	measure(job);
	if (job->live == NULL)
		return;
	job->reaches_open |= job->range.to == DT_NOEND;
	job->end_limit = job->reaches_open ? DT_NOEND : final_through(job);
	if (job->reaches_open && (sessions || job->range.to == DT_NOEND))
	{
		job->range = (TimeRange){Min(job->range.from, open_windows_start(job)),
								 DT_NOEND};
		measure(job);
		job->reaches_open = true;
	}
}

/* A first guess at how far sessions go beyond a range. */
static Duration
session_margin(const CatalogRow *progress, Duration gap)
{
	return Min(row_int(progress, "longest_window"), 64 * gap) + gap;
}

/* The rows that recomputing the windows over a range is likely to read. */
TimeRange
recompute_reach(const Window *window, const CatalogRow *progress,
				TimeRange range)
{
	Extent extent;

	extent_init(&extent, window);
	for (int i = 0; extent.gap > 0 && i < 4; i++)
		range = extent_whole_buckets(&extent,
									 range_widen(range,
												 session_margin(progress,
																extent.gap)));
	return extent_whole_buckets(&extent, extent_of_windows(&extent, range));
}

/* Lets the jobs for all parts of a range share one scan of an unindexed table. */
void
recompute_cache(Recomputation *job, TimeRange range)
{
	start_engine(job);
	job->cache =
		row_cache_create(job->engine, recompute_reach(job->engine->def,
													  job->progress, range));
	recompute_end(job);
}

/* Reads ever further until no session that matters can go beyond the rows read. */
void
recompute_load(Recomputation *job)
{
	TimeRange scanned = EMPTY_RANGE;
	Duration margin = 0;

	start_engine(job);
	for (measure_and_extend(job); !range_covers(scanned, job->needed);
		 measure_and_extend(job))
	{
		MemoryContext previous;
		Extent extent;

		if (scanned.from < scanned.to)
			start_engine(job);
		extent_init(&extent, job->engine->def);
		if (extent.gap > 0)
			margin = margin > 0 ? Min(margin, FOREVER / 4) * 4 :
								  session_margin(job->progress, extent.gap);
		scanned =
			extent_whole_buckets(&extent, range_widen(job->needed, margin));

		previous = MemoryContextSwitchTo(job->engine->context);
		job->engine->tally = tally_create(job->engine->def);
		feed_range(job->engine, scanned, job->cache);
		MemoryContextSwitchTo(previous);
	}
}

/* What a bucket's stored tally would be, going by the rows that were read. */
static int64
rows_found(const Recomputation *job, TimestampTz bucket)
{
	return tally_rows(job->engine->tally, bucket) -
		   (job->backlog != NULL ? tally_rows(job->backlog, bucket) : 0);
}

/* Finds the first run of needed buckets that have fewer rows than they had. */
bool
recompute_find_loss(const Recomputation *job, TimeRange *lost)
{
	BucketScan scan;
	Bucket *bucket;

	*lost = EMPTY_RANGE;
	bucket_scan_begin(&scan, WINDOW_TALLY, NULL, owner_of(job), job->needed);
	while ((bucket = bucket_scan_next(&scan)) != NULL)
	{
		if (rows_found(job, bucket->range.from) < bucket->rows)
			*lost = range_hull(*lost, bucket->range);
		else if (lost->from < lost->to)
			break;
	}
	bucket_scan_end(&scan);
	return lost->from < lost->to;
}

/*
 * From now on, the rows that were read count as all there ever were.  There can
 * be more than were tallied, if they came before a window without backfill.
 */
void
recompute_retally(const Recomputation *job, bool raise)
{
	RowTally *corrections = tally_create(job->engine->def);
	HASH_SEQ_STATUS status;
	BucketScan scan;
	Bucket *bucket;

	hash_seq_init(&status, job->engine->tally->buckets);
	while ((bucket = hash_seq_search(&status)) != NULL)
	{
		if (range_covers(job->needed, bucket->range))
			tally_add(corrections, bucket->range.from,
					  rows_found(job, bucket->range.from));
	}

	bucket_scan_begin(&scan, WINDOW_TALLY, NULL, owner_of(job), job->needed);
	while ((bucket = bucket_scan_next(&scan)) != NULL)
		tally_add(corrections, bucket->range.from,
				  rows_found(job, bucket->range.from) - bucket->rows -
					  tally_rows(corrections, bucket->range.from));
	bucket_scan_end(&scan);

	hash_seq_init(&status, corrections->buckets);
	while ((bucket = hash_seq_search(&status)) != NULL)
	{
		if (bucket->rows < 0 || raise)
			bucket_store(owner_of(job), bucket);
	}
}

static WindowSet
wanted_windows(const Recomputation *job)
{
	TimestampTz from = job->range.from;

	return (WindowSet){
		time_minus(from, row_int(job->progress, "longest_window")),
		job->range.to - (job->range.to != DT_NOEND), from + 1, job->end_limit};
}

static void
add_if_wanted(void *arg, Datum *values, bool *nulls)
{
	Filter *filter = arg;
	TimestampTz start = DatumGetTimestampTz(values[RESULT_START]);
	TimestampTz end = DatumGetTimestampTz(values[RESULT_END]);

	if (end > filter->job->range.from && start < filter->job->range.to &&
		end <= filter->job->end_limit)
		delta_add(filter->sink->delta, values, nulls, +1);
}

/* A new engine has written nothing that it could take back. */
static void
retract_nothing(void *arg, Datum *values, bool *nulls)
{
	elog(ERROR, "recomputed window was written twice");
}

static void
fire_through(Engine *engine, Output *output, TimestampTz watermark)
{
	engine_begin(engine, output);
	windower_advance(engine->windower, watermark);
	while (engine_fire(engine, PG_INT64_MAX))
		CHECK_FOR_INTERRUPTS();
}

/* Puts the windows' rows in the sink's delta, to replace the stored ones. */
void
recompute_emit(Recomputation *job, Sink *sink)
{
	Windower *windower = job->engine->windower;
	Filter filter = {
		{.add = add_if_wanted, .retract = retract_nothing}, job, sink};
	TimestampTz watermark = row_int(job->progress, "watermark");
	TimestampTz written = row_int(job->progress, "written_through");
	bool sessions = windower->def->kind == WINDOW_SESSION;
	TimestampTz last =
		time_plus(job->needed.to,
				  sessions ? windower->def->allowed_lateness : 0);

	/* Windows that lack some of their rows must not be evaluated. */
	delta_replace(sink_delta(sink), wanted_windows(job));
	fire_through(job->engine, NULL,
				 sessions ? Min(job->range.from, watermark) : job->range.from);
	fire_through(job->engine, &filter.output,
				 Max(Min(watermark, last), windower->state->watermark));

	/* Open windows that have been written early stay written. */
	if (job->end_limit == DT_NOEND && written > watermark)
		windower->methods->emit_open(windower, Min(written, last));
	engine_begin(job->engine, NULL);
}

/*
 * Replaces the stored rows, and returns the span of the sessions that changed.
 * Where that goes outside the range, what it overlaps may have changed too, and
 * the caller must recompute that next.
 */
TimeRange
recompute_store(Recomputation *job)
{
	Sink *sink = sink_open(job->engine->windower, job->progress);

	recompute_emit(job, sink);
	sink_close(sink);
	return job->engine->def->kind == WINDOW_SESSION ? sink->changed :
													  EMPTY_RANGE;
}

/* Reads a range once more, to report the rows on which the query raises. */
void
recompute_report_errors(Recomputation *job, TimeRange range, Output *output)
{
	start_engine(job);
	engine_begin(job->engine, output);
	feed_range(job->engine, range, NULL);
}
