/*
 * source.c
 *	  Finding a stream's sources, and moving them between states.
 */
#include "postgres.h"

#include "utils/lsyscache.h"

#include "clock/clock.h"

/* Reads a source's name as a value of its column, so that '07' is 7. */
Datum
source_from_text(const StreamColumn *column, const char *text)
{
	Oid function;
	Oid ioparam;

	getTypeInputInfo(getBaseType(column->type), &function, &ioparam);
	return OidInputFunctionCall(function, unconstify(char *, text), ioparam, -1);
}

char *
source_to_text(const StreamColumn *column, Datum value)
{
	Oid function;
	bool varlena;

	getTypeOutputInfo(column->type, &function, &varlena);
	return OidOutputFunctionCall(function, value);
}

/* NULL for the NULL source and for the stream as a whole. */
char *
source_name(const Clock *clock, int stream, Ref source)
{
	const ClockStream *owner = &clock->streams[stream];
	bool isnull;
	Datum value;

	if (source == owner->state->whole)
		return NULL;
	value = group_key(clock->arena, owner->layout.keys,
					  arena_at(clock->arena, source), &isnull);
	return isnull ? NULL : source_to_text(owner->def->source_column, value);
}

Groups
source_lookup(Clock *clock, int stream, const Vector *values, int n)
{
	ClockStream *owner = &clock->streams[stream];
	Groups found =
		group_lookup(&owner->sources,
					 group_stored_keys(&owner->layout, values, n), n);

	for (int i = 0; i < found.ncreated; i++)
		source_at(clock, found.created[i])->watermark = DT_NOBEGIN;
	return found;
}

Ref
source_named(Clock *clock, int stream, const char *name)
{
	bool isnull = name == NULL;
	Datum value =
		isnull ?
			0 :
			source_from_text(clock->streams[stream].def->source_column, name);

	return source_lookup(clock, stream, &(Vector){&value, &isnull}, 1).refs[0];
}

/* The Refs of the sources that count, as a list of integers. */
List *
source_list(const Clock *clock, int stream)
{
	const ClockStream *owner = &clock->streams[stream];
	List *sources = NIL;
	GroupScan scan = {0};

	for (Ref ref = owner->state->whole; ref != 0;
		 ref = group_next(&owner->sources, &scan))
	{
		if (source_at(clock, ref)->state != SOURCE_UNSEEN)
			sources = lappend_int(sources, (int) ref);
	}
	return sources;
}

static void
update_membership(Arena *arena, Queue *queue, Ref source, QueuePlace *place,
				  int64 key, bool was_in, bool is_in)
{
	if (was_in && !is_in)
		queue_delete(arena, queue, *place);
	else if (is_in && !was_in)
		queue_insert(arena, queue, source, place, key);
}

static bool
can_fall_idle(SourceState state)
{
	return state == SOURCE_ACTIVE || state == SOURCE_LAGGING;
}

void
source_set_state(Clock *clock, int stream, Ref ref, SourceState state)
{
	StreamClock *owner = clock->streams[stream].state;
	Source *source = source_at(clock, ref);

	if (source->state == SOURCE_UNSEEN && ref != owner->whole)
	{
		source->watermark =
			Max(source->watermark, source_at(clock, owner->whole)->watermark);
		source_set_state(clock, stream, owner->whole, SOURCE_UNSEEN);
	}

	update_membership(clock->arena, &owner->by_watermark, ref,
					  &source->by_watermark, source->watermark,
					  source->state == SOURCE_ACTIVE, state == SOURCE_ACTIVE);
	update_membership(clock->arena, &owner->by_arrival, ref,
					  &source->by_arrival, source->last_arrival,
					  can_fall_idle(source->state), can_fall_idle(state));
	source->state = state;
}

/* A row or heartbeat has come, which vouches for this watermark. */
void
source_arrived(Clock *clock, int stream, Ref ref, TimestampTz watermark)
{
	Source *source = source_at(clock, ref);
	ClockTimes *times = clock->times;

	source->watermark = Max(source->watermark, watermark);
	source->last_arrival = times->last_arrival = times->uptime;
	times->leader = Max(times->leader, watermark);
	if (unlikely(source->state != SOURCE_ACTIVE))
		source_set_state(clock, stream, ref, SOURCE_ACTIVE);
}
