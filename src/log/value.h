/*
 * value.h
 *	  How values of any type are stored in the log and in window state.
 *
 * Most values are stored as PostgreSQL stores them on disk.  Those that embed
 * OIDs which a restore would change (enums, composites, arrays of either) are
 * stored as labels and text; see portable.c.  A "stored" Datum is in that form,
 * and never toasted.
 */
#ifndef STREAMWIN_VALUE_H
#define STREAMWIN_VALUE_H

#include "lib/stringinfo.h"

#include "compat/compat.h"
#include "log/vector.h"

typedef struct ValueType
{
	Oid type; /* never a domain */
	bool as_text;
	bool is_enum;
	int16 length; /* this and the next two describe the stored form */
	bool byval;
	bool packable;
	FmgrInfo input; /* only with is_enum */
	FmgrInfo output;
	Oid ioparam;
} ValueType;

extern bool value_type_storable(Oid type);
extern void value_type_init(ValueType *type, Oid typid);
extern Datum value_to_text(ValueType *type, Datum value);
extern Datum value_from_text(ValueType *type, Datum stored);
extern Vector vector_to_text(ValueType *type, const Vector *vector, int n);
extern void values_from_text(ValueType *type, Datum *values, int n);

static inline Datum
value_to_stored(ValueType *type, Datum value)
{
	if (type->as_text)
		return value_to_text(type, value);
	if (type->length == -1 && (VARATT_IS_EXTERNAL(DatumGetPointer(value)) ||
							   VARATT_IS_COMPRESSED(DatumGetPointer(value))))
		return PointerGetDatum(PG_DETOAST_DATUM(value));
	return value;
}

static inline Datum
value_from_stored(ValueType *type, Datum stored)
{
	return type->as_text ? value_from_text(type, stored) : stored;
}

/* The bits above a narrow value depend on where it came from: hashtext, for
 * one, returns its integer unsigned. */
static inline Datum
sign_extend(Datum value, int length)
{
	int spare = BITS_PER_BYTE * ((int) sizeof(Datum) - length);

	return Int64GetDatum((int64) (value << spare) >> spare);
}

/* Only for types that are stored by reference. */
static inline Size
value_size(const ValueType *type, Datum stored)
{
	return type->length > 0 ? (Size) type->length :
							  VARSIZE_ANY(DatumGetPointer(stored));
}

/* Appends room for this many bytes, and returns where it starts. */
static inline char *
value_reserve(StringInfo out, int size)
{
	if (unlikely(size >= out->maxlen - out->len))
		enlargeStringInfo(out, size);
	out->len += size;
	return out->data + out->len - size;
}

/* Padding is zeros, which no short varlena header is. */
static inline void
value_pad(StringInfo out)
{
	int length = out->len;

	memset(value_reserve(out, MAXIMUM_ALIGNOF), 0, MAXIMUM_ALIGNOF);
	out->len = (int) MAXALIGN(length);
}

extern void value_write_stored(StringInfo out, const ValueType *type,
							   Datum stored);
extern void value_write(StringInfo out, ValueType *type, Datum value);

/* Reads what value_write() wrote, in its stored form, and advances *cursor. */
static inline Datum
value_read(const ValueType *type, const char **cursor)
{
	const char *start = *cursor;

	if (type->length != -1 || !VARATT_IS_1B(start))
		start = (const char *) MAXALIGN(start);
	if (type->byval)
	{
		*cursor = start + sizeof(Datum);
		return *(const Datum *) start;
	}
	*cursor = start + value_size(type, PointerGetDatum(start));
	return PointerGetDatum(start);
}

/* The types of a row's columns.  Equal rows have equal images. */
typedef struct RowType
{
	int n;
	ValueType *types;
} RowType;

extern void row_type_add(RowType *row, Oid typid);
extern void row_write(StringInfo out, RowType *row, const Datum *values,
					  const bool *nulls);
extern const char *row_read(const char *image, RowType *row, Datum *values,
							bool *nulls);

#endif /* STREAMWIN_VALUE_H */
