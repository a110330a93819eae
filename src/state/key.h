/*
 * key.h
 *	  Hashing and comparing values as GROUP BY does.
 *
 * Both take values in their stored form.
 */
#ifndef STREAMWIN_KEY_H
#define STREAMWIN_KEY_H

#include "log/value.h"

typedef enum KeyMatch
{
	MATCH_WORD,	   /* equal exactly when the Datums are */
	MATCH_BYTES,   /* equal exactly when the stored bytes are */
	MATCH_FUNCTION /* by the type's hash operator class */
} KeyMatch;

typedef struct KeyType
{
	ValueType value;
	KeyMatch match;
	Oid collation;
	FmgrInfo hash;
	FmgrInfo equal;
} KeyType;

extern bool key_type_supported(Oid type);
extern void key_type_init(KeyType *key, Oid type, Oid collation);
extern uint32 key_hash_value(KeyType *key, Datum stored);
extern bool key_equal_by_function(KeyType *key, Datum a, Datum b);

/* Does the hash of a value stay the same through a dump and restore? */
static inline bool
key_hash_is_portable(const KeyType *key)
{
	return !key->value.as_text || key->match == MATCH_BYTES;
}

/* Folds a word into a hash, whose high bits are the good ones. */
static inline uint64
key_mix(uint64 hash, uint64 word)
{
	hash = (hash ^ word) * UINT64CONST(0x9e3779b97f4a7c15);
	return (hash ^ (hash >> 32)) * UINT64CONST(0xd6e8feb86659fd93);
}

static inline bool
key_equal(KeyType *key, Datum a, Datum b)
{
	const char *x = DatumGetPointer(a);
	const char *y = DatumGetPointer(b);

	if (key->match == MATCH_WORD)
		return a == b;
	if (key->match == MATCH_FUNCTION)
		return key_equal_by_function(key, a, b);
	if (key->value.length > 0)
		return memcmp(x, y, key->value.length) == 0;
	return VARSIZE_ANY_EXHDR(x) == VARSIZE_ANY_EXHDR(y) &&
		   memcmp(VARDATA_ANY(x), VARDATA_ANY(y), VARSIZE_ANY_EXHDR(x)) == 0;
}

#endif /* STREAMWIN_KEY_H */
