/*
 * windower.h
 *	  The interface that every kind of window implements.
 *
 * A windower assigns rows to records, fires windows as the watermark passes
 * them, and frees them when they are final.  Rows are added only when nothing
 * is due.  Firing goes in small units, and state->fired_to says exactly how far
 * it has come, so a transaction can end, and replay can stop, between any two.
 */
#ifndef STREAMWIN_WINDOWER_H
#define STREAMWIN_WINDOWER_H

#include "plan/firing.h"
#include "plan/key_filter.h"
#include "state/queue.h"
#include "state/tree.h"
#include "window/extent.h"

/* Why a row is in the late table. */
typedef enum Verdict
{
	ROW_ACCEPTED,
	ROW_LATE,
	ROW_PARTLY_LATE,
	ROW_NO_TIME,
	ROW_ERROR
} Verdict;

typedef struct LateRow
{
	const char *stream;
	const char *source;
	NullableDatum time;
	TimestampTz watermark;
	Verdict verdict;
	const char *detail;
	Datum data;
} LateRow;

/* Where rows go.  Only add is required. */
typedef struct Output
{
	RowCallback add;

	/* The rows added between these two are all that the window has. */
	void (*begin_window)(struct Output *output, TimestampTz start,
						 TimestampTz end);
	void (*end_window)(struct Output *output);

	/* Takes back a row that was added earlier. */
	RowCallback retract;

	void (*late)(struct Output *output, const LateRow *row);

	bool full; /* asks for a pause after the current window */
} Output;

/* At the root of the arena. */
typedef struct WindowerState
{
	TimestampTz watermark;
	int64 fired_to;
	Ref slices; /* a tree */

	/* Only in keyed windows. */
	GroupIndex index;
	Queue by_time;	  /* timers in event time */
	Queue by_arrival; /* timers in uptime */
} WindowerState;

typedef struct Windower Windower;

typedef struct WindowerMethods
{
	Size size; /* of the struct that starts with a Windower */
	void (*open)(Windower *windower);

	/* Returns NULL, or a Verdict for each row that the batch had. */
	uint8 *(*add)(Windower *windower, int input, Batch *batch);

	/* Called before state->watermark is set to this, if not NULL. */
	void (*advance)(Windower *windower, TimestampTz watermark);

	/* Fires one unit, not beyond limit; returns false if none was due. */
	bool (*fire_next)(Windower *windower, int64 limit);

	/* Rewrites fired windows that have had more rows, if not NULL. */
	void (*flush)(Windower *windower);

	/* Writes the open windows that end by until; returns the next one's end. */
	TimestampTz (*emit_open)(Windower *windower, TimestampTz until);

	/* The least watermark at which there is something to do. */
	TimestampTz (*next_due)(Windower *windower);

	/* The least event time that is not yet late. */
	TimestampTz (*oldest_accepted)(Windower *windower);

	/* Of a keyed window: the least time in any that is not final.  Reads all
	 * keys. */
	TimestampTz (*oldest_held)(Windower *windower);

	void (*save)(Windower *windower, BlobWriter *out);
	void (*load)(Windower *windower, BlobReader *in);

	/* Takes from other state what emit_open needs for some keys; may be NULL. */
	void (*copy_keys)(Windower *windower, Arena *from, KeyFilter *filter);
} WindowerMethods;

struct Windower
{
	const WindowerMethods *methods;
	const Window *def;
	QueryPlan *plan;
	Arena *arena;
	WindowerState *state;
	int64 uptime; /* the clock's, kept current by the caller */

	GroupLayout layout; /* of the keys, or of the groups in slices */
	GroupTable table;	/* of the keys */
	Arena *scratch;		/* for merged records while a window fires */
	RowType result_type;

	/* For the current transaction. */
	Output *output; /* NULL during replay */
	Firing *firing;
	Bytes *remember;
};

/* windower.c */
extern Windower *windower_open(QueryPlan *plan, Arena *arena);
extern void windower_begin(Windower *windower, Output *output);
extern void windower_advance(Windower *windower, TimestampTz watermark);
extern Firing *windower_firing(Windower *windower);
extern int windower_rows_at_once(const Windower *windower, int input,
								 const Batch *batch);
extern Vector *windower_keys(Windower *windower, int input, const Batch *batch);
extern bool *windower_flag_partition(Windower *windower, const Vector *keys,
									 int n, uint32 part);
extern uint8 *windower_reject(uint8 *verdicts, int n, int row, Verdict verdict);
extern void windower_save(Windower *windower, BlobWriter *out);
extern void windower_load(Windower *windower, BlobReader *in);
extern void windower_copy_keys(Windower *windower, Arena *from,
							   KeyFilter *filter);

/* keyed.c */
typedef struct KeyedWindow
{
	const char *key;
	const Arena *arena;
	char *record;
	TimestampTz start;
	TimestampTz end;
	bool closed;
} KeyedWindow;

typedef void (*TimerCallback)(Windower *windower, Ref record);

extern void keyed_emit(Windower *windower, const KeyedWindow *window,
					   Bytes *written, bool remember);
extern void keyed_run_timers(Windower *windower, TimerCallback callback);
extern bool keyed_fire_next(Windower *windower, int64 limit,
							TimerCallback callback);
extern TimestampTz keyed_next_due(Windower *windower);

/* sliced.c, session.c, counted.c */
extern const WindowerMethods sliced_windows;
extern const WindowerMethods session_windows;
extern const WindowerMethods counted_windows;

extern TimeRange sessions_overlapping(Windower *windower, TimeRange range);
extern void counted_fire_all(Windower *windower);
extern int64 counted_next_expiry(Windower *windower);

#endif /* STREAMWIN_WINDOWER_H */
