/*
 * repair.h
 *	  Recomputing windows from the rows in their streams' tables.
 *
 * Late rows, UPDATEs and corrections from upstream all come down to the same
 * thing: some buckets of event time are marked (see engine/tally.h), and the
 * windows over them are computed afresh by a private engine and compared with
 * the result table.  No accumulator ever has to take a row back.
 */
#ifndef STREAMWIN_REPAIR_H
#define STREAMWIN_REPAIR_H

#include "engine/engine.h"
#include "sink/sink.h"

typedef struct RowCache RowCache;

typedef struct Recomputation
{
	CatalogRow *progress;
	TimeRange range; /* the windows that overlap this; it may have to grow */

	/*
	 * Only the worker can replace open windows, and sets this to its engine.
	 * Otherwise, windows that end after end_limit are left alone.
	 */
	Engine *live;
	TimestampTz end_limit;

	/* Either may be NULL. */
	RowCache *cache;
	RowTally *backlog; /* rows that the tables have and the tallies lack */

	/* Set by recompute_load(). */
	Engine *engine;
	TimeRange needed;  /* the times of the rows that those windows cover */
	bool reaches_open; /* some of them are not final */
} Recomputation;

/* recompute.c */
extern void recompute_cache(Recomputation *job, TimeRange range);
extern void recompute_load(Recomputation *job);
extern bool recompute_find_loss(const Recomputation *job, TimeRange *lost);
extern void recompute_retally(const Recomputation *job, bool raise);
extern TimeRange recompute_reach(const Window *window,
								 const CatalogRow *progress, TimeRange range);
extern void recompute_emit(Recomputation *job, Sink *sink);
extern TimeRange recompute_store(Recomputation *job);
extern void recompute_end(Recomputation *job);
extern void recompute_report_errors(Recomputation *job, TimeRange range,
									Output *output);

/* row_cache.c */
extern RowCache *row_cache_create(Engine *engine, TimeRange range);
extern void row_cache_close(RowCache *cache);
extern void feed_range(Engine *engine, TimeRange range, RowCache *cache);

/* queue.c */
extern double repair_rows_per_job(const Window *window);
extern bool repair_is_pending(const Engine *engine);
extern void repair_forget_expired(Engine *engine, const CatalogRow *progress);
extern void repair_everything(Engine *engine, CatalogRow *progress);
extern bool repair_run(Engine *engine, CatalogRow *progress,
					   TimestampTz deadline);

/* guard.c */
extern void repair_require_possible(const Window *window, const char *action);
extern void repair_require_readers_possible(const Window *window,
											const char *action);
extern bool repair_has_own_rows(const Window *window);
extern void repair_init(void);

#endif /* STREAMWIN_REPAIR_H */
