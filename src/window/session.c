/*
 * session.c
 *	  Session windows.
 *
 * The table has a record per key, which holds a tree of the key's sessions that
 * are not yet final.  Each session has a timer.  It is lazy: a row that extends
 * an open session leaves it alone, and it is put off when it rings too early.
 */
#include "postgres.h"

#include "window/windower.h"

typedef struct Key
{
	GroupHeader group;
	Ref sessions; /* a tree */
} Key;

#define SESSIONS(key) (((Key *) (key))->sessions)

typedef struct SessionStatus
{
	TimestampTz end;
	bool fired;	  /* it, or a session that it absorbed, has been closed */
	bool current; /* no rows since it was last written by its timer */
	bool closed;  /* how it was written then */
} SessionStatus;

typedef struct Session
{
	TreeNode by_start;
	SessionStatus status;
	Bytes written;
	Ref key;
	QueuePlace timer;
} Session;

typedef struct Sessions
{
	Windower base;
	RecordLayout layout; /* of a Session with its accumulators */
} Sessions;

static inline Session *
session_at(const Windower *windower, Ref ref)
{
	return arena_at(windower->arena, ref);
}

static Session *
session_by_timer(const Windower *windower, QueuePlace place)
{
	return session_at(windower, queue_at(windower->arena,
										 &windower->state->by_time, place)
									->record);
}

static void
session_open(Windower *windower)
{
	Sessions *self = (Sessions *) windower;

	group_layout_init(&windower->layout, sizeof(Key), windower->plan->keys,
					  windower->plan->nkeys);
	layout_init(&self->layout, sizeof(Session));
	accums_lay_out(windower->plan->accums, &self->layout);
}

static TimestampTz
final_at(const Windower *windower, TimestampTz end)
{
	return time_plus(end, windower->def->allowed_lateness);
}

static TimestampTz
timer_due(const Windower *windower, const Session *session)
{
	const SessionStatus *status = &session->status;

	if (status->fired && !status->current)
		return DT_NOBEGIN;
	return status->closed ? final_at(windower, status->end) : status->end;
}

static void
link_session(Windower *windower, Ref key, Ref ref, TimestampTz start)
{
	Session *session = session_at(windower, ref);

	session->key = key;
	tree_insert(windower->arena, &SESSIONS(arena_at(windower->arena, key)), ref,
				start);
	queue_insert(windower->arena, &windower->state->by_time, ref,
				 &session->timer, timer_due(windower, session));
}

static void
free_session(Windower *windower, Ref ref)
{
	Session *session = session_at(windower, ref);

	tree_delete(windower->arena,
				&SESSIONS(arena_at(windower->arena, session->key)), ref);
	queue_delete(windower->arena, &windower->state->by_time, session->timer);
	bytes_resize(windower->arena, &session->written, 0);
	record_free(windower->arena, &((Sessions *) windower)->layout, ref);
}

/* The batch's earlier rows have not been added yet, and must follow the merge. */
static void
absorb(Windower *windower, Session *session, Ref other_ref, char **records,
	   int n)
{
	Session *other = session_at(windower, other_ref);
	Arena *arena = windower->arena;

	accums_merge(windower->plan->accums, arena, (char **) &session, arena,
				 (char **) &other, 1);
	bytes_append(arena, &session->written, bytes_data(arena, &other->written),
				 other->written.length);
	session->status.end = Max(session->status.end, other->status.end);
	session->status.fired |= other->status.fired;
	for (int i = 0; i < n; i++)
		records[i] =
			records[i] == (char *) other ? (char *) session : records[i];
	free_session(windower, other_ref);
}

/* The session that a row's span overlaps or touches, merged if there are two. */
static inline Session *
extend(Windower *windower, Ref sessions, TimestampTz start, TimestampTz end,
	   char **records, int n)
{
	Ref ref = tree_floor(windower->arena, sessions, end);
	Session *session = session_at(windower, ref);

	if (ref == 0 || session->status.end < start)
		return NULL;

	/* Mostly it is the key's first, and then where the row starts is moot. */
	if (unlikely(ref != sessions || session->by_start.left != 0) &&
		start < session->by_start.key)
	{
		Ref earlier = tree_floor(windower->arena, sessions, start);

		if (earlier != 0 && session_at(windower, earlier)->status.end >= start)
		{
			session = session_at(windower, earlier);
			absorb(windower, session, ref, records, n);
		}
	}

	/* No other session is in the way, so the tree stays in order. */
	session->by_start.key = Min(session->by_start.key, start);
	session->status.end = Max(session->status.end, end);
	session->status.current = false;
	if (unlikely(session->status.fired))
		queue_move(windower->arena, &windower->state->by_time, session->timer,
				   DT_NOBEGIN);
	return session;
}

/*
 * One that starts behind the watermark counts as fired from the outset.  Were
 * that left to its timer, it would depend on whether a transaction of the
 * worker's ended before the next row, and replay could forget written rows.
 */
static Session *
start_session(Windower *windower, Ref key, TimestampTz start, TimestampTz end)
{
	Ref ref =
		arena_alloc0(windower->arena, ((Sessions *) windower)->layout.size);

	session_at(windower, ref)->status =
		(SessionStatus){.end = end, .fired = end <= windower->state->watermark};
	link_session(windower, key, ref, start);
	return session_at(windower, ref);
}

static void
drop_key_if_empty(Windower *windower, Ref key)
{
	if (SESSIONS(arena_at(windower->arena, key)) == 0)
		group_delete(&windower->table, key);
}

static uint8 *
session_add(Windower *windower, int input, Batch *batch)
{
	Groups keys = group_lookup(&windower->table,
							   windower_keys(windower, input, batch), batch->n);
	const Datum *times = batch->terms[TERM_TIME].values;
	char **records = palloc(batch->n * sizeof(char *));
	uint16 *rows = palloc(batch->n * sizeof(uint16));
	uint8 *verdicts = NULL;
	int kept = 0;

	for (int i = 0; i < batch->n; i++)
	{
		char *session = arena_at(windower->arena, SESSIONS(keys.records[i]));

		__builtin_prefetch(session, 1);
		__builtin_prefetch(session + CACHE_LINE, 1);
	}

	for (int i = 0; i < batch->n; i++)
	{
		TimestampTz start = DatumGetTimestampTz(times[i]);
		TimestampTz end = time_plus(start, windower->def->size);
		Session *session = NULL;

		if (end != DT_NOEND)
			session = extend(windower, SESSIONS(keys.records[i]), start, end,
							 records, kept);
		if (session == NULL && end != DT_NOEND &&
			end >
				window_final_through(windower->def, windower->state->watermark))
			session = start_session(windower, keys.refs[i], start, end);

		if (session == NULL)
			verdicts =
				windower_reject(verdicts, batch->n, i,
								end == DT_NOEND ? ROW_NO_TIME : ROW_LATE);
		else
		{
			rows[kept] = i;
			records[kept++] = (char *) session;
		}
	}

	batch_keep(batch, rows, kept);
	accums_add(windower->plan->accums, input, windower->arena, records, batch);
	for (int i = 0; i < keys.ncreated; i++)
		drop_key_if_empty(windower, keys.created[i]);
	return verdicts;
}

static void
emit_session(Windower *windower, Session *session, bool closed, bool remember)
{
	KeyedWindow window = {arena_at(windower->arena, session->key),
						  windower->arena,
						  (char *) session,
						  session->by_start.key,
						  session->status.end,
						  closed};

	keyed_emit(windower, &window, &session->written, remember);
}

static void
ring(Windower *windower, Ref ref)
{
	Session *session = session_at(windower, ref);
	SessionStatus *status = &session->status;
	Ref key = session->key;
	bool closed = status->end <= windower->state->fired_to;
	bool final = final_at(windower, status->end) <= windower->state->fired_to;

	/* A fired session that has grown past the watermark is shown as open. */
	if ((closed || status->fired) &&
		(!status->current || closed != status->closed))
	{
		emit_session(windower, session, closed, !final);
		status->fired = status->current = true;
		status->closed = closed;
	}

	if (!final)
	{
		queue_move(windower->arena, &windower->state->by_time, session->timer,
				   timer_due(windower, session));
		return;
	}
	free_session(windower, ref);
	drop_key_if_empty(windower, key);
}

static bool
session_fire_next(Windower *windower, int64 limit)
{
	return keyed_fire_next(windower, limit, ring);
}

static void
session_flush(Windower *windower)
{
	keyed_run_timers(windower, ring);
}

static TimestampTz
session_emit_open(Windower *windower, TimestampTz until)
{
	TimestampTz next = DT_NOEND;

	for (QueuePlace place = 0; place < windower->state->by_time.count; place++)
	{
		Session *session = session_by_timer(windower, place);

		if (session->status.end <= windower->state->fired_to)
			continue;
		if (session->status.end > until)
			next = Min(next, session->status.end);
		else
			emit_session(windower, session, false,
						 windower->output->retract != NULL);
	}
	return next;
}

/* From the first start to the last end of the sessions that overlap a range. */
TimeRange
sessions_overlapping(Windower *windower, TimeRange range)
{
	TimeRange hull = EMPTY_RANGE;

	for (QueuePlace place = 0; place < windower->state->by_time.count; place++)
	{
		Session *session = session_by_timer(windower, place);
		TimeRange span = {session->by_start.key, session->status.end};

		if (span.to > range.from && span.from < range.to)
			hull = range_hull(hull, span);
	}
	return hull;
}

static TimestampTz
session_oldest_accepted(Windower *windower)
{
	return time_minus(window_final_through(windower->def,
										   windower->state->watermark),
					  windower->def->size - 1);
}

static TimestampTz
session_oldest_held(Windower *windower)
{
	TimestampTz oldest = DT_NOEND;
	GroupScan scan = {0};
	Ref key;

	while ((key = group_next(&windower->table, &scan)) != 0)
	{
		TimestampTz start =
			tree_first_key(windower->arena,
						   SESSIONS(arena_at(windower->arena, key)));

		oldest = Min(oldest, start);
	}
	return oldest;
}

static void
session_save(Windower *windower, BlobWriter *out)
{
	Arena *arena = windower->arena;
	TimestampTz terminator = DT_NOEND;
	GroupScan scan = {0};
	Ref key;

	group_save_count(&windower->table, out);

	while ((key = group_next(&windower->table, &scan)) != 0)
	{
		record_save(arena, &windower->layout.record, arena_at(arena, key), out);
		tree_foreach(ref, arena, SESSIONS(arena_at(arena, key)))
		{
			Session *session = session_at(windower, ref);

			blob_put(out, session->by_start.key);
			record_save(arena, &((Sessions *) windower)->layout,
						(char *) session, out);
			blob_put(out, session->status);
			bytes_save(arena, &session->written, out);
		}
		blob_put(out, terminator);
	}
}

static void
session_load(Windower *windower, BlobReader *in)
{
	for (uint32 n = group_load_count(&windower->table, in); n > 0; n--)
	{
		Ref key = group_load(&windower->table, in);
		TimestampTz start;

		for (blob_get(in, start); start != DT_NOEND; blob_get(in, start))
		{
			Ref ref = record_load(windower->arena,
								  &((Sessions *) windower)->layout, in);
			Session *session = session_at(windower, ref);

			blob_get(in, session->status);
			bytes_load(windower->arena, &session->written, in);
			link_session(windower, key, ref, start);
		}
	}
}

static void
session_copy_keys(Windower *windower, Arena *from, KeyFilter *filter)
{
	WindowerState *state = arena_at(from, from->root);
	GroupTable keys = {from, &state->index, &windower->layout};
	GroupScan scan = {0};
	Ref next;

	while ((next = group_next(&keys, &scan)) != 0)
	{
		char *record = arena_at(from, next);
		Ref key;

		if (!key_filter_passes(filter, from, &windower->layout, record))
			continue;
		key = group_copy(&windower->table, from, record);
		tree_foreach(ref, from, SESSIONS(record))
		{
			const Session *session = arena_at(from, ref);
			Ref copy =
				record_copy(windower->arena, &((Sessions *) windower)->layout,
							from, (const char *) session);

			session_at(windower, copy)->status = session->status;
			link_session(windower, key, copy, session->by_start.key);
		}
	}
}

const WindowerMethods session_windows = {
	.size = sizeof(Sessions),
	.open = session_open,
	.add = session_add,
	.fire_next = session_fire_next,
	.flush = session_flush,
	.emit_open = session_emit_open,
	.next_due = keyed_next_due,
	.oldest_accepted = session_oldest_accepted,
	.oldest_held = session_oldest_held,
	.save = session_save,
	.load = session_load,
	.copy_keys = session_copy_keys,
};
