/*
 * engine.h
 *	  One partition of one window: the log in, result and late rows out.
 *
 * An engine's state is all in its two arenas, and is a function of its position
 * in the log.  The rest is derived from the catalogs and can be built again at
 * any time.  Workers run engines; readers of a live view get a private one.
 */
#ifndef STREAMWIN_ENGINE_H
#define STREAMWIN_ENGINE_H

#include "clock/clock.h"
#include "engine/tally.h"
#include "log/event_time.h"
#include "log/segment.h"
#include "shmem/registry.h"
#include "sink/sink.h"

#define NOT_BEGUN (-1)

/* All before this has been consumed. */
typedef struct Position
{
	int64 commit;
	int64 offset; /* in its segments, or NOT_BEGUN */
	int64 fired_to;
} Position;

/* The part of EngineState that a checkpoint stores as it is. */
typedef struct Cursor
{
	int64 commit;
	int64 offset;
	int64 rows_of_commit; /* consumed so far */
	int64 rows;			  /* ever consumed, which numbers them */
	TimestampTz passed; /* the watermark, as of when firing was last complete */
	int64 firing;		/* windows may be due */
} Cursor;

/* At the root of the control arena. */
typedef struct EngineState
{
	Cursor cursor;
	Ref clock;
	int32 versions[FLEXIBLE_ARRAY_MEMBER]; /* of each input's options */
} EngineState;

/* How one input's segments become batches. */
typedef struct Feed
{
	const Stream *stream;
	char *name;
	int natts;
	int *ids; /* these two are indexed by attribute number less one */
	ValueType *types;
	TimeReader time;
	Program *marks; /* the watermark expression, if any */
	Oid owner;
	RowToJson json; /* set up for the first late row */
} Feed;

/*
 * Repair sweeps over event time, so that new work cannot put old work off.  A
 * finished sweep has dealt with all that was marked when it began.
 */
typedef struct RepairSweep
{
	bool begun;
	int64 commit; /* the last that had been consumed then */
	TimestampTz at;
	int64 repaired_through; /* the commit of the last finished one */
} RepairSweep;

typedef struct Engine
{
	MemoryContext context;
	int32 window_id;
	uint32 part;
	Arena *control;
	Arena *groups;
	EngineState *state;
	char *signature;
	int64 generation; /* of the progress row that it was recovered from */

	/* Built by engine_prepare(). */
	MemoryContext runtime;
	MemoryContext batch_context;
	Window *def;
	QueryPlan *plan;
	Clock *clock;
	Windower *windower;
	Feed *feeds;
	bool repairable;

	RowTally *tally; /* where rows are counted for now, or NULL */
	RepairSweep sweep;

	/* For the caller to read and reset. */
	bool changed; /* beyond moving the cursor and the time of day */
	bool needs_repair;
	bool saw_errors; /* in rows that were read from a table */
	int64 log_bytes; /* read, as a measure of what replay would cost */
} Engine;

/* Whom a process was before it became a window's owner. */
typedef struct Identity
{
	Oid user;
	int security_context;
	int guc_level;
} Identity;

/* identity.c */
extern Oid relation_owner(Oid relid);
extern List *identity_current_settings(const char *timezone);
extern void identity_become(Oid user, Identity *saved);
extern void identity_assume(const Window *window, Identity *saved);
extern void identity_restore(const Identity *saved);

/* engine.c */
extern Engine *engine_create(int32 window_id, uint32 part, dsa_area *area);
extern void engine_prepare(Engine *engine);
extern void engine_check_signature(Engine *engine, const char *signature);
extern void engine_attach_streams(Engine *engine);
extern void engine_begin(Engine *engine, Output *output);
extern void engine_flush(Engine *engine);
extern Position engine_position(const Engine *engine);
extern bool engine_is_timed(const Engine *engine);
extern bool engine_hold_is_released(const Engine *engine, TimestampTz now);
extern TimestampTz engine_deadline(const Engine *engine);

/* consume.c */
extern bool engine_consume(Engine *engine, int64 through, TimestampTz deadline);
extern bool engine_fire(Engine *engine, int64 limit);
extern bool engine_is_aligned(const Engine *engine);
extern void engine_replay(Engine *engine, Position target);
extern bool engine_backlog_has_revisions(const Window *window,
										 const CatalogRow *progress,
										 int max_commits);
extern int64 engine_backlog(const Window *window, const CatalogRow *progress);
extern TimestampTz engine_backlog_since(const Window *window,
										const CatalogRow *progress);

/* feed.c */
typedef void (*ClockStreamSetter)(Clock *clock, int stream, const Stream *def);

extern void feed_open(Engine *engine, int input, int32 version,
					  ClockStreamSetter tell_clock);
extern void feed_segment(Engine *engine, int input, const Segment *segment);
extern void feed_stored_rows(Engine *engine, int input, const Segment *segment,
							 TimeRange range);

/* produce.c */
typedef struct Production
{
	int64 through; /* a settled commit number */
	TimestampTz deadline;
	int64 max_rows;
	bool muted; /* write late rows and tallies, but no results */

	/* Set by engine_produce(). */
	bool caught_up;
	bool must_checkpoint;
	TimestampTz consumed_at;
} Production;

extern void engine_produce(Engine *engine, CatalogRow *progress,
						   Production *production);
extern void engine_note_progress(const Engine *engine, CatalogRow *progress);

/* early.c */
extern TimestampTz early_output_due(const Engine *engine,
									const CatalogRow *progress);
extern bool early_output(Engine *engine, CatalogRow *progress, bool caught_up,
						 TimestampTz now);

/* checkpoint.c */
extern void progress_create(const Window *window);
extern void progress_delete_part(CatalogRow *progress);
extern void progress_delete(int32 window_id);
extern void progress_set_position(CatalogRow *progress, Position position);
extern void checkpoint_write(Engine *engine, CatalogRow *progress);
extern void engine_recover(Engine *engine, const CatalogRow *progress);
extern void engine_recover_clock(Engine *engine, const CatalogRow *progress);

/* share.c */
extern void engine_publish(Engine *engine, Lane *lane, int64 outputs);
extern void engine_withdraw(dsa_area *area, Lane *lane, int32 window_id,
							bool dropped);
extern Engine *engine_snapshot(const CatalogRow *progress, bool with_groups);
extern Engine *engine_snapshot_keys(const CatalogRow *progress,
									const AttrNumber *attnums, List *conditions,
									ParamListInfo params);

/* backfill.c */
extern void backfill_create(CatalogRow *row, const Window *window,
							bool with_rows);
extern int64 backfill_blob(const CatalogRow *row);

#endif /* STREAMWIN_ENGINE_H */
