/*
 * merge.c
 *	  Merging a window's slices.
 *
 * Overlapping windows would merge the same slices over and over.  So aligned
 * blocks of 4, 16, 64... slides are merged once and kept, and a window takes a
 * few blocks of each size: a day that hops by the second needs about 25 merges,
 * not 86,400.  The blocks are a private cache, and no part of the state.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "log/segment.h"
#include "window/slice.h"

#define FANOUT 4
#define MAX_LEVELS 10

StaticAssertDecl(MAX_WINDOWS_PER_ROW < (1 << 2 * (MAX_LEVELS - 1)),
				 "too few levels");

/* Level 0 is the slices themselves; the others are blocks. */
typedef struct Level
{
	SliceSet set;
	int64 width;
	Ref tree;
} Level;

struct Merger
{
	Windower *windower;
	const Grid *grid;
	MemoryContext chunk_context;
	int nlevels;
	Level levels[MAX_LEVELS];
};

typedef struct Target
{
	const SliceSet *set;
	Ref slice;
} Target;

static void merge_range(Merger *merger, Target target, int level, Tick from,
						Tick to);

Merger *
merger_create(Windower *windower, const Grid *grid, const SliceSet *slices)
{
	Merger *merger = palloc0(sizeof(Merger));
	Arena *cache = arena_create(NULL);

	merger->windower = windower;
	merger->grid = grid;
	merger->chunk_context =
		AllocSetContextCreate(CurrentMemoryContext, "streamwin merge",
							  BATCH_CONTEXT_SIZES);
	merger->levels[merger->nlevels++] = (Level){*slices, grid->slide};

	/* Buffered rows do not get fewer by being merged. */
	for (int64 width = grid->slide * FANOUT;
		 windower->plan->incremental && width * 2 <= grid->size;
		 width *= FANOUT)
	{
		Level *level = &merger->levels[merger->nlevels++];

		*level = (Level){{cache, slices->layout, &level->tree}, width};
	}
	return merger;
}

static void
merge_slice(Merger *merger, Target target, const SliceSet *set, Ref ref)
{
	GroupTable table = slice_table(target.set, target.slice);
	MemoryContext previous = MemoryContextSwitchTo(merger->chunk_context);
	const Slice *slice = slice_at(set, ref);
	char *records[LOOKUP_ROWS];
	uint32 position = 0;
	int n;

	group_reserve(&table, slice->index.count);
	while ((n = slice_read(set->arena, slice, &position, records)) > 0)
	{
		Vector *keys = group_keys_of(set->arena, set->layout, records, n);

		accums_merge(merger->windower->plan->accums, table.arena,
					 slice_lookup(target.set, target.slice, keys, n),
					 set->arena, records, n);
		MemoryContextReset(merger->chunk_context);
	}
	MemoryContextSwitchTo(previous);
}

/* Where the first slice at or after a tick starts, or else beyond all ticks. */
static Tick
next_slice_start(const Merger *merger, Tick tick)
{
	const SliceSet *slices = &merger->levels[0].set;
	Ref ref = slice_from(slices, tick);

	return ref != 0 ? slice_at(slices, ref)->node.key : (Tick) PG_INT64_MAX * 2;
}

/* The range must have at least one slice. */
static bool
has_several_slices(const Merger *merger, Tick from, Tick to)
{
	return next_slice_start(merger, next_slice_start(merger, from) + 1) < to;
}

static void
merge_block(Merger *merger, Target target, int level, Tick start)
{
	const SliceSet *blocks = &merger->levels[level].set;
	Tick end = start + merger->levels[level].width;
	Ref block = slice_find(blocks, start);

	if (block == 0 && !has_several_slices(merger, start, end))
	{
		merge_range(merger, target, 0, start, end);
		return;
	}
	if (block == 0)
	{
		block = slice_create(blocks, start);
		merge_range(merger, (Target){blocks, block}, level - 1, start, end);
	}
	merge_slice(merger, target, blocks, block);
}

static Tick
block_start(const Merger *merger, int level, Tick tick)
{
	return tick_floor(tick, merger->grid->origin, merger->levels[level].width);
}

/* In time order, and in a grouping that depends on the range alone. */
static void
merge_range(Merger *merger, Target target, int level, Tick from, Tick to)
{
	const SliceSet *slices = &merger->levels[0].set;

	for (Tick next = next_slice_start(merger, from); next < to;
		 next = next_slice_start(merger, next))
	{
		Tick start = block_start(merger, level, next);
		Tick end = start + merger->levels[level].width;

		if (level == 0)
		{
			merge_slice(merger, target, slices, slice_find(slices, next));
			end = next + 1;
		}
		else if (start >= from && end <= to)
			merge_block(merger, target, level, start);
		else
			merge_range(merger, target, level - 1, Max(start, from),
						Min(end, to));
		next = end;
	}
}

/*
 * A slice with a window's groups, and its arena.  It lasts until the windower's
 * scratch arena is reset.
 */
Slice *
merger_window(Merger *merger, Tick start, Tick end, Arena **arena)
{
	const SliceSet *slices = &merger->levels[0].set;
	Ref tree = 0;
	SliceSet scratch = {merger->windower->scratch, slices->layout, &tree};
	Target target = {slices, slice_from(slices, start)};

	if (has_several_slices(merger, start, end))
	{
		target = (Target){&scratch, slice_create(&scratch, start)};
		merge_range(merger, target, merger->nlevels - 1, start, end);
	}
	*arena = target.set->arena;
	return slice_at(target.set, target.slice);
}

/* Must be called for a slice that is about to change or go. */
void
merger_forget(Merger *merger, Tick slice_start)
{
	for (int level = 1; level < merger->nlevels; level++)
	{
		const SliceSet *blocks = &merger->levels[level].set;
		Ref block = slice_find(blocks, block_start(merger, level, slice_start));

		if (block != 0)
			slice_drop(blocks, block);
	}
}
