/*
 * checkpoint.c
 *	  A partition's durable progress, and recovery from it.
 *
 * Every transaction that writes output stores its position with it.  State is
 * stored less often.  Recovery loads that state and replays the log up to the
 * position with no output, so each result is written exactly once.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "engine/engine.h"

#define CHECKPOINT_FORMAT_VERSION 2

void
progress_set_position(CatalogRow *progress, Position position)
{
	row_set(progress, "commit_number", Int64GetDatum(position.commit));
	row_set(progress, "commit_offset", Int64GetDatum(position.offset));
	row_set(progress, "fired_to", Int64GetDatum(position.fired_to));
}

/* Counters start as NULL, which reads as zero. */
void
progress_create(const Window *window)
{
	Datum now = TimestampTzGetDatum(GetCurrentTimestamp());

	for (int part = 0; part < window->parallelism; part++)
	{
		CatalogRow *progress = catalog_new_row(WINDOW_PROGRESS);

		row_set(progress, "window_id", Int64GetDatum(window->id));
		row_set(progress, "part", Int64GetDatum(part));
		progress_set_position(progress, (Position){window->first_commit,
												   NOT_BEGUN, PG_INT64_MIN});
		row_set(progress, "checkpoint_commit",
				Int64GetDatum(window->first_commit));
		row_set(progress, "watermark", TimestampTzGetDatum(DT_NOBEGIN));
		row_set(progress, "written_through", TimestampTzGetDatum(DT_NOBEGIN));
		row_set(progress, "unwritten_end", TimestampTzGetDatum(DT_NOEND));
		row_set(progress, "moved_at", now);
		row_set(progress, "emitted_at", now);
		catalog_store(progress);
	}
}

void
progress_delete_part(CatalogRow *progress)
{
	int64 owner = bucket_owner((int32) row_int(progress, "window_id"),
							   (uint32) row_int(progress, "part"));

	blob_delete(row_int(progress, "checkpoint"), PG_INT64_MAX);
	buckets_delete(WINDOW_TALLY, owner, ALL_TIME);
	buckets_delete(WINDOW_REPAIR, owner, ALL_TIME);
	catalog_delete(progress);
}

void
progress_delete(int32 window_id)
{
	ListCell *cell;

	foreach(cell, catalog_rows(WINDOW_PROGRESS, NULL, window_id))
		progress_delete_part(lfirst(cell));
}

/* Tells DDL which of the streams' earlier options are still needed. */
static void
note_versions(const Engine *engine, CatalogRow *progress)
{
	int n = engine->plan->ninputs;
	Datum *versions = palloc(n * sizeof(Datum));
	MemoryContext previous;

	for (int i = 0; i < n; i++)
		versions[i] = Int32GetDatum(engine->state->versions[i]);

	/* The row can outlive the caller's context. */
	previous = MemoryContextSwitchTo(GetMemoryChunkContext(progress));
	row_set_array(progress, "checkpoint_versions", versions, NULL, n);
	MemoryContextSwitchTo(previous);
}

/*
 * For keep_rows.  With keyed windows the watermark does not tell which rows are
 * in final ones; that takes a pass over the state, as a checkpoint does.
 */
static void
note_final_rows(Engine *engine, CatalogRow *progress)
{
	Windower *windower = engine->windower;
	bool wanted = false;
	TimestampTz held;
	TimestampTz final;

	for (int i = 0; i < engine->plan->ninputs; i++)
		wanted |= engine->feeds[i].stream != NULL &&
				  engine->feeds[i].stream->keep_rows != FOREVER;
	row_set_null(progress, "final_before");
	if (!wanted || !window_is_keyed(engine->def))
		return;
	held = windower->methods->oldest_held(windower);
	final = window_final_through(engine->def, engine->state->cursor.passed);
	row_set(progress, "final_before", TimestampTzGetDatum(Min(held, final)));
}

/* Replaces the checkpoint in a progress row. */
void
checkpoint_write(Engine *engine, CatalogRow *progress)
{
	uint32 format = CHECKPOINT_FORMAT_VERSION;
	uint32 length = strlen(engine->signature) + 1;
	BlobWriter out;

	blob_writer_init(&out, true);
	blob_put(&out, format);
	blob_put(&out, length);
	blob_write(&out, engine->signature, length);
	blob_put(&out, engine->state->cursor);
	blob_write(&out, engine->state->versions,
			   engine->plan->ninputs * sizeof(int32));
	clock_save(engine->clock, &out);
	windower_save(engine->windower, &out);
	blob_finish(&out);
	note_final_rows(engine, progress);

	blob_delete(row_int(progress, "checkpoint"), PG_INT64_MAX);
	row_set(progress, "checkpoint", Int64GetDatum(out.id));
	note_versions(engine, progress);
	row_set(progress, "checkpoint_commit",
			Int64GetDatum(engine->state->cursor.commit));
}

static void
checkpoint_load(Engine *engine, int64 blob, bool with_windows)
{
	BlobReader in;
	uint32 format;
	uint32 length;
	char *signature;

	blob_open(&in, GetActiveSnapshot(), blob, 0);
	in.window = engine->def->name;
	blob_get(&in, format);
	if (format != CHECKPOINT_FORMAT_VERSION)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("checkpoint of window \"%s\" has unknown format %u",
					   engine->def->name, format),
				errhint("It was written by a newer version, or with another byte order."));
	blob_get(&in, length);
	signature = palloc0((Size) length + 1);
	blob_read(&in, signature, length);
	if (with_windows)
		engine_check_signature(engine, signature);

	blob_get(&in, engine->state->cursor);
	blob_read(&in, engine->state->versions,
			  engine->plan->ninputs * sizeof(int32));
	engine_attach_streams(engine);
	clock_load(engine->clock, &in);
	if (with_windows)
		windower_load(engine->windower, &in);
	else
		windower_advance(engine->windower, engine->clock->times->watermark);
	blob_close(&in);
}

static void
recover(Engine *engine, const CatalogRow *progress, bool with_windows)
{
	Cursor *cursor;

	engine_prepare(engine);
	engine->generation = row_int(progress, "generation");
	cursor = &engine->state->cursor;
	if (!row_isnull(progress, "checkpoint"))
		checkpoint_load(engine, row_int(progress, "checkpoint"), with_windows);

	/* A checkpoint stays good through records that do not concern the window. */
	if (cursor->commit < row_int(progress, "checkpoint_commit"))
	{
		cursor->commit = row_int(progress, "checkpoint_commit");
		cursor->offset = NOT_BEGUN;
		cursor->rows_of_commit = 0;
	}
	engine_replay(engine, (Position){row_int(progress, "commit_number"),
									 row_int(progress, "commit_offset"),
									 row_int(progress, "fired_to")});
}

/*
 * Prepares a new engine, and brings it to the position in a progress row that
 * was read with the active snapshot.
 */
void
engine_recover(Engine *engine, const CatalogRow *progress)
{
	recover(engine, progress, true);
}

/* For a new query: its windows lack all rows from before the checkpoint. */
void
engine_recover_clock(Engine *engine, const CatalogRow *progress)
{
	recover(engine, progress, false);
}
