/*
 * packed.c
 *	  Packing and unpacking integers.
 *
 * Times, ids and counts within a batch lie close together, and are often
 * multiples of some unit, such as a millisecond.  Every byte saved is written
 * neither to the table nor to the WAL, and need not be read by each window.
 *
 * Codes are dealt out to LANES streams of bits, whose words alternate.  Codes
 * that are neighbours then have the same shift, and unpack as one vector.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"

#include "compat/vectorized.h"
#include "log/packed.h"
#include "log/value.h"

#define LANES 8
#define WORD_BITS 64
#define MAX_UNIT ((UINT64CONST(1) << 57) - 1)

static inline Size
codes_per_lane(int n)
{
	return ((Size) n + LANES - 1) / LANES;
}

Size
packed_size(const Packed *packed, int n)
{
	Size words =
		(codes_per_lane(n) * packed->width + WORD_BITS - 1) / WORD_BITS;

	return sizeof(Packed) + words * LANES * sizeof(uint64);
}

/* Divides the distances by the greatest unit that they share, and returns it. */
static uint64
divide_by_unit(uint64 *distances, int n)
{
	uint64 unit = 0;
	uint64 inverse = 1;
	int twos;

	for (int i = 0; i < n && unit != 1; i++)
	{
		if (unit == 0 || distances[i] % unit != 0)
			unit = common_divisor(distances[i], unit);
	}
	if (unit <= 1 || unit > MAX_UNIT)
		return 1;

	/* An odd number has an inverse modulo 2^64; each round doubles its good
	 * bits. */
	twos = pg_rightmost_one_pos64(unit);
	for (int bits = 1; bits < WORD_BITS; bits *= 2)
		inverse *= 2 - (unit >> twos) * inverse;
	for (int i = 0; i < n; i++)
		distances[i] = (distances[i] >> twos) * inverse;
	return unit;
}

/* Puts up to LANES codes, all at the same bit of their lanes. */
static inline void
pack_lanes(uint64 *pg_restrict words, Size bit, Size width, const uint64 *codes,
		   int n)
{
	uint64 *first = &words[bit / WORD_BITS * LANES];
	Size shift = bit % WORD_BITS;

	for (int lane = 0; lane < n; lane++)
		first[lane] |= codes[lane] << shift;
	for (int lane = 0; shift > 0 && shift + width > WORD_BITS && lane < n;
		 lane++)
		first[LANES + lane] |= codes[lane] >> (WORD_BITS - shift);
}

VECTORIZED static void
pack(Packed *packed, const uint64 *codes, int n)
{
	Size width = packed->width;
	Size bit = 0;

	for (; n > LANES; n -= LANES, codes += LANES, bit += width)
		pack_lanes(packed->words, bit, width, codes, LANES);
	pack_lanes(packed->words, bit, width, codes, n);
}

/* Appends the values, which it overwrites.  out must end aligned. */
void
packed_write(StringInfo out, int64 *values, int n)
{
	MinMax bounds = n > 0 ? bounds_of(values, n) : (MinMax){0};
	uint64 span = (uint64) bounds.greatest - (uint64) bounds.least;
	uint64 *codes = (uint64 *) values;
	Packed header = {bounds.least};
	Packed *packed;
	Size size;

	for (int i = 0; i < n; i++)
		codes[i] -= (uint64) bounds.least;
	header.unit = divide_by_unit(codes, n);
	header.width =
		span > 0 ? pg_leftmost_one_pos64(span / (uint64) header.unit) + 1 : 0;

	size = packed_size(&header, n);
	packed = memset(value_reserve(out, (int) size), 0, size);
	*packed = header;
	if (span > 0)
		pack(packed, codes, n);
}

VECTORIZED static void
unpack(const Packed *packed, Size length, Datum *pg_restrict values)
{
	Size width = packed->width;
	uint64 mask = PG_UINT64_MAX >> (WORD_BITS - width);
	uint64 base = packed->base;
	uint64 unit = packed->unit;

	for (Size bit = 0; bit < length * width; bit += width, values += LANES)
	{
		const uint64 *first = &packed->words[bit / WORD_BITS * LANES];
		const uint64 *last =
			&packed->words[(bit + width - 1) / WORD_BITS * LANES];
		Size shift = bit % WORD_BITS;

		/* A code that lies in one word is rotated out of it. */
		for (int lane = 0; lane < LANES; lane++)
			values[lane] = base + unit * ((first[lane] >> shift |
										   last[lane] << (-shift % WORD_BITS)) &
										  mask);
	}
}

/* Returns the n values, in an array with room for at least so many. */
Datum *
packed_read(const Packed *packed, int n, int room)
{
	Datum *values = palloc(codes_per_lane(room) * LANES * sizeof(Datum));
	Datum base = Int64GetDatum(packed->base);

	if (packed->width > 0)
		unpack(packed, codes_per_lane(n), values);
	else
	{
		for (int i = 0; i < n; i++)
			values[i] = base;
	}
	return values;
}
