/*
 * lookup.c
 *	  Finding the groups of a batch of rows.
 *
 * Whether a row's group comes first in its bucket cannot be predicted, and the
 * group is often not in cache.  So the batch is gone over in passes that do not
 * branch on what they read, which lets the cache misses of many rows overlap.
 * Only the few rows that are left after that walk their buckets.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "compat/vectorized.h"
#include "state/group.h"

/* With no more groups than this, prefetching costs more than it saves. */
#define CACHED_GROUPS 4096

#define BUCKETS_AHEAD 8
#define NULL_HASH 0x5bd1e995

typedef struct Lookup
{
	const GroupTable *table;
	const Vector *keys;
	uint32 *hashes;
	Groups groups; /* for a row that is not settled, its next candidate */
} Lookup;

static inline uint32
hash_word(uint64 word)
{
	return (uint32) word + (uint32) (word >> 32) * 0x9e3779b1;
}

VECTORIZED static void
add_word_hashes(const Datum *values, int n, uint32 *pg_restrict hashes)
{
	for (int i = 0; i < n; i++)
		hashes[i] += hash_word(values[i]);
}

VECTORIZED static void
mix_hashes(uint32 *hashes, int n)
{
	for (int i = 0; i < n; i++)
		hashes[i] = murmurhash32(hashes[i]);
}

/* The hashes must start as zeros. */
static pg_attribute_always_inline void
hash_rows(const GroupLayout *layout, const Vector *keys, int n, uint32 *hashes)
{
	for (int k = 0; k < layout->nkeys; k++)
	{
		KeyType *type = layout->keys[k].type;
		Vector key = keys[k];

		if (k > 0)
			mix_hashes(hashes, n);
		if (n > 1 && type->match == MATCH_WORD && key.nulls == NULL)
		{
			add_word_hashes(key.values, n, hashes);
			continue;
		}
		for (int i = 0; i < n; i++)
			hashes[i] +=
				vector_isnull(&key, i)	  ? NULL_HASH :
				type->match == MATCH_WORD ? hash_word(key.values[i]) :
											key_hash_value(type, key.values[i]);
	}
}

/* Keys that lie close together may have hashes that do. */
uint32 *
group_hash(const GroupLayout *layout, const Vector *keys, int n)
{
	uint32 *hashes = palloc0(n * sizeof(uint32));
	uint32 *of_entries;

	if (!group_keys_are_coded(layout, keys))
	{
		hash_rows(layout, keys, n, hashes);
		return hashes;
	}
	of_entries =
		group_hash(layout, &(Vector){keys->dictionary}, keys->nentries);
	for (int i = 0; i < n; i++)
		hashes[i] = of_entries[keys->values[i]];
	return hashes;
}

static pg_attribute_always_inline bool
matches(const Lookup *lookup, const char *record, int row)
{
	const GroupTable *table = lookup->table;
	const GroupKey *key = table->layout->keys;
	const Vector *keys = lookup->keys;

	if (((const GroupHeader *) record)->hash != lookup->hashes[row])
		return false;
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
	return true;
}

/* Gives each row the first group of its bucket. */
static pg_attribute_always_inline void
pick_first_groups(const Lookup *lookup, int n, bool prefetch)
{
	const Arena arena = {.base = lookup->table->arena->base};
	const Buckets buckets = group_buckets(lookup->table);
	const uint32 *hashes = lookup->hashes;
	int last_byte = Min(lookup->table->layout->record.size, 2 * CACHE_LINE) - 1;
	char **records = lookup->groups.records;
	Ref *refs = lookup->groups.refs;

	for (int i = 0; i < n; i++)
	{
		Ref ref = *bucket_for(&buckets, hashes[i]);
		char *record = arena_at(&arena, ref);

		refs[i] = ref;
		records[i] = record;
		if (prefetch)
		{
			__builtin_prefetch(record, 1);
			__builtin_prefetch(record + last_byte, 1);
		}
	}
}

/* Lists the rows whose groups have another hash or, with words, another key. */
static pg_attribute_always_inline int
list_mismatches(const Lookup *lookup, int n, bool words, uint16 *rows)
{
	const GroupKey key = words ? lookup->table->layout->keys[0] : (GroupKey){0};
	const Datum *values = words ? lookup->keys[0].values : NULL;
	const uint32 *hashes = lookup->hashes;
	char *const *records = lookup->groups.records;
	bool wrong[MAX_BATCH_ROWS];
	bool any_wrong = false;

	for (int i = 0; i < n; i++)
	{
		const char *record = records[i];

		if (unlikely(record == NULL))
			wrong[i] = true;
		else if (words)
			wrong[i] = (*FIELD(const Datum, record, key.offset) != values[i]) |
					   *FIELD(const bool, record, key.isnull);
		else
			wrong[i] = ((const GroupHeader *) record)->hash != hashes[i];
		any_wrong |= wrong[i];
	}
	return any_wrong ? rows_where(wrong, n, rows) : 0;
}

/* Moves the listed rows on to the next groups of their buckets. */
static void
pick_next_groups(const Lookup *lookup, const uint16 *rows, int count)
{
	const Groups *groups = &lookup->groups;

	for (int u = 0; u < count; u++)
	{
		int i = rows[u];

		if (groups->records[i] == NULL)
			continue;
		groups->refs[i] = ((GroupHeader *) groups->records[i])->chain;
		groups->records[i] = arena_at(lookup->table->arena, groups->refs[i]);
		__builtin_prefetch(groups->records[i], 1);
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

static inline Ref
find(const Lookup *lookup, int row)
{
	const GroupTable *table = lookup->table;
	Buckets buckets = group_buckets(table);
	Ref ref = *bucket_for(&buckets, lookup->hashes[row]);

	while (ref != 0 && !matches(lookup, arena_at(table->arena, ref), row))
		ref = ((GroupHeader *) arena_at(table->arena, ref))->chain;
	return ref;
}

static pg_noinline void
find_or_create(Lookup *lookup, int row)
{
	const GroupTable *table = lookup->table;
	Groups *groups = &lookup->groups;
	Ref ref = find(lookup, row);

	if (ref == 0)
	{
		ref = group_create(table, lookup->keys, row, lookup->hashes[row]);
		groups->created[groups->ncreated++] = ref;
	}
	groups->refs[row] = ref;
	groups->records[row] = arena_at(table->arena, ref);
}

static pg_attribute_always_inline void
settle(Lookup *lookup, int row)
{
	const char *record = lookup->groups.records[row];

	if (record == NULL || !matches(lookup, record, row))
		find_or_create(lookup, row);
}

/* For one key that is compared by its bytes: mostly even the headers agree. */
static void
settle_strings(Lookup *lookup, int n)
{
	const GroupKey key = lookup->table->layout->keys[0];
	const ValueType type = {.length = key.type->value.length};
	const Datum *values = lookup->keys->values;

	for (int i = 0; i < n; i++)
	{
		const char *record = lookup->groups.records[i];
		const Bytes *stored =
			record != NULL ? FIELD(const Bytes, record, key.offset) : NULL;

		if (stored == NULL || stored->length != value_size(&type, values[i]) ||
			!bytes_equal(bytes_data(lookup->table->arena, stored),
						 DatumGetPointer(values[i]), stored->length))
			find_or_create(lookup, i);
	}
}

static Groups
groups_allocate(int n)
{
	return (Groups){palloc(n * sizeof(char *)), palloc(n * sizeof(Ref)),
					palloc(n * sizeof(Ref)), 0};
}

static Groups
look_up_each(const GroupTable *table, const Vector *keys, int n)
{
	Lookup lookup = {table, keys, group_hash(table->layout, keys, n),
					 groups_allocate(n)};
	bool cached = table->index->count <= CACHED_GROUPS;
	uint16 rows[MAX_BATCH_ROWS];

	group_reserve(table, 0);
	if (cached)
		pick_first_groups(&lookup, n, false);
	else
		pick_first_groups(&lookup, n, true);

	if (group_key_is_word(table->layout) && keys->nulls == NULL)
	{
		int count = list_mismatches(&lookup, n, true, rows);

		pick_next_groups(&lookup, rows, count);
		for (int u = 0; u < count; u++)
			settle(&lookup, rows[u]);
		return lookup.groups;
	}

	pick_next_groups(&lookup, rows, list_mismatches(&lookup, n, false, rows));
	if (!cached)
		prefetch_keys(table, lookup.groups.records, n);
	if (table->layout->nkeys == 1 && keys->nulls == NULL &&
		table->layout->keys->type->match == MATCH_BYTES)
		settle_strings(&lookup, n);
	else
	{
		for (int i = 0; i < n; i++)
			settle(&lookup, i);
	}
	return lookup.groups;
}

/*
 * Small integers are their own hashes.  If all lie closer together than the
 * table has buckets, no two share one, and no key needs to be compared.
 */
static bool
is_dense(const GroupTable *table, const Vector *key, int n, MinMax *range)
{
	const GroupIndex *index = table->index;

	if (!group_key_is_word(table->layout) || key->nulls != NULL ||
		index->count == 0 ||
		(uint64) index->range.greatest - (uint64) index->range.least >=
			index->size)
		return false;
	*range = bounds_hull(index->range, bounds_of((int64 *) key->values, n));
	return range->least >= 0 && range->greatest <= PG_UINT32_MAX &&
		   range->greatest - range->least < index->size;
}

VECTORIZED static void
dense_buckets(const Datum *values, int n, uint32 least, uint32 size,
			  uint32 *pg_restrict places)
{
	uint32 first = least - least % size;

	for (int i = 0; i < n; i++)
	{
		uint32 place = (uint32) values[i] - first;

		places[i] = Min(place, place - size);
	}
}

/* An earlier row of the batch has often created the group by now. */
VECTORIZED static void
create_dense_groups(Lookup *lookup, int n)
{
	const GroupTable *table = lookup->table;
	Ref *refs = lookup->groups.refs;
	Ref null_group = table->index->null_group;
	uint16 rows[MAX_BATCH_ROWS];
	bool missing[MAX_BATCH_ROWS];
	int count;

	for (int i = 0; i < n; i++)
		missing[i] = (refs[i] == 0) | (refs[i] == null_group);
	count = memchr(missing, true, n) != NULL ? rows_where(missing, n, rows) : 0;
	lookup->hashes = palloc(n * sizeof(uint32));
	for (int u = 0; u < count; u++)
	{
		Buckets buckets = group_buckets(table);
		int i = rows[u];

		lookup->hashes[i] = hash_word(lookup->keys->values[i]);
		refs[i] = *bucket_for(&buckets, lookup->hashes[i]);
		lookup->groups.records[i] = arena_at(table->arena, refs[i]);
		if (refs[i] == 0 || refs[i] == null_group)
			find_or_create(lookup, i);
	}
}

static Groups
look_up_dense(const GroupTable *table, const Vector *key, int n, MinMax range)
{
	const Arena arena = {.base = table->arena->base};
	const Ref *heads = group_buckets(table).heads;
	Lookup lookup = {table, key, NULL, groups_allocate(n)};
	char **records = lookup.groups.records;
	Ref *refs = lookup.groups.refs;

	dense_buckets(key->values, n, range.least, table->index->size, refs);
	UNROLLED
	for (int i = 0; i < n; i++)
	{
		refs[i] = heads[refs[i]];
		records[i] = arena_at(&arena, refs[i]);
	}
	create_dense_groups(&lookup, n);
	for (int i = 0; table->index->count > CACHED_GROUPS && i < n; i++)
		__builtin_prefetch(records[i], 1);
	return lookup.groups;
}

/* Looks up each entry of the dictionary that the rows use, in their order. */
static Groups
look_up_coded(const GroupTable *table, const Vector *key, int n)
{
	const Datum *codes = key->values;
	uint16 *firsts =
		palloc(key->nentries * sizeof(uint16)); /* row, then place */
	uint16 *rows = palloc(n * sizeof(uint16));
	bool *is_first = palloc(n);
	Groups groups = groups_allocate(n);
	Vector distinct;
	Groups found;
	int count;

	UNROLLED
	for (int i = n - 1; i >= 0; i--)
		firsts[codes[i]] = i;
	UNROLLED
	for (int i = 0; i < n; i++)
		is_first[i] = firsts[codes[i]] == i;
	count = rows_where(is_first, n, rows);
	distinct = (Vector){palloc(count * sizeof(Datum))};
	for (int place = 0; place < count; place++)
	{
		distinct.values[place] = key->dictionary[codes[rows[place]]];
		firsts[codes[rows[place]]] = place;
	}

	found = look_up_each(table, &distinct, count);
	UNROLLED
	for (int i = 0; i < n; i++)
	{
		int place = firsts[codes[i]];

		groups.records[i] = found.records[place];
		groups.refs[i] = found.refs[place];
	}
	pfree(firsts); /* it can be far longer than the rows are many */
	groups.created = found.created;
	groups.ncreated = found.ncreated;
	return groups;
}

/* The group of the keys' one row, or NULL. */
char *
group_find(const GroupTable *table, const Vector *keys)
{
	uint32 hash = 0;
	Lookup lookup = {table, keys, &hash};
	Buckets buckets = group_buckets(table);

	if (table->index->count == 0)
		return NULL;
	hash_rows(table->layout, keys, 1, &hash);

	/* Ids are often asked for in order, and their buckets are in order too. */
	__builtin_prefetch(arena_at(table->arena,
								*bucket_for(&buckets, hash + BUCKETS_AHEAD)));
	return arena_at(table->arena, find(&lookup, 0));
}

/* Finds or creates the group of each row of a batch. */
Groups
group_lookup(const GroupTable *table, const Vector *keys, int n)
{
	MinMax range;

	if (is_dense(table, keys, n, &range))
		return look_up_dense(table, keys, n, range);
	if (group_keys_are_coded(table->layout, keys))
		return look_up_coded(table, keys, n);
	return look_up_each(table, keys, n);
}
