/*
 * slice.c
 *	  An ordered set of slices.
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
	return tree_ceiling(set->table.arena, *set->tree,
						(int64) Max(tick, PG_INT64_MIN));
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
	Ref ref = arena_alloc0(set->table.arena, sizeof(Slice));

	tree_insert(set->table.arena, set->tree, ref, (int64) start);
	return ref;
}

/* Lists the groups that a lookup has created under their slices. */
void
slice_link_groups(const SliceSet *set, const Groups *groups)
{
	for (int i = 0; i < groups->ncreated; i++)
	{
		GroupHeader *group = arena_at(set->table.arena, groups->created[i]);
		Slice *slice = slice_at(set, group->owner);

		group->next = slice->groups;
		slice->groups = groups->created[i];
		slice->ngroups++;
	}
}

void
slice_drop(const SliceSet *set, Ref slice)
{
	CHECK_FOR_INTERRUPTS();
	group_delete_list(&set->table, slice_at(set, slice)->groups);
	tree_delete(set->table.arena, set->tree, slice);
	arena_free(set->table.arena, slice, sizeof(Slice));
}

/* Takes up to a batch of records off a list of groups. */
int
slice_take_groups(const Arena *arena, Ref *list, char **records)
{
	Ref next = *list;
	int n = 0;

	CHECK_FOR_INTERRUPTS();
	while (next != 0 && n < MAX_BATCH_ROWS)
	{
		GroupHeader *group = arena_at(arena, next);

		next = group->next;
		records[n++] = (char *) group;
	}
	*list = next;
	return n;
}
