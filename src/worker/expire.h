/*
 * expire.h
 *	  Removing old rows from a table, a bounded step at a time.
 */
#ifndef STREAMWIN_EXPIRE_H
#define STREAMWIN_EXPIRE_H

#include "storage/block.h"

#include "catalog/stream.h"
#include "catalog/window.h"

/* Which rows are to go. */
typedef struct Expiry
{
	TimestampTz before;
	const Stream *stream;  /* if its time column decides; else NULL */
	const char *column;	   /* an index that starts with this finds them */
	const char *condition; /* in SQL, with before as $1 */
	const Window *window;  /* whose output the rows are, or NULL */
} Expiry;

/* The work on one table or partition. */
typedef struct Sweep
{
	Oid relid;
	BlockNumber next_block;

	/* What the last step found. */
	bool finished;
	bool postponed; /* a lock was in the way of some of the work */
	bool removed;
	List *partitions; /* to be swept in its place */
} Sweep;

extern Expiry expiry_of_stream(const Stream *stream, TimestampTz before);
extern void expire_step(const Expiry *expiry, Sweep *sweep);

#endif /* STREAMWIN_EXPIRE_H */
