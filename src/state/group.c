/*
 * group.c
 *	  Open addressing with linear probing, arranged to overlap cache misses.
 *
 * A lookup makes several passes over the batch: hash every row, prefetch every
 * bucket, pick and prefetch every likely group, and only then compare keys.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "compat/vectorized.h"
#include "state/group.h"

typedef struct Bucket
{
	uint32 hash;
	Ref group;
} Bucket;

#define MIN_BUCKETS 16
#define MAX_BUCKETS ((uint32) 1 << 31)

/* Tables this small stay in cache, and are kept sparse to spare collisions. */
#define SPARSE_BUCKETS 32768

/* With no more groups than this, prefetching costs more than it saves. */
#define CACHED_GROUPS 4096
#define PREFETCH_DISTANCE 32
#define NULL_KEY UINT64CONST(0x5bd1e9955bd1e995)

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

		stored[k] = type->as_text ? vector_to_text(type, &keys[k], n) : keys[k];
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

static inline bool
is_one_word(const GroupLayout *layout, const Vector *keys)
{
	return layout->nkeys == 1 && layout->keys[0].type->match == MATCH_WORD &&
		   keys[0].nulls == NULL;
}

static inline uint64
owner_seed(const Ref *owners, int i)
{
	return owners != NULL ? (uint64) owners[i] << 32 : 0;
}

VECTORIZED static void
hash_words(const Datum *values, const Ref *owners, int n,
		   uint32 *pg_restrict hashes)
{
	for (int i = 0; owners == NULL && i < n; i++)
		hashes[i] = key_mix(0, values[i]) >> 32;
	for (int i = 0; owners != NULL && i < n; i++)
		hashes[i] = key_mix(owner_seed(owners, i), values[i]) >> 32;
}

/* Without owners, the hashes depend on nothing but the keys. */
uint32 *
group_hash(const GroupLayout *layout, const Vector *keys, const Ref *owners,
		   int n)
{
	uint32 *pg_restrict hashes = palloc(n * sizeof(uint32));

	if (is_one_word(layout, keys))
	{
		hash_words(keys[0].values, owners, n, hashes);
		return hashes;
	}

	for (int i = 0; i < n; i++)
	{
		uint64 hash = owner_seed(owners, i);

		for (int k = 0; k < layout->nkeys; k++)
		{
			KeyType *type = layout->keys[k].type;
			Datum value = keys[k].values[i];

			if (vector_isnull(&keys[k], i))
				value = NULL_KEY;
			else if (type->match != MATCH_WORD)
				value = key_hash_value(type, value);
			hash = key_mix(hash, value);
		}
		hashes[i] = (layout->nkeys > 0 ? hash : key_mix(hash, 0)) >> 32;
	}
	return hashes;
}

static inline Bucket *
buckets_of(const GroupTable *table)
{
	return arena_at(table->arena, table->index->buckets);
}

static inline void
place(Bucket *buckets, uint32 mask, Bucket entry)
{
	uint32 i = entry.hash & mask;

	while (buckets[i].group != 0)
		i = (i + 1) & mask;
	buckets[i] = entry;
}

static void
resize(const GroupTable *table, uint32 size)
{
	GroupIndex *index = table->index;
	Bucket *old = buckets_of(table);
	Ref ref = arena_alloc0(table->arena, size * sizeof(Bucket));
	Bucket *buckets = arena_at(table->arena, ref);

	for (uint32 i = 0; i < index->size; i++)
	{
		if (old[i].group != 0)
			place(buckets, size - 1, old[i]);
	}
	arena_free(table->arena, index->buckets, index->size * sizeof(Bucket));
	index->buckets = ref;
	index->size = size;
}

/*
 * Makes room for this many groups.  Call it before loading groups that were
 * saved in table order, which would pile up in a table that is still small.
 */
void
group_reserve(const GroupTable *table, uint32 count)
{
	uint32 size = Max(table->index->size, MIN_BUCKETS);

	while (count > size / (size < SPARSE_BUCKETS ? 8 : 2) && size < MAX_BUCKETS)
		size *= 2;
	if (size != table->index->size)
		resize(table, size);
}

static void
link_group(const GroupTable *table, Ref ref, Ref owner, uint32 hash)
{
	GroupIndex *index = table->index;
	GroupHeader *group = arena_at(table->arena, ref);

	group->hash = hash;
	group->owner = owner;
	group_reserve(table, ++index->count);
	place(buckets_of(table), index->size - 1, (Bucket){hash, ref});
}

static inline bool
matches(const GroupTable *table, const char *record, const Vector *keys,
		Ref owner, int row)
{
	const GroupKey *key = table->layout->keys;

	for (int k = 0; k < table->layout->nkeys; k++, key++)
	{
		bool isnull = vector_isnull(&keys[k], row);

		if (*FIELD(const bool, record, key->isnull) != isnull)
			return false;
		if (!isnull && !key_equal(key->type,
								  field_get(table->arena, &key->type->value,
											record + key->offset),
								  keys[k].values[row]))
			return false;
	}
	return ((const GroupHeader *) record)->owner == owner;
}

static pg_noinline Ref
find_or_create(const GroupTable *table, const Vector *keys, Ref owner, int row,
			   uint32 hash, Groups *groups)
{
	const GroupLayout *layout = table->layout;
	Bucket *buckets = buckets_of(table);
	uint32 mask = table->index->size - 1;
	char *record;
	Ref ref;

	for (uint32 i = hash & mask; (ref = buckets[i].group) != 0;
		 i = (i + 1) & mask)
	{
		if (buckets[i].hash == hash &&
			matches(table, arena_at(table->arena, ref), keys, owner, row))
			return ref;
	}

	ref = arena_alloc0(table->arena, layout->record.size);
	record = arena_at(table->arena, ref);
	for (int k = 0; k < layout->nkeys; k++)
	{
		const GroupKey *key = &layout->keys[k];

		if (vector_isnull(&keys[k], row))
			*FIELD(bool, record, key->isnull) = true;
		else
			field_set(table->arena, &key->type->value, record + key->offset,
					  keys[k].values[row]);
	}
	link_group(table, ref, owner, hash);
	groups->created[groups->ncreated++] = ref;
	return ref;
}

/* For each row, the first group with the same hash, if there is one. */
static pg_attribute_always_inline void
pick_candidates(const GroupTable *table, const uint32 *hashes, int n,
				Groups *groups, bool prefetch)
{
	const Arena arena = {.base = table->arena->base};
	const Bucket *buckets = buckets_of(table);
	uint32 mask = table->index->size - 1;
	Ref *refs = groups->refs;
	char **records = groups->records;

	for (int i = 0; prefetch && i < Min(n, PREFETCH_DISTANCE); i++)
		__builtin_prefetch(&buckets[hashes[i] & mask]);
	for (int i = 0; i < n; i++)
	{
		uint32 hash = hashes[i];
		Bucket bucket = buckets[hash & mask];
		char *record;

		if (prefetch && i + PREFETCH_DISTANCE < n)
			__builtin_prefetch(&buckets[hashes[i + PREFETCH_DISTANCE] & mask]);
		for (uint32 next = hash + 1;
			 unlikely(bucket.hash != hash) && bucket.group != 0; next++)
			bucket = buckets[next & mask];
		record = arena_at(&arena, bucket.group);
		if (prefetch)
			__builtin_prefetch(record, 1);
		refs[i] = bucket.group;
		records[i] = record;
	}
}

/* Keys that are not words lie outside their records. */
static void
prefetch_keys(const GroupTable *table, char *const *records, int n)
{
	for (int k = 0; k < table->layout->nkeys; k++)
	{
		const GroupKey *key = &table->layout->keys[k];

		for (int i = 0; !key->type->value.byval && i < n; i++)
		{
			if (records[i] != NULL)
				__builtin_prefetch(bytes_data(table->arena,
											  FIELD(Bytes, records[i],
													key->offset)));
		}
	}
}

/* These two return the first row, from i on, whose candidate is not its group. */
static int
confirm_words(const GroupKey *key, const Datum *values, const Ref *owners,
			  int i, int n, const Groups *groups)
{
	char *const *records = groups->records;
	int offset = key->offset;
	int isnull = key->isnull;

	for (; i < n; i++)
	{
		const char *record = records[i];

		if (record == NULL ||
			*FIELD(const Datum, record, offset) != values[i] ||
			*FIELD(const bool, record, isnull) ||
			(owners != NULL &&
			 ((const GroupHeader *) record)->owner != owners[i]))
			break;
	}
	return i;
}

static int
confirm_keys(const GroupTable *table, const Vector *keys, const Ref *owners,
			 int i, int n, const Groups *groups)
{
	while (i < n && groups->records[i] != NULL &&
		   matches(table, groups->records[i], keys,
				   owners != NULL ? owners[i] : 0, i))
		i++;
	return i;
}

/* Finds or creates each row's group.  owners may be NULL. */
Groups
group_lookup(const GroupTable *table, const Vector *keys, const Ref *owners,
			 int n)
{
	uint32 *hashes = group_hash(table->layout, keys, owners, n);
	Groups groups = {palloc(n * sizeof(char *)), palloc(n * sizeof(Ref)),
					 palloc(n * sizeof(Ref)), 0};

	group_reserve(table, 0);
	if (table->index->count > CACHED_GROUPS)
	{
		pick_candidates(table, hashes, n, &groups, true);
		prefetch_keys(table, groups.records, n);
	}
	else
		pick_candidates(table, hashes, n, &groups, false);

	for (int i = 0; i < n; i++)
	{
		i = is_one_word(table->layout, keys) ?
				confirm_words(table->layout->keys, keys->values, owners, i, n,
							  &groups) :
				confirm_keys(table, keys, owners, i, n, &groups);
		if (i == n)
			break;
		groups.refs[i] =
			find_or_create(table, keys, owners != NULL ? owners[i] : 0, i,
						   hashes[i], &groups);
		groups.records[i] = arena_at(table->arena, groups.refs[i]);
	}
	return groups;
}

/* Adds a group that record_save() wrote. */
Ref
group_load(const GroupTable *table, Ref owner, BlobReader *in)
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
	link_group(table, ref, owner, *group_hash(table->layout, keys, &owner, 1));
	MemoryContextSwitchTo(previous);
	MemoryContextReset(scratch);
	return ref;
}

void
group_delete(const GroupTable *table, Ref ref)
{
	Bucket *buckets = buckets_of(table);
	uint32 mask = table->index->size - 1;
	uint32 hole = ((GroupHeader *) arena_at(table->arena, ref))->hash & mask;

	while (buckets[hole].group != ref)
		hole = (hole + 1) & mask;

	/* Move back each later entry that the hole would cut off from its home. */
	for (uint32 i = (hole + 1) & mask; buckets[i].group != 0; i = (i + 1) & mask)
	{
		if (((i - buckets[i].hash) & mask) >= ((i - hole) & mask))
		{
			buckets[hole] = buckets[i];
			hole = i;
		}
	}
	buckets[hole] = (Bucket){0};
	table->index->count--;
	record_free(table->arena, &table->layout->record, ref);
}

/* Deletes groups that are linked by their next fields. */
void
group_delete_list(const GroupTable *table, Ref list)
{
	Ref ahead = list;

	for (int lead = 0; list != 0; lead--)
	{
		Ref next = ((GroupHeader *) arena_at(table->arena, list))->next;

		for (; ahead != 0 && lead < PREFETCH_DISTANCE; lead++)
		{
			GroupHeader *group = arena_at(table->arena, ahead);

			__builtin_prefetch(buckets_of(table) +
								   (group->hash & (table->index->size - 1)),
							   1);
			ahead = group->next;
		}
		group_delete(table, list);
		list = next;
	}
}

/* Roughly what a table that has shrunk holds in buckets it no longer needs. */
Size
group_spare_bytes(const GroupTable *table)
{
	Size needed = Max((Size) table->index->count * 4, SPARSE_BUCKETS);

	return (Max(table->index->size, needed) - needed) * sizeof(Bucket);
}

/* Walks all groups from *position 0 on, and returns 0 after the last. */
Ref
group_next(const GroupTable *table, uint32 *position)
{
	while (*position < table->index->size)
	{
		Ref ref = buckets_of(table)[(*position)++].group;

		if (ref != 0)
			return ref;
	}
	return 0;
}

void
group_delete_all(const GroupTable *table)
{
	uint32 position = 0;
	Ref ref;

	while ((ref = group_next(table, &position)) != 0)
		record_free(table->arena, &table->layout->record, ref);
	arena_free(table->arena, table->index->buckets,
			   table->index->size * sizeof(Bucket));
	*table->index = (GroupIndex){0};
}
