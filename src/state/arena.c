/*
 * arena.c
 *	  Allocation within an arena.
 *
 * Small allocations are rounded to a size class, carved from the newest block
 * and recycled through a free list per class.  Callers pass the size when they
 * free, so there are no headers.  Large ones get a block to themselves.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"
#include "utils/memutils.h"

#include "state/arena.h"

/* Classes are ARENA_ALIGN apart up to this size, and then powers of two. */
#define MAX_EXACT_SIZE 256
#define NUM_EXACT_CLASSES (MAX_EXACT_SIZE / ARENA_ALIGN)

/* Blocks grow with the arena, which keeps both their number and waste small. */
#define MIN_BLOCK_SIZE ((Size) 4096)
#define MAX_BLOCK_SIZE ((Size) ARENA_ALIGN << REF_OFFSET_BITS)
#define MIN_DEDICATED_SIZE ((Size) 16384)
#define MIN_DEDICATED_FILE_SIZE ((Size) 1024 * 1024)
#define GROWTH_FRACTION 16

static void
release_blocks(void *arg)
{
	Arena *arena = arg;

	for (int i = 1; i < arena->nblocks; i++)
		block_release(arena, i);
}

/*
 * An arena in shared memory, or with area NULL a private one.  It lasts as
 * long as the current memory context.
 */
Arena *
arena_create(dsa_area *area)
{
	Arena *arena = palloc0(sizeof(Arena));

	arena->area = area;
	arena->context = CurrentMemoryContext;
	arena->capacity = 16;
	arena->base = palloc0(arena->capacity * sizeof(char *));
	arena->blocks = palloc0(arena->capacity * sizeof(ArenaBlock));
	arena->nblocks = 1;
	arena->cleanup =
		(MemoryContextCallback){.func = release_blocks, .arg = arena};
	MemoryContextRegisterResetCallback(arena->context, &arena->cleanup);
	return arena;
}

void
arena_reset(Arena *arena)
{
	release_blocks(arena);
	arena->nblocks = 1;
	arena->root = 0;
	arena->left = 0;
	arena->used_bytes = 0;
	memset(arena->free_lists, 0, sizeof(arena->free_lists));
}

static inline Size
class_size(Size size)
{
	return size <= MAX_EXACT_SIZE ? TYPEALIGN(ARENA_ALIGN, size) :
									pg_nextpower2_size_t(size);
}

static inline int
class_index(Size size)
{
	if (size <= MAX_EXACT_SIZE)
		return (int) (size / ARENA_ALIGN) - 1;
	return NUM_EXACT_CLASSES + pg_leftmost_one_pos64(size / MAX_EXACT_SIZE) - 1;
}

static Ref
add_block(Arena *arena, Size size, bool dedicated)
{
	int index = block_free_slot(arena);

	block_allocate(arena, index, size);
	arena->blocks[index].dedicated = dedicated;
	return (Ref) index << REF_OFFSET_BITS;
}

static Size
block_size(const Arena *arena)
{
	Size size = (arena->memory_bytes + arena->disk_bytes) / GROWTH_FRACTION;

	return Min(TYPEALIGN(MIN_BLOCK_SIZE, size + 1), MAX_BLOCK_SIZE);
}

static Ref
carve(Arena *arena, Size size)
{
	Size gap = 0;
	Ref ref;

	/* A multiple of half a cache line should touch no more lines than it must. */
	if (size % (CACHE_LINE / 2) == 0)
		gap = arena->left %
			  (size % CACHE_LINE == 0 ? CACHE_LINE : CACHE_LINE / 2);

	if (arena->left < size + gap)
	{
		Size wanted = block_size(arena);

		if (size >= Max(wanted / 4, MIN_DEDICATED_SIZE) &&
			(size >= MIN_DEDICATED_FILE_SIZE || arena->disk_bytes == 0))
			return add_block(arena, size, true);
		arena->next = add_block(arena, Max(wanted, size), false);
		arena->left = arena->blocks[arena->next >> REF_OFFSET_BITS].size;
		gap = 0;
	}

	ref = arena->next + gap / ARENA_ALIGN;
	arena->next = ref + size / ARENA_ALIGN;
	arena->left -= size + gap;
	return ref;
}

Ref
arena_alloc(Arena *arena, Size size)
{
	Ref ref = 0;

	Assert(size > 0);
	size = class_size(size);
	if (size <= MAX_BLOCK_SIZE)
	{
		Ref *list = &arena->free_lists[class_index(size)];

		if ((ref = *list) != 0)
			*list = *(Ref *) arena_at(arena, ref);
	}
	if (ref == 0)
		ref = carve(arena, size);
	arena->used_bytes += size;
	return ref;
}

Ref
arena_alloc0(Arena *arena, Size size)
{
	Ref ref = arena_alloc(arena, size);

	memset(arena_at(arena, ref), 0, size);
	return ref;
}

void
arena_free(Arena *arena, Ref ref, Size size)
{
	int block = (int) (ref >> REF_OFFSET_BITS);
	Ref *list;

	if (ref == 0)
		return;
	size = class_size(size);
	arena->used_bytes -= size;
	if (arena->blocks[block].dedicated)
	{
		block_release(arena, block);
		return;
	}
	list = &arena->free_lists[class_index(size)];
	*(Ref *) arena_at(arena, ref) = *list;
	*list = ref;
}

/* Keeps the contents, as far as they fit. */
char *
bytes_resize(Arena *arena, Bytes *bytes, Size length)
{
	if (unlikely(length > PG_UINT32_MAX))
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("one group of a window holds more than 4 GB"),
				errhint("Use a shorter window, or a query that is aggregated incrementally; see streamwin.explain."));

	if (class_size(length) != class_size(bytes->length))
	{
		Ref ref = length > 0 ? arena_alloc(arena, length) : 0;

		if (ref != 0 && bytes->ref != 0)
			memcpy(arena_at(arena, ref), bytes_data(arena, bytes),
				   Min(length, bytes->length));
		arena_free(arena, bytes->ref, bytes->length);
		bytes->ref = ref;
	}
	bytes->length = length;
	return bytes_data(arena, bytes);
}

/* The data must not lie in the Bytes itself. */
void
bytes_set(Arena *arena, Bytes *bytes, const void *data, Size length)
{
	char *to = bytes_resize(arena, bytes, length);

	if (length > 0)
		memcpy(to, data, length);
}

void
bytes_append(Arena *arena, Bytes *bytes, const void *data, Size length)
{
	Size before = bytes->length;

	if (length > 0)
		memcpy(bytes_resize(arena, bytes, before + length) + before, data,
			   length);
}
