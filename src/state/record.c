/*
 * record.c
 *	  Laying out, freeing, saving and loading records.
 */
#include "postgres.h"

#include "state/record.h"

void
layout_init(RecordLayout *layout, int header)
{
	layout->header = header;
	layout->size = (int) MAXALIGN(header);
	layout->next_flag = header;
	layout->strings = NIL;
}

/* These return the offset of a new field. */
int
layout_words(RecordLayout *layout, Size size)
{
	int offset = layout->size;

	layout->size += (int) MAXALIGN(size);
	return offset;
}

int
layout_flag(RecordLayout *layout)
{
	if (layout->next_flag % MAXIMUM_ALIGNOF == 0)
		layout->next_flag = layout_words(layout, 1);
	return layout->next_flag++;
}

int
layout_bytes(RecordLayout *layout)
{
	layout->strings = lappend_int(layout->strings, layout->size);
	return layout_words(layout, sizeof(Bytes));
}

int
layout_value(RecordLayout *layout, const ValueType *type)
{
	return type->byval ? layout_words(layout, sizeof(Datum)) :
						 layout_bytes(layout);
}

void
record_free(Arena *arena, const RecordLayout *layout, Ref ref)
{
	char *record = arena_at(arena, ref);
	ListCell *cell;

	foreach(cell, layout->strings)
		bytes_resize(arena, FIELD(Bytes, record, lfirst_int(cell)), 0);
	arena_free(arena, ref, layout->size);
}

void
bytes_save(Arena *arena, const Bytes *bytes, BlobWriter *out)
{
	blob_put(out, bytes->length);
	blob_write(out, bytes_data(arena, bytes), bytes->length);
}

void
bytes_load(Arena *arena, Bytes *bytes, BlobReader *in)
{
	uint32 length;

	blob_get(in, length);
	*bytes = (Bytes){0};
	blob_read(in, bytes_resize(arena, bytes, length), length);
}

/* Saves all but the header, which is its owner's business. */
void
record_save(Arena *arena, const RecordLayout *layout, const char *record,
			BlobWriter *out)
{
	ListCell *cell;

	blob_write(out, record + layout->header, layout->size - layout->header);
	foreach(cell, layout->strings)
		bytes_save(arena, FIELD(const Bytes, record, lfirst_int(cell)), out);
}

Ref
record_load(Arena *arena, const RecordLayout *layout, BlobReader *in)
{
	Ref ref = arena_alloc0(arena, layout->size);
	char *record = arena_at(arena, ref);
	ListCell *cell;

	blob_read(in, record + layout->header, layout->size - layout->header);
	foreach(cell, layout->strings)
		bytes_load(arena, FIELD(Bytes, record, lfirst_int(cell)), in);
	return ref;
}

/* As saving and loading it would. */
Ref
record_copy(Arena *arena, const RecordLayout *layout, const Arena *from_arena,
			const char *from)
{
	Ref ref = arena_alloc0(arena, layout->size);
	char *record = arena_at(arena, ref);
	ListCell *cell;

	memcpy(record + layout->header, from + layout->header,
		   layout->size - layout->header);
	foreach(cell, layout->strings)
	{
		Bytes *bytes = FIELD(Bytes, record, lfirst_int(cell));
		Bytes original = *bytes;

		*bytes = (Bytes){0};
		bytes_set(arena, bytes, bytes_data(from_arena, &original),
				  original.length);
	}
	return ref;
}
