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

	/* Set by recompute_load(). */
	Engine *engine;
	TimeRange needed;  /* the times of the rows that those windows cover */
	bool reaches_open; /* some of them are not final */
} Recomputation;

/* recompute.c */
extern void recompute_load(Recomputation *job);
extern bool recompute_find_loss(const Recomputation *job, TimeRange *lost);
extern void recompute_accept_loss(const Recomputation *job);
extern void recompute_emit(Recomputation *job, Sink *sink);
extern bool recompute_store(Recomputation *job);
extern void recompute_end(Recomputation *job);
extern void recompute_report_errors(Recomputation *job, TimeRange range,
									Output *output);

/* queue.c */
extern bool repair_is_pending(const Engine *engine);
extern void repair_everything(Engine *engine, CatalogRow *progress);
extern bool repair_run(Engine *engine, CatalogRow *progress,
					   TimestampTz deadline);

/* guard.c */
extern void repair_require_possible(const Window *window, const char *action);
extern void repair_require_readers_possible(const Window *window,
											const char *action);
extern void repair_init(void);

#endif /* STREAMWIN_REPAIR_H */
