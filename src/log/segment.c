/*
 * segment.c
 *	  Encoding and decoding segments.
 *
 * Each column is a ColumnHeader, a null bitmap if it has NULLs, and the values.
 * By-value types are stored as distances from the least one, in as few bytes
 * as the greatest needs: times, ids and counts within a batch lie close
 * together, and every byte is written twice, to the table and to the WAL.
 */
#include "postgres.h"

#include "access/htup_details.h"

#include "compat/vectorized.h"
#include "log/segment.h"

/* Wide rows make short batches, to bound the memory of writer and worker. */
#define MAX_BATCH_BYTES (256 * 1024)

#define BY_REFERENCE 0xFF

typedef struct ColumnHeader
{
	uint32 size; /* with this header */
	uint16 id;
	uint8 width; /* bytes per value, or BY_REFERENCE */
	uint8 has_nulls;
	int64 base;
} ColumnHeader;

typedef struct ColumnBuilder
{
	int nnulls;
	bits8 nulls[MAX_BATCH_ROWS / BITS_PER_BYTE];
	StringInfoData data; /* the values that are not NULL */
} ColumnBuilder;

struct SegmentBuilder
{
	SegmentLayout *layout;
	SegmentKind kind;
	uint64 changed;
	int nrows;
	ColumnBuilder columns[FLEXIBLE_ARRAY_MEMBER];
};

void
segment_layout_init(SegmentLayout *layout, const Stream *stream)
{
	ListCell *cell;

	memset(layout, 0, sizeof(SegmentLayout));
	layout->stream = stream;
	foreach(cell, stream->columns)
		row_type_add(&layout->row, ((StreamColumn *) lfirst(cell))->type);
}

SegmentBuilder *
segment_builder_create(SegmentLayout *layout, SegmentKind kind)
{
	SegmentBuilder *builder = palloc0(offsetof(SegmentBuilder, columns) +
									  layout->row.n * sizeof(ColumnBuilder));

	builder->layout = layout;
	builder->kind = kind;
	for (int i = 0; i < layout->row.n; i++)
		initStringInfo(&builder->columns[i].data);
	return builder;
}

void
segment_note_change(SegmentBuilder *builder, uint64 columns)
{
	builder->changed |= columns;
}

/* Returns whether the batch is now full. */
bool
segment_add_row(SegmentBuilder *builder, const NullableDatum *row)
{
	RowType *types = &builder->layout->row;
	int rownum = builder->nrows;
	Size bytes = 0;

	for (int i = 0; i < types->n; i++)
	{
		ColumnBuilder *column = &builder->columns[i];
		StringInfo data = &column->data;

		if (row[i].isnull)
		{
			column->nulls[rownum / BITS_PER_BYTE] |=
				1 << (rownum % BITS_PER_BYTE);
			column->nnulls++;
		}
		else if (types->types[i].byval)
			*(Datum *) value_reserve(data, sizeof(Datum)) = row[i].value;
		else
			value_write(data, &types->types[i], row[i].value);
		bytes += data->len;
	}
	return ++builder->nrows == MAX_BATCH_ROWS || bytes >= MAX_BATCH_BYTES;
}

#define NARROW(type) \
	for (int i = 0; i < n; i++) \
	((type *) data->data)[i] = (type) ((uint64) values[i] - (uint64) least)

/* Replaces a column's Datums by their distances from the least. */
VECTORIZED static void
pack(StringInfo data, ColumnHeader *header)
{
	const int64 *values = (const int64 *) data->data;
	int n = data->len / (int) sizeof(Datum);
	MinMax bounds = n > 0 ? bounds_of(values, n) : (MinMax){0};
	int64 least = bounds.least;
	uint64 span = (uint64) bounds.greatest - (uint64) least;

	header->base = least;
	header->width = span == 0			  ? 0 :
					span <= PG_UINT8_MAX  ? 1 :
					span <= PG_UINT16_MAX ? 2 :
					span <= PG_UINT32_MAX ? 4 :
											8;
	switch (header->width)
	{
		case 1:
			NARROW(uint8);
			break;
		case 2:
			NARROW(uint16);
			break;
		case 4:
			NARROW(uint32);
			break;
		case 8:
			NARROW(uint64);
			break;
		default:
			break;
	}
	data->len = n * header->width;
}

static Size
bitmap_size(const ColumnHeader *header, uint32 nrows)
{
	return header->has_nulls ? MAXALIGN(BITMAPLEN(nrows)) : 0;
}

/* Writes the batch out, if there is one, and returns its number of rows. */
int
segment_flush(SegmentBuilder *builder, BlobWriter *out)
{
	const Stream *stream = builder->layout->stream;
	RowType *types = &builder->layout->row;
	Segment segment = {.kind = builder->kind,
					   .target = stream->id,
					   .version = stream->version,
					   .nrows = builder->nrows,
					   .ncolumns = types->n,
					   .changed = builder->changed};
	Size size = sizeof(Segment);
	ColumnHeader *headers;

	if (builder->nrows == 0)
		return 0;

	headers = palloc0(types->n * sizeof(ColumnHeader));
	for (int i = 0; i < types->n; i++)
	{
		ColumnBuilder *column = &builder->columns[i];
		ColumnHeader *header = &headers[i];

		header->id = ((StreamColumn *) list_nth(stream->columns, i))->id;
		header->has_nulls = column->nnulls > 0;
		header->width = BY_REFERENCE;
		if (types->types[i].byval)
			pack(&column->data, header);
		value_pad(&column->data);
		header->size = sizeof(ColumnHeader) +
					   bitmap_size(header, segment.nrows) + column->data.len;
		size += header->size;
	}
	if (!AllocSizeIsValid(size))
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("row is too large for stream \"%s\"", stream->name),
				errdetail("Its columns, uncompressed, take more than 1 GB."),
				errhint("Leave the large columns out with the columns option."));

	segment.size = size;
	blob_put(out, segment);
	for (int i = 0; i < types->n; i++)
	{
		ColumnBuilder *column = &builder->columns[i];

		blob_put(out, headers[i]);
		blob_write(out, column->nulls, bitmap_size(&headers[i], segment.nrows));
		blob_write(out, column->data.data, column->data.len);
	}
	pfree(headers);
	segment_discard(builder);
	return (int) segment.nrows;
}

void
segment_discard(SegmentBuilder *builder)
{
	for (int i = 0; i < builder->layout->row.n; i++)
	{
		ColumnBuilder *column = &builder->columns[i];

		if (column->nnulls > 0)
			memset(column->nulls, 0, sizeof(column->nulls));
		column->nnulls = 0;
		resetStringInfo(&column->data);
	}
	builder->nrows = 0;
	builder->changed = 0;
}

/* A NULL source means all of them. */
void
segment_write_control(BlobWriter *out, SegmentKind kind, int32 target,
					  int32 version, TimestampTz time, const char *source)
{
	Size length = source != NULL ? strlen(source) : 0;
	Size size = MAXALIGN(sizeof(Segment) + sizeof(Control) + length + 1);
	Segment *segment = palloc0(size);
	Control *control = (Control *) (segment + 1);

	*segment = (Segment){size, kind, target, version, 0, 0};
	control->time = time;
	control->has_source = source != NULL;
	if (source != NULL)
		strlcpy(control->source, source, length + 1);
	blob_write(out, segment, size);
	pfree(segment);
}

static void
expect(bool condition)
{
	if (unlikely(!condition))
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("streamwin log is damaged"),
				errdetail("A segment is malformed."));
}

static const ColumnHeader *
next_column(const ColumnHeader *header)
{
	return (const ColumnHeader *) ((const char *) header + header->size);
}

/* Checks that the parts of a segment lie within its size. */
void
segment_check(const Segment *segment)
{
	const char *end = (const char *) segment + segment->size;
	const ColumnHeader *header = (const ColumnHeader *) (segment + 1);

	if (!segment_has_rows(segment))
	{
		expect(segment->size > sizeof(Segment) + sizeof(Control) &&
			   end[-1] == 0);
		expect(IS_VALID_TIMESTAMP(segment_control(segment)->time) ||
			   TIMESTAMP_NOT_FINITE(segment_control(segment)->time));
		return;
	}

	expect(segment->nrows > 0 && segment->nrows <= MAX_BATCH_ROWS);
	for (uint32 i = 0; i < segment->ncolumns; i++, header = next_column(header))
	{
		Size left = end - (const char *) header;

		expect(left >= sizeof(ColumnHeader));
		expect(header->size <= left && header->size % MAXIMUM_ALIGNOF == 0 &&
			   header->size >=
				   sizeof(ColumnHeader) + bitmap_size(header, segment->nrows));
	}
}

#define WIDEN(type) \
	for (int i = 0; i < n; i++) \
	values[i] = base + ((const type *) data)[i]

VECTORIZED static void
unpack(const ColumnHeader *header, const char *data, Datum *pg_restrict values,
	   int n)
{
	uint64 base = header->base;

	expect((Size) n * header->width <=
		   (Size) ((const char *) next_column(header) - data));
	switch (header->width)
	{
		case 0:
			for (int i = 0; i < n; i++)
				values[i] = base;
			break;
		case 1:
			WIDEN(uint8);
			break;
		case 2:
			WIDEN(uint16);
			break;
		case 4:
			WIDEN(uint32);
			break;
		default:
			expect(header->width == 8);
			WIDEN(uint64);
	}
}

static void
locate(const ColumnHeader *header, const char *data, ValueType *type,
	   Datum *values, int n)
{
	const char *end = (const char *) next_column(header);

	expect(header->width == BY_REFERENCE);
	for (int i = 0; i < n; i++)
	{
		const char *start = data;

		expect(data < end);
		if (type->length == -1 && VARATT_IS_1B(data))
			expect(!VARATT_IS_1B_E(data));
		else if (type->length == -1)
		{
			start = (const char *) MAXALIGN(data);
			expect(start < end && VARATT_IS_4B_U(start) &&
				   VARSIZE(start) >= VARHDRSZ);
		}
		values[i] = value_read(type, &data);
		expect(data <= end);
	}
	if (type->as_text)
		values_from_text(type, values, n);
}

/* Moves the first n values apart to leave room for the NULLs. */
static void
spread(Vector *vector, int n, int nrows)
{
	for (int i = nrows - 1; i >= 0; i--)
		vector->values[i] = vector->nulls[i] ? 0 : vector->values[--n];
}

/*
 * Decodes a column, whose values may point into the segment.  A column that
 * was added after the segment was written is all NULL.
 */
Vector
segment_column(const Segment *segment, int id, ValueType *type)
{
	const ColumnHeader *header = (const ColumnHeader *) (segment + 1);
	int nrows = (int) segment->nrows;
	Vector vector = {palloc(nrows * sizeof(Datum)), NULL};
	uint32 position = 0;
	const char *data;
	int n = nrows;

	for (; position < segment->ncolumns && header->id != id; position++)
		header = next_column(header);
	if (position == segment->ncolumns)
	{
		vector.nulls = memset(palloc(nrows), true, nrows);
		spread(&vector, 0, nrows);
		return vector;
	}

	data = (const char *) (header + 1);
	if (header->has_nulls)
	{
		vector.nulls = palloc(nrows);
		for (int i = 0; i < nrows; i++)
		{
			vector.nulls[i] =
				(data[i / BITS_PER_BYTE] >> (i % BITS_PER_BYTE)) & 1;
			n -= vector.nulls[i];
		}
		data += bitmap_size(header, nrows);
	}

	if (type->byval)
		unpack(header, data, vector.values, n);
	else
		locate(header, data, type, vector.values, n);
	if (header->has_nulls)
		spread(&vector, n, nrows);
	return vector;
}
