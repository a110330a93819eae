/*
 * key.c
 *	  Choosing the cheapest comparison that agrees with a type's equality.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "state/key.h"

bool
key_type_supported(Oid type)
{
	return value_type_storable(type) &&
		   OidIsValid(lookup_type_cache(type,
										TYPECACHE_EQ_OPR | TYPECACHE_HASH_PROC)
						  ->hash_proc);
}

static KeyMatch
choose_match(const ValueType *type, Oid collation)
{
	switch (type->type)
	{
		case BOOLOID:
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case DATEOID:
		case TIMEOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			return MATCH_WORD;
		case BYTEAOID:
		case UUIDOID:
			return MATCH_BYTES;
		case TEXTOID:
		case VARCHAROID:
			return OidIsValid(collation) &&
						   get_collation_isdeterministic(collation) ?
					   MATCH_BYTES :
					   MATCH_FUNCTION;
		default:
			return type->is_enum ? MATCH_BYTES : MATCH_FUNCTION;
	}
}

void
key_type_init(KeyType *key, Oid type, Oid collation)
{
	value_type_init(&key->value, type);
	key->collation = collation;
	key->match = choose_match(&key->value, collation);
	if (key->match == MATCH_FUNCTION)
	{
		TypeCacheEntry *entry =
			lookup_type_cache(key->value.type,
							  TYPECACHE_EQ_OPR | TYPECACHE_HASH_PROC);

		fmgr_info(entry->hash_proc, &key->hash);
		fmgr_info(get_opcode(entry->eq_opr), &key->equal);
	}
}

static inline uint64
folded_product(uint64 a, uint64 b)
{
	uint128 product = (uint128) (a ^ UINT64CONST(0x9e3779b97f4a7c15)) *
					  (b ^ UINT64CONST(0xd6e8feb86659fd93));

	return (uint64) product ^ (uint64) (product >> 64);
}

/*
 * hash_bytes() branches on the exact length, which is mispredicted for most
 * keys.  This reads the last word or two whole, overlapping what came before.
 */
static uint32
hash_string(const unsigned char *data, Size length)
{
	const unsigned char *end = data + length;
	uint64 hash = key_mix(0, length);
	uint64 word = 0;

	if (length >= 16)
	{
		for (; end - data > 16; data += 16)
			hash = folded_product(word_at(data), word_at(data + 8) ^ hash);
		hash = folded_product(word_at(end - 16), word_at(end - 8) ^ hash);
	}
	else if (length >= 8)
		hash = folded_product(word_at(data), word_at(end - 8) ^ hash);
	else
	{
		while (data < end)
			word = word << BITS_PER_BYTE | *data++;
		hash = folded_product(word, hash);
	}
	return (uint32) (hash ^ hash >> 32);
}

/* Not for MATCH_WORD, where the Datum can be mixed in as it is. */
uint32
key_hash_value(KeyType *key, Datum stored)
{
	const unsigned char *data = (const unsigned char *) DatumGetPointer(stored);

	if (key->match == MATCH_FUNCTION)
		return DatumGetUInt32(FunctionCall1Coll(&key->hash, key->collation,
												value_from_stored(&key->value,
																  stored)));
	if (key->value.length > 0)
		return hash_string(data, key->value.length);
	return hash_string((const unsigned char *) VARDATA_ANY(data),
					   VARSIZE_ANY_EXHDR(data));
}

bool
key_equal_by_function(KeyType *key, Datum a, Datum b)
{
	return DatumGetBool(FunctionCall2Coll(&key->equal, key->collation,
										  value_from_stored(&key->value, a),
										  value_from_stored(&key->value, b)));
}
