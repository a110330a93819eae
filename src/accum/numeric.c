/*
 * numeric.c
 *	  The kernel for sum(numeric), and the last step of an exact variance.
 *
 * Everyday values are added as 128-bit integers with a fixed scale.  The rest
 * (long ones, NaN, infinities) go to a second sum that is a numeric.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/numeric.h"

#include "accum/accum.h"

/*
 * The short on-disk form, which pg_upgrade keeps fixed: a 16-bit header and
 * then base-10000 digits, the first of which counts 10000^weight.
 */
#define FORM_MASK 0xC000
#define FORM_SHORT 0x8000
#define SHORT_IS_NEGATIVE(header) (((header) &0x2000) != 0)
#define SHORT_SCALE(header) (((header) >> 7) & 0x3F)
#define SHORT_WEIGHT(header) (((header) &0x3F) - ((header) &0x40))
#define DIGIT_BASE 10000

/* Values stay below 10^24 in these units, so no feasible sum overflows. */
#define FIXED_DIGITS 2
#define FIXED_SCALE 8
#define MAX_FIXED_WEIGHT 3
#define MAX_FIXED_LENGTH 4

/* Spare decimals that keep rounding a square root twice from mattering. */
#define GUARD_DIGITS 40

typedef struct FixedSum
{
	int128 sum;
	int32 scale; /* the greatest display scale among its values */
	bool seen;
} FixedSum;

SQL_FUNCTION(streamwin_exact_variance);

static Datum
binary(PGFunction function, Datum a, Datum b)
{
	return DirectFunctionCall2(function, a, b);
}

/* value / 10^scale, with that display scale. */
Datum
scaled_to_numeric(int128 value, int scale)
{
	const int64 unit = INT64CONST(1000000000000000000);

	if (value != (int64) value)
		return binary(numeric_add,
					  binary(numeric_mul, scaled_to_numeric(value / unit, scale),
							 NumericGetDatum(int64_to_numeric(unit))),
					  scaled_to_numeric(value % unit, scale));
	return NumericGetDatum(scale == 0 ?
							   int64_to_numeric((int64) value) :
							   int64_div_fast_to_numeric((int64) value, scale));
}

/* Returns false if the value does not fit the fixed scale. */
static inline bool
add_fixed(FixedSum *state, const char *value)
{
	static const uint64 powers[] = {1, 10000, 100000000,
									UINT64CONST(1000000000000),
									UINT64CONST(10000000000000000)};
	const char *data = VARDATA_ANY(value);
	int ndigits = (int) (VARSIZE_ANY_EXHDR(value) / sizeof(uint16)) - 1;
	uint64 digits = 0;
	uint16 word;
	uint16 header;
	int shift;
	int128 scaled;

	memcpy(&header, data, sizeof(header));
	shift = SHORT_WEIGHT(header) + 1 - ndigits + FIXED_DIGITS;
	if ((header & FORM_MASK) != FORM_SHORT ||
		SHORT_SCALE(header) > FIXED_SCALE ||
		SHORT_WEIGHT(header) > MAX_FIXED_WEIGHT || ndigits > MAX_FIXED_LENGTH ||
		(unsigned) shift >= lengthof(powers))
		return false;

	for (int i = 1; i <= ndigits; i++)
	{
		memcpy(&word, data + i * sizeof(word), sizeof(word));
		digits = digits * DIGIT_BASE + word;
	}
	scaled = (int128) digits * powers[shift];
	state->sum += SHORT_IS_NEGATIVE(header) ? -scaled : scaled;
	state->scale = Max(state->scale, SHORT_SCALE(header));
	return true;
}

static void
add_rest(Arena *arena, Bytes *rest, Datum value)
{
	if (rest->length > 0)
		value = binary(numeric_add, PointerGetDatum(bytes_data(arena, rest)),
					   value);
	bytes_set(arena, rest, DatumGetPointer(value),
			  VARSIZE_ANY(DatumGetPointer(value)));
}

static void
sum_lay_out(Accum *accum, RecordLayout *layout)
{
	accum->offset = layout_words(layout, sizeof(FixedSum));
	accum->extra = layout_bytes(layout);
}

static void
sum_add(Accum *accum, Arena *arena, char *const *records, const Vector *args,
		int n)
{
	for (int i = 0; i < n; i++)
	{
		FixedSum *state = FIELD(FixedSum, records[i], accum->offset);

		state->seen = true;
		if (!add_fixed(state, DatumGetPointer(args->values[i])))
			add_rest(arena, FIELD(Bytes, records[i], accum->extra),
					 args->values[i]);
	}
}

static void
sum_merge(Accum *accum, Arena *arena, char *const *records,
		  const Arena *from_arena, char *const *from, int n)
{
	for (int i = 0; i < n; i++)
	{
		FixedSum *state = FIELD(FixedSum, records[i], accum->offset);
		const FixedSum *other = FIELD(FixedSum, from[i], accum->offset);
		const Bytes *rest = FIELD(Bytes, from[i], accum->extra);

		state->sum += other->sum;
		state->scale = Max(state->scale, other->scale);
		state->seen |= other->seen;
		if (rest->length > 0)
			add_rest(arena, FIELD(Bytes, records[i], accum->extra),
					 PointerGetDatum(bytes_data(from_arena, rest)));
	}
}

static Datum
sum_finish(Accum *accum, const Arena *arena, const char *record, bool *isnull)
{
	const FixedSum *state = FIELD(const FixedSum, record, accum->offset);
	const Bytes *rest = FIELD(const Bytes, record, accum->extra);
	int64 unused_scale = 1;
	Datum sum;

	*isnull = !state->seen;
	for (int i = state->scale; i < FIXED_SCALE; i++)
		unused_scale *= 10;
	sum = scaled_to_numeric(state->sum / unused_scale, state->scale);
	if (rest->length > 0)
		sum =
			binary(numeric_add, sum, PointerGetDatum(bytes_data(arena, rest)));
	return sum;
}

const AccumMethods numeric_sum_kernel = {"numeric sum", 0,		   sum_lay_out,
										 sum_add,		sum_merge, sum_finish};

/* The square root, at the value's own scale. */
static Datum
root_at_same_scale(Datum value)
{
	int32 scale = DatumGetInt32(DirectFunctionCall1(numeric_scale, value));
	Datum padded =
		binary(numeric_round, value, Int32GetDatum(scale + GUARD_DIGITS));

	return binary(numeric_round, DirectFunctionCall1(numeric_sqrt, padded),
				  Int32GetDatum(scale));
}

/*
 * exact_variance(count, sum, sum_of_squares, sample, root) gives what variance
 * and stddev give for integers and numerics, to the digit.
 */
Datum
streamwin_exact_variance(PG_FUNCTION_ARGS)
{
	int64 count = PG_GETARG_INT64(0);
	Numeric sum = PG_GETARG_NUMERIC(1);
	int64 degrees = PG_GETARG_BOOL(3) ? count - 1 : count;
	Datum n = NumericGetDatum(int64_to_numeric(count));
	Datum zero = NumericGetDatum(int64_to_numeric(0));
	Datum result;

	if (degrees <= 0)
		PG_RETURN_NULL();

	/* With NaN or an infinity among the values, this is NaN. */
	result =
		binary(numeric_sub, binary(numeric_mul, n, PG_GETARG_DATUM(2)),
			   binary(numeric_mul, NumericGetDatum(sum), NumericGetDatum(sum)));
	if (numeric_is_nan(DatumGetNumeric(result)))
		return result;
	if (DatumGetBool(binary(numeric_le, result, zero)))
		return zero;

	result = binary(numeric_div, result,
					binary(numeric_mul, n,
						   NumericGetDatum(int64_to_numeric(degrees))));
	return PG_GETARG_BOOL(4) ? root_at_same_scale(result) : result;
}
