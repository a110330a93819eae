/*
 * sink.h
 *	  The Output that writes a window's result and late tables.
 */
#ifndef STREAMWIN_SINK_H
#define STREAMWIN_SINK_H

#include "capture/capture.h"
#include "sink/table_writer.h"
#include "window/windower.h"

/* Changes to the result table that have yet to be compared with it. */
typedef struct Delta Delta;

/* Lives for one transaction, and opens the tables only if it has to. */
typedef struct Sink
{
	Output output;
	MemoryContext context;
	Windower *windower;
	uint32 part;

	TupleDesc desc; /* of a result row */
	TableWriter *result;
	TableWriter *late;
	Delta *delta;
	bool replacing; /* the current window may already have rows */

	CapturedStream *downstream; /* the result table, if other windows read it */
	AttrNumber *attnums;

	TimestampTz written_through; /* no stored row ends later than this */
	int64 rows_out;
	int64 rows_late;
	bool changed;
} Sink;

/* sink.c */
extern TupleDesc result_row_desc(TupleDesc query_output);
extern Sink *sink_open(Windower *windower, uint32 part,
					   TimestampTz written_through);
extern void sink_insert(Sink *sink, Datum *values, bool *nulls);
extern void sink_pass_watermark(Sink *sink, TimestampTz watermark);
extern void sink_close(Sink *sink);

/* delta.c */
extern Delta *delta_create(Sink *sink);
extern void delta_add(Delta *delta, Datum *values, bool *nulls, int change);
extern void delta_replace_window(Delta *delta, TimestampTz start,
								 TimestampTz end);
extern bool delta_is_empty(const Delta *delta);
extern bool delta_is_large(const Delta *delta);
extern void delta_apply(Delta *delta);

/* late.c */
extern TupleDesc late_row_desc(void);
extern void late_write(Output *output, const LateRow *row);

#endif /* STREAMWIN_SINK_H */
