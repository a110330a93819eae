/*
 * segment.c
 *	  Encoding and decoding segments.
 */
#include "postgres.h"

#include "log/segment.h"

/* Wide rows make short batches, to bound the memory of writer and worker. */
#define MAX_BATCH_BYTES (512 * 1024)

/* With its headers, a segment must fit in one allocation. */
#define MAX_SEGMENT_BYTES ((Size) 1000 * 1024 * 1024)

struct SegmentBuilder
{
	SegmentLayout *layout;
	SegmentKind kind;
	uint64 changed;
	int nrows;
	StringInfoData encoded;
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
	initStringInfo(&builder->encoded);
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
	const RowType types = builder->layout->row;
	int nrows = builder->nrows;
	Size bytes = 0;

	for (int i = 0; i < types.n; i++)
	{
		column_add(&builder->columns[i], &types.types[i], nrows, &row[i]);
		bytes += builder->columns[i].data.len;
	}
	return ++builder->nrows == MAX_BATCH_ROWS || bytes >= MAX_BATCH_BYTES;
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
	StringInfo encoded = &builder->encoded;
	Size size = 0;

	if (builder->nrows == 0)
		return 0;

	for (int i = 0; i < types->n; i++)
		size += builder->columns[i].data.len;
	if (size > MAX_SEGMENT_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("row is too large for stream \"%s\"", stream->name),
				errdetail("Its columns, uncompressed, take more than 1000 MB."),
				errhint("Leave the large columns out with the columns option."));

	resetStringInfo(encoded);
	for (int i = 0; i < types->n; i++)
		column_write(encoded, &builder->columns[i],
					 ((StreamColumn *) list_nth(stream->columns, i))->id,
					 &types->types[i], builder->nrows);
	segment_discard(builder);
	segment.size = sizeof(Segment) + encoded->len;
	blob_put(out, segment);
	blob_write(out, encoded->data, encoded->len);
	return (int) segment.nrows;
}

void
segment_discard(SegmentBuilder *builder)
{
	for (int i = 0; i < builder->layout->row.n; i++)
		column_discard(&builder->columns[i]);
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

static const Column *
next_column(const Column *header)
{
	return (const Column *) ((const char *) header + header->size);
}

/* Checks that the parts of a segment lie within its size. */
void
segment_check(const Segment *segment)
{
	const char *end = (const char *) segment + segment->size;
	const Column *header = (const Column *) (segment + 1);

	if (!segment_has_rows(segment))
	{
		segment_expect(segment->size > sizeof(Segment) + sizeof(Control) &&
					   end[-1] == 0);
		segment_expect(IS_VALID_TIMESTAMP(segment_control(segment)->time) ||
					   TIMESTAMP_NOT_FINITE(segment_control(segment)->time));
		return;
	}

	segment_expect(segment->nrows > 0 && segment->nrows <= MAX_BATCH_ROWS);
	for (uint32 i = 0; i < segment->ncolumns; i++, header = next_column(header))
	{
		Size left = end - (const char *) header;

		segment_expect(left >= sizeof(Column));
		segment_expect(header->size >= sizeof(Column) && header->size <= left &&
					   header->size % MAXIMUM_ALIGNOF == 0);
	}
}

/* A column that was added after the segment was written is all NULL. */
Vector
segment_column(const Segment *segment, int id, ValueType *type)
{
	const Column *column = (const Column *) (segment + 1);

	for (uint32 i = 0; i < segment->ncolumns; i++, column = next_column(column))
	{
		if (column->id == id)
			return column_read(column, type, (int) segment->nrows);
	}
	return vector_of_nulls((int) segment->nrows);
}
