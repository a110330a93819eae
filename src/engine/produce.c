/*
 * produce.c
 *	  Running an engine into its tables, and noting how far it got.
 */
#include "postgres.h"

#include "engine/engine.h"

/* Changes the progress row, but does not store it. */
void
engine_produce(Engine *engine, CatalogRow *progress, Production *production)
{
	Cursor *cursor = &engine->state->cursor;
	int64 rows_before = cursor->rows;
	Sink *sink = sink_open(engine->windower, progress);

	sink->muted = production->muted;
	sink->max_rows = production->max_rows;
	engine_begin(engine, &sink->output);
	engine->tally = engine->repairable ? tally_create(engine->def) : NULL;

	production->caught_up =
		engine_consume(engine, production->through, production->deadline);
	production->consumed_at = GetCurrentTimestamp();
	engine_flush(engine);

	if (cursor->rows != rows_before)
		row_set(progress, "unwritten_end", TimestampTzGetDatum(DT_NOBEGIN));
	if (cursor->passed != row_int(progress, "watermark"))
	{
		engine->changed = true;
		row_set(progress, "watermark", TimestampTzGetDatum(cursor->passed));
		row_set(progress, "moved_at",
				TimestampTzGetDatum(production->consumed_at));
	}
	if (!production->muted &&
		early_output(engine, progress, production->caught_up,
					 production->consumed_at))
	{
		/* Keyed windows keep what they wrote, and replay would not repeat that. */
		engine->changed = true;
		production->must_checkpoint = window_is_keyed(engine->def);
	}

	if (engine->tally != NULL)
		engine->needs_repair |=
			tally_store(engine->tally,
						bucket_owner(engine->window_id, engine->part));
	engine->tally = NULL;
	sink_close(sink);
	engine_begin(engine, NULL);
}

void
engine_note_progress(const Engine *engine, CatalogRow *progress)
{
	const Cursor *cursor = &engine->state->cursor;

	progress_set_position(progress, engine_position(engine));
	row_set(progress, "rows_in", Int64GetDatum(cursor->rows));
	row_set(progress, "rows_of_commit", Int64GetDatum(cursor->rows_of_commit));
	row_set(progress, "state_bytes",
			UInt64GetDatum(engine->control->memory_bytes +
						   engine->groups->memory_bytes));
	row_set(progress, "spill_bytes",
			UInt64GetDatum(engine->control->disk_bytes +
						   engine->groups->disk_bytes));
	row_set_null(progress, "trouble");
	row_set_null(progress, "last_error");
}
