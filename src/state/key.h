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

static inline uint64
word_at(const unsigned char *data)
{
	uint64 word;

	memcpy(&word, data, sizeof(word));
	return word;
}

/* Most keys are short, and a call to memcmp() would be most of their cost. */
static inline bool
bytes_equal(const char *a, const char *b, Size length)
{
	const unsigned char *x = (const unsigned char *) a;
	const unsigned char *y = (const unsigned char *) b;
	Size last = length - sizeof(uint64);
	Size second = Min(last, sizeof(uint64));
	Size third = Min(last, 2 * sizeof(uint64));

	if (last > 3 * sizeof(uint64))
		return memcmp(a, b, length) == 0;
	return ((word_at(x) ^ word_at(y)) |
			(word_at(x + second) ^ word_at(y + second)) |
			(word_at(x + third) ^ word_at(y + third)) |
			(word_at(x + last) ^ word_at(y + last))) == 0;
}

static pg_attribute_always_inline bool
key_equal(KeyType *key, Datum a, Datum b)
{
	const char *x = DatumGetPointer(a);
	const char *y = DatumGetPointer(b);

	if (key->match == MATCH_WORD)
		return a == b;
	if (key->match == MATCH_FUNCTION)
		return key_equal_by_function(key, a, b);
	if (key->value.length > 0)
		return bytes_equal(x, y, key->value.length);
	return VARSIZE_ANY_EXHDR(x) == VARSIZE_ANY_EXHDR(y) &&
		   bytes_equal(VARDATA_ANY(x), VARDATA_ANY(y), VARSIZE_ANY_EXHDR(x));
}

#endif /* STREAMWIN_KEY_H */
