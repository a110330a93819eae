/*
 * counted.c
 *	  Count and global windows, which rows close rather than time.
 *
 * A key numbers its rows and keeps them in a list of panes, cut wherever a
 * window starts or ends.  The list holds just the panes that its next window
 * will cover, so firing merges it from the front.
 */
#include "postgres.h"

#include "window/windower.h"

typedef struct Counts
{
	int64 rows;
	int64 fired;		   /* the value of rows when a window last closed */
	TimestampTz last_time; /* this and the next are for ttl */
	int64 last_arrival;
} Counts;

/* The two timers exist only with a ttl, and are lazy. */
typedef struct Key
{
	GroupHeader group;
	Ref oldest; /* of its panes */
	Ref newest;
	QueuePlace by_time;
	QueuePlace by_arrival;
	Counts counts;
	Bytes written;
} Key;

typedef struct PaneBounds
{
	int64 first_row;
	TimestampTz least;
	TimestampTz greatest;
} PaneBounds;

typedef struct Pane
{
	PaneBounds bounds;
	Ref next;
} Pane;

typedef struct Counted
{
	Windower base;
	RecordLayout layout; /* of a Pane with its accumulators */
	int64 pane_rows;	 /* 0 for a global window */
} Counted;

/* A window that a row of the current batch has closed. */
typedef struct Closing
{
	Ref key;
	int64 rows;
} Closing;

static inline Key *
key_at(const Windower *windower, Ref ref)
{
	return arena_at(windower->arena, ref);
}

static inline Pane *
pane_at(const Windower *windower, Ref ref)
{
	return arena_at(windower->arena, ref);
}

static void
counted_open(Windower *windower)
{
	Counted *self = (Counted *) windower;

	group_layout_init(&windower->layout, sizeof(Key), windower->plan->keys,
					  windower->plan->nkeys);
	layout_init(&self->layout, sizeof(Pane));
	accums_lay_out(windower->plan->accums, &self->layout);
	self->pane_rows =
		(int64) common_divisor(windower->def->size, windower->def->slide);
}

static void
arm_timers(Windower *windower, Ref ref)
{
	Key *key = key_at(windower, ref);

	if (windower->def->ttl == FOREVER)
		return;
	queue_insert(windower->arena, &windower->state->by_time, ref, &key->by_time,
				 time_plus(key->counts.last_time, windower->def->ttl));
	queue_insert(windower->arena, &windower->state->by_arrival, ref,
				 &key->by_arrival,
				 key->counts.last_arrival + windower->def->ttl);
}

static void
disarm_timers(Windower *windower, Ref ref)
{
	Key *key = key_at(windower, ref);

	if (windower->def->ttl == FOREVER)
		return;
	queue_delete(windower->arena, &windower->state->by_time, key->by_time);
	queue_delete(windower->arena, &windower->state->by_arrival, key->by_arrival);
}

static void
append_pane(Windower *windower, Key *key, Ref pane)
{
	*(key->oldest == 0 ? &key->oldest : &pane_at(windower, key->newest)->next) =
		pane;
	key->newest = pane;
}

static void
drop_panes(Windower *windower, Key *key, int64 before_row)
{
	Ref ref;

	while ((ref = key->oldest) != 0 &&
		   pane_at(windower, ref)->bounds.first_row < before_row)
	{
		key->oldest = pane_at(windower, ref)->next;
		record_free(windower->arena, &((Counted *) windower)->layout, ref);
	}
}

static void
free_key(Windower *windower, Ref ref)
{
	drop_panes(windower, key_at(windower, ref), PG_INT64_MAX);
	disarm_timers(windower, ref);
	group_delete(&windower->table, ref);
}

/* Writes the window made of the key's rows before this one, if it has any. */
static void
emit_rows(Windower *windower, Key *key, int64 before_row, bool closed)
{
	Pane *pane = pane_at(windower, key->oldest);
	KeyedWindow window = {(char *) key, windower->arena, (char *) pane,
						  DT_NOEND,		DT_NOBEGIN,		 closed};
	bool several;

	if (key->oldest == 0)
		return;
	several = pane->next != 0 &&
			  pane_at(windower, pane->next)->bounds.first_row < before_row;
	if (several)
	{
		window.arena = windower->scratch;
		window.record =
			arena_at(windower->scratch,
					 arena_alloc0(windower->scratch,
								  ((Counted *) windower)->layout.size));
	}
	for (Ref ref = key->oldest;
		 ref != 0 &&
		 (pane = pane_at(windower, ref))->bounds.first_row < before_row;
		 ref = pane->next)
	{
		window.start = Min(window.start, pane->bounds.least);
		window.end = Max(window.end, pane->bounds.greatest);
		if (several && windower->output != NULL)
			accums_merge(windower->plan->accums, windower->scratch,
						 &window.record, windower->arena, (char **) &pane, 1);
	}
	keyed_emit(windower, &window, &key->written, !closed);
	arena_reset(windower->scratch);
}

static void
close_window(Windower *windower, Closing closing)
{
	Key *key = key_at(windower, closing.key);

	CHECK_FOR_INTERRUPTS();
	emit_rows(windower, key, closing.rows, true);
	drop_panes(windower, key,
			   closing.rows - (windower->def->size - windower->def->slide));
	if (key->oldest == 0 && key->counts.rows == closing.rows)
		free_key(windower, closing.key);
}

/* The pane of the key's next row, or NULL if it falls between windows. */
static Pane *
place_row(Counted *self, Key *key, TimestampTz time)
{
	Windower *windower = &self->base;
	const Window *def = windower->def;
	int64 row = key->counts.rows++;
	int64 since_firing = row - key->counts.fired;
	Pane *pane;

	if (since_firing < def->slide - def->size)
		return NULL;
	if (since_firing == 0 ||
		(self->pane_rows > 0 && since_firing % self->pane_rows == 0))
	{
		append_pane(windower, key,
					arena_alloc0(windower->arena, self->layout.size));
		pane_at(windower, key->newest)->bounds = (PaneBounds){row, time, time};
	}
	pane = pane_at(windower, key->newest);
	pane->bounds.least = Min(pane->bounds.least, time);
	pane->bounds.greatest = Max(pane->bounds.greatest, time);
	return pane;
}

/* An old row counts as of the watermark, or its key would expire at once. */
static void
note_activity(Windower *windower, Ref ref, TimestampTz time)
{
	Counts *counts = &key_at(windower, ref)->counts;

	time = Max(time, windower->state->watermark);
	counts->last_time = counts->rows == 0 ? time : Max(counts->last_time, time);
	counts->last_arrival = windower->uptime;
	if (counts->rows == 0)
		arm_timers(windower, ref);
}

static uint8 *
counted_add(Windower *windower, int input, Batch *batch)
{
	Groups keys = group_lookup(&windower->table,
							   windower_keys(windower, input, batch), batch->n);
	int fire_when = windower->plan->inputs[input].fire_when;
	const Vector *condition =
		fire_when != NO_TERM ? &batch->terms[fire_when] : NULL;
	char **records = palloc(batch->n * sizeof(char *));
	uint16 *rows = palloc(batch->n * sizeof(uint16));
	Closing *closings = palloc(batch->n * sizeof(Closing));
	int nclosings = 0;
	int kept = 0;

	for (int i = 0; i < batch->n; i++)
	{
		Key *key = (Key *) keys.records[i];
		TimestampTz time =
			DatumGetTimestampTz(batch->terms[TERM_TIME].values[i]);

		note_activity(windower, keys.refs[i], time);
		rows[kept] = i;
		records[kept] = (char *) place_row((Counted *) windower, key, time);
		kept += records[kept] != NULL;

		if (condition != NULL ?
				!vector_isnull(condition, i) &&
					DatumGetBool(condition->values[i]) :
				key->counts.rows - key->counts.fired == windower->def->slide)
		{
			key->counts.fired = key->counts.rows;
			closings[nclosings++] = (Closing){keys.refs[i], key->counts.rows};
		}
	}

	batch_keep(batch, rows, kept);
	accums_add(windower->plan->accums, input, windower->arena, records, batch);
	for (int i = 0; i < nclosings; i++)
		close_window(windower, closings[i]);
	return NULL;
}

/* Fires what the key has, unless all of that has been fired, and frees it. */
static void
retire(Windower *windower, Ref ref)
{
	Key *key = key_at(windower, ref);

	CHECK_FOR_INTERRUPTS();
	if (key->counts.rows > key->counts.fired)
		emit_rows(windower, key, key->counts.rows, true);
	free_key(windower, ref);
}

/* For streamwin.fire(). */
void
counted_fire_all(Windower *windower)
{
	GroupScan scan = {0};
	Ref ref;

	while ((ref = group_next(&windower->table, &scan)) != 0)
		retire(windower, ref);
}

static void
check_silence(Windower *windower, Ref ref)
{
	Counts *counts = &key_at(windower, ref)->counts;

	if (time_plus(counts->last_time, windower->def->ttl) <=
			windower->state->fired_to ||
		counts->last_arrival + windower->def->ttl <= windower->uptime)
		retire(windower, ref);
	else
	{
		disarm_timers(windower, ref);
		arm_timers(windower, ref);
	}
}

/* The uptime at which a key may next expire, or FOREVER. */
int64
counted_next_expiry(Windower *windower)
{
	return queue_first_key(windower->arena, &windower->state->by_arrival);
}

static void
counted_advance(Windower *windower, TimestampTz watermark)
{
	while (counted_next_expiry(windower) <= windower->uptime)
		check_silence(windower, queue_first(windower->arena,
											&windower->state->by_arrival));
}

static bool
counted_fire_next(Windower *windower, int64 limit)
{
	return keyed_fire_next(windower, limit, check_silence);
}

/* These windows have no end until they close. */
static TimestampTz
counted_emit_open(Windower *windower, TimestampTz until)
{
	GroupScan scan = {0};
	Ref ref;

	while (until == DT_NOEND && (ref = group_next(&windower->table, &scan)) != 0)
	{
		Key *key = key_at(windower, ref);

		if (key->counts.rows > key->counts.fired)
			emit_rows(windower, key, key->counts.rows, false);
	}
	return DT_NOEND;
}

/* Nothing is late, so no open transaction needs waiting for. */
static TimestampTz
counted_oldest_accepted(Windower *windower)
{
	return DT_NOEND;
}

static TimestampTz
counted_oldest_held(Windower *windower)
{
	TimestampTz oldest = DT_NOEND;
	GroupScan scan = {0};
	Ref ref;

	while ((ref = group_next(&windower->table, &scan)) != 0)
	{
		for (Ref pane = key_at(windower, ref)->oldest; pane != 0;
			 pane = pane_at(windower, pane)->next)
			oldest = Min(oldest, pane_at(windower, pane)->bounds.least);
	}
	return oldest;
}

static void
counted_save(Windower *windower, BlobWriter *out)
{
	Arena *arena = windower->arena;
	PaneBounds terminator = {-1};
	GroupScan scan = {0};
	Ref ref;

	group_save_count(&windower->table, out);

	while ((ref = group_next(&windower->table, &scan)) != 0)
	{
		Key *key = key_at(windower, ref);

		record_save(arena, &windower->layout.record, (char *) key, out);
		blob_put(out, key->counts);
		bytes_save(arena, &key->written, out);
		for (Ref pane = key->oldest; pane != 0;
			 pane = pane_at(windower, pane)->next)
		{
			blob_put(out, pane_at(windower, pane)->bounds);
			record_save(arena, &((Counted *) windower)->layout,
						arena_at(arena, pane), out);
		}
		blob_put(out, terminator);
	}
}

static void
counted_load(Windower *windower, BlobReader *in)
{
	for (uint32 n = group_load_count(&windower->table, in); n > 0; n--)
	{
		Ref ref = group_load(&windower->table, in);
		Key *key = key_at(windower, ref);
		PaneBounds bounds;

		blob_get(in, key->counts);
		bytes_load(windower->arena, &key->written, in);
		arm_timers(windower, ref);
		for (blob_get(in, bounds); bounds.first_row >= 0; blob_get(in, bounds))
		{
			append_pane(windower, key,
						record_load(windower->arena,
									&((Counted *) windower)->layout, in));
			pane_at(windower, key->newest)->bounds = bounds;
		}
	}
}

const WindowerMethods counted_windows = {
	.size = sizeof(Counted),
	.open = counted_open,
	.add = counted_add,
	.advance = counted_advance,
	.fire_next = counted_fire_next,
	.emit_open = counted_emit_open,
	.next_due = keyed_next_due,
	.oldest_accepted = counted_oldest_accepted,
	.oldest_held = counted_oldest_held,
	.save = counted_save,
	.load = counted_load,
};
