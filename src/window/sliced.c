/*
 * sliced.c
 *	  Tumble, hop and cumulate windows.
 *
 * Time is cut into slices wherever a window starts or ends.  A row updates one
 * group of one slice, however many windows cover it, and a window merges its
 * slices when it fires.  Only slices with rows exist, so holes in event time
 * cost nothing.  Positions are in ticks (see grid.h), and so is fired_to.
 */
#include "postgres.h"

#include "log/segment.h"
#include "window/slice.h"

/* Spans that assign() takes from some rows before it halves them. */
#define MAX_PASSES 128

typedef struct Sliced
{
	Windower base;
	Grid grid;
	SliceSet slices;
	Merger *merger;
	Tick first_open; /* the end of the first window that is not final */
	List *dirty;	 /* slices */
	MemoryContext context;
} Sliced;

/* What becomes of rows with times in a range. */
typedef struct Span
{
	TimeRange range;
	Ref slice; /* 0 if they are in no window */
	Verdict verdict;
} Span;

/* A batch that is being spread over slices. */
typedef struct Assignment
{
	int n;
	const TimestampTz *times;
	const Vector *keys;
	char **records;	 /* NULL for a row in no window */
	uint8 *verdicts; /* NULL while every row is in a slice, and accepted */
	int assigned;
} Assignment;

static Tick
first_open_at(const Sliced *self, TimestampTz watermark)
{
	TimestampTz final = window_final_through(self->base.def, watermark);

	return grid_next_end(&self->grid, grid_tick(&self->grid, final));
}

static void
sliced_open(Windower *windower)
{
	Sliced *self = (Sliced *) windower;

	grid_init(&self->grid, windower->def);
	group_layout_init(&windower->layout, sizeof(GroupHeader),
					  windower->plan->keys, windower->plan->nkeys);
	accums_lay_out(windower->plan->accums, &windower->layout.record);
	self->first_open = first_open_at(self, windower->state->watermark);
	self->context = CurrentMemoryContext;
	self->slices = (SliceSet){windower->arena, &windower->layout,
							  &windower->state->slices};
	self->merger = merger_create(windower, &self->grid, &self->slices);
}

static void
mark_dirty(Sliced *self, Slice *slice)
{
	MemoryContext previous = MemoryContextSwitchTo(self->context);

	if (!slice->dirty)
		self->dirty = lappend(self->dirty, slice);
	slice->dirty = true;
	MemoryContextSwitchTo(previous);
}

/* As in Flink, a row between hops is late if its own time is. */
static Span
span_between_windows(const Sliced *self, Span span, TimestampTz time)
{
	TimestampTz limit =
		window_final_through(self->base.def, self->base.state->watermark);

	if (time >= limit)
		span.range.from = Max(span.range.from, limit);
	else
	{
		span.range.to = Min(span.range.to, limit);
		span.verdict = ROW_LATE;
	}
	return span;
}

/* A slice is likely to have as many groups as the one just before it. */
static Ref
start_slice(Sliced *self, Tick start)
{
	Ref before =
		slice_find(&self->slices, grid_slice(&self->grid, start - 1).start);
	Ref slice = slice_create(&self->slices, start);
	GroupTable table = slice_table(&self->slices, slice);

	if (before != 0)
		group_reserve(&table, slice_at(&self->slices, before)->index.count);
	return slice;
}

/* The caller is going to put at least one row in the span. */
static Span
span_of(Sliced *self, TimestampTz time)
{
	const Grid *grid = &self->grid;
	SliceBounds bounds = grid_slice(grid, grid_tick(grid, time));
	Span span = {{grid_time(grid, bounds.start), grid_time(grid, bounds.end)}};

	if (bounds.last_end < bounds.first_end)
		return span_between_windows(self, span, time);

	if (grid_time(grid, grid_window_start(grid, bounds.first_end)) ==
			DT_NOBEGIN ||
		grid_time(grid, bounds.last_end) == DT_NOEND)
		span.verdict = ROW_NO_TIME;
	else if (bounds.last_end < self->first_open)
		span.verdict = ROW_LATE;
	else
	{
		span.slice = slice_find(&self->slices, bounds.start);
		if (span.slice == 0)
			span.slice = start_slice(self, bounds.start);
		merger_forget(self->merger, bounds.start);
		if (bounds.first_end < self->first_open)
			span.verdict = ROW_PARTLY_LATE;
		if (Max(bounds.first_end, self->first_open) <=
			self->base.state->fired_to)
			mark_dirty(self, slice_at(&self->slices, span.slice));
	}
	return span;
}

/* rows is NULL if they are the whole batch. */
static void
assign_to_span(Sliced *self, Assignment *batch, Span span, const uint16 *rows,
			   int n)
{
	int nkeys = self->base.layout.nkeys;
	Vector *keys;
	char **records;

	for (int i = 0; (span.slice == 0 || span.verdict != ROW_ACCEPTED) && i < n;
		 i++)
		batch->verdicts =
			windower_reject(batch->verdicts, batch->n,
							rows != NULL ? rows[i] : i, span.verdict);
	if (span.slice == 0)
		return;
	if (rows == NULL)
	{
		batch->records =
			slice_lookup(&self->slices, span.slice, batch->keys, n);
		return;
	}

	keys = palloc(nkeys * sizeof(Vector));
	for (int k = 0; k < nkeys; k++)
		keys[k] = vector_gather(&batch->keys[k], rows, n);
	records = slice_lookup(&self->slices, span.slice, keys, n);
	for (int i = 0; i < n; i++)
		batch->records[rows[i]] = records[i];
}

/*
 * Assigns those of n rows, from the first'th on, that have at least this time.
 * It takes a pass for each span, since rows alternate between them at random.
 * Rows that are spread too thinly for that are taken in halves.
 */
static void
assign(Sliced *self, Assignment *batch, int first, int n, TimestampTz from)
{
	const TimestampTz *times = batch->times + first;
	bool *inside = palloc(n);
	uint16 *rows = palloc(n * sizeof(uint16));
	TimestampTz least;

	for (int pass = 0; (least = least_from(times, n, from)) != DT_NOEND; pass++)
	{
		Span span;
		int count;

		if (pass == MAX_PASSES)
		{
			check_stack_depth();
			assign(self, batch, first, n / 2, from);
			assign(self, batch, first + n / 2, n - n / 2, from);
			return;
		}
		CHECK_FOR_INTERRUPTS();
		span = span_of(self, least);
		flag_between(times, n, span.range.from, span.range.to - 1, inside);
		count = rows_where(inside, n, rows);
		for (int i = 0; first > 0 && i < count; i++)
			rows[i] += first;
		assign_to_span(self, batch, span, rows, count);
		batch->assigned += count;
		if (batch->assigned == batch->n)
			return;
		from = span.range.to;
	}
}

static uint8 *
sliced_add(Windower *windower, int input, Batch *batch)
{
	Sliced *self = (Sliced *) windower;
	int n = batch->n;
	Assignment assignment = {n, (TimestampTz *) batch->terms[TERM_TIME].values,
							 windower_keys(windower, input, batch)};
	Span span = span_of(self, assignment.times[0]);

	if (span.slice != 0 && span.range.from <= batch->times.least &&
		batch->times.greatest < span.range.to)
		assign_to_span(self, &assignment, span, NULL, n);
	else
	{
		assignment.records = palloc0(n * sizeof(char *));
		assign(self, &assignment, 0, n, DT_NOBEGIN);
	}

	if (assignment.verdicts != NULL)
	{
		uint16 *rows = palloc(n * sizeof(uint16));
		int kept = 0;

		for (int i = 0; i < n; i++)
		{
			rows[kept] = i;
			assignment.records[kept] = assignment.records[i];
			kept += assignment.records[i] != NULL;
		}
		batch_keep(batch, rows, kept);
	}
	accums_add(windower->plan->accums, input, windower->arena,
			   assignment.records, batch);
	return assignment.verdicts;
}

/* The window must have a slice. */
static void
emit_window(Sliced *self, Tick end, bool closed)
{
	const Grid *grid = &self->grid;
	Output *output = self->base.output;
	Tick start = grid_window_start(grid, end);
	TimestampTz start_time = grid_time(grid, start);
	TimestampTz end_time = grid_time(grid, end);
	char *records[LOOKUP_ROWS];
	GroupTable table = {.layout = &self->base.layout};
	Firing *firing;
	Slice *slice;
	uint32 position = 0;
	int n;

	/* Where a zone skips an hour, the next window can be this one over again. */
	if (output == NULL ||
		(grid_time(grid, end + grid->slide) == end_time &&
		 grid_time(grid, grid_window_start(grid, end + grid->slide)) ==
			 start_time))
		return;

	slice = merger_window(self->merger, start, end, &table.arena);
	table.index = &slice->index;
	firing = windower_firing(&self->base);
	if (output->begin_window != NULL)
		output->begin_window(output, start_time, end_time);
	firing_begin(firing, start_time, end_time, closed);
	firing_set_table(firing, &table);
	while ((n = slice_read(table.arena, slice, &position, records)) > 0)
		firing_add(firing, table.arena, records, n);
	firing_end(firing);
	if (output->end_window != NULL)
		output->end_window(output);
	arena_reset(self->base.scratch);
}

/* Finds the first window with rows that ends after a tick. */
static bool
next_window(const Sliced *self, Tick after, Tick *end)
{
	Ref slice;

	*end = grid_next_end(&self->grid, after);
	slice = slice_from(&self->slices, grid_window_start(&self->grid, *end));
	if (slice != 0)
		*end =
			Max(*end, grid_next_end(&self->grid,
									slice_at(&self->slices, slice)->node.key));
	return slice != 0;
}

static int
compare_slices(const ListCell *a, const ListCell *b)
{
	int64 x = ((Slice *) lfirst(a))->node.key;
	int64 y = ((Slice *) lfirst(b))->node.key;

	return (x > y) - (x < y);
}

static void
sliced_flush(Windower *windower)
{
	Sliced *self = (Sliced *) windower;
	Tick end = self->first_open;
	ListCell *cell;

	list_sort(self->dirty, compare_slices);
	foreach(cell, self->dirty)
	{
		Slice *slice = lfirst(cell);
		SliceBounds bounds = grid_slice(&self->grid, slice->node.key);

		for (end = Max(end, bounds.first_end);
			 end <= Min(bounds.last_end, windower->state->fired_to);
			 end += self->grid.slide)
			emit_window(self, end, true);
		slice->dirty = false;
	}
	list_free(self->dirty);
	self->dirty = NIL;
}

/* Rewrites are put off as long as the same windows can still change. */
static void
sliced_advance(Windower *windower, TimestampTz watermark)
{
	Sliced *self = (Sliced *) windower;
	Tick first_open = first_open_at(self, watermark);

	if (first_open != self->first_open)
		sliced_flush(windower);
	self->first_open = first_open;
}

/* The end of the last window that covers the first slice. */
static Tick
first_slice_needed_until(const Sliced *self)
{
	Tick first = tree_first_key(self->base.arena, self->base.state->slices);

	return grid_slice(&self->grid, first).last_end;
}

static void
drop_final_slices(Sliced *self)
{
	Windower *windower = &self->base;
	WindowerState *state = windower->state;

	while (state->slices != 0 && first_slice_needed_until(self) <=
									 Min(self->first_open - 1, state->fired_to))
	{
		Ref ref = tree_first(windower->arena, state->slices);

		merger_forget(self->merger, tree_key(windower->arena, ref));
		slice_drop(&self->slices, ref);
	}
}

/* Drops the rows in some buckets, so that they can be added afresh. */
void
sliced_forget(Windower *windower, TimeRange buckets)
{
	Sliced *self = (Sliced *) windower;
	Tick from =
		grid_slice(&self->grid, grid_tick(&self->grid, buckets.from)).start;
	Ref ref;

	Assert(self->dirty == NIL);
	while ((ref = slice_from(&self->slices, from)) != 0 &&
		   grid_time(&self->grid, tree_key(windower->arena, ref)) < buckets.to)
	{
		merger_forget(self->merger, tree_key(windower->arena, ref));
		slice_drop(&self->slices, ref);
	}
}

static bool
sliced_fire_next(Windower *windower, int64 limit)
{
	Sliced *self = (Sliced *) windower;
	WindowerState *state = windower->state;
	int64 due = Min(grid_tick(&self->grid, state->watermark), limit);
	Tick end;
	bool found = next_window(self, state->fired_to, &end) && end <= due;

	if (found)
		emit_window(self, end, true);
	state->fired_to = found ? (int64) end : Max(state->fired_to, due);
	drop_final_slices(self);
	return found;
}

static TimestampTz
sliced_emit_open(Windower *windower, TimestampTz until)
{
	Sliced *self = (Sliced *) windower;

	for (Tick end = windower->state->fired_to; next_window(self, end, &end);)
	{
		if (grid_time(&self->grid, end) > until)
			return grid_time(&self->grid, end);
		emit_window(self, end, false);
	}
	return DT_NOEND;
}

static TimestampTz
sliced_next_due(Windower *windower)
{
	Sliced *self = (Sliced *) windower;
	TimestampTz due = DT_NOEND;
	Tick end;

	if (next_window(self, windower->state->fired_to, &end))
		due = grid_time(&self->grid, end);
	if (windower->state->slices != 0)
		due = Min(due, time_plus(grid_time(&self->grid,
										   first_slice_needed_until(self)),
								 windower->def->allowed_lateness));
	return due;
}

static TimestampTz
sliced_oldest_accepted(Windower *windower)
{
	Sliced *self = (Sliced *) windower;

	return grid_time(&self->grid,
					 grid_window_start(&self->grid, self->first_open));
}

static void
sliced_save(Windower *windower, BlobWriter *out)
{
	Sliced *self = (Sliced *) windower;
	int64 terminator = PG_INT64_MAX;

	tree_foreach(ref, windower->arena, windower->state->slices)
	{
		blob_put(out, slice_at(&self->slices, ref)->node.key);
		slice_save(&self->slices, ref, out);
	}
	blob_put(out, terminator);
}

static void
sliced_load(Windower *windower, BlobReader *in)
{
	Sliced *self = (Sliced *) windower;
	int64 start;

	self->first_open = first_open_at(self, windower->state->watermark);
	for (blob_get(in, start); start != PG_INT64_MAX; blob_get(in, start))
		slice_load(&self->slices, slice_create(&self->slices, start), in);
}

static void
sliced_copy_keys(Windower *windower, Arena *from, KeyFilter *filter)
{
	const WindowerState *state = arena_at(from, from->root);

	tree_foreach(ref, from, state->slices)
		slice_copy(&((Sliced *) windower)->slices, from, arena_at(from, ref),
				   filter);
}

const WindowerMethods sliced_windows = {
	.size = sizeof(Sliced),
	.open = sliced_open,
	.add = sliced_add,
	.advance = sliced_advance,
	.fire_next = sliced_fire_next,
	.flush = sliced_flush,
	.emit_open = sliced_emit_open,
	.next_due = sliced_next_due,
	.oldest_accepted = sliced_oldest_accepted,
	.save = sliced_save,
	.load = sliced_load,
	.copy_keys = sliced_copy_keys,
};
