/*
 * column.h
 *	  One column of a segment.
 */
#ifndef STREAMWIN_COLUMN_H
#define STREAMWIN_COLUMN_H

#include "log/value.h"

/* A bitmap follows if there are NULLs, and then the other values. */
typedef struct Column
{
	uint32 size; /* with this header; a multiple of MAXALIGN */
	uint16 id;
	uint8 encoding;
	uint8 has_nulls;
} Column;

typedef struct ColumnBuilder
{
	int nnulls;
	bits8 nulls[MAX_BATCH_ROWS / BITS_PER_BYTE];
	StringInfoData data; /* the values that are not NULL */
} ColumnBuilder;

extern void column_write(StringInfo out, ColumnBuilder *builder, int id,
						 const ValueType *type, int nrows);
extern void column_discard(ColumnBuilder *builder);
extern Vector column_read(const Column *column, ValueType *type, int nrows);
extern pg_noreturn void segment_is_malformed(void);

static inline void
column_add(ColumnBuilder *builder, ValueType *type, int row,
		   const NullableDatum *value)
{
	if (value->isnull)
	{
		builder->nulls[row / BITS_PER_BYTE] |= 1 << (row % BITS_PER_BYTE);
		builder->nnulls++;
	}
	else if (type->byval)
		*(Datum *) value_reserve(&builder->data, sizeof(Datum)) =
			sign_extend(value->value, type->length);
	else
		value_write(&builder->data, type, value->value);
}

/* For a condition that holds in any segment that is not damaged. */
static inline void
segment_expect(bool condition)
{
	if (unlikely(!condition))
		segment_is_malformed();
}

#endif /* STREAMWIN_COLUMN_H */
