/*
 * clock.h
 *	  A window's watermark, as a function of the log alone.
 *
 * The clock never reads the time or looks at other transactions: it is told
 * both by commit records.  docs/event-time.md gives the rules.
 */
#ifndef STREAMWIN_CLOCK_H
#define STREAMWIN_CLOCK_H

#include "catalog/stream.h"
#include "clock/disorder.h"
#include "log/commit.h"
#include "state/group.h"
#include "state/queue.h"

typedef enum SourceState
{
	SOURCE_UNSEEN, /* has had no row with a usable time; does not count yet */
	SOURCE_ACTIVE,
	SOURCE_LAGGING, /* max_lag behind the leader */
	SOURCE_IDLE
} SourceState;

/*
 * The queues are lazy: a key is a lower bound that is corrected only when its
 * entry comes first, so most rows move no entry.
 */
typedef struct Source
{
	GroupHeader group;
	uint32 state;
	QueuePlace by_watermark; /* while ACTIVE */
	QueuePlace by_arrival;	 /* while ACTIVE or LAGGING */
	TimestampTz watermark;
	int64 last_arrival; /* in uptime */
	SourceDisorder disorder;
} Source;

/* A row's own time beside its arrival, for diagnose().  All zero if none. */
typedef struct Sighting
{
	TimestampTz time;
	TimestampTz arrived;
} Sighting;

typedef struct StreamClock
{
	GroupIndex index;
	Queue by_watermark;
	Queue by_arrival;
	int32 source_column; /* its id, or 0 */

	/*
	 * The only source of a stream without a source column.  Otherwise it stands
	 * in until the first source joins, and new ones start at its watermark.
	 */
	Ref whole;

	StreamDisorder disorder;

	/* Since the options last changed. */
	Sighting latest;
	Sighting ahead; /* the latest beyond max_future */
} StreamClock;

/* The part that a checkpoint stores as it is. */
typedef struct ClockTimes
{
	TimestampTz watermark;
	TimestampTz leader;		  /* the greatest source watermark */
	TimestampTz first_leader; /* its first finite value */
	TimestampTz now;		  /* the latest arrival time */
	TimestampTz epoch;
	int64 uptime; /* arrival time that passed while the server was up */
	int64 last_arrival;
	int64 commits; /* how many records have told it the time */
	int64 held;	   /* an open transaction is keeping the watermark back */
} ClockTimes;

typedef struct ClockState
{
	ClockTimes times;
	StreamClock streams[FLEXIBLE_ARRAY_MEMBER];
} ClockState;

typedef struct ClockStream
{
	const Stream *def; /* NULL until the log first mentions it */
	StreamClock *state;
	KeyType key;
	GroupLayout layout;
	GroupTable sources;
} ClockStream;

typedef struct Clock
{
	Arena *arena;
	ClockTimes *times;
	int nstreams;
	ClockStream *streams;
	bool timed; /* can the mere passing of time move the watermark? */
} Clock;

/* What max_future makes of the present. */
typedef struct FutureLimits
{
	TimestampTz cap;	 /* a later time counts as this */
	TimestampTz horizon; /* a later time does not count */
} FutureLimits;

/* clock.c */
extern Clock *clock_open(Arena *arena, Ref *state, int nstreams);
extern void clock_attach_stream(Clock *clock, int index, const Stream *def);
extern void clock_alter_stream(Clock *clock, int index, const Stream *def);
extern void clock_set_time(Clock *clock, TimestampTz now, TimestampTz epoch);
extern void clock_observe(Clock *clock, int index, const Vector *sources,
						  const Vector *times, MinMax bounds,
						  const Vector *marks, int n);
extern void clock_heartbeat(Clock *clock, int index, const char *source,
							TimestampTz watermark);
extern void clock_mark_idle(Clock *clock, int index, const char *source);
extern TimestampTz clock_hold_limit(const Clock *clock, const Note *notes,
									Size nnotes, TimestampTz oldest_accepted);
extern void clock_settle(Clock *clock, TimestampTz limit);
extern TimestampTz clock_when(const Clock *clock, int64 uptime);
extern TimestampTz clock_deadline(const Clock *clock, TimestampTz wanted);
extern void clock_save(const Clock *clock, BlobWriter *out);
extern void clock_load(Clock *clock, BlobReader *in);

/* disorder.c */
extern void disorder_observe(Clock *clock, int index, const Ref *sources,
							 const Vector *times, int n, FutureLimits future);
extern void disorder_observe_plain(Clock *clock, int index,
								   const TimestampTz *times, int n,
								   MinMax range);
extern Duration disorder_bound(const Clock *clock, int index);
extern void disorder_reset(Clock *clock, int index);

/* source.c */
extern Datum source_from_text(const StreamColumn *column, const char *text);
extern char *source_to_text(const StreamColumn *column, Datum value);
extern char *source_name(const Clock *clock, int stream, Ref source);
extern Ref source_named(Clock *clock, int stream, const char *name);
extern List *source_list(const Clock *clock, int stream);
extern Groups source_lookup(Clock *clock, int stream, const Vector *values,
							int n);
extern void source_set_state(Clock *clock, int stream, Ref ref,
							 SourceState state);
extern void source_arrived(Clock *clock, int stream, Ref ref,
						   TimestampTz watermark);

static inline Source *
source_at(const Clock *clock, Ref ref)
{
	return arena_at(clock->arena, ref);
}

#endif /* STREAMWIN_CLOCK_H */
