/*
 * keyed.c
 *	  Timers and result rows for the kinds of window that belong to a key.
 *
 * Windows of different keys can have the same bounds, and the key need not be
 * among the result's columns.  So a window that may have to be rewritten keeps
 * the rows that it wrote, and takes exactly those back.
 */
#include "postgres.h"

#include "window/windower.h"

static void
retract(Windower *windower, const Bytes *written)
{
	RowType *type = &windower->result_type;
	Datum *values = palloc(type->n * sizeof(Datum));
	bool *nulls = palloc(type->n);
	const char *start = bytes_data(windower->arena, written);

	for (const char *next = start; next < start + written->length;)
	{
		next = row_read(next, type, values, nulls);
		windower->output->retract(windower->output, values, nulls);
	}
	pfree(values);
	pfree(nulls);
}

/* Replaces the rows in *written by the window's, and keeps those if asked. */
void
keyed_emit(Windower *windower, const KeyedWindow *window, Bytes *written,
		   bool remember)
{
	Firing *firing;

	if (written->length > 0 && windower->output != NULL &&
		windower->output->retract != NULL)
		retract(windower, written);
	bytes_resize(windower->arena, written, 0);
	if (windower->output == NULL && !remember)
		return;

	firing = windower_firing(windower);
	windower->remember = remember ? written : NULL;
	firing_begin(firing, window->start, window->end, window->closed);
	firing_set_key(firing, windower->arena, window->key);
	firing_add(firing, window->arena, &window->record, 1);
	firing_end(firing);
	windower->remember = NULL;
}

/* Runs the timers up to fired_to.  The callback must move or delete each. */
void
keyed_run_timers(Windower *windower, TimerCallback callback)
{
	WindowerState *state = windower->state;

	while (state->by_time.count > 0 &&
		   keyed_next_due(windower) <= state->fired_to)
	{
		CHECK_FOR_INTERRUPTS();
		callback(windower, queue_first(windower->arena, &state->by_time));
	}
}

/* A unit is all timers of one instant, since their order is arbitrary. */
bool
keyed_fire_next(Windower *windower, int64 limit, TimerCallback callback)
{
	WindowerState *state = windower->state;
	TimestampTz due = Min(state->watermark, limit);
	TimestampTz next = keyed_next_due(windower);

	state->fired_to = Max(state->fired_to, Min(next, due));
	if (state->by_time.count == 0 || next > due)
		return false;
	keyed_run_timers(windower, callback);
	return true;
}

TimestampTz
keyed_next_due(Windower *windower)
{
	return queue_first_key(windower->arena, &windower->state->by_time);
}
