/*
 * record.h
 *	  Fixed-size records in an arena, laid out when a window is opened.
 *
 * A record starts with a C struct of its owner's, and goes on with the fields
 * that keys and accumulators ask for.  All zeros is every field's first value.
 */
#ifndef STREAMWIN_RECORD_H
#define STREAMWIN_RECORD_H

#include "nodes/pg_list.h"

#include "log/blob.h"
#include "log/value.h"
#include "state/arena.h"

typedef struct RecordLayout
{
	int header; /* the size of the owner's struct */
	int size;
	int next_flag; /* flags fill up one word before they start another */
	List *strings; /* the offsets of its Bytes fields */
} RecordLayout;

#define FIELD(type, record, offset) ((type *) ((record) + (offset)))

extern void layout_init(RecordLayout *layout, int header);
extern int layout_flag(RecordLayout *layout);
extern int layout_words(RecordLayout *layout, Size size);
extern int layout_bytes(RecordLayout *layout);
extern int layout_value(RecordLayout *layout, const ValueType *type);

extern void record_free(Arena *arena, const RecordLayout *layout, Ref ref);
extern void record_save(Arena *arena, const RecordLayout *layout,
						const char *record, BlobWriter *out);
extern Ref record_load(Arena *arena, const RecordLayout *layout, BlobReader *in);
extern Ref record_copy(Arena *arena, const RecordLayout *layout,
					   const Arena *from_arena, const char *from);
extern void bytes_save(Arena *arena, const Bytes *bytes, BlobWriter *out);
extern void bytes_load(Arena *arena, Bytes *bytes, BlobReader *in);

/* These two access a field made by layout_value(), in its stored form. */
static inline Datum
field_get(const Arena *arena, const ValueType *type, const char *field)
{
	return type->byval ?
			   *(const Datum *) field :
			   PointerGetDatum(bytes_data(arena, (const Bytes *) field));
}

static inline void
field_set(Arena *arena, const ValueType *type, char *field, Datum stored)
{
	if (type->byval)
		*(Datum *) field = stored;
	else
		bytes_set(arena, (Bytes *) field, DatumGetPointer(stored),
				  value_size(type, stored));
}

#endif /* STREAMWIN_RECORD_H */
