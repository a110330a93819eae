/*
 * writers.h
 *	  What open transactions tell other processes about themselves.
 */
#ifndef STREAMWIN_WRITERS_H
#define STREAMWIN_WRITERS_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

/* A hold on this stream applies to all of them. */
#define EVERY_STREAM 0

/* The span of event times that open transactions have put in a stream. */
typedef struct Hold
{
	int32 stream;
	TimestampTz least;
	TimestampTz greatest;
} Hold;

/* One transaction's hold. */
typedef struct Holder
{
	Hold hold;
	TimestampTz until;
	pid_t pid; /* 0 once it is prepared */
	TransactionId prepared;
} Holder;

typedef struct SharedHold SharedHold;

extern void writers_request(void);
extern void writers_startup(void);

extern SharedHold *writers_hold(int32 stream, TimestampTz until);
extern void writers_widen(SharedHold *hold, TimestampTz time);
extern List *writers_holds(TimestampTz now);
extern List *writers_holders(TimestampTz now);

extern void writers_prepare(int64 prepared_as);
extern void writers_end_prepared(int64 prepared_as);

extern void writers_begin_numbering(void);
extern void writers_numbered(int64 number);
extern int64 writers_settled(int64 last_drawn);
extern void writers_release(void);

extern TimestampTz writers_epoch(TimestampTz now);

#endif /* STREAMWIN_WRITERS_H */
