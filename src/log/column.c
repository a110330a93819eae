/*
 * column.c
 *	  Choosing a column's encoding, and decoding it.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"

#include "log/column.h"
#include "log/decimal.h"
#include "log/packed.h"

typedef enum Encoding
{
	ENCODING_PACKED = 1, /* the Datums of a type that is passed by value */
	ENCODING_DECIMAL,	 /* a scale, and the packed digits of numerics */
	ENCODING_DICTIONARY, /* a count, packed codes, and the distinct values */
	ENCODING_PLAIN		 /* one value after another */
} Encoding;

/* With fewer values, no other encoding makes up for its header. */
#define MIN_VALUES_TO_ENCODE 16

/* A column that has no repeats among this many values is taken to have none. */
#define DICTIONARY_SAMPLE 256
#define DICTIONARY_SLOTS (4 * MAX_BATCH_ROWS)

/* The unread part of a column. */
typedef struct Cursor
{
	const char *next;
	const char *end;
} Cursor;

static Size
bitmap_size(bool has_nulls, int nrows)
{
	return has_nulls ? MAXALIGN(BITMAPLEN(nrows)) : 0;
}

static void
write_word(StringInfo out, int64 word)
{
	*(int64 *) value_reserve(out, sizeof(word)) = word;
}

/* These two write nothing, and return false, if they do not suit the values. */
static bool
write_decimals(StringInfo out, const char *data, const ValueType *type, int n)
{
	int64 digits[MAX_BATCH_ROWS];
	int scale = 0;

	for (int i = 0; i < n; i++)
	{
		Decimal decimal;

		if (!decimal_from_numeric(value_read(type, &data), &decimal) ||
			(i > 0 && decimal.scale != scale))
			return false;
		digits[i] = decimal.digits;
		scale = decimal.scale;
	}
	write_word(out, scale);
	packed_write(out, digits, n);
	return true;
}

static bool
write_dictionary(StringInfo out, const char *data, const ValueType *type, int n)
{
	uint16 slots[DICTIONARY_SLOTS] = {0}; /* each is a code plus one */
	Datum distinct[MAX_BATCH_ROWS];
	int64 codes[MAX_BATCH_ROWS];
	int count = 0;

	for (int i = 0; i < n; i++)
	{
		Datum value = value_read(type, &data);
		const char *bytes = DatumGetPointer(value);
		Size size = value_size(type, value);
		uint32 slot = hash_bytes((const unsigned char *) bytes, (int) size) %
					  DICTIONARY_SLOTS;

		while (slots[slot] != 0 &&
			   (value_size(type, distinct[slots[slot] - 1]) != size ||
				memcmp(DatumGetPointer(distinct[slots[slot] - 1]), bytes,
					   size) != 0))
			slot = (slot + 1) % DICTIONARY_SLOTS;
		if (slots[slot] == 0)
		{
			distinct[count++] = value;
			slots[slot] = count;
		}
		codes[i] = slots[slot] - 1;
		if (count == i + 1 && count == Min(n, DICTIONARY_SAMPLE))
			return false;
	}

	write_word(out, count);
	packed_write(out, codes, n);
	for (int i = 0; i < count; i++)
		value_write_stored(out, type, distinct[i]);
	return true;
}

static Encoding
write_values(StringInfo out, StringInfo data, const ValueType *type, int n)
{
	if (type->byval)
	{
		packed_write(out, (int64 *) data->data, n);
		return ENCODING_PACKED;
	}
	if (n >= MIN_VALUES_TO_ENCODE && type->type == NUMERICOID &&
		write_decimals(out, data->data, type, n))
		return ENCODING_DECIMAL;
	if (n >= MIN_VALUES_TO_ENCODE && write_dictionary(out, data->data, type, n))
		return ENCODING_DICTIONARY;
	appendBinaryStringInfoNT(out, data->data, data->len);
	return ENCODING_PLAIN;
}

/* Appends the column to out, which must end aligned.  Then discard it. */
void
column_write(StringInfo out, ColumnBuilder *builder, int id,
			 const ValueType *type, int nrows)
{
	Column column = {.id = id, .has_nulls = builder->nnulls > 0};
	int start = out->len;

	value_reserve(out, sizeof(Column));
	appendBinaryStringInfoNT(out, (char *) builder->nulls,
							 (int) bitmap_size(column.has_nulls, nrows));
	column.encoding =
		write_values(out, &builder->data, type, nrows - builder->nnulls);
	value_pad(out);
	column.size = out->len - start;
	*(Column *) (out->data + start) = column;
}

void
column_discard(ColumnBuilder *builder)
{
	if (builder->nnulls > 0)
		memset(builder->nulls, 0, sizeof(builder->nulls));
	builder->nnulls = 0;
	resetStringInfo(&builder->data);
}

void
segment_is_malformed(void)
{
	ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("streamwin log is damaged"),
			errdetail("A segment is malformed."));
}

static const void *
take(Cursor *in, Size size)
{
	segment_expect(size <= (Size) (in->end - in->next));
	in->next += size;
	return in->next - size;
}

static int
read_word(Cursor *in, int greatest)
{
	int64 word = *(const int64 *) take(in, sizeof(int64));

	segment_expect(word >= 0 && word <= greatest);
	return (int) word;
}

/* Each of these gives n values, in an array with room for nrows. */
static Datum *
read_packed(Cursor *in, int n, int nrows)
{
	const Packed *packed = take(in, sizeof(Packed));

	segment_expect(packed->width <= 64);
	take(in, packed_size(packed, n) - sizeof(Packed));
	return packed_read(packed, n, nrows);
}

static Datum *
read_plain(Cursor in, ValueType *type, int n, int nrows)
{
	Datum *values = palloc(nrows * sizeof(Datum));
	const ValueType stored = {.length = type->length};

	for (int i = 0; i < n; i++)
	{
		segment_expect(in.next < in.end);
		if (stored.length == -1 && VARATT_IS_1B(in.next))
			segment_expect(!VARATT_IS_1B_E(in.next));
		else if (stored.length == -1)
		{
			const char *start = (const char *) MAXALIGN(in.next);

			segment_expect(start < in.end && VARATT_IS_4B_U(start) &&
						   VARSIZE(start) >= VARHDRSZ);
		}
		values[i] = value_read(&stored, &in.next);
	}
	segment_expect(in.next <= in.end);
	if (type->as_text)
		values_from_text(type, values, n);
	return values;
}

static void
read_dictionary(Cursor *in, ValueType *type, int n, int nrows, Vector *vector)
{
	int count = read_word(in, n);
	MinMax codes;

	vector->values = read_packed(in, n, nrows);
	codes = bounds_of((int64 *) vector->values, n);
	segment_expect(n > 0 && codes.least >= 0 && codes.greatest < count);
	vector->nentries = count;
	vector->dictionary = read_plain(*in, type, count, count);
}

static void
read_values(Cursor *in, Encoding encoding, ValueType *type, int n, int nrows,
			Vector *vector)
{
	segment_expect(type->byval == (encoding == ENCODING_PACKED));
	switch (encoding)
	{
		case ENCODING_PACKED:
			vector->values = read_packed(in, n, nrows);
			break;
		case ENCODING_DECIMAL:
			segment_expect(type->type == NUMERICOID);
			vector->is_decimal = true;
			vector->scale = read_word(in, MAX_DECIMAL_SCALE);
			vector->values = read_packed(in, n, nrows);
			break;
		case ENCODING_DICTIONARY:
			read_dictionary(in, type, n, nrows, vector);
			break;
		case ENCODING_PLAIN:
			vector->values = read_plain(*in, type, n, nrows);
			break;
		default:
			segment_is_malformed();
	}
}

/* The values may point into the column, and may need vector_expand(). */
Vector
column_read(const Column *column, ValueType *type, int nrows)
{
	Cursor in = {(const char *) (column + 1),
				 (const char *) column + column->size};
	const bits8 *bitmap = take(&in, bitmap_size(column->has_nulls, nrows));
	Vector vector = {NULL, column->has_nulls ? palloc(nrows) : NULL};
	int n = nrows;

	for (int i = 0; vector.nulls != NULL && i < nrows; i++)
	{
		vector.nulls[i] =
			(bitmap[i / BITS_PER_BYTE] >> (i % BITS_PER_BYTE)) & 1;
		n -= vector.nulls[i];
	}
	read_values(&in, column->encoding, type, n, nrows, &vector);

	/* Move the values apart, to leave room for the NULLs. */
	for (int i = nrows - 1; vector.nulls != NULL && i >= 0; i--)
		vector.values[i] = vector.nulls[i] ? 0 : vector.values[--n];
	return vector;
}
