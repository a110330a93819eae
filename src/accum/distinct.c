/*
 * distinct.c
 *	  The kernel for count(DISTINCT x): a hash set in each group.
 *
 * A slot is one word, and zero when empty.  Integers within 2^36 of zero share
 * slots: half the word numbers a block of 32 of them, and the other half has a
 * bit for each, so that a set of ids is small enough to stay in cache.  Larger
 * integers are in a second table, as they are.  For other types a slot is the
 * value's hash and where the value lies among the set's bytes.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"

#include "accum/accum.h"
#include "compat/vectorized.h"

#define MIN_SLOTS 4
#define FAST_GROWTH_SLOTS 16384

#define BLOCK_VALUES 32
#define LEAST_IN_BLOCKS (-(INT64CONST(1) << 36))

typedef enum SlotKind
{
	SLOT_BLOCK,
	SLOT_INTEGER,
	SLOT_REFERENCE
} SlotKind;

typedef struct Set
{
	Bytes slots; /* integers or references */
	union
	{
		Bytes blocks;
		Bytes values; /* each starts at a multiple of MAXALIGN */
	};
	uint32 nslots_used;
	uint32 nblocks_used;
} Set;

static void
set_lay_out(Accum *accum, RecordLayout *layout)
{
	accum->offset = layout_bytes(layout);
	layout_bytes(layout);
	layout_words(layout, sizeof(Set) - offsetof(Set, nslots_used));
	accum->private = palloc(sizeof(KeyType));
	key_type_init(accum->private, accum->arg_types.types->type,
				  accum->collation);
}

static inline uint32
table_size(const Bytes *table)
{
	return table->length / sizeof(uint64);
}

static inline uint64 *
table_slots(const Arena *arena, const Bytes *table)
{
	return (uint64 *) bytes_data(arena, table);
}

/* Multiples of the golden ratio keep neighbouring blocks from colliding. */
static inline uint32
home(const Bytes *table, uint64 slot, SlotKind kind)
{
	uint32 hash = (kind == SLOT_INTEGER ? key_mix(0, slot) : slot) >> 32;

	if (kind == SLOT_BLOCK)
		hash *= 0x9e3779b1;
	return (uint64) hash * table_size(table) >> 32;
}

static inline bool
same_slot(uint64 a, uint64 b, SlotKind kind)
{
	return kind == SLOT_BLOCK ? a >> 32 == b >> 32 : a == b;
}

/* The slot that stands for the same block or integer, or else an empty one. */
static inline uint64 *
probe(const Arena *arena, const Bytes *table, uint64 slot, SlotKind kind)
{
	uint64 *slots = table_slots(arena, table);
	uint32 s = home(table, slot, kind);

	while (slots[s] != 0 && !same_slot(slots[s], slot, kind))
		s = (s + 1) & (table_size(table) - 1);
	return &slots[s];
}

static pg_noinline void
grow(Arena *arena, Bytes *table, SlotKind kind)
{
	Bytes old = *table;
	Size size =
		Max((Size) old.length * (table_size(&old) < FAST_GROWTH_SLOTS ? 4 : 2),
			MIN_SLOTS * sizeof(uint64));
	uint64 *from = table_slots(arena, &old);
	uint32 n = 0;

	*table = (Bytes){0};
	memset(bytes_resize(arena, table, size), 0, size);
	for (uint32 i = 0; i < table_size(&old); i++)
	{
		from[n] = from[i];
		n += from[i] != 0;
	}
	for (uint32 i = 0; i < n; i++)
		*probe(arena, table, from[i], kind) = from[i];
	bytes_resize(arena, &old, 0);
}

static inline void
make_room(Arena *arena, Bytes *table, uint32 used, SlotKind kind)
{
	if (unlikely(used >= table_size(table) / 2))
		grow(arena, table, kind);
}

static pg_attribute_always_inline void
insert_word(Arena *arena, Set *set, uint64 slot, SlotKind kind)
{
	Bytes *table = kind == SLOT_BLOCK ? &set->blocks : &set->slots;
	uint32 *used = kind == SLOT_BLOCK ? &set->nblocks_used : &set->nslots_used;
	uint64 *found;

	make_room(arena, table, *used, kind);
	found = probe(arena, table, slot, kind);
	if (*found == 0)
		++*used;
	*found |= slot;
}

static inline Datum
referenced(const Arena *arena, const Set *set, const KeyType *key, uint64 slot)
{
	const char *value = bytes_data(arena, &set->values) + (uint32) slot - 1;

	return key->value.byval ? *(const Datum *) value : PointerGetDatum(value);
}

static void
insert_value(Arena *arena, Set *set, KeyType *key, Datum stored, uint32 hash)
{
	Size offset = set->values.length;
	Size size =
		key->value.byval ? sizeof(Datum) : value_size(&key->value, stored);
	uint64 slot = (uint64) hash << 32 | (offset + 1);
	uint64 *slots;
	uint32 s;

	make_room(arena, &set->slots, set->nslots_used, SLOT_REFERENCE);
	slots = table_slots(arena, &set->slots);
	for (s = home(&set->slots, slot, SLOT_REFERENCE); slots[s] != 0;
		 s = (s + 1) & (table_size(&set->slots) - 1))
	{
		if (slots[s] >> 32 == hash &&
			key_equal(key, referenced(arena, set, key, slots[s]), stored))
			return;
	}
	memcpy(bytes_resize(arena, &set->values, offset + MAXALIGN(size)) + offset,
		   key->value.byval ? (char *) &stored : DatumGetPointer(stored), size);
	slots[s] = slot;
	set->nslots_used++;
}

/*
 * Most values find their slot at home.  They are dealt with first, in passes
 * that let cache misses overlap, and before any table can move.
 */
static pg_attribute_always_inline void
add_words(Arena *arena, char *const *records, int offset, const uint64 *slots,
		  int n, SlotKind kind)
{
	const Arena blocks = {.base = arena->base};
	uint64 *homes[MAX_BATCH_ROWS];
	uint16 rows[MAX_BATCH_ROWS];
	bool elsewhere[MAX_BATCH_ROWS];
	uint64 nowhere = 0;
	int count;

	for (int i = 0; i < n; i++)
	{
		const Set *set = FIELD(Set, records[i], offset);
		const Bytes *table = kind == SLOT_BLOCK ? &set->blocks : &set->slots;

		homes[i] = table->ref != 0 ? table_slots(&blocks, table) +
										 home(table, slots[i], kind) :
									 &nowhere;
		__builtin_prefetch(homes[i], 1);
	}
	for (int i = 0; i < n; i++)
	{
		uint64 found = *homes[i];
		bool at_home = (found != 0) & same_slot(found, slots[i], kind);

		*homes[i] = found | (slots[i] & -(uint64) at_home);
		elsewhere[i] = !at_home;
	}
	count = rows_where(elsewhere, n, rows);
	for (int i = 0; i < count; i++)
		insert_word(arena, FIELD(Set, records[rows[i]], offset), slots[rows[i]],
					kind);
}

VECTORIZED static uint64 *
block_slots(const Datum *values, int n)
{
	uint64 *pg_restrict slots = palloc(n * sizeof(uint64));

	for (int i = 0; i < n; i++)
	{
		uint64 place = values[i] - (uint64) LEAST_IN_BLOCKS;

		slots[i] = place / BLOCK_VALUES << 32 | UINT64CONST(1)
													<< place % BLOCK_VALUES;
	}
	return slots;
}

static void
add_integers(Arena *arena, char *const *records, int offset,
			 const Datum *values, int n)
{
	int small = count_between((const int64 *) values, n, LEAST_IN_BLOCKS,
							  -LEAST_IN_BLOCKS);
	uint64 *blocks = block_slots(values, n);

	if (small == n)
		add_words(arena, records, offset, blocks, n, SLOT_BLOCK);
	else if (small == 0)
		add_words(arena, records, offset, values, n, SLOT_INTEGER);
	else
	{
		for (int i = 0; i < n; i++)
			add_integers(arena, &records[i], offset, &values[i], 1);
	}
}

static void
set_add(Accum *accum, Arena *arena, char *const *records, const Vector *args,
		int n)
{
	KeyType *key = accum->private;

	if (key->match == MATCH_WORD)
	{
		add_integers(arena, records, accum->offset, args->values, n);
		return;
	}
	for (int i = 0; i < n; i++)
	{
		Datum stored = value_to_stored(&key->value, args->values[i]);

		insert_value(arena, FIELD(Set, records[i], accum->offset), key, stored,
					 key_mix(0, key_hash_value(key, stored)) >> 32);
	}
}

static void
merge_table(KeyType *key, Arena *arena, Set *set, const Arena *from_arena,
			const Set *other, SlotKind kind)
{
	Bytes *table = kind == SLOT_BLOCK ? &set->blocks : &set->slots;
	const Bytes *from = kind == SLOT_BLOCK ? &other->blocks : &other->slots;
	const uint64 *slots = table_slots(from_arena, from);
	uint32 size = table_size(from);

	/* Slots come in hash order, and would pile up in a table that had to grow. */
	while (size > 0 &&
		   table_size(table) / 2 <=
			   (kind == SLOT_BLOCK ? set->nblocks_used + other->nblocks_used :
									 set->nslots_used + other->nslots_used))
		grow(arena, table, kind);

	for (uint32 s = 0; s < size; s++)
	{
		if (slots[s] != 0 && kind == SLOT_REFERENCE)
			insert_value(arena, set, key,
						 referenced(from_arena, other, key, slots[s]),
						 slots[s] >> 32);
		else if (slots[s] != 0)
			insert_word(arena, set, slots[s], kind);
	}
}

static void
set_merge(Accum *accum, Arena *arena, char *const *records,
		  const Arena *from_arena, char *const *from, int n)
{
	KeyType *key = accum->private;

	for (int i = 0; i < n; i++)
	{
		Set *set = FIELD(Set, records[i], accum->offset);
		const Set *other = FIELD(Set, from[i], accum->offset);

		if (key->match == MATCH_WORD)
			merge_table(key, arena, set, from_arena, other, SLOT_BLOCK);
		merge_table(key, arena, set, from_arena, other,
					key->match == MATCH_WORD ? SLOT_INTEGER : SLOT_REFERENCE);
	}
}

static Datum
set_finish(Accum *accum, const Arena *arena, const char *record, bool *isnull)
{
	const Set *set = FIELD(const Set, record, accum->offset);
	const uint64 *blocks = table_slots(arena, &set->blocks);
	int64 count = set->nslots_used;

	for (uint32 s = 0; set->nblocks_used > 0 && s < table_size(&set->blocks);
		 s++)
		count += pg_popcount32((uint32) blocks[s]);
	*isnull = false;
	return Int64GetDatum(count);
}

const AccumMethods count_distinct_kernel = {
	"count distinct", 0, set_lay_out, set_add, set_merge, set_finish};
