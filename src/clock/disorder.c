/*
 * disorder.c
 *	  Measuring disorder, for lateness() and the completeness option.
 *
 * Like the rest of the clock this depends on the log alone, sampling included.
 */
#include "postgres.h"

#include <math.h>

#include "clock/clock.h"

/* A stream can have very many sources, so each gets a coarser histogram. */
static const struct
{
	int precision;
	int64 counted; /* rows with disorder after this many are sampled */
} scales[] = {[TALLY_STREAM] = {5, 1 << 16}, [TALLY_SOURCE] = {3, 1 << 13}};

#define SAMPLE_BITS 5
#define SAMPLE_STRIDE (1 << SAMPLE_BITS)
#define GOLDEN_RATIO UINT64CONST(0x9e3779b97f4a7c15)

/*
 * The adaptive bound reckons in misses, the rows that completeness lets fall
 * behind the watermark: at 0.99, a hundred rows make one miss.
 */
#define WARM_UP_MISSES 5  /* with less history, out_of_orderness applies */
#define MEMORY_MISSES 200 /* with more, it is halved */
#define TOLERATED_EXCESS 20
#define MAX_EXCESS 1000

/* Lets a single recent row count for several halvings. */
#define RECENT_WEIGHT 16

/* Multiples of the golden ratio fall in step with no period in the data. */
static inline int
sample_phase(int64 count)
{
	return (int) ((count * GOLDEN_RATIO) >> (64 - SAMPLE_BITS));
}

static inline void
tally_behind(Arena *arena, Tally *tally, TallyScope scope, Duration disorder)
{
	bool sampling = ++tally->behind > scales[scope].counted;

	tally->worst = Max(tally->worst, disorder);
	if (!sampling || sample_phase(tally->behind) == 0)
		histogram_add(arena, &tally->histogram, scales[scope].precision,
					  disorder, sampling ? SAMPLE_STRIDE : 1);
}

/* As percentile_disc() over all measured rows, but rounded up to a bucket. */
Duration
tally_quantile(const Arena *arena, const Tally *tally, TallyScope scope,
			   double quantile)
{
	int64 above = tally->rows - (int64) ceil(quantile * (double) tally->rows);
	Duration bound = histogram_bound(arena, &tally->histogram,
									 scales[scope].precision, above);

	return Min(bound, tally->worst);
}

/* Raises the source's peak, and returns what it was before this commit. */
static inline TimestampTz
raise_peak(const Clock *clock, SourceDisorder *source, TimestampTz time)
{
	if (source->commit != clock->times->commits)
	{
		if (source->commit == 0)
			source->peak = DT_NOBEGIN;
		source->peak_before = source->peak;
		source->commit = clock->times->commits;
	}
	source->peak = Max(source->peak, time);
	return source->peak_before;
}

/* The whole range of timestamps is a little longer than the longest Duration. */
static inline Duration
distance(TimestampTz earlier, TimestampTz later)
{
	return (Duration) Min((uint64) later - (uint64) earlier, FOREVER - 1);
}

/* A row is behind its source's peak. */
static inline void
note_behind(Clock *clock, ClockStream *stream, TimestampTz time,
			TimestampTz peak)
{
	StreamDisorder *disorder = &stream->state->disorder;

	tally_behind(clock->arena, &disorder->tally, TALLY_STREAM,
				 distance(time, peak));
	if (stream->def->completeness == 0)
		return;
	histogram_add(clock->arena, &disorder->recent.histogram,
				  scales[TALLY_STREAM].precision, distance(time, peak),
				  RECENT_WEIGHT);
	disorder->recent.excess += time < clock->times->watermark;
}

/* The same for a batch of one source.  Once sampling, it visits few rows. */
static void
note_batch(Clock *clock, ClockStream *stream, const TimestampTz *times, int n,
		   TimestampTz least, TimestampTz peak)
{
	Tally *tally = &stream->state->disorder.tally;
	int64 behind = tally->behind;

	if (behind < scales[TALLY_STREAM].counted || stream->def->completeness != 0)
	{
		for (int i = 0; i < n; i++)
		{
			if (times[i] < peak)
				note_behind(clock, stream, times[i], peak);
		}
		return;
	}

	for (int i = sample_phase(behind); i < n; i += SAMPLE_STRIDE)
	{
		if (times[i] < peak)
			histogram_add(clock->arena, &tally->histogram,
						  scales[TALLY_STREAM].precision,
						  distance(times[i], peak), SAMPLE_STRIDE);
	}
	tally->behind += count_between(times, n, least, peak);
	tally->worst = Max(tally->worst, distance(least, peak));
}

/* This many rows have been measured, and those behind have been noted. */
static void
note_rows(Clock *clock, ClockStream *stream, int n)
{
	RecentDisorder *recent = &stream->state->disorder.recent;
	double share = 1 - stream->def->completeness;

	stream->state->disorder.tally.rows += n;
	if (stream->def->completeness == 0)
		return;
	recent->excess = Min(Max(recent->excess - share * n, 0), MAX_EXCESS);
	for (recent->rows += n; recent->rows * share > MEMORY_MISSES;
		 recent->rows /= 2)
		histogram_halve(clock->arena, &recent->histogram);
}

/* For a batch of a stream without sources, in which every time is usable. */
void
disorder_observe_plain(Clock *clock, int index, const TimestampTz *times, int n,
					   MinMax range)
{
	ClockStream *stream = &clock->streams[index];
	TimestampTz peak =
		raise_peak(clock, &source_at(clock, stream->state->whole)->disorder,
				   range.greatest);

	if (peak == DT_NOBEGIN)
		return;
	if (range.least < peak)
		note_batch(clock, stream, times, n, range.least, peak);
	note_rows(clock, stream, n);
}

/* For any batch.  sources is NULL without a source column. */
void
disorder_observe(Clock *clock, int index, const Ref *sources,
				 const Vector *times, int n, FutureLimits future)
{
	ClockStream *stream = &clock->streams[index];
	int measured = 0;

	for (int i = 0; i < n; i++)
	{
		Ref ref = sources != NULL ? sources[i] : stream->state->whole;
		SourceDisorder *source = &source_at(clock, ref)->disorder;
		TimestampTz time = DatumGetTimestampTz(times->values[i]);
		TimestampTz peak;

		if (vector_isnull(times, i) || time > future.horizon)
			continue;
		peak = raise_peak(clock, source, Min(time, future.cap));
		if (peak == DT_NOBEGIN)
			continue;
		measured++;
		source->tally.rows += sources != NULL;
		if (time >= peak)
			continue;
		note_behind(clock, stream, time, peak);
		if (sources != NULL)
			tally_behind(clock->arena, &source->tally, TALLY_SOURCE,
						 distance(time, peak));
	}
	note_rows(clock, stream, measured);
}

/*
 * How far a source's watermark stays behind its greatest time.
 *
 * The quantile of past disorder alone would miss too many rows, since disorder
 * comes in bursts and a watermark cannot move back.  So while more rows have
 * been missed than their share, fewer are allowed, until that is made up for.
 */
Duration
disorder_bound(const Clock *clock, int index)
{
	const ClockStream *stream = &clock->streams[index];
	const RecentDisorder *recent = &stream->state->disorder.recent;
	double misses = recent->rows * (1 - stream->def->completeness);
	Duration bound;

	if (stream->def->completeness == 0 || misses < WARM_UP_MISSES)
		return stream->def->out_of_orderness;
	misses *= Max(1 - recent->excess / TOLERATED_EXCESS, 0);
	bound = histogram_bound(clock->arena, &recent->histogram,
							scales[TALLY_STREAM].precision,
							(int64) (misses * RECENT_WEIGHT));
	return Min(bound, stream->def->out_of_orderness);
}

/* For when the stream's sources are about to be replaced. */
void
disorder_reset(Clock *clock, int index)
{
	StreamClock *state = clock->streams[index].state;
	ListCell *cell;

	foreach(cell, source_list(clock, index))
	{
		Source *source = source_at(clock, lfirst_int(cell));

		bytes_resize(clock->arena, &source->disorder.tally.histogram, 0);
	}
	bytes_resize(clock->arena, &state->disorder.tally.histogram, 0);
	bytes_resize(clock->arena, &state->disorder.recent.histogram, 0);
	state->disorder = (StreamDisorder){0};
	source_at(clock, state->whole)->disorder = (SourceDisorder){0};
}

/* These two take a struct, and the histogram with which it ends. */
static void
save_through(Arena *arena, const void *start, const Histogram *histogram,
			 BlobWriter *out)
{
	blob_write(out, start, (const char *) histogram - (const char *) start);
	bytes_save(arena, histogram, out);
}

static void
load_through(Arena *arena, void *start, Histogram *histogram, BlobReader *in)
{
	blob_read(in, start, (char *) histogram - (char *) start);
	bytes_load(arena, histogram, in);
}

void
disorder_save_source(Arena *arena, const SourceDisorder *source, BlobWriter *out)
{
	save_through(arena, source, &source->tally.histogram, out);
}

void
disorder_load_source(Arena *arena, SourceDisorder *source, BlobReader *in)
{
	load_through(arena, source, &source->tally.histogram, in);
}

void
disorder_save_stream(Arena *arena, const StreamDisorder *stream, BlobWriter *out)
{
	save_through(arena, &stream->tally, &stream->tally.histogram, out);
	save_through(arena, &stream->recent, &stream->recent.histogram, out);
}

void
disorder_load_stream(Arena *arena, StreamDisorder *stream, BlobReader *in)
{
	load_through(arena, &stream->tally, &stream->tally.histogram, in);
	load_through(arena, &stream->recent, &stream->recent.histogram, in);
}
