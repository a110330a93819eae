/*
 * clock.c
 *	  The rules that move a window's watermark.
 */
#include "postgres.h"

#include "clock/clock.h"
#include "shmem/writers.h"

static Ref
create_state(Arena *arena, int nstreams)
{
	Ref ref = arena_alloc0(arena, offsetof(ClockState, streams) +
									  nstreams * sizeof(StreamClock));
	ClockState *state = arena_at(arena, ref);

	state->times.watermark = state->times.leader = state->times.first_leader =
		state->times.now = DT_NOBEGIN;
	for (int i = 0; i < nstreams; i++)
	{
		state->streams[i].whole = arena_alloc0(arena, sizeof(Source));
		((Source *) arena_at(arena, state->streams[i].whole))->watermark =
			DT_NOBEGIN;
	}
	return ref;
}

/* Opens the clock at *state, first creating it if that is 0. */
Clock *
clock_open(Arena *arena, Ref *state, int nstreams)
{
	Clock *clock = palloc0(sizeof(Clock));
	ClockState *stored;

	if (*state == 0)
		*state = create_state(arena, nstreams);
	stored = arena_at(arena, *state);

	clock->arena = arena;
	clock->times = &stored->times;
	clock->nstreams = nstreams;
	clock->streams = palloc0(nstreams * sizeof(ClockStream));
	for (int i = 0; i < nstreams; i++)
	{
		ClockStream *stream = &clock->streams[i];

		stream->state = &stored->streams[i];
		stream->sources =
			(GroupTable){arena, &stream->state->index, &stream->layout};
	}
	return clock;
}

/* Supplies the options that the stream's state was built under. */
void
clock_attach_stream(Clock *clock, int index, const Stream *def)
{
	ClockStream *stream = &clock->streams[index];
	StreamColumn *column = def->source_column;

	stream->def = def;
	if (column != NULL)
		key_type_init(&stream->key, column->type, column->collation);
	group_layout_init(&stream->layout, sizeof(Source), &stream->key,
					  column != NULL);

	clock->timed = false;
	for (int i = 0; i < clock->nstreams; i++)
	{
		def = clock->streams[i].def;
		clock->timed |=
			def != NULL && (def->time_column == NULL ||
							def->idle_timeout != FOREVER || def->idle_advance);
	}
}

/* Does it count only because the sources option has named it? */
static bool
is_only_expected(const Clock *clock, const StreamClock *state, Ref ref)
{
	const Source *source = source_at(clock, ref);

	return ref != state->whole && source->disorder.commit == 0 &&
		   source->watermark <= source_at(clock, state->whole)->watermark;
}

/*
 * Switches a stream to new options.  Uptime is not kept while nothing depends
 * on it, so every source's idle timeout starts afresh.
 */
void
clock_alter_stream(Clock *clock, int index, const Stream *def)
{
	ClockStream *stream = &clock->streams[index];
	StreamClock *state = stream->state;
	int32 column = def->source_column != NULL ? def->source_column->id : 0;
	ListCell *cell;

	if (stream->def == NULL || column != state->source_column)
	{
		disorder_reset(clock, index);
		group_delete_all(&stream->sources);
		queue_clear(clock->arena, &state->by_watermark);
		queue_clear(clock->arena, &state->by_arrival);
		state->source_column = column;
		source_at(clock, state->whole)->state = SOURCE_UNSEEN;
	}
	clock_attach_stream(clock, index, def);
	state->latest = state->ahead = (Sighting){0};

	foreach(cell, source_list(clock, index))
	{
		Ref source = lfirst_int(cell);

		if (source_at(clock, source)->state == SOURCE_IDLE)
			continue;
		if (is_only_expected(clock, state, source))
			source_set_state(clock, index, source, SOURCE_UNSEEN);
		else
			source_arrived(clock, index, source, DT_NOBEGIN);
	}
	foreach(cell, def->sources)
	{
		Ref source = source_named(clock, index, lfirst(cell));

		if (source_at(clock, source)->state == SOURCE_UNSEEN)
			source_arrived(clock, index, source, DT_NOBEGIN);
	}
	if (source_list(clock, index) == NIL)
		source_arrived(clock, index, state->whole, DT_NOBEGIN);
}

/*
 * Must precede a commit's segments.  Time between two epochs is downtime, and
 * does not count as uptime.
 */
void
clock_set_time(Clock *clock, TimestampTz now, TimestampTz epoch)
{
	ClockTimes *times = clock->times;

	times->commits++;
	if (times->epoch != epoch)
	{
		times->epoch = epoch;
		times->now = Max(times->now, Max(now, epoch));
	}
	if (now > times->now)
	{
		times->uptime += now - times->now;
		times->now = now;
	}
}

/* The usual batch, from one source, moves its watermark in one step. */
static bool
observe_plain(Clock *clock, int index, const TimestampTz *times, int n,
			  MinMax range, FutureLimits future)
{
	if (range.greatest > future.horizon)
		return false;

	range.greatest = Min(range.greatest, future.cap);
	disorder_observe_plain(clock, index, times, n, range);
	source_arrived(clock, index, clock->streams[index].state->whole,
				   time_minus(range.greatest, disorder_bound(clock, index)));
	return true;
}

/*
 * Takes note of a batch of rows.  sources is NULL without a source column, and
 * marks is NULL without a watermark expression.  bounds are those of the times.
 */
void
clock_observe(Clock *clock, int index, const Vector *sources,
			  const Vector *times, MinMax bounds, const Vector *marks, int n)
{
	const Stream *def = clock->streams[index].def;
	StreamClock *state = clock->streams[index].state;
	TimestampTz cap = def->max_future == FOREVER ? DT_NOEND : clock->times->now;
	FutureLimits future = {cap, time_plus(cap, def->max_future)};
	Duration bound;
	Ref *refs;

	if (def->time_column == NULL || def->upstream != 0)
		return; /* the clock or the upstream window moves these */
	if (n > 0 && !vector_isnull(times, n - 1))
		state->latest = (Sighting){DatumGetTimestampTz(times->values[n - 1]),
								   clock->times->now};
	if (sources == NULL && marks == NULL && times->nulls == NULL &&
		observe_plain(clock, index, (TimestampTz *) times->values, n, bounds,
					  future))
		return;

	refs =
		sources != NULL ? source_lookup(clock, index, sources, n).refs : NULL;
	disorder_observe(clock, index, refs, times, n, future);
	bound = disorder_bound(clock, index);
	for (int i = 0; i < n; i++)
	{
		Ref source = refs != NULL ? refs[i] : state->whole;
		TimestampTz time = DatumGetTimestampTz(times->values[i]);
		TimestampTz watermark = DT_NOBEGIN;

		if (vector_isnull(times, i) || time > future.horizon)
		{
			if (!vector_isnull(times, i))
				state->ahead = (Sighting){time, clock->times->now};
			if (source_at(clock, source)->state == SOURCE_UNSEEN)
				continue;
		}
		else if (marks == NULL)
			watermark = time_minus(Min(time, cap), bound);
		else if (!vector_isnull(marks, i))
			watermark = Min(DatumGetTimestampTz(marks->values[i]), cap);
		source_arrived(clock, index, source, watermark);
	}
}

/* A name is ignored if alter_stream() has since removed the source column. */
static List *
addressed_sources(Clock *clock, int index, const char *name)
{
	if (name == NULL || clock->streams[index].def->source_column == NULL)
		return source_list(clock, index);
	return list_make1_int((int) source_named(clock, index, name));
}

void
clock_heartbeat(Clock *clock, int index, const char *source,
				TimestampTz watermark)
{
	Source *whole = source_at(clock, clock->streams[index].state->whole);
	ListCell *cell;

	foreach(cell, addressed_sources(clock, index, source))
		source_arrived(clock, index, lfirst_int(cell), watermark);
	if (source == NULL)
		whole->watermark = Max(whole->watermark, watermark);
}

void
clock_mark_idle(Clock *clock, int index, const char *source)
{
	ListCell *cell;

	foreach(cell, addressed_sources(clock, index, source))
		source_set_state(clock, index, lfirst_int(cell), SOURCE_IDLE);
}

static void
expire_sources(Clock *clock, int index)
{
	ClockStream *stream = &clock->streams[index];
	Queue *queue = &stream->state->by_arrival;
	int64 silent_since = clock->times->uptime - stream->def->idle_timeout;

	while (queue_first_key(clock->arena, queue) <= silent_since)
	{
		Ref source = queue_first(clock->arena, queue);
		int64 last_arrival = source_at(clock, source)->last_arrival;

		if (last_arrival <= silent_since)
			source_set_state(clock, index, source, SOURCE_IDLE);
		else
			queue_move(clock->arena, queue, QUEUE_FIRST, last_arrival);
	}
}

/* A source with no rows yet lags from where the leader started. */
static bool
is_lagging(const Clock *clock, const Stream *def, TimestampTz watermark)
{
	const ClockTimes *times = clock->times;

	if (watermark == DT_NOBEGIN)
		watermark = times->first_leader;
	return def->max_lag != FOREVER && watermark < times->leader &&
		   watermark <= time_minus(times->leader, def->max_lag);
}

/* The source of this stream that holds the watermark, or NULL. */
static Source *
slowest_source(Clock *clock, int index)
{
	ClockStream *stream = &clock->streams[index];
	Queue *queue = &stream->state->by_watermark;

	while (queue->count > 0)
	{
		Ref ref = queue_first(clock->arena, queue);
		Source *source = source_at(clock, ref);

		if (queue_first_key(clock->arena, queue) < source->watermark)
			queue_move(clock->arena, queue, QUEUE_FIRST, source->watermark);
		else if (is_lagging(clock, stream->def, source->watermark))
			source_set_state(clock, index, ref, SOURCE_LAGGING);
		else
			return source;
	}
	return NULL;
}

static bool
advances_while_idle(const Clock *clock)
{
	for (int i = 0; i < clock->nstreams; i++)
	{
		const ClockStream *stream = &clock->streams[i];

		if (!stream->def->idle_advance || stream->state->by_arrival.count > 0)
			return false;
	}
	return !TIMESTAMP_NOT_FINITE(clock->times->leader);
}

static TimestampTz
watermark_of_sources(Clock *clock)
{
	ClockTimes *times = clock->times;
	Source *slowest = NULL;

	for (int i = 0; i < clock->nstreams; i++)
	{
		if (clock->streams[i].def->time_column == NULL)
			source_arrived(clock, i, clock->streams[i].state->whole, times->now);
		else if (clock->streams[i].def->idle_timeout != FOREVER)
			expire_sources(clock, i);
	}
	if (times->first_leader == DT_NOBEGIN)
		times->first_leader = times->leader;

	for (int i = 0; i < clock->nstreams; i++)
	{
		Source *source = slowest_source(clock, i);

		if (slowest == NULL ||
			(source != NULL && source->watermark < slowest->watermark))
			slowest = source;
	}
	if (slowest != NULL)
		return slowest->watermark;
	if (advances_while_idle(clock))
		return time_plus(times->leader, times->uptime - times->last_arrival);
	return times->leader;
}

static bool
hold_applies(const Clock *clock, const Note *hold)
{
	for (int i = 0; i < clock->nstreams; i++)
	{
		if (hold->target == clock->streams[i].def->id ||
			hold->target == EVERY_STREAM)
			return true;
	}
	return false;
}

/*
 * How far these notes' holds let the watermark go.  A transaction whose rows
 * are all before oldest_accepted is late already, and is not waited for.
 */
TimestampTz
clock_hold_limit(const Clock *clock, const Note *notes, Size nnotes,
				 TimestampTz oldest_accepted)
{
	TimestampTz limit = DT_NOEND;

	for (Size i = 0; i < nnotes; i++)
	{
		if (notes[i].kind == NOTE_HOLD && notes[i].second >= oldest_accepted &&
			hold_applies(clock, &notes[i]))
			limit = Min(limit, notes[i].first);
	}
	return limit;
}

/* Moves the watermark as far as the sources allow, up to a hold limit. */
void
clock_settle(Clock *clock, TimestampTz limit)
{
	ClockTimes *times = clock->times;
	TimestampTz wanted = watermark_of_sources(clock);

	times->watermark = Max(times->watermark, Min(wanted, limit));
	times->held = times->watermark < wanted;
}

/* When an uptime will be reached, if the server stays up. */
TimestampTz
clock_when(const Clock *clock, int64 uptime)
{
	if (uptime == FOREVER)
		return DT_NOEND;
	return time_plus(clock->times->now, Max(uptime - clock->times->uptime, 0));
}

/*
 * The earliest time at which a tick could make a source idle, or bring the
 * watermark to the wanted value.
 */
TimestampTz
clock_deadline(const Clock *clock, TimestampTz wanted)
{
	const ClockTimes *times = clock->times;
	TimestampTz deadline = DT_NOEND;

	if (!clock->timed)
		return deadline;

	for (int i = 0; i < clock->nstreams; i++)
	{
		const ClockStream *stream = &clock->streams[i];
		const Queue *waiting = &stream->state->by_arrival;

		if (stream->def->time_column == NULL)
			deadline = Min(deadline, wanted > times->now ? wanted : DT_NOEND);
		else if (stream->def->idle_timeout != FOREVER && waiting->count > 0)
			deadline =
				Min(deadline,
					clock_when(clock, queue_first_key(clock->arena, waiting) +
										  stream->def->idle_timeout));
	}
	if (wanted != DT_NOEND && !times->held && advances_while_idle(clock))
	{
		int128 uptime = (int128) wanted - times->leader + times->last_arrival;

		deadline =
			Min(deadline, clock_when(clock, (int64) Min(uptime, FOREVER)));
	}
	return deadline;
}

static void
save_source(const Clock *clock, Ref ref, BlobWriter *out)
{
	const Source *source = source_at(clock, ref);

	blob_put(out, source->state);
	blob_put(out, source->watermark);
	blob_put(out, source->last_arrival);
	disorder_save_source(clock->arena, &source->disorder, out);
}

static void
load_source(Clock *clock, int index, Ref ref, BlobReader *in)
{
	Source *source = source_at(clock, ref);
	uint32 state;

	blob_get(in, state);
	blob_get(in, source->watermark);
	blob_get(in, source->last_arrival);
	disorder_load_source(clock->arena, &source->disorder, in);
	if (state != SOURCE_UNSEEN)
		source_set_state(clock, index, ref, state);
}

void
clock_save(const Clock *clock, BlobWriter *out)
{
	blob_put(out, *clock->times);
	for (int i = 0; i < clock->nstreams; i++)
	{
		const ClockStream *stream = &clock->streams[i];
		GroupScan scan = {0};
		Ref ref;

		blob_put(out, stream->state->source_column);
		blob_put(out, stream->state->latest);
		blob_put(out, stream->state->ahead);
		disorder_save_stream(clock->arena, &stream->state->disorder, out);
		save_source(clock, stream->state->whole, out);
		group_save_count(&stream->sources, out);
		while ((ref = group_next(&stream->sources, &scan)) != 0)
		{
			record_save(clock->arena, &stream->layout.record,
						arena_at(clock->arena, ref), out);
			save_source(clock, ref, out);
		}
	}
}

/* Into a new clock whose streams are attached. */
void
clock_load(Clock *clock, BlobReader *in)
{
	blob_get(in, *clock->times);
	for (int i = 0; i < clock->nstreams; i++)
	{
		ClockStream *stream = &clock->streams[i];

		blob_get(in, stream->state->source_column);
		blob_get(in, stream->state->latest);
		blob_get(in, stream->state->ahead);
		disorder_load_stream(clock->arena, &stream->state->disorder, in);
		load_source(clock, i, stream->state->whole, in);
		for (uint32 n = group_load_count(&stream->sources, in); n > 0; n--)
			load_source(clock, i, group_load(&stream->sources, in), in);
	}
}
