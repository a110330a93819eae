/*
 * table_scan.c
 *	  Turning a stream's stored rows back into segments.
 *
 * A range of event time becomes a condition on the bare time column, which an
 * index can serve and partitions can be pruned by.  It may let through a few
 * rows on either side, but never misses one.
 */
#include "postgres.h"

#include <math.h>

#include "access/relation.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "optimizer/plancat.h"
#include "utils/builtins.h"
#include "utils/datetime.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "accum/accum.h"
#include "engine/table_scan.h"
#include "sink/table_writer.h"

/* More than any zone's offset has changed by at once, or any day lasts. */
#define LOCAL_TIME_MARGIN (26 * USECS_PER_HOUR)
#define CLOCK_CHANGE_MARGIN (3 * USECS_PER_HOUR)

typedef struct Copier
{
	DestReceiver receiver;
	SegmentBuilder *builder;
	BlobWriter *out;
	SegmentCallback callback;
	void *arg;
	MemoryContext row_context;
	int64 nrows;
} Copier;

static void
flush(Copier *copier)
{
	int nrows = segment_flush(copier->builder, copier->out);

	copier->nrows += nrows;
	if (nrows > 0 && copier->callback != NULL)
		copier->callback(copier->out, copier->arg);
}

static bool
copy_row(TupleTableSlot *slot, DestReceiver *receiver)
{
	Copier *copier = (Copier *) receiver;
	MemoryContext previous = MemoryContextSwitchTo(copier->row_context);
	int natts = slot->tts_tupleDescriptor->natts;
	NullableDatum *row = palloc(natts * sizeof(NullableDatum));

	slot_getallattrs(slot);
	for (int i = 0; i < natts; i++)
		row[i] = (NullableDatum){slot->tts_values[i], slot->tts_isnull[i]};
	if (segment_add_row(copier->builder, row))
		flush(copier);
	MemoryContextSwitchTo(previous);
	MemoryContextReset(copier->row_context);
	return true;
}

static char *
time_literal(TimestampTz time)
{
	struct pg_tm tm;
	fsec_t fsec;
	char *text = palloc(MAXDATELEN + 1);

	timestamp2tm(time, NULL, &tm, &fsec, NULL, NULL);
	tm.tm_isdst = 0;
	EncodeDateTime(&tm, fsec, true, 0, NULL, USE_ISO_DATES, text);
	return psprintf("'%s'::pg_catalog.timestamptz", text);
}

/* A value of the time column that lies at or just beyond a time, or NULL. */
static char *
bound_literal(const Stream *stream, TimestampTz time, int direction)
{
	Oid type = getBaseType(stream->time_column->type);
	double count = ((double) time - UNIX_EPOCH) * 1000 /
				   (double) Max(stream->time_unit, 1);
	Duration margin = type == DATEOID ? LOCAL_TIME_MARGIN : CLOCK_CHANGE_MARGIN;

	if (type == TIMESTAMPOID || type == DATEOID)
		time =
			direction < 0 ? time_minus(time, margin) : time_plus(time, margin);
	if (TIMESTAMP_NOT_FINITE(time))
		return NULL;
	if (type == TIMESTAMPTZOID)
		return time_literal(time);
	if (stream->time_unit == 0)
		return psprintf("pg_catalog.timezone(%s, %s)",
						quote_literal_cstr(pg_get_timezone_name(stream->zone)),
						time_literal(time));
	return psprintf("%.0f", count + direction * (2 + fabs(count) * 1e-15));
}

static void
append_bound(StringInfo sql, const char *column, const char *operator,
			 const char * literal)
{
	if (literal != NULL)
		appendStringInfo(sql, " AND %s OPERATOR(pg_catalog.%s) (%s)",
						 quote_identifier(column), operator, literal);
}

/* A result table's index leads with window_start, and its rows go by window_end. */
static void
append_result_range(StringInfo sql, const Stream *stream, TimeRange range)
{
	int64 longest = 0;
	ListCell *cell;

	foreach(cell, catalog_rows(WINDOW_PROGRESS, GetActiveSnapshot(),
							   stream->upstream))
		longest = Max(longest, row_int(lfirst(cell), "longest_window"));
	append_bound(sql, "window_start", ">=",
				 bound_literal(stream, time_minus(range.from, longest), -1));
	append_bound(sql, "window_start", "<=", bound_literal(stream, range.to, 1));
	append_bound(sql, "window_end", ">", bound_literal(stream, range.from, -1));
	append_bound(sql, "window_end", "<=", bound_literal(stream, range.to, 1));
}

static void
append_source(StringInfo sql, const Stream *stream, const TimeRange *range)
{
	appendStringInfo(sql, " FROM %s WHERE %s", table_sql_name(stream->relid),
					 stream->upstream != 0 ? "is_closed" : "true");
	if (range != NULL && stream->upstream != 0)
		append_result_range(sql, stream, *range);
	else if (range != NULL)
	{
		append_bound(sql, stream->time_column->name,
					 ">=", bound_literal(stream, range->from, -1));
		append_bound(sql, stream->time_column->name, "<",
					 bound_literal(stream, range->to, 1));
	}
}

/*
 * Appends the stream's rows, or those in a range, to out, and returns their
 * number.  Table order is the nearest thing to arrival order that is left.
 */
int64
stream_scan(const Stream *stream, const TimeRange *range, BlobWriter *out,
			SegmentCallback callback, void *arg)
{
	Copier copier = {*None_Receiver, NULL, out, callback, arg};
	SPIExecuteOptions options = {.read_only = true, .dest = &copier.receiver};
	SegmentLayout layout;
	StringInfoData sql;
	ListCell *cell;
	int guc_level = NewGUCNestLevel();

	/* Bitmap scans return rows in table order, as sequential scans do. */
	set_config_option("enable_indexscan", "off", PGC_USERSET, PGC_S_SESSION,
					  GUC_ACTION_SAVE, true, 0, false);
	set_config_option("synchronize_seqscans", "off", PGC_USERSET, PGC_S_SESSION,
					  GUC_ACTION_SAVE, true, 0, false);
	set_config_option("max_parallel_workers_per_gather", "0", PGC_USERSET,
					  PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);

	SPI_connect();
	segment_layout_init(&layout, stream);
	copier.receiver.receiveSlot = copy_row;
	copier.builder = segment_builder_create(&layout, SEGMENT_ROWS);
	copier.row_context =
		AllocSetContextCreate(CurrentMemoryContext, "streamwin table scan",
							  BATCH_CONTEXT_SIZES);

	initStringInfo(&sql);
	appendStringInfoString(&sql, "SELECT");
	foreach(cell, stream->columns)
		appendStringInfo(&sql, "%s %s",
						 foreach_current_index(cell) > 0 ? "," : "",
						 quote_identifier(((StreamColumn *) lfirst(cell))->name));
	append_source(&sql, stream, range);
	SPI_execute_extended(sql.data, &options);
	flush(&copier);
	SPI_finish();
	AtEOXact_GUC(true, guc_level);
	return copier.nrows;
}

/* At least the number of rows in a range. */
int64
stream_count(const Stream *stream, TimeRange range)
{
	StringInfo sql = makeStringInfo();
	bool isnull;
	int64 count;

	appendStringInfoString(sql, "SELECT pg_catalog.count(*)");
	append_source(sql, stream, &range);
	SPI_connect();
	SPI_execute(sql->data, true, 0);
	count = DatumGetInt64(SPI_getbinval(SPI_tuptable->vals[0],
										SPI_tuptable->tupdesc, 1, &isnull));
	SPI_finish();
	return count;
}

/* Can a range be read without reading the whole table? */
bool
stream_has_time_index(const Stream *stream)
{
	Relation rel = relation_open(stream->relid, AccessShareLock);
	bool found = stream->upstream != 0;
	ListCell *cell;

	foreach(cell, RelationGetIndexList(rel))
	{
		HeapTuple tuple =
			SearchSysCache1(INDEXRELID, ObjectIdGetDatum(lfirst_oid(cell)));

		if (tuple == NULL)
			continue;
		found |= ((Form_pg_index) GETSTRUCT(tuple))->indkey.values[0] ==
				 stream->time_column->attnum;
		ReleaseSysCache(tuple);
	}
	relation_close(rel, NoLock);
	return found;
}

/* The planner's estimate, over all partitions. */
double
stream_size_in_rows(const Stream *stream)
{
	double total = 0;
	ListCell *cell;

	foreach(cell, find_all_inheritors(stream->relid, AccessShareLock, NULL))
	{
		Relation rel = relation_open(lfirst_oid(cell), NoLock);
		BlockNumber pages;
		double rows;
		double visible;

		estimate_rel_size(rel, NULL, &pages, &rows, &visible);
		total += Max(rows, 0);
		relation_close(rel, NoLock);
	}
	return total;
}
