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

#include "compat/vectorized.h"
#include "log/segment.h"
#include "window/slice.h"

/* A batch is matched against this many slices by whole passes over it. */
#define MAX_PASSES 4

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
	self->slices = (SliceSet){windower->table, &windower->state->by_time};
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
			span.slice = slice_create(&self->slices, bounds.start);
		merger_forget(self->merger, bounds.start);
		if (bounds.first_end < self->first_open)
			span.verdict = ROW_PARTLY_LATE;
		if (Max(bounds.first_end, self->first_open) <=
			self->base.state->fired_to)
			mark_dirty(self, slice_at(&self->slices, span.slice));
	}
	return span;
}

/* One branch-free pass, since a batch's rows alternate between slices at random. */
VECTORIZED static int
assign_span(const Span *span, const Datum *times, int n, Ref *pg_restrict slices)
{
	Span copy = *span;
	int count = 0;

	for (int i = 0; i < n; i++)
	{
		bool inside = range_has(copy.range, times[i]);

		slices[i] |= copy.slice & -(Ref) inside;
		count += inside;
	}
	return count;
}

/* Sets each row's slice, and returns the verdicts if there are any. */
static uint8 *
assign(Sliced *self, const Datum *times, int n, Ref *slices)
{
	uint8 *verdicts = NULL;
	Span span = {0};
	int assigned = 0;
	int passes = 0;

	for (int i = 0; i < n && assigned < n; i++)
	{
		if (slices[i] != 0)
			continue;
		if (!range_has(span.range, times[i]))
			span = span_of(self, DatumGetTimestampTz(times[i]));

		if (span.slice != 0 && span.verdict == ROW_ACCEPTED &&
			passes++ < MAX_PASSES)
		{
			assigned += assign_span(&span, times + i, n - i, slices + i);
			continue;
		}
		slices[i] = span.slice;
		if (span.verdict != ROW_ACCEPTED || span.slice == 0)
			verdicts = windower_reject(verdicts, n, i, span.verdict);
	}
	return verdicts;
}

static uint8 *
sliced_add(Windower *windower, int input, Batch *batch)
{
	Sliced *self = (Sliced *) windower;
	Ref *slices = palloc0(batch->n * sizeof(Ref));
	uint8 *verdicts =
		assign(self, batch->terms[TERM_TIME].values, batch->n, slices);
	Groups groups;

	if (verdicts != NULL)
	{
		uint16 *rows = palloc(batch->n * sizeof(uint16));
		int kept = 0;

		for (int i = 0; i < batch->n; i++)
		{
			rows[kept] = i;
			slices[kept] = slices[i];
			kept += slices[i] != 0;
		}
		batch_keep(batch, rows, kept);
	}

	groups =
		group_lookup(&windower->table, windower_keys(windower, input, batch),
					 slices, batch->n);
	slice_link_groups(&self->slices, &groups);
	accums_add(windower->plan->accums, input, windower->arena, groups.records,
			   batch);
	return verdicts;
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
	char *records[MAX_BATCH_ROWS];
	const Arena *arena;
	Firing *firing;
	Ref list;
	int n;

	/* Where a zone skips an hour, the next window can be this one over again. */
	if (output == NULL ||
		(grid_time(grid, end + grid->slide) == end_time &&
		 grid_time(grid, grid_window_start(grid, end + grid->slide)) ==
			 start_time))
		return;

	list = merger_window(self->merger, start, end, &arena);
	firing = windower_firing(&self->base);
	if (output->begin_window != NULL)
		output->begin_window(output, start_time, end_time);
	firing_begin(firing, start_time, end_time, closed);
	while ((n = slice_take_groups(arena, &list, records)) > 0)
		firing_add(firing, arena, records, n);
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
	Tick first = tree_first_key(self->base.arena, self->base.state->by_time);

	return grid_slice(&self->grid, first).last_end;
}

static void
drop_final_slices(Sliced *self)
{
	Windower *windower = &self->base;
	WindowerState *state = windower->state;

	while (state->by_time != 0 && first_slice_needed_until(self) <=
									  Min(self->first_open - 1, state->fired_to))
	{
		Ref ref = tree_first(windower->arena, state->by_time);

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
	if (windower->state->by_time != 0)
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
	Arena *arena = windower->arena;

	tree_foreach(ref, arena, windower->state->by_time)
	{
		Slice *slice = arena_at(arena, ref);

		blob_put(out, slice->node.key);
		blob_put(out, slice->ngroups);
		for (Ref group = slice->groups; group != 0;
			 group = ((GroupHeader *) arena_at(arena, group))->next)
			record_save(arena, &windower->layout.record, arena_at(arena, group),
						out);
	}
}

static void
sliced_load(Windower *windower, BlobReader *in, uint32 ngroups)
{
	Sliced *self = (Sliced *) windower;

	self->first_open = first_open_at(self, windower->state->watermark);
	while (windower->state->index.count < ngroups)
	{
		int64 start;
		uint32 count;
		Slice *slice;
		Ref ref;
		Ref *tail;

		blob_get(in, start);
		blob_get(in, count);
		ref = slice_create(&self->slices, start);
		slice = slice_at(&self->slices, ref);

		/* Keep their order, which decides ties in a top-N. */
		for (tail = &slice->groups; slice->ngroups < count; slice->ngroups++)
		{
			*tail = group_load(&windower->table, ref, in);
			tail = &((GroupHeader *) arena_at(windower->arena, *tail))->next;
		}
	}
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
};
