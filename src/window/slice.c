/*
 * slice.c
 *	  An ordered set of slices, each with a table of groups.
 */
#include "postgres.h"

#include "log/segment.h"
#include "window/slice.h"

/* The first slice that starts at or after a tick, or 0. */
Ref
slice_from(const SliceSet *set, Tick tick)
{
	if (tick > PG_INT64_MAX)
		return 0;
	return tree_ceiling(set->arena, *set->tree, (int64) Max(tick, PG_INT64_MIN));
}

Ref
slice_find(const SliceSet *set, Tick start)
{
	Ref ref = slice_from(set, start);

	return ref != 0 && slice_at(set, ref)->node.key == start ? ref : 0;
}

Ref
slice_create(const SliceSet *set, Tick start)
{
	Ref ref = arena_alloc0(set->arena, sizeof(Slice));

	tree_insert(set->arena, set->tree, ref, (int64) start);
	return ref;
}

/* Finds or creates the record of each row of a batch. */
char **
slice_lookup(const SliceSet *set, Ref slice, const Vector *keys, int n)
{
	GroupTable table = slice_table(set, slice);
	Groups groups = group_lookup(&table, keys, n);

	bytes_append(set->arena, &slice_at(set, slice)->groups, groups.created,
				 groups.ncreated * sizeof(Ref));
	return groups.records;
}

void
slice_drop(const SliceSet *set, Ref ref)
{
	GroupTable table = slice_table(set, ref);
	Slice *slice = slice_at(set, ref);
	const Ref *groups = (const Ref *) bytes_data(set->arena, &slice->groups);

	CHECK_FOR_INTERRUPTS();

	/* Newest first, so that the next slice is given them in order of address. */
	for (uint32 i = slice->index.count; i-- > 0;)
		record_free(set->arena, &set->layout->record, groups[i]);
	group_forget_all(&table);
	bytes_resize(set->arena, &slice->groups, 0);
	tree_delete(set->arena, set->tree, ref);
	arena_free(set->arena, ref, sizeof(Slice));
}

/* Reads the next LOOKUP_ROWS of a slice's records; *position starts at 0. */
int
slice_read(const Arena *arena, const Slice *slice, uint32 *position,
		   char **records)
{
	const Ref *groups = (const Ref *) bytes_data(arena, &slice->groups);
	int n = (int) Min(slice->index.count - *position, LOOKUP_ROWS);

	CHECK_FOR_INTERRUPTS();
	for (int i = 0; i < n; i++)
	{
		records[i] = arena_at(arena, groups[*position + i]);
		__builtin_prefetch(records[i]);
	}
	*position += n;
	return n;
}

/* Adds a slice with the groups of another set's that pass, if any does. */
void
slice_copy(const SliceSet *set, const Arena *from_arena, const Slice *from,
		   KeyFilter *filter)
{
	char *records[LOOKUP_ROWS];
	uint32 position = 0;
	GroupTable table;
	Ref slice = 0;
	int n;

	while ((n = slice_read(from_arena, from, &position, records)) > 0)
	{
		for (int i = 0; i < n; i++)
		{
			Ref group;

			if (!key_filter_passes(filter, from_arena, set->layout, records[i]))
				continue;
			if (slice == 0)
				slice = slice_create(set, from->node.key);
			table = slice_table(set, slice);
			group = group_copy(&table, from_arena, records[i]);
			bytes_append(set->arena, &slice_at(set, slice)->groups, &group,
						 sizeof(Ref));
		}
	}
}

void
slice_save(const SliceSet *set, Ref ref, BlobWriter *out)
{
	GroupTable table = slice_table(set, ref);
	const Ref *groups =
		(const Ref *) bytes_data(set->arena, &slice_at(set, ref)->groups);

	group_save_count(&table, out);
	for (uint32 i = 0; i < table.index->count; i++)
		record_save(set->arena, &set->layout->record,
					arena_at(set->arena, groups[i]), out);
}

/* Into a slice with no groups yet. */
void
slice_load(const SliceSet *set, Ref ref, BlobReader *in)
{
	GroupTable table = slice_table(set, ref);
	uint32 count = group_load_count(&table, in);
	Ref *groups = (Ref *) bytes_resize(set->arena, &slice_at(set, ref)->groups,
									   count * sizeof(Ref));

	for (uint32 i = 0; i < count; i++)
		groups[i] = group_load(&table, in);
}
