/*
 * group.c
 *	  Creating, loading and deleting the groups of a table.
 *
 * Buckets are chains, and their number is a prime.  An integer is then its own
 * hash: ids that lie close together never collide, and stay close in memory,
 * while ids that are multiples of some step still spread.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "state/group.h"

#define MIN_BUCKETS 16
#define MAX_BUCKETS ((uint32) 1 << 31)

/* Tables this small stay in cache, and are kept sparse to spare collisions. */
#define SPARSE_BUCKETS 16384

#define PREFETCH_DISTANCE 32

void
group_layout_init(GroupLayout *layout, int header, KeyType *keys, int nkeys)
{
	layout_init(&layout->record, header);
	layout->nkeys = nkeys;
	layout->keys = palloc(nkeys * sizeof(GroupKey));
	for (int i = 0; i < nkeys; i++)
	{
		layout->keys[i].type = &keys[i];
		layout->keys[i].isnull = layout_flag(&layout->record);
		layout->keys[i].offset = layout_value(&layout->record, &keys[i].value);
	}
}

/* Converts vectors of keys to the stored form that the functions below take. */
Vector *
group_stored_keys(const GroupLayout *layout, const Vector *keys, int n)
{
	Vector *stored = palloc(layout->nkeys * sizeof(Vector));

	for (int k = 0; k < layout->nkeys; k++)
	{
		ValueType *type = &layout->keys[k].type->value;

		stored[k] = keys[k];
		if (!group_keys_are_coded(layout, keys))
			vector_expand(&stored[k], n);
		if (type->as_text && stored[k].dictionary != NULL)
			stored[k].dictionary =
				vector_to_text(type, &(Vector){keys[k].dictionary},
							   keys[k].nentries)
					.values;
		else if (type->as_text)
			stored[k] = vector_to_text(type, &stored[k], n);
	}
	return stored;
}

Vector *
group_keys_of(const Arena *arena, const GroupLayout *layout,
			  char *const *records, int n)
{
	Vector *keys = palloc(layout->nkeys * sizeof(Vector));

	for (int k = 0; k < layout->nkeys; k++)
	{
		const GroupKey *key = &layout->keys[k];
		Datum *values = palloc(n * sizeof(Datum));
		bool *nulls = palloc(n);
		bool any_null = false;

		for (int i = 0; i < n; i++)
		{
			nulls[i] = *FIELD(bool, records[i], key->isnull);
			values[i] =
				field_get(arena, &key->type->value, records[i] + key->offset);
			any_null |= nulls[i];
		}
		keys[k] = (Vector){values, any_null ? nulls : NULL};
	}
	return keys;
}

static bool
is_prime(uint32 odd)
{
	for (uint32 divisor = 3; divisor <= odd / divisor; divisor += 2)
	{
		if (odd % divisor == 0)
			return false;
	}
	return true;
}

static inline void
place(const Buckets *buckets, GroupHeader *group, Ref ref)
{
	Ref *head = bucket_for(buckets, group->hash);

	group->chain = *head;
	*head = ref;
}

/* To the greatest prime below a power of two, which wastes no allocation. */
static void
resize(const GroupTable *table, uint32 power)
{
	GroupIndex old = *table->index;
	const Ref *heads = group_buckets(table).heads;
	uint32 size = power - 1;
	Buckets buckets;

	while (!is_prime(size))
		size -= 2;
	table->index->buckets = arena_alloc0(table->arena, size * sizeof(Ref));
	table->index->size = size;
	table->index->inverse = PG_UINT64_MAX / size + 1;
	buckets = group_buckets(table);

	for (uint32 i = 0; i < old.size; i++)
	{
		if (i + PREFETCH_DISTANCE < old.size)
			__builtin_prefetch(arena_at(table->arena,
										heads[i + PREFETCH_DISTANCE]),
							   1);
		for (Ref ref = heads[i], next; ref != 0; ref = next)
		{
			GroupHeader *group = arena_at(table->arena, ref);

			next = group->chain;
			place(&buckets, group, ref);
		}
	}
	arena_free(table->arena, old.buckets, old.size * sizeof(Ref));
}

static inline uint32
capacity(uint32 size)
{
	return size / (size <= SPARSE_BUCKETS ? 4 : 2);
}

/* Makes room for this many groups. */
void
group_reserve(const GroupTable *table, uint32 count)
{
	uint32 power = MIN_BUCKETS;

	if (likely(count < capacity(table->index->size)))
		return;
	while ((count >= capacity(power) || power / 2 < table->index->size) &&
		   power < MAX_BUCKETS)
		power *= 2;
	if (power / 2 >= table->index->size)
		resize(table, power);
}

static void
note_word(const GroupTable *table, Ref ref)
{
	const GroupKey *key = table->layout->keys;
	const char *record = arena_at(table->arena, ref);
	int64 word = *FIELD(const int64, record, key->offset);
	GroupIndex *index = table->index;

	if (index->count == 0)
		index->range = (MinMax){PG_INT64_MAX, PG_INT64_MIN};
	if (*FIELD(const bool, record, key->isnull))
		index->null_group = ref;
	else
		index->range = bounds_hull(index->range, (MinMax){word, word});
}

static void
link_group(const GroupTable *table, Ref ref, uint32 hash)
{
	GroupHeader *group = arena_at(table->arena, ref);
	Buckets buckets;

	if (group_key_is_word(table->layout))
		note_word(table, ref);
	group_reserve(table, table->index->count++);
	buckets = group_buckets(table);
	group->hash = hash;
	place(&buckets, group, ref);
}

/* Adds a group, which must not exist, for one row of the keys. */
Ref
group_create(const GroupTable *table, const Vector *keys, int row, uint32 hash)
{
	const GroupLayout *layout = table->layout;
	Ref ref = arena_alloc0(table->arena, layout->record.size);
	char *record = arena_at(table->arena, ref);

	for (int k = 0; k < layout->nkeys; k++)
	{
		const GroupKey *key = &layout->keys[k];

		if (vector_isnull(&keys[k], row))
			*FIELD(bool, record, key->isnull) = true;
		else
			field_set(table->arena, &key->type->value, record + key->offset,
					  keys[k].values[row]);
	}
	link_group(table, ref, hash);
	return ref;
}

void
group_save_count(const GroupTable *table, BlobWriter *out)
{
	blob_put(out, table->index->count);
}

/* Returns how many groups follow, having made room for them. */
uint32
group_load_count(const GroupTable *table, BlobReader *in)
{
	uint32 count;

	blob_get(in, count);
	if (count > 0)
		group_reserve(table, count);
	return count;
}

/* Adds a group that record_save() wrote. */
Ref
group_load(const GroupTable *table, BlobReader *in)
{
	Ref ref = record_load(table->arena, &table->layout->record, in);
	char *record = arena_at(table->arena, ref);
	static MemoryContext scratch;
	MemoryContext previous;
	Vector *keys;

	if (scratch == NULL)
		scratch =
			AllocSetContextCreate(TopMemoryContext, "streamwin group load",
								  ALLOCSET_DEFAULT_SIZES);
	previous = MemoryContextSwitchTo(scratch);
	keys = group_keys_of(table->arena, table->layout, &record, 1);
	link_group(table, ref, *group_hash(table->layout, keys, 1));
	MemoryContextSwitchTo(previous);
	MemoryContextReset(scratch);
	return ref;
}

/* Adds a group, which must not exist, from another table with the same layout. */
Ref
group_copy(const GroupTable *table, const Arena *from_arena, const char *from)
{
	Ref ref =
		record_copy(table->arena, &table->layout->record, from_arena, from);

	link_group(table, ref, ((const GroupHeader *) from)->hash);
	return ref;
}

void
group_delete(const GroupTable *table, Ref ref)
{
	Buckets buckets = group_buckets(table);
	GroupHeader *group = arena_at(table->arena, ref);
	Ref *link = bucket_for(&buckets, group->hash);

	while (*link != ref)
		link = &((GroupHeader *) arena_at(table->arena, *link))->chain;
	*link = group->chain;
	table->index->count--;
	if (table->index->null_group == ref)
		table->index->null_group = 0;
	record_free(table->arena, &table->layout->record, ref);
}

/* Roughly what a table that has shrunk holds in buckets it no longer needs. */
Size
group_spare_bytes(const GroupTable *table)
{
	Size needed = Max((Size) table->index->count * 4, SPARSE_BUCKETS);

	return (Max(table->index->size, needed) - needed) * sizeof(Ref);
}

/* Returns 0 after the last.  The caller may delete the group that it is given. */
Ref
group_next(const GroupTable *table, GroupScan *scan)
{
	Ref ref = scan->next;

	while (ref == 0 && scan->bucket < table->index->size)
		ref = group_buckets(table).heads[scan->bucket++];
	if (ref != 0)
		scan->next = ((GroupHeader *) arena_at(table->arena, ref))->chain;
	return ref;
}

/* Empties a table whose records the caller has freed. */
void
group_forget_all(const GroupTable *table)
{
	arena_free(table->arena, table->index->buckets,
			   table->index->size * sizeof(Ref));
	*table->index = (GroupIndex){0};
}

void
group_delete_all(const GroupTable *table)
{
	GroupScan scan = {0};
	Ref ref;

	while ((ref = group_next(table, &scan)) != 0)
		record_free(table->arena, &table->layout->record, ref);
	group_forget_all(table);
}
