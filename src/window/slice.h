/*
 * slice.h
 *	  Groups by stretch of time, and merging them into windows.
 */
#ifndef STREAMWIN_SLICE_H
#define STREAMWIN_SLICE_H

#include "window/windower.h"

typedef struct Slice
{
	TreeNode node; /* keyed by its start */
	Ref groups;
	uint32 ngroups;
	bool dirty; /* has had rows since a window that covers it fired */
} Slice;

/* Slices in order, and the table that holds their groups. */
typedef struct SliceSet
{
	GroupTable table;
	Ref *tree;
} SliceSet;

typedef struct Merger Merger;

static inline Slice *
slice_at(const SliceSet *set, Ref ref)
{
	return arena_at(set->table.arena, ref);
}

/* slice.c */
extern Ref slice_from(const SliceSet *set, Tick tick);
extern Ref slice_find(const SliceSet *set, Tick start);
extern Ref slice_create(const SliceSet *set, Tick start);
extern void slice_link_groups(const SliceSet *set, const Groups *groups);
extern void slice_drop(const SliceSet *set, Ref slice);
extern int slice_take_groups(const Arena *arena, Ref *list, char **records);

/* sliced.c */
extern void sliced_forget(Windower *windower, TimeRange buckets);

/* merge.c */
extern Merger *merger_create(Windower *windower, const Grid *grid,
							 const SliceSet *slices);
extern Ref merger_window(Merger *merger, Tick start, Tick end,
						 const Arena **arena);
extern void merger_forget(Merger *merger, Tick slice_start);

#endif /* STREAMWIN_SLICE_H */
