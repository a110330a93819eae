/*
 * vector.c
 *	  Loops over a batch that do not branch on its values.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"
#include "port/pg_bswap.h"

#include "compat/vectorized.h"
#include "log/decimal.h"

VECTORIZED MinMax
bounds_of(const int64 *values, int n)
{
	int64 least = PG_INT64_MAX;
	int64 greatest = PG_INT64_MIN;

	for (int i = 0; i < n; i++)
	{
		least = Min(least, values[i]);
		greatest = Max(greatest, values[i]);
	}
	return (MinMax){least, greatest};
}

/* How many are at least from, and less than to. */
VECTORIZED int
count_between(const int64 *values, int n, int64 from, int64 to)
{
	int64 count = 0;

	for (int i = 0; i < n; i++)
		count +=
			(uint64) values[i] - (uint64) from < (uint64) to - (uint64) from;
	return (int) count;
}

/* Leaves the old array of values as it is, since other vectors may share it. */
void
vector_decode(Vector *vector, int n)
{
	Datum *values;

	if (vector->is_decimal)
		values = decimals_to_numerics(vector->values, vector->scale, n);
	else
	{
		values = palloc(n * sizeof(Datum));
		for (int i = 0; i < n; i++)
			values[i] = vector->dictionary[vector->values[i]];
	}
	*vector = (Vector){values, vector->nulls};
}

Vector
vector_of_nulls(int n)
{
	return (Vector){palloc0(n * sizeof(Datum)), memset(palloc(n), true, n)};
}

Vector
vector_gather(const Vector *vector, const uint16 *rows, int n)
{
	Vector result = *vector;
	const Datum *values = vector->values;

	result.values = palloc(n * sizeof(Datum));

	UNROLLED
	for (int i = 0; i < n; i++)
		result.values[i] = values[rows[i]];
	if (vector->nulls != NULL)
	{
		result.nulls = palloc(n);
		for (int i = 0; i < n; i++)
			result.nulls[i] = vector->nulls[rows[i]];
	}
	return result;
}

/* The least value that is at least from, or else the greatest int64. */
VECTORIZED int64
least_from(const int64 *values, int n, int64 from)
{
	uint64 distance = (uint64) PG_INT64_MAX - (uint64) from;

	for (int i = 0; i < n; i++)
		distance = Min(distance, (uint64) values[i] - (uint64) from);
	return (int64) ((uint64) from + distance);
}

VECTORIZED void
flag_between(const int64 *values, int n, int64 least, int64 greatest,
			 bool *pg_restrict flags)
{
	for (int i = 0; i < n; i++)
		flags[i] = (uint64) values[i] - (uint64) least <=
				   (uint64) greatest - (uint64) least;
}

/* Lists the rows whose flags are set, eight at a time, and returns how many. */
int
rows_where(const bool *flags, int n, uint16 *rows)
{
	static uint16 set_bits[256][8];
	static bool ready;
	Size count = 0;
	int i = 0;

	for (int mask = 0; unlikely(!ready) && mask < 256; mask++)
	{
		for (int bit = 0, found = 0; bit < 8; bit++)
		{
			set_bits[mask][found] = bit;
			found += mask >> bit & 1;
		}
	}
	ready = true;

	for (; i + 8 <= n; i += 8)
	{
		uint16 listed[8];
		uint64 word;
		uint64 mask;

		/* The product's top byte has a bit for each of the eight bytes. */
		memcpy(&word, flags + i, sizeof(word));
#ifdef WORDS_BIGENDIAN
		word = pg_bswap64(word);
#endif
		mask = word * UINT64CONST(0x0102040810204080) >> 56;
		for (int j = 0; j < 8; j++)
			listed[j] = i + set_bits[mask][j];
		memcpy(rows + count, listed, sizeof(listed));
		count += pg_number_of_ones[mask];
	}
	for (; i < n; i++)
	{
		rows[count] = i;
		count += flags[i];
	}
	return (int) count;
}
