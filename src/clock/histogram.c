/*
 * histogram.c
 *	  A histogram is an array of bins, in the order of their buckets.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"

#include "clock/histogram.h"

typedef struct Bin
{
	uint64 bucket : 12;
	uint64 count : 52;
} Bin;

static int
bucket_of(Duration value, int precision)
{
	int shift = Max(pg_leftmost_one_pos64(value) - precision, 0);

	return (shift << precision) + (int) (value >> shift);
}

static Duration
greatest_in(int bucket, int precision)
{
	int shift = Max((bucket >> precision) - 1, 0);

	return (Duration) (((uint64) (bucket - (shift << precision) + 1) << shift) -
					   1);
}

static inline int
count_bins(const Histogram *histogram)
{
	return (int) (histogram->length / sizeof(Bin));
}

/* The place of the first bin whose bucket is not less than this one. */
static int
find_bin(const Bin *bins, int n, int bucket)
{
	int low = 0;
	int guess = n > 0 ? n - 1 - ((int) bins[n - 1].bucket - bucket) : -1;

	/* Where most of the values lie, no bucket is missing. */
	if (guess >= 0 && guess < n && bins[guess].bucket == bucket)
		return guess;

	/* Written without a branch on the data, which would be unpredictable. */
	for (; n > 0; n /= 2)
		low += bins[low + n / 2].bucket < bucket ? n - n / 2 : 0;
	return low;
}

void
histogram_add(Arena *arena, Histogram *histogram, int precision, Duration value,
			  int count)
{
	Bin *bins = (Bin *) bytes_data(arena, histogram);
	int n = count_bins(histogram);
	int bucket = bucket_of(value, precision);
	int place = find_bin(bins, n, bucket);

	if (place == n || bins[place].bucket != bucket)
	{
		bins = (Bin *) bytes_resize(arena, histogram, (n + 1) * sizeof(Bin));
		memmove(&bins[place + 1], &bins[place], (n - place) * sizeof(Bin));
		bins[place] = (Bin){.bucket = bucket};
	}
	bins[place].count += count;
}

void
histogram_halve(Arena *arena, Histogram *histogram)
{
	Bin *bins = (Bin *) bytes_data(arena, histogram);
	int kept = 0;

	for (int i = 0; i < count_bins(histogram); i++)
	{
		bins[i].count /= 2;
		if (bins[i].count > 0)
			bins[kept++] = bins[i];
	}
	bytes_resize(arena, histogram, kept * sizeof(Bin));
}

/* The least duration, rounded up to its bucket, with at most this many above. */
Duration
histogram_bound(const Arena *arena, const Histogram *histogram, int precision,
				int64 allowed_above)
{
	const Bin *bins = (const Bin *) bytes_data(arena, histogram);

	for (int i = count_bins(histogram) - 1; i >= 0; i--)
	{
		allowed_above -= (int64) bins[i].count;
		if (allowed_above < 0)
			return greatest_in(bins[i].bucket, precision);
	}
	return 0;
}
