/*
 * disorder.h
 *	  How far out of order rows come, and the bound that adapts to it.
 *
 * A row's disorder is the least out_of_orderness that would have kept it at or
 * after its source's watermark: how far it is behind the greatest time that
 * the source had before the row's transaction.  The rows of a source's first
 * transaction have nothing to be behind, and are not measured.
 */
#ifndef STREAMWIN_DISORDER_H
#define STREAMWIN_DISORDER_H

#include "clock/histogram.h"
#include "log/blob.h"

/* In all of these, a checkpoint stores what precedes the histogram as it is. */
typedef struct Tally
{
	int64 rows;
	int64 behind; /* those with any disorder */
	Duration worst;
	Histogram histogram;
} Tally;

typedef struct SourceDisorder
{
	TimestampTz peak;		 /* its greatest event time */
	TimestampTz peak_before; /* the same, before this commit: */
	int64 commit;			 /* 0 until it has had a row */
	Tally tally;			 /* only with a source column */
} SourceDisorder;

/* For the completeness option.  Counts are halved as they age. */
typedef struct RecentDisorder
{
	double rows;
	double excess; /* rows behind the watermark, beyond the share allowed */
	Histogram histogram;
} RecentDisorder;

typedef struct StreamDisorder
{
	Tally tally;
	RecentDisorder recent;
} StreamDisorder;

typedef enum TallyScope
{
	TALLY_STREAM,
	TALLY_SOURCE
} TallyScope;

extern Duration tally_quantile(const Arena *arena, const Tally *tally,
							   TallyScope scope, double quantile);

extern void disorder_save_source(Arena *arena, const SourceDisorder *source,
								 BlobWriter *out);
extern void disorder_load_source(Arena *arena, SourceDisorder *source,
								 BlobReader *in);
extern void disorder_save_stream(Arena *arena, const StreamDisorder *stream,
								 BlobWriter *out);
extern void disorder_load_stream(Arena *arena, StreamDisorder *stream,
								 BlobReader *in);

#endif /* STREAMWIN_DISORDER_H */
