/*
 * buffer.c
 *	  The row buffer: an accumulator that keeps its rows.
 *
 * It is right for every query, which runs over the rows when the window fires.
 * The last argument is the row's sequence number, by which rows of merged
 * slices or sessions are put back in arrival order.
 */
#include "postgres.h"

#include "accum/accum.h"

typedef struct RowHeader
{
	uint64 sequence;
	uint64 size; /* with this header; a row image follows */
} RowHeader;

typedef struct RowBuffer
{
	Bytes rows;
	int64 count;
} RowBuffer;

typedef const char *RowImage;

#define ST_SORT sort_rows
#define ST_ELEMENT_TYPE RowImage
#define ST_COMPARE(a, b) compare_rows(*(a), *(b))
#define ST_CHECK_FOR_INTERRUPTS
#define ST_SCOPE static
#define ST_DEFINE
static inline int
compare_rows(const char *a, const char *b)
{
	uint64 x = ((const RowHeader *) a - 1)->sequence;
	uint64 y = ((const RowHeader *) b - 1)->sequence;

	return (x > y) - (x < y);
}
#include "lib/sort_template.h"

static void
buffer_lay_out(Accum *accum, RecordLayout *layout)
{
	accum->offset = layout_bytes(layout);
	layout_words(layout, sizeof(int64));
}

static void
buffer_add(Accum *accum, Arena *arena, char *const *records, const Vector *args,
		   int n)
{
	RowType *types = &accum->arg_types;
	Datum *values = palloc(types->n * sizeof(Datum));
	bool *nulls = palloc(types->n);
	StringInfoData run;
	int first = 0;

	/* Neighbouring rows mostly go to the same record, and are appended at once. */
	initStringInfo(&run);
	for (int i = 0; i < n; i++)
	{
		int start = run.len;

		vectors_row(args, types->n, i, values, nulls);
		value_reserve(&run, sizeof(RowHeader));
		row_write(&run, types, values, nulls);
		*(RowHeader *) (run.data + start) =
			(RowHeader){args[types->n].values[i], run.len - start};

		if (i + 1 == n || records[i + 1] != records[i])
		{
			RowBuffer *buffer = FIELD(RowBuffer, records[i], accum->offset);

			bytes_append(arena, &buffer->rows, run.data, run.len);
			buffer->count += i + 1 - first;
			first = i + 1;
			run.len = 0;
		}
	}
}

static void
buffer_merge(Accum *accum, Arena *arena, char *const *records,
			 const Arena *from_arena, char *const *from, int n)
{
	for (int i = 0; i < n; i++)
	{
		RowBuffer *buffer = FIELD(RowBuffer, records[i], accum->offset);
		const RowBuffer *other = FIELD(RowBuffer, from[i], accum->offset);

		bytes_append(arena, &buffer->rows, bytes_data(from_arena, &other->rows),
					 other->rows.length);
		buffer->count += other->count;
	}
}

const AccumMethods row_buffer = {"rows",	 -1,		   buffer_lay_out,
								 buffer_add, buffer_merge, NULL};

/* The images of a record's rows, for row_read(), in arrival order. */
const char **
buffer_rows(const Accum *accum, const Arena *arena, const char *record,
			int64 *nrows)
{
	const RowBuffer *buffer = FIELD(const RowBuffer, record, accum->offset);
	const char **rows;
	const char *next;
	bool sorted = true;

	*nrows = buffer->count;
	if (buffer->count == 0)
		return NULL;

	rows = MemoryContextAllocHuge(CurrentMemoryContext,
								  buffer->count * sizeof(char *));
	next = bytes_data(arena, &buffer->rows);
	for (int64 i = 0; i < buffer->count; i++)
	{
		rows[i] = next + sizeof(RowHeader);
		next += ((const RowHeader *) next)->size;
		sorted &= i == 0 || compare_rows(rows[i - 1], rows[i]) < 0;
	}
	if (!sorted)
		sort_rows(rows, buffer->count);
	return rows;
}
