/*
 * lookup.c
 *	  Finding the groups of a batch of rows.
 *
 * Whether a row's group comes first in its bucket cannot be predicted, and the
 * group is often not in cache.  So the batch is gone over in passes that do not
 * branch on what they read, which lets the cache misses of many rows overlap.
 * Each pass leaves a list of the rows that it could not settle to the next.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "compat/vectorized.h"
#include "state/group.h"

/* With no more groups than this, prefetching costs more than it saves. */
#define CACHED_GROUPS 4096

#define NULL_HASH 0x5bd1e995

/* Rows are told apart by this many bits of their keys' addresses. */
#define ADDRESS_SLOTS 4096
#define MIN_ROWS_TO_SHARE 32

typedef struct Lookup
{
	const GroupTable *table;
	const Vector *keys;
	uint32 *hashes;
	Groups groups; /* for a row that is not settled, its next candidate */
	uint16 *unsettled;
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

/* Keys that lie close together may have hashes that do. */
uint32 *
group_hash(const GroupLayout *layout, const Vector *keys, int n)
{
	uint32 *hashes = palloc0(n * sizeof(uint32));

	for (int k = 0; k < layout->nkeys; k++)
	{
		KeyType *type = layout->keys[k].type;
		Vector key = keys[k];

		if (k > 0)
			mix_hashes(hashes, n);
		if (type->match == MATCH_WORD && key.nulls == NULL)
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

static inline bool
is_one_word(const Lookup *lookup)
{
	const GroupLayout *layout = lookup->table->layout;

	return layout->nkeys == 1 && layout->keys[0].type->match == MATCH_WORD &&
		   lookup->keys[0].nulls == NULL;
}

/*
 * Gives each row the first group of its bucket, and lists the rows for which
 * that has another hash or, with words, another key.
 */
static pg_attribute_always_inline int
try_first_groups(const Lookup *lookup, int n, bool words)
{
	const Arena arena = {.base = lookup->table->arena->base};
	const Buckets buckets = group_buckets(lookup->table);
	const GroupKey key = words ? lookup->table->layout->keys[0] : (GroupKey){0};
	const Datum *values = words ? lookup->keys[0].values : NULL;
	const uint32 *hashes = lookup->hashes;
	uint16 *unsettled = lookup->unsettled;
	char **records = lookup->groups.records;
	Ref *refs = lookup->groups.refs;
	Size count = 0;

	for (int i = 0; i < n; i++)
	{
		refs[i] = *bucket_for(&buckets, hashes[i]);
		records[i] = arena_at(&arena, refs[i]);
		__builtin_prefetch(records[i], 1);
	}
	for (int i = 0; i < n; i++)
	{
		const char *record = records[i];

		unsettled[count] = i;
		if (record == NULL)
			count++;
		else if (words)
			count += (*FIELD(const Datum, record, key.offset) != values[i]) |
					 *FIELD(const bool, record, key.isnull);
		else
			count += ((const GroupHeader *) record)->hash != hashes[i];
	}
	return (int) count;
}

/* Moves the listed rows on to the next groups of their buckets. */
static void
try_next_groups(const Lookup *lookup, int count)
{
	const Groups *groups = &lookup->groups;

	for (int u = 0; u < count; u++)
	{
		int i = lookup->unsettled[u];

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

static pg_noinline void
find_or_create(Lookup *lookup, int row)
{
	const GroupTable *table = lookup->table;
	Buckets buckets = group_buckets(table);
	Groups *groups = &lookup->groups;
	Ref ref = *bucket_for(&buckets, lookup->hashes[row]);

	while (ref != 0 && !matches(lookup, arena_at(table->arena, ref), row))
		ref = ((GroupHeader *) arena_at(table->arena, ref))->chain;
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
					 groups_allocate(n), palloc(n * sizeof(uint16))};

	group_reserve(table, 0);
	if (is_one_word(&lookup))
	{
		int count = try_first_groups(&lookup, n, true);

		try_next_groups(&lookup, count);
		for (int u = 0; u < count; u++)
			settle(&lookup, lookup.unsettled[u]);
		return lookup.groups;
	}

	try_next_groups(&lookup, try_first_groups(&lookup, n, false));
	if (table->index->count > CACHED_GROUPS)
		prefetch_keys(table, lookup.groups.records, n);
	for (int i = 0; i < n; i++)
		settle(&lookup, i);
	return lookup.groups;
}

/*
 * The log stores a batch's repeated values once, so rows with the same key
 * mostly point to the same bytes, and need only one lookup among them.
 */
static Groups
look_up_shared(const GroupTable *table, const Datum *values, int n)
{
	uint16 seen[ADDRESS_SLOTS] = {0};
	uint16 *shared = palloc(n * sizeof(uint16));
	Datum *distinct = palloc(n * sizeof(Datum));
	Groups groups = groups_allocate(n);
	Groups found;
	int count = 0;

	for (int i = 0; i < n; i++)
	{
		uint16 *slot = &seen[values[i] % (ADDRESS_SLOTS - 1)];
		int earlier = *slot;

		distinct[count] = values[i];
		*slot = shared[i] = distinct[earlier] == values[i] ? earlier : count;
		count += shared[i] == count;
	}

	found = look_up_each(table, &(Vector){distinct}, count);
	for (int i = 0; i < n; i++)
	{
		groups.records[i] = found.records[shared[i]];
		groups.refs[i] = found.refs[shared[i]];
	}
	groups.created = found.created;
	groups.ncreated = found.ncreated;
	return groups;
}

/* Finds or creates the group of each row of a batch. */
Groups
group_lookup(const GroupTable *table, const Vector *keys, int n)
{
	const GroupLayout *layout = table->layout;

	if (n >= MIN_ROWS_TO_SHARE && layout->nkeys == 1 &&
		!layout->keys[0].type->value.byval && keys[0].nulls == NULL)
		return look_up_shared(table, keys[0].values, n);
	return look_up_each(table, keys, n);
}
