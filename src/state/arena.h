/*
 * arena.h
 *	  The memory that holds a window's state.
 *
 * An arena is a list of blocks, and what is in it points to the rest by Ref:
 * a block number and an offset.  So a block may lie in shared memory, in
 * private memory or in a temporary file, and copying the blocks copies the
 * state.  Blocks never move, so plain pointers into them stay valid too.
 */
#ifndef STREAMWIN_ARENA_H
#define STREAMWIN_ARENA_H

#include "storage/fd.h"
#include "utils/dsa.h"

typedef uint32 Ref; /* 0 is null */

#define CACHE_LINE 64
#define ARENA_ALIGN 16
#define REF_OFFSET_BITS 20
#define MAX_BLOCKS (1 << (32 - REF_OFFSET_BITS))
#define NUM_SIZE_CLASSES 32

typedef struct ArenaBlock
{
	Size size;			/* 0 in a free slot */
	dsa_pointer shared; /* if it is in shared memory */
	File file;			/* if it is on disk; else -1 */
	bool dedicated;		/* to one large allocation */
} ArenaBlock;

typedef struct Arena
{
	char **base; /* of each block */
	ArenaBlock *blocks;
	int nblocks;
	int capacity;
	Ref root; /* where its owner finds everything else */

	Ref next; /* unused space in the newest block */
	Size left;
	Ref free_lists[NUM_SIZE_CLASSES];

	dsa_area *area; /* NULL in a private arena */
	bool prefer_disk;
	bool blocks_changed;
	Size memory_bytes;
	Size disk_bytes;
	Size used_bytes;
	MemoryContext context;
	MemoryContextCallback cleanup;
} Arena;

/* A growable string of bytes in an arena.  All zeros is the empty one. */
typedef struct Bytes
{
	Ref ref;
	uint32 length;
} Bytes;

static inline void *
arena_at(const Arena *arena, Ref ref)
{
	return arena->base[ref >> REF_OFFSET_BITS] +
		   (Size) (ref & ((1 << REF_OFFSET_BITS) - 1)) * ARENA_ALIGN;
}

/* arena.c */
extern Arena *arena_create(dsa_area *area);
extern void arena_reset(Arena *arena);
extern Ref arena_alloc(Arena *arena, Size size);
extern Ref arena_alloc0(Arena *arena, Size size);
extern void arena_free(Arena *arena, Ref ref, Size size);

extern char *bytes_resize(Arena *arena, Bytes *bytes, Size length);
extern void bytes_set(Arena *arena, Bytes *bytes, const void *data, Size length);
extern void bytes_append(Arena *arena, Bytes *bytes, const void *data,
						 Size length);

static inline char *
bytes_data(const Arena *arena, const Bytes *bytes)
{
	return arena_at(arena, bytes->ref);
}

/* block.c */
extern int max_state_memory;

extern void block_allocate(Arena *arena, int index, Size size);
extern void block_release(Arena *arena, int index);
extern int block_free_slot(Arena *arena);
extern dsa_area *block_create_area(void);
extern dsa_pointer block_shared_allocate(dsa_area *area, Size size);
extern bool block_shared_memory_ran_out(void);

extern dsa_pointer arena_describe(Arena *arena);
extern Arena *arena_copy(dsa_area *area, dsa_pointer pointer, bool borrow);

#endif /* STREAMWIN_ARENA_H */
