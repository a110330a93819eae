/*
 * late.c
 *	  Writing the late table.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "funcapi.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"

#include "sink/sink.h"

enum
{
	LATE_STREAM,
	LATE_SOURCE,
	LATE_EVENT_TIME,
	LATE_WATERMARK,
	LATE_REASON,
	LATE_DETAIL,
	LATE_RECORDED_AT,
	LATE_REPAIRED_AT,
	LATE_DATA,
	LATE_COLUMNS
};

static const struct
{
	const char *name;
	Oid type;
} columns[LATE_COLUMNS] = {
	{"stream", TEXTOID},
	{"source", TEXTOID},
	{"event_time", TIMESTAMPTZOID},
	{"watermark", TIMESTAMPTZOID},
	{"reason", TEXTOID},
	{"detail", TEXTOID},
	{"recorded_at", TIMESTAMPTZOID},
	{"repaired_at", TIMESTAMPTZOID},
	{"data", JSONBOID},
};

static const char *const reasons[] = {
	[ROW_LATE] = "late",
	[ROW_PARTLY_LATE] = "partly_late",
	[ROW_NO_TIME] = "no_time",
	[ROW_ERROR] = "error",
};

TupleDesc
late_row_desc(void)
{
	TupleDesc desc = CreateTemplateTupleDesc(LATE_COLUMNS);

	for (int i = 0; i < LATE_COLUMNS; i++)
		TupleDescInitEntry(desc, (AttrNumber) (i + 1), columns[i].name,
						   columns[i].type, -1, 0);
	return desc;
}

static void
set_text(Datum *values, bool *nulls, int column, const char *text)
{
	nulls[column] = text == NULL;
	values[column] = text != NULL ? CStringGetTextDatum(text) : 0;
}

void
late_write(Output *output, const LateRow *row)
{
	Sink *sink = (Sink *) output;
	Datum values[LATE_COLUMNS] = {
		[LATE_EVENT_TIME] = row->time.value,
		[LATE_WATERMARK] = TimestampTzGetDatum(row->watermark),
		[LATE_RECORDED_AT] = TimestampTzGetDatum(GetCurrentTimestamp()),
		[LATE_DATA] = row->data,
	};
	bool nulls[LATE_COLUMNS] = {
		[LATE_EVENT_TIME] = row->time.isnull, [LATE_REPAIRED_AT] = true};

	if (sink->late == NULL)
	{
		MemoryContext previous = MemoryContextSwitchTo(sink->context);

		sink->late =
			table_writer_open(sink->windower->def->late, late_row_desc());
		MemoryContextSwitchTo(previous);
	}
	set_text(values, nulls, LATE_STREAM, row->stream);
	set_text(values, nulls, LATE_SOURCE, row->source);
	set_text(values, nulls, LATE_REASON, reasons[row->verdict]);
	set_text(values, nulls, LATE_DETAIL, row->detail);
	table_writer_add(sink->late, values, nulls);
	sink->rows_late++;
}

/* The command ends with a condition, to which the range is added. */
static void
change_range(const char *command, TimeRange range)
{
	Oid types[] = {TIMESTAMPTZOID, TIMESTAMPTZOID};
	Datum bounds[] = {TimestampTzGetDatum(range.from),
					  TimestampTzGetDatum(range.to)};

	SPI_connect();
	SPI_execute_with_args(psprintf("%s AND event_time OPERATOR(pg_catalog.>=) $1"
								   " AND event_time OPERATOR(pg_catalog.<) $2",
								   command),
						  lengthof(types), types, bounds, NULL, false, 0);
	SPI_finish();
}

void
late_mark_repaired(const Window *window, TimeRange range)
{
	change_range(
		psprintf("UPDATE %s SET repaired_at = pg_catalog.clock_timestamp()"
				 " WHERE repaired_at IS NULL"
				 " AND reason OPERATOR(pg_catalog.=) ANY ('{late,partly_late}')",
				 table_sql_name(window->late)),
		range);
}

void
late_forget_errors(const Window *window, TimeRange range)
{
	change_range(psprintf("DELETE FROM %s WHERE reason OPERATOR(pg_catalog.=) 'error'",
						  table_sql_name(window->late)),
				 range);
}

void
row_to_jsonb_init(RowToJson *json, TupleDesc desc)
{
	Const *row = makeNullConst(RECORDOID, -1, InvalidOid);
	FuncExpr *call = makeFuncExpr(F_TO_JSONB, JSONBOID, list_make1(row),
								  InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL);

	json->desc = BlessTupleDesc(desc);
	fmgr_info(F_TO_JSONB, &json->function);
	fmgr_info_set_expr((Node *) call, &json->function);
}

Datum
row_to_jsonb(RowToJson *json, Datum *values, bool *nulls)
{
	HeapTuple tuple = heap_form_tuple(json->desc, values, nulls);

	return FunctionCall1(&json->function, HeapTupleGetDatum(tuple));
}
