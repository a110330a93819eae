/*
 * lateness.c
 *	  lateness(): how far out of order a stream's rows come.
 *
 * Every window's clock measures that as it goes, so we ask the oldest.  With no
 * window to ask, the table's rows are played through a private clock, a
 * transaction at a time, in the order of the transaction ids that wrote them.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "executor/spi.h"
#include "funcapi.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"
#include "utils/tuplestore.h"

#include "api/api.h"
#include "engine/engine.h"
#include "sink/table_writer.h"

typedef struct Report
{
	ReturnSetInfo *result;
	bool named; /* the names of sources are the stream's data */
} Report;

typedef struct Player
{
	DestReceiver receiver;
	Clock *clock;
	TimeReader reader;
	Datum transaction;
	MemoryContext row_context;
} Player;

SQL_FUNCTION(streamwin_lateness);

static Datum
duration_datum(Duration duration)
{
	Interval *interval = palloc0(sizeof(Interval));

	interval->time = duration;
	return IntervalPGetDatum(interval);
}

static void
report_tally(const Report *report, const Clock *clock, int input,
			 const Tally *tally, TallyScope scope, const char *name)
{
	bool empty = tally->rows == 0;
	Datum values[] = {
		CStringGetTextDatum(scope == TALLY_STREAM ? "stream" : "source"),
		name != NULL ? CStringGetTextDatum(name) : 0,
		Int64GetDatum(tally->rows),
		Int64GetDatum(tally->behind),
		duration_datum(tally_quantile(clock->arena, tally, scope, 0.5)),
		duration_datum(tally_quantile(clock->arena, tally, scope, 0.95)),
		duration_datum(tally_quantile(clock->arena, tally, scope, 0.99)),
		duration_datum(tally->worst),
		duration_datum(disorder_bound(clock, input))};
	bool nulls[lengthof(values)] = {
		false, name == NULL, false,
		false, empty,		 empty,
		empty, empty,		 clock->streams[input].def->watermark != NULL};

	tuplestore_putvalues(report->result->setResult, report->result->setDesc,
						 values, nulls);
}

static void
report_clock(const Report *report, const Clock *clock, int input)
{
	const StreamClock *state = clock->streams[input].state;
	ListCell *cell;

	report_tally(report, clock, input, &state->disorder.tally, TALLY_STREAM,
				 NULL);
	foreach(cell, source_list(clock, input))
	{
		Ref ref = lfirst_int(cell);

		if (ref != state->whole)
			report_tally(report, clock, input,
						 &source_at(clock, ref)->disorder.tally, TALLY_SOURCE,
						 report->named ? source_name(clock, input, ref) : NULL);
	}
}

/* Returns false if the window cannot say: it is stopped, or gone. */
static bool
report_window(const Report *report, int32 window_id, int32 stream_id)
{
	Window *window = window_load(window_id);
	CatalogRow *progress;
	Identity saved;
	Engine *engine;
	bool found = false;

	if (window == NULL || window->paused)
		return false;
	LockRelationOid(window->query, AccessShareLock);
	progress = catalog_row(WINDOW_PROGRESS, GetActiveSnapshot(), window_id, 0);
	if (window_load(window_id) == NULL || progress == NULL ||
		!row_isnull(progress, "trouble"))
		return false;

	identity_assume(window, &saved);
	engine = engine_snapshot(progress, false);
	for (int i = 0; i < engine->clock->nstreams && !found; i++)
	{
		const Stream *stream = engine->clock->streams[i].def;

		found = stream != NULL && stream->id == stream_id;
		if (found)
			report_clock(report, engine->clock, i);
	}
	MemoryContextDelete(engine->context);
	identity_restore(&saved);
	return found;
}

/* The slot has a transaction's age, a time and perhaps a source. */
static bool
play_row(TupleTableSlot *slot, DestReceiver *receiver)
{
	Player *player = (Player *) receiver;
	MemoryContext previous = MemoryContextSwitchTo(player->row_context);
	Clock *clock = player->clock;
	MinMax bounds;
	Vector time;
	Vector source = {NULL};
	Datum value;

	slot_getallattrs(slot);
	if (clock->times->commits == 0 || slot->tts_values[0] != player->transaction)
	{
		clock_settle(clock, DT_NOEND);
		clock_set_time(clock, GetCurrentStatementStartTimestamp(), 0);
		player->transaction = slot->tts_values[0];
	}
	time =
		time_read_vector(&player->reader,
						 &(Vector){&slot->tts_values[1], &slot->tts_isnull[1]},
						 1, &bounds);
	if (clock->streams[0].def->source_column != NULL)
	{
		value = slot->tts_values[2];
		if (!slot->tts_isnull[2] &&
			TupleDescAttr(slot->tts_tupleDescriptor, 2)->attlen == -1)
			value = PointerGetDatum(PG_DETOAST_DATUM(value));
		source = (Vector){&value, &slot->tts_isnull[2]};
	}
	clock_observe(clock, 0, source.values != NULL ? &source : NULL, &time,
				  bounds, NULL, 1);
	MemoryContextSwitchTo(previous);
	MemoryContextReset(player->row_context);
	return true;
}

/* Reads the table with the caller's rights. */
static void
report_table(const Report *report, const Stream *stream)
{
	Player player = {*None_Receiver};
	SPIExecuteOptions options = {.read_only = true, .dest = &player.receiver};
	StreamColumn *source = stream->source_column;
	Ref state = 0;

	SPI_connect();
	player.receiver.receiveSlot = play_row;
	player.clock = clock_open(arena_create(NULL), &state, 1);
	player.row_context =
		AllocSetContextCreate(CurrentMemoryContext, "streamwin lateness",
							  ALLOCSET_DEFAULT_SIZES);
	clock_alter_stream(player.clock, 0, stream);
	time_reader_init(&player.reader, stream);

	if (get_rel_relkind(stream->relid) != RELKIND_FOREIGN_TABLE)
		SPI_execute_extended(
			psprintf("SELECT pg_catalog.age(xmin), %s, %s FROM %s ORDER BY 1 DESC",
					 quote_identifier(stream->time_column->name),
					 source != NULL ? quote_identifier(source->name) : "NULL",
					 table_sql_name(stream->relid)),
			&options);
	report_clock(report, player.clock, 0);
	SPI_finish();
}

static Stream *
stream_to_measure(Oid relid)
{
	Stream *stream;

	LockRelationOid(relid, AccessShareLock);
	api_find_stream(relid);
	stream = stream_find(relid);
	api_require_event_time(stream);
	return stream;
}

Datum
streamwin_lateness(PG_FUNCTION_ARGS)
{
	Oid relid = PG_GETARG_OID(0);
	bool readable =
		pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) == ACLCHECK_OK;
	Report report = {(ReturnSetInfo *) fcinfo->resultinfo,
					 readable && check_enable_rls(relid, InvalidOid, true) !=
									 RLS_ENABLED};
	Stream *stream;
	ListCell *cell;

	registry_require();
	if (!readable && !has_privs_of_role(GetUserId(), ROLE_PG_MONITOR))
		aclcheck_error(ACLCHECK_NO_PRIV,
					   get_relkind_objtype(get_rel_relkind(relid)),
					   get_rel_name(relid));
	stream = stream_to_measure(relid);

	InitMaterializedSRF(fcinfo, 0);
	foreach(cell, windows_reading(stream->id))
	{
		if (report_window(&report, (int32) row_int(lfirst(cell), "window_id"),
						  stream->id))
			return 0;
	}
	report.named = true;
	if (readable)
		report_table(&report, stream);
	return 0;
}
