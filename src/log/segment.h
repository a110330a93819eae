/*
 * segment.h
 *	  The units of a transaction's part of the log: a batch of one stream's
 *	  rows, column by column, or one control call.
 *
 * A segment's size is a multiple of MAXALIGN.  Its format is versioned by the
 * commit record that it belongs to.
 */
#ifndef STREAMWIN_SEGMENT_H
#define STREAMWIN_SEGMENT_H

#include "catalog/stream.h"
#include "log/blob.h"
#include "log/column.h"

typedef enum SegmentKind
{
	SEGMENT_ROWS = 1,
	SEGMENT_RETRACTED, /* rows as they were before a change */
	SEGMENT_REVISED,   /* rows as they are after one */
	SEGMENT_OPTIONS,   /* only announces its version */
	SEGMENT_HEARTBEAT, /* advance_watermark() */
	SEGMENT_IDLE,	   /* mark_idle() */
	SEGMENT_FIRE	   /* fire(); its target is a window */
} SegmentKind;

typedef struct Segment
{
	uint32 size;
	uint32 kind;
	int32 target;  /* a stream's id */
	int32 version; /* of the stream's options */
	uint32 nrows;
	uint32 ncolumns;
	uint64 changed; /* the COLUMN_BITs of what changed in any row */
} Segment;

/* Columns that share a bit can cause a needless repair, but never hide one. */
#define COLUMN_BIT(id) (UINT64CONST(1) << ((id) % 64))
#define ALL_COLUMN_BITS PG_UINT64_MAX

/* What follows the header of a segment that is not rows. */
typedef struct Control
{
	TimestampTz time;
	int64 has_source;
	char source[FLEXIBLE_ARRAY_MEMBER];
} Control;

/* The columns of a stream, as its segments hold them. */
typedef struct SegmentLayout
{
	const Stream *stream;
	RowType row; /* one per entry of stream->columns */
} SegmentLayout;

typedef struct SegmentBuilder SegmentBuilder;

extern void segment_layout_init(SegmentLayout *layout, const Stream *stream);

extern SegmentBuilder *segment_builder_create(SegmentLayout *layout,
											  SegmentKind kind);
extern void segment_note_change(SegmentBuilder *builder, uint64 columns);
extern bool segment_add_row(SegmentBuilder *builder, const NullableDatum *row);
extern int segment_flush(SegmentBuilder *builder, BlobWriter *out);
extern void segment_discard(SegmentBuilder *builder);
extern void segment_write_control(BlobWriter *out, SegmentKind kind,
								  int32 target, int32 version, TimestampTz time,
								  const char *source);

extern void segment_check(const Segment *segment);
extern Vector segment_column(const Segment *segment, int id, ValueType *type);

static inline bool
segment_has_rows(const Segment *segment)
{
	return segment->kind <= SEGMENT_REVISED;
}

static inline const Control *
segment_control(const Segment *segment)
{
	return (const Control *) (segment + 1);
}

#endif /* STREAMWIN_SEGMENT_H */
