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
	GroupIndex index;
	Bytes groups; /* their Refs, oldest first, which decides ties in a top-N */
	bool dirty;	  /* has had rows since a window that covers it fired */
} Slice;

/* Slices in order. */
typedef struct SliceSet
{
	Arena *arena;
	GroupLayout *layout;
	Ref *tree;
} SliceSet;

typedef struct Merger Merger;

static inline Slice *
slice_at(const SliceSet *set, Ref ref)
{
	return arena_at(set->arena, ref);
}

static inline GroupTable
slice_table(const SliceSet *set, Ref ref)
{
	return (GroupTable){set->arena, &slice_at(set, ref)->index, set->layout};
}

/* slice.c */
extern Ref slice_from(const SliceSet *set, Tick tick);
extern Ref slice_find(const SliceSet *set, Tick start);
extern Ref slice_create(const SliceSet *set, Tick start);
extern char **slice_lookup(const SliceSet *set, Ref slice, const Vector *keys,
						   int n);
extern void slice_drop(const SliceSet *set, Ref ref);
extern int slice_read(const Arena *arena, const Slice *slice, uint32 *position,
					  char **records);
extern void slice_copy(const SliceSet *set, const Arena *from_arena,
					   const Slice *from, KeyFilter *filter);
extern void slice_save(const SliceSet *set, Ref ref, BlobWriter *out);
extern void slice_load(const SliceSet *set, Ref ref, BlobReader *in);

/* sliced.c */
extern void sliced_forget(Windower *windower, TimeRange buckets);

/* merge.c */
extern Merger *merger_create(Windower *windower, const Grid *grid,
							 const SliceSet *slices);
extern Slice *merger_window(Merger *merger, Tick start, Tick end, Arena **arena);
extern void merger_forget(Merger *merger, Tick slice_start);

#endif /* STREAMWIN_SLICE_H */
