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

/* The result rows whose bounds lie within these limits, inclusive. */
typedef struct WindowSet
{
	TimestampTz least_start;
	TimestampTz greatest_start;
	TimestampTz least_end;
	TimestampTz greatest_end;
} WindowSet;

/* Lives within one transaction, and opens the tables only if it has to. */
typedef struct Sink
{
	Output output;
	MemoryContext context;
	Windower *windower;
	CatalogRow *progress; /* brought up to date on closing */
	uint32 part;
	bool muted;		/* result rows are thrown away */
	int64 max_rows; /* it is full after this many, if not 0 */

	TupleDesc desc; /* of a result row */
	TableWriter *result;
	TableWriter *late;
	Delta *delta;
	bool replacing; /* the current window may already have rows */

	CapturedStream *downstream; /* the result table, if other windows read it */
	AttrNumber *attnums;
	TimestampTz passed; /* the watermark that they have been given */
	Oid export;			/* the watermark table, if other servers read it */
	bool correcting;	/* as that table has it */

	TimestampTz written_through; /* no stored row ends later than this */
	Duration longest;			 /* nor is any longer than this */
	TimeRange changed;
	int64 rows_out;
	int64 rows_late;
} Sink;

typedef void (*DifferenceCallback)(void *arg, Datum *values, bool *nulls,
								   bool stored);

typedef struct RowToJson
{
	TupleDesc desc;
	FmgrInfo function;
} RowToJson;

/* sink.c */
extern TupleDesc result_row_desc(TupleDesc query_output);
extern Sink *sink_open(Windower *windower, CatalogRow *progress);
extern Delta *sink_delta(Sink *sink);
extern void sink_insert(Sink *sink, Datum *values, bool *nulls);
extern void sink_note_deletion(Sink *sink, Datum *values, bool *nulls);
extern void sink_close(Sink *sink);

/* delta.c */
extern Delta *delta_create(Sink *sink);
extern void delta_add(Delta *delta, Datum *values, bool *nulls, int change);
extern void delta_replace(Delta *delta, WindowSet windows);
extern void delta_only_compare(Delta *delta, DifferenceCallback callback,
							   void *arg);
extern bool delta_is_empty(const Delta *delta);
extern bool delta_is_large(const Delta *delta);
extern void delta_apply(Delta *delta);

/* export.c */
extern Oid export_find(const Window *window);
extern void export_update(Oid relid, TimestampTz watermark, bool correcting);

/* late.c */
extern TupleDesc late_row_desc(void);
extern void late_write(Output *output, const LateRow *row);
extern void late_mark_repaired(const Window *window, TimeRange range);
extern void late_forget_errors(const Window *window, TimeRange range);
extern void row_to_jsonb_init(RowToJson *json, TupleDesc desc);
extern Datum row_to_jsonb(RowToJson *json, Datum *values, bool *nulls);

#endif /* STREAMWIN_SINK_H */
