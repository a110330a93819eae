/*
 * block.c
 *	  Where an arena's blocks lie: in memory up to a bound, then on disk.
 *
 * A block on disk is a temporary file, allocated in full and mapped, as with
 * dynamic_shared_memory_type = mmap.  The kernel keeps its busy pages cached
 * and can evict any of them, and the code above needs no second path for state
 * that has spilled.  Nothing here is durable: recovery rebuilds it all.
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/statvfs.h>

#include "miscadmin.h"
#include "storage/dsm_impl.h"
#include "storage/ipc.h"
#include "utils/memutils.h"
#include "utils/wait_event.h"

#include "shmem/registry.h"
#include "state/arena.h"

#define FILE_UNIT ((Size) 1024 * 1024)

/* What a DSA area needs beyond the blocks in it. */
#define AREA_OVERHEAD ((Size) 2 * 1024 * 1024)

/* How another process finds an arena's blocks. */
typedef struct BlockDescription
{
	Size size;
	bool dedicated;
	dsa_pointer shared;
	char path[96];
} BlockDescription;

typedef struct Description
{
	Ref root;
	int nblocks;
	BlockDescription blocks[FLEXIBLE_ARRAY_MEMBER];
} Description;

int max_state_memory; /* kB */

/* This process's share of registry->state_bytes. */
static uint64 charged;

/* In all of this process's private arenas. */
static Size private_bytes;

static bool asking_for_shared_memory;
static bool shared_memory_is_full;

static void
return_charge(int code, Datum arg)
{
	pg_atomic_sub_fetch_u64(&registry->state_bytes, (int64) charged);
	charged = 0;
}

/*
 * How much more shared memory the system can spare.  Containers often have only
 * 64 MB, and parallel queries and statistics fail without any, so half is left.
 */
static Size
system_room(void)
{
	struct statvfs fs;

	if (shared_memory_is_full)
		return 0;
	if (dynamic_shared_memory_type != DSM_IMPL_POSIX ||
		statvfs("/dev/shm", &fs) != 0 || fs.f_blocks == 0)
		return SIZE_MAX;
	return (fs.f_bavail - Min(fs.f_bavail, fs.f_blocks / 2)) * fs.f_frsize;
}

/*
 * A worker's area, which disappears with the worker.  It is NULL if the system
 * has no shared memory to spare, and arenas are then private.
 */
dsa_area *
block_create_area(void)
{
	dsa_area *area;

	if (system_room() < AREA_OVERHEAD)
		return NULL;
	asking_for_shared_memory = true;
	area = dsa_create(registry->area_tranche);
	asking_for_shared_memory = false;
	dsa_pin_mapping(area);
	before_shmem_exit(return_charge, 0);
	return area;
}

/*
 * DSA raises an error, whatever its flags, when the operating system refuses it
 * a segment.  Call this after catching one: if that was the cause, this process
 * will not ask again, and the failed work can be retried at once.
 */
bool
block_shared_memory_ran_out(void)
{
	bool was_asking = asking_for_shared_memory;

	shared_memory_is_full |= was_asking;
	asking_for_shared_memory = false;
	return was_asking;
}

/* Invalid if there is no room. */
dsa_pointer
block_shared_allocate(dsa_area *area, Size size)
{
	Size bound = (Size) max_state_memory * 1024;
	Size used = pg_atomic_read_u64(&registry->state_bytes);
	Size room = system_room();
	dsa_pointer pointer;

	/*
	 * Areas grow by doubling, and must not overshoot.  A limit below its
	 * present size just stops one from growing.
	 */
	room = Min(room, bound - Min(used, bound) + AREA_OVERHEAD);
	dsa_set_size_limit(area, charged + room);
	asking_for_shared_memory = true;
	pointer =
		dsa_allocate_extended(area, size, DSA_ALLOC_HUGE | DSA_ALLOC_NO_OOM);
	asking_for_shared_memory = false;
	return pointer;
}

static void
shared_free(dsa_area *area, dsa_pointer pointer, Size size)
{
	if (charged == 0)
		return; /* we are exiting, and the area is gone */
	dsa_free(area, pointer);
	pg_atomic_sub_fetch_u64(&registry->state_bytes, (int64) size);
	charged -= size;
}

static char *
place_in_shared_memory(Arena *arena, ArenaBlock *block, Size size)
{
	uint64 limit = (uint64) max_state_memory * 1024;

	if (pg_atomic_read_u64(&registry->state_bytes) + size > limit)
		return NULL;
	block->shared = block_shared_allocate(arena->area, size);
	if (!DsaPointerIsValid(block->shared))
		return NULL;

	/* Another worker may have taken the room meanwhile. */
	charged += size;
	if (pg_atomic_add_fetch_u64(&registry->state_bytes, (int64) size) <= limit)
		return dsa_get_address(arena->area, block->shared);
	shared_free(arena->area, block->shared, size);
	block->shared = InvalidDsaPointer;
	return NULL;
}

static char *
place_in_private_memory(Arena *arena, Size size)
{
	char *address;

	if (private_bytes + size > (Size) maintenance_work_mem * 1024)
		return NULL;
	address = MemoryContextAllocExtended(arena->context, size,
										 MCXT_ALLOC_HUGE | MCXT_ALLOC_NO_OOM);
	private_bytes += address != NULL ? size : 0;
	return address;
}

static char *
map_file(File file, Size size)
{
	void *address = MAP_FAILED;
	char zero = 0;
	int error = EINTR;

	/* This write counts the file for temp_file_limit and the statistics. */
	if (FileWrite(file, &zero, 1, (off_t) size - 1, WAIT_EVENT_BUFFILE_WRITE) !=
		1)
		error = errno;

	/* Touching a mapped page that the disk has no room for would be fatal. */
	while (error == EINTR)
	{
		CHECK_FOR_INTERRUPTS();
		error = posix_fallocate(FileGetRawDesc(file), 0, (off_t) size);
	}
	if (error == 0)
	{
		address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED,
					   FileGetRawDesc(file), 0);
		error = errno;
	}
	if (address == MAP_FAILED)
	{
		errno = error;
		ereport(
			ERROR, errcode_for_file_access(),
			errmsg("could not put %zu bytes of window state in a temporary file: %m",
				   size),
			errhint("Free some disk space, or raise streamwin.max_state_memory."));
	}
	return address;
}

/* The file outlives the transaction, so an error would not close it. */
static char *
place_on_disk(ArenaBlock *block, Size size)
{
	char *address;

	block->file = OpenTemporaryFile(true);
	PG_TRY();
	{
		address = map_file(block->file, size);
	}
	PG_CATCH();
	{
		FileClose(block->file);
		PG_RE_THROW();
	}
	PG_END_TRY();
	return address;
}

/* Fills a free slot with a block of at least this size. */
void
block_allocate(Arena *arena, int index, Size size)
{
	ArenaBlock block = {.file = -1};
	char *address = NULL;

	if (!arena->prefer_disk)
		address = arena->area != NULL ?
					  place_in_shared_memory(arena, &block, size) :
					  place_in_private_memory(arena, size);
	if (address != NULL)
		arena->memory_bytes += size;
	else
	{
		size = TYPEALIGN(FILE_UNIT, size);
		address = place_on_disk(&block, size);
		arena->disk_bytes += size;
	}
	block.size = size;
	arena->blocks[index] = block;
	arena->base[index] = address;
	arena->blocks_changed = true;
}

void
block_release(Arena *arena, int index)
{
	ArenaBlock block = arena->blocks[index];

	if (block.size == 0)
		return;
	arena->blocks[index].size = 0;
	arena->blocks_changed = true;

	if (block.file >= 0)
	{
		arena->disk_bytes -= block.size;
		munmap(arena->base[index], block.size);
		FileClose(block.file);
		return;
	}

	arena->memory_bytes -= block.size;
	if (arena->area != NULL)
		shared_free(arena->area, block.shared, block.size);
	else
	{
		private_bytes -= block.size;
		pfree(arena->base[index]);
	}
}

static int
append_slot(Arena *arena)
{
	if (arena->nblocks == MAX_BLOCKS)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("window state is too large"),
				errdetail("One partition of a window can hold about 16 GB."),
				errhint("Use a shorter window, fewer keys or more parallelism."));
	if (arena->nblocks == arena->capacity)
	{
		Size capacity = (Size) arena->capacity * 2;

		arena->base = repalloc(arena->base, capacity * sizeof(char *));
		arena->blocks = repalloc(arena->blocks, capacity * sizeof(ArenaBlock));
		arena->capacity = (int) capacity;
	}
	arena->blocks[arena->nblocks].size = 0;
	return arena->nblocks++;
}

int
block_free_slot(Arena *arena)
{
	for (int i = 1; i < arena->nblocks; i++)
	{
		if (arena->blocks[i].size == 0)
			return i;
	}
	return append_slot(arena);
}

/*
 * Lists the blocks in shared memory, for arena_copy(); the caller frees the
 * list.  Invalid if there is no room.
 */
dsa_pointer
arena_describe(Arena *arena)
{
	dsa_pointer pointer =
		block_shared_allocate(arena->area,
							  offsetof(Description, blocks) +
								  arena->nblocks * sizeof(BlockDescription));
	Description *description = dsa_get_address(arena->area, pointer);

	if (description == NULL)
		return InvalidDsaPointer;

	description->root = arena->root;
	description->nblocks = arena->nblocks;
	for (int i = 1; i < arena->nblocks; i++)
	{
		ArenaBlock *block = &arena->blocks[i];
		BlockDescription *entry = &description->blocks[i];

		*entry =
			(BlockDescription){block->size, block->dedicated, block->shared};
		if (block->size > 0 && block->file >= 0)
			strlcpy(entry->path, FilePathName(block->file), sizeof(entry->path));
	}
	arena->blocks_changed = false;
	return pointer;
}

/* Fails if the worker has exited and taken the file with it. */
static bool
read_file(const char *path, char *to, Size size)
{
	File file = PathNameOpenFile(path, O_RDONLY | PG_BINARY);
	Size done = 0;

	if (file < 0)
		return false;
	while (done < size &&
		   FileRead(file, to + done, (int) FILE_UNIT, (off_t) done,
					WAIT_EVENT_BUFFILE_READ) == (int) FILE_UNIT)
		done += FILE_UNIT;
	FileClose(file);
	return done == size;
}

/*
 * A private copy of another process's arena, which must not change meanwhile.
 * NULL if it could not be read.  With borrow, blocks in shared memory are not
 * copied, and it may only be read, and only as long as the other stays the same.
 */
Arena *
arena_copy(dsa_area *area, dsa_pointer pointer, bool borrow)
{
	Description *description = dsa_get_address(area, pointer);
	Arena *arena = arena_create(NULL);

	arena->root = description->root;
	for (int i = 1; i < description->nblocks; i++)
	{
		BlockDescription *entry = &description->blocks[i];

		CHECK_FOR_INTERRUPTS();
		append_slot(arena);
		if (entry->size == 0)
			continue;
		if (borrow && DsaPointerIsValid(entry->shared))
		{
			arena->base[i] = dsa_get_address(area, entry->shared);
			continue;
		}
		block_allocate(arena, i, entry->size);
		arena->blocks[i].dedicated = entry->dedicated;
		arena->used_bytes += entry->size;
		if (DsaPointerIsValid(entry->shared))
			memcpy(arena->base[i], dsa_get_address(area, entry->shared),
				   entry->size);
		else if (!read_file(entry->path, arena->base[i], entry->size))
			return NULL;
	}
	return arena;
}
