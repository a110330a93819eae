/*
 * distinct.c
 *	  The kernel for count(DISTINCT x): a hash set in each group.
 *
 * A slot is one word, and zero when empty.  For integers it is the value, with
 * a flag standing in for the value zero.  For other types it is the value's
 * hash and where the value lies among the set's bytes.
 *
 * Probing is linear from the start of a bucket of slots.  Most integers are
 *then settled by looking at one whole bucket, with no branch to mispredict.
 */
#include "postgres.h"

#include "accum/accum.h"

#define BUCKET_SLOTS 4
#define FAST_GROWTH_SLOTS 16384
#define PREFETCH_DISTANCE 32

typedef struct Set
{
	Bytes slots;
	Bytes values; /* each starts at a multiple of MAXALIGN */
	uint32 count;
	bool has_zero;
} Set;

static void
set_lay_out(Accum *accum, RecordLayout *layout)
{
	accum->offset = layout_bytes(layout);
	layout_bytes(layout);
	layout_words(layout, sizeof(Set) - offsetof(Set, count));
	accum->private = palloc(sizeof(KeyType));
	key_type_init(accum->private, accum->arg_types.types->type,
				  accum->collation);
}

static inline uint32
nslots(const Set *set)
{
	return set->slots.length / sizeof(uint64);
}

static inline uint64 *
slots_of(const Arena *arena, const Set *set)
{
	return (uint64 *) bytes_data(arena, &set->slots);
}

static inline uint32
slot_hash(uint64 slot, bool words)
{
	return (words ? key_mix(0, slot) : slot) >> 32;
}

static inline Datum
slot_value(const Arena *arena, const Set *set, const KeyType *key, uint64 slot)
{
	const char *value = bytes_data(arena, &set->values) + (uint32) slot - 1;

	return key->value.byval ? *(const Datum *) value : PointerGetDatum(value);
}

static inline uint32
first_slot(uint32 hash, uint32 size)
{
	return hash & (size - BUCKET_SLOTS);
}

/* Stores a word that is not zero, unless it is there.  Returns whether it is
 * new. */
static inline bool
place(uint64 *slots, uint32 size, uint32 hash, uint64 word)
{
	for (uint32 s = first_slot(hash, size);;
		 s = first_slot(s + BUCKET_SLOTS, size))
	{
		uint64 *bucket = slots + s;
		int passed = 0;
		bool going = true;

		for (int i = 0; i < BUCKET_SLOTS; i++)
		{
			going &= (bucket[i] != 0) & (bucket[i] != word);
			passed += going;
		}
		if (likely(!going))
		{
			bool is_new = bucket[passed] == 0;

			bucket[passed] = word;
			return is_new;
		}
	}
}

static pg_noinline void
grow(Arena *arena, Set *set, bool words)
{
	Set old = *set;
	Size size =
		Max((Size) nslots(&old) * (nslots(&old) < FAST_GROWTH_SLOTS ? 4 : 2),
			BUCKET_SLOTS);
	uint64 *from = slots_of(arena, &old);
	uint64 *slots;
	uint32 n = 0;

	set->slots = (Bytes){0};
	slots = memset(bytes_resize(arena, &set->slots, size * sizeof(uint64)), 0,
				   size * sizeof(uint64));
	for (uint32 i = 0; i < nslots(&old); i++)
	{
		from[n] = from[i];
		n += from[i] != 0;
	}
	for (uint32 i = 0; i < n; i++)
		place(slots, size, slot_hash(from[i], words), from[i]);
	bytes_resize(arena, &old.slots, 0);
}

/* Without a key type, the values are words. */
static pg_attribute_always_inline void
insert(Arena *arena, Set *set, KeyType *key, Datum stored, uint32 hash)
{
	uint64 *slots;
	uint32 mask;
	uint32 s;

	if (key == NULL && stored == 0)
	{
		set->has_zero = true;
		return;
	}
	if (unlikely(set->count >= nslots(set) / 2))
		grow(arena, set, key == NULL);

	slots = slots_of(arena, set);
	mask = nslots(set) - 1;
	s = first_slot(hash, nslots(set));
	if (key == NULL)
		set->count += place(slots, nslots(set), hash, stored);
	else
	{
		Size offset = set->values.length;
		Size size =
			key->value.byval ? sizeof(Datum) : value_size(&key->value, stored);

		for (; slots[s] != 0; s = (s + 1) & mask)
		{
			if (slot_hash(slots[s], false) == hash &&
				key_equal(key, slot_value(arena, set, key, slots[s]), stored))
				return;
		}
		memcpy(bytes_resize(arena, &set->values, offset + MAXALIGN(size)) +
				   offset,
			   key->value.byval ? (char *) &stored : DatumGetPointer(stored),
			   size);
		slots[s] = (uint64) hash << 32 | (offset + 1);
		set->count++;
	}
}

static void
add_words(Arena *arena, char *const *records, int offset, const Datum *values,
		  int n)
{
	for (int i = 0; i < n; i++)
	{
		if (i + PREFETCH_DISTANCE < n)
		{
			Set *set = FIELD(Set, records[i + PREFETCH_DISTANCE], offset);
			uint32 hash = slot_hash(values[i + PREFETCH_DISTANCE], true);

			if (set->count > 0)
				__builtin_prefetch(slots_of(arena, set) +
									   first_slot(hash, nslots(set)),
								   1);
		}
		insert(arena, FIELD(Set, records[i], offset), NULL, values[i],
			   slot_hash(values[i], true));
	}
}

static void
set_add(Accum *accum, Arena *arena, char *const *records, const Vector *args,
		int n)
{
	KeyType *key = accum->private;

	if (key->match == MATCH_WORD)
	{
		add_words(arena, records, accum->offset, args->values, n);
		return;
	}
	for (int i = 0; i < n; i++)
	{
		Datum stored = value_to_stored(&key->value, args->values[i]);

		insert(arena, FIELD(Set, records[i], accum->offset), key, stored,
			   key_mix(0, key_hash_value(key, stored)) >> 32);
	}
}

static void
merge_set(KeyType *key, Arena *arena, Set *set, const Arena *from_arena,
		  const Set *other)
{
	const uint64 *slots = slots_of(from_arena, other);

	/* Slots come in hash order, which would pile up in a smaller table. */
	while (nslots(set) < nslots(other))
		grow(arena, set, key->match == MATCH_WORD);

	set->has_zero |= other->has_zero;
	for (uint32 s = 0; s < nslots(other); s++)
	{
		if (slots[s] == 0)
			continue;
		if (key->match == MATCH_WORD)
			insert(arena, set, NULL, slots[s], slot_hash(slots[s], true));
		else
			insert(arena, set, key,
				   slot_value(from_arena, other, key, slots[s]),
				   slot_hash(slots[s], false));
	}
}

static void
set_merge(Accum *accum, Arena *arena, char *const *records,
		  const Arena *from_arena, char *const *from, int n)
{
	for (int i = 0; i < n; i++)
		merge_set(accum->private, arena, FIELD(Set, records[i], accum->offset),
				  from_arena, FIELD(Set, from[i], accum->offset));
}

static Datum
set_finish(Accum *accum, const Arena *arena, const char *record, bool *isnull)
{
	const Set *set = FIELD(const Set, record, accum->offset);

	*isnull = false;
	return Int64GetDatum((int64) set->count + set->has_zero);
}

const AccumMethods count_distinct_kernel = {
	"count distinct", 0, set_lay_out, set_add, set_merge, set_finish};
