/*
 * group.h
 *	  A hash table of records in an arena, looked up a batch at a time.
 *
 * A group is identified by its owner, such as a slice of time, and its keys.
 * One table serves all owners, so that a batch need not be split among them
 * and an owner with few groups costs next to nothing.
 */
#ifndef STREAMWIN_GROUP_H
#define STREAMWIN_GROUP_H

#include "state/key.h"
#include "state/record.h"

/* How every record in a table begins. */
typedef struct GroupHeader
{
	uint32 hash;
	Ref owner;
	Ref next; /* for the owner to list its groups by */
} GroupHeader;

/* The part of a table that lives in the arena.  All zeros is empty. */
typedef struct GroupIndex
{
	Ref buckets;
	uint32 size;
	uint32 count;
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

/* The result of a lookup: a group per row, and those among them that are new. */
typedef struct Groups
{
	char **records;
	Ref *refs;
	Ref *created;
	int ncreated;
} Groups;

extern void group_layout_init(GroupLayout *layout, int header, KeyType *keys,
							  int nkeys);
extern Vector *group_stored_keys(const GroupLayout *layout, const Vector *keys,
								 int n);
extern Vector *group_keys_of(const Arena *arena, const GroupLayout *layout,
							 char *const *records, int n);
extern uint32 *group_hash(const GroupLayout *layout, const Vector *keys,
						  const Ref *owners, int n);
extern Groups group_lookup(const GroupTable *table, const Vector *keys,
						   const Ref *owners, int n);
extern void group_reserve(const GroupTable *table, uint32 count);
extern Ref group_load(const GroupTable *table, Ref owner, BlobReader *in);
extern void group_delete(const GroupTable *table, Ref ref);
extern void group_delete_list(const GroupTable *table, Ref list);
extern Size group_spare_bytes(const GroupTable *table);
extern Ref group_next(const GroupTable *table, uint32 *position);
extern void group_delete_all(const GroupTable *table);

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
