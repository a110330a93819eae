/*
 * capture.h
 *	  Getting rows and control calls into the log, in the caller's transaction.
 */
#ifndef STREAMWIN_CAPTURE_H
#define STREAMWIN_CAPTURE_H

#include "log/event_time.h"
#include "log/segment.h"

/* What a backend needs in order to capture a stream's rows. */
typedef struct CapturedStream
{
	MemoryContext context;
	Stream *def;
	bool attached;
	SegmentLayout layout;
	TimeReader time;
	int time_position; /* among the captured columns; -1 for no holds */
	List *readers;	   /* its window_input rows */
	Oid trigger;	   /* its INSERT trigger, once that has been seen */
	List *condition;   /* that trigger's, planned */
} CapturedStream;

/* cache.c */
extern CapturedStream *captured_stream(Oid relid);
extern CapturedStream *captured_stream_if_cached(Oid relid);

/* condition.c */
extern void capture_condition_init(void);

/* transaction.c */
extern void capture_init(void);
extern void capture_row(CapturedStream *stream, const NullableDatum *row);
extern void capture_change(CapturedStream *stream, SegmentKind kind,
						   uint64 columns, const NullableDatum *row);
extern bool capture_has_written(int32 stream, SegmentKind kind);
extern void capture_control(SegmentKind kind, int32 target, int32 version,
							TimestampTz time, const char *source);
extern void capture_window_created(int32 window);
extern void capture_tick(void);

/* trigger.c */
extern CapturedStream *capture_trigger_stream(FunctionCallInfo fcinfo,
											  Oid stream_relid);
extern Oid capture_argument_relid(FunctionCallInfo fcinfo, int argument);
extern NullableDatum *capture_deform(CapturedStream *stream, NullableDatum row);

/* foreign.c */
extern bool is_rowless_table(Oid relid);

/* update.c */

/*
 * Raises an error if a window cannot be repaired around this time.  *state
 * starts as NULL, and lasts for the statement, as does the memory context.
 */
typedef void (*UpdateCheck)(void **state, int32 window_id, const Stream *stream,
							TimestampTz time);

extern UpdateCheck capture_update_hook;
extern bool capture_completes_move(FunctionCallInfo fcinfo,
								   CapturedStream *stream,
								   const NullableDatum *row);

#endif /* STREAMWIN_CAPTURE_H */
