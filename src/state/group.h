/*
 * group.h
 *	  A hash table of records in an arena, looked up a batch at a time.
 */
#ifndef STREAMWIN_GROUP_H
#define STREAMWIN_GROUP_H

#include "state/key.h"
#include "state/record.h"

/* So many rows' groups stay in cache between being found and being updated. */
#define LOOKUP_ROWS 1024

/* How every record in a table begins. */
typedef struct GroupHeader
{
	uint32 hash;
	Ref chain; /* the next group in its bucket */
} GroupHeader;

/* The part of a table that lives in the arena.  All zeros is empty. */
typedef struct GroupIndex
{
	Ref buckets;
	uint32 size;
	uint32 count;
	uint64 inverse; /* 2^64 / size, rounded up */

	/* With one key that is a word: bounds on it, and its NULL's group, or 0. */
	MinMax range;
	Ref null_group;
} GroupIndex;

typedef struct GroupKey
{
	KeyType *type;
	int offset;
	int isnull;
} GroupKey;

/* Where the keys are in the records; shared by tables of the same shape. */
typedef struct GroupLayout
{
	RecordLayout record;
	int nkeys;
	GroupKey *keys;
} GroupLayout;

typedef struct GroupTable
{
	Arena *arena;
	GroupIndex *index;
	GroupLayout *layout;
} GroupTable;

/* The result of a lookup: a group per row, and the new ones in order of row. */
typedef struct Groups
{
	char **records;
	Ref *refs;
	Ref *created;
	int ncreated;
} Groups;

/* A walk over all of a table's groups, which starts as all zeros. */
typedef struct GroupScan
{
	uint32 bucket;
	Ref next;
} GroupScan;

static inline bool
group_key_is_word(const GroupLayout *layout)
{
	return layout->nkeys == 1 && layout->keys[0].type->match == MATCH_WORD;
}

/* Can the keys stay in a dictionary?  Otherwise they must be expanded. */
static inline bool
group_keys_are_coded(const GroupLayout *layout, const Vector *keys)
{
	return layout->nkeys == 1 && keys->dictionary != NULL &&
		   keys->nulls == NULL;
}

/* group.c */
extern void group_layout_init(GroupLayout *layout, int header, KeyType *keys,
							  int nkeys);
extern Vector *group_stored_keys(const GroupLayout *layout, const Vector *keys,
								 int n);
extern Vector *group_keys_of(const Arena *arena, const GroupLayout *layout,
							 char *const *records, int n);
extern void group_reserve(const GroupTable *table, uint32 count);
extern Ref group_create(const GroupTable *table, const Vector *keys, int row,
						uint32 hash);
extern void group_save_count(const GroupTable *table, BlobWriter *out);
extern uint32 group_load_count(const GroupTable *table, BlobReader *in);
extern Ref group_load(const GroupTable *table, BlobReader *in);
extern Ref group_copy(const GroupTable *table, const Arena *from_arena,
					  const char *from);
extern void group_delete(const GroupTable *table, Ref ref);
extern Size group_spare_bytes(const GroupTable *table);
extern Ref group_next(const GroupTable *table, GroupScan *scan);
extern void group_forget_all(const GroupTable *table);
extern void group_delete_all(const GroupTable *table);

/* lookup.c */
extern uint32 *group_hash(const GroupLayout *layout, const Vector *keys, int n);
extern char *group_find(const GroupTable *table, const Vector *keys);
extern Groups group_lookup(const GroupTable *table, const Vector *keys, int n);

/* A table's buckets, ready for finding the one that a hash belongs to. */
typedef struct Buckets
{
	Ref *heads;
	uint64 size;
	uint64 inverse;
} Buckets;

static inline Buckets
group_buckets(const GroupTable *table)
{
	return (Buckets){arena_at(table->arena, table->index->buckets),
					 table->index->size, table->index->inverse};
}

/* The one at hash % size, by Lemire's method, which needs no division. */
static inline Ref *
bucket_for(const Buckets *buckets, uint32 hash)
{
	uint64 fraction = buckets->inverse * hash;

	return &buckets->heads[(uint64) ((uint128) fraction * buckets->size >> 64)];
}

static inline Datum
group_key(const Arena *arena, const GroupKey *key, const char *record,
		  bool *isnull)
{
	*isnull = *FIELD(const bool, record, key->isnull);
	if (*isnull)
		return 0;
	return value_from_stored(&key->type->value,
							 field_get(arena, &key->type->value,
									   record + key->offset));
}

#endif /* STREAMWIN_GROUP_H */
