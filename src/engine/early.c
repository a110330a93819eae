/*
 * early.c
 *	  Writing windows before they close: emit_every and emit_when_stalled.
 *
 * These go by the worker's own clock, not the log's: early rows are always
 * replaced later, so nothing depends on when they were written.
 *
 * The progress row's unwritten_end is a lower bound on the ends of the open
 * windows that have rows not yet reflected in the result table.
 */
#include "postgres.h"

#include "engine/engine.h"

static TimestampTz
periodic_due(const Engine *engine, const CatalogRow *progress)
{
	if (row_int(progress, "unwritten_end") == DT_NOEND)
		return DT_NOEND;
	return time_plus(row_int(progress, "emitted_at"), engine->def->emit_every);
}

static TimestampTz
stalled_due(const Engine *engine, const CatalogRow *progress)
{
	TimestampTz quiet_since =
		Max(row_int(progress, "moved_at"), row_int(progress, "emitted_at"));

	if (window_is_counted(engine->def))
		return DT_NOEND;
	return Max(time_plus(quiet_since, engine->def->emit_when_stalled),
			   row_int(progress, "unwritten_end"));
}

TimestampTz
early_output_due(const Engine *engine, const CatalogRow *progress)
{
	return Min(periodic_due(engine, progress), stalled_due(engine, progress));
}

/* Writes open windows if that is due, and returns whether it was. */
bool
early_output(Engine *engine, CatalogRow *progress, bool caught_up,
			 TimestampTz now)
{
	Windower *windower = engine->windower;
	Cursor *cursor = &engine->state->cursor;
	TimestampTz until;

	if (cursor->offset != NOT_BEGUN || cursor->firing)
		return false;
	if (periodic_due(engine, progress) <= now)
		until = DT_NOEND;
	else if (caught_up && stalled_due(engine, progress) <= now)
		until = now;
	else
		return false;

	row_set(progress, "unwritten_end",
			TimestampTzGetDatum(windower->methods->emit_open(windower, until)));
	row_set(progress, "emitted_at", TimestampTzGetDatum(now));
	return true;
}
