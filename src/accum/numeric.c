/*
 * numeric.c
 *	  The kernel for sum(numeric), and the last step of an exact variance.
 *
 * Decimals are added as 128-bit integers with a fixed scale.  The rest
 * (long ones, NaN, infinities) go to a second sum that is a numeric.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/numeric.h"

#include "accum/accum.h"
#include "log/decimal.h"

/* Spare decimals that keep rounding a square root twice from mattering. */
#define GUARD_DIGITS 40

/* Decimals stay below 10^24 in its units, so no feasible sum overflows. */
typedef struct FixedSum
{
	int128 sum;	 /* at MAX_DECIMAL_SCALE */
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
	return decimal_to_numeric((Decimal){(int64) value, scale});
}

static inline void
add_fixed(FixedSum *state, Decimal value)
{
	state->sum +=
		(int128) value.digits * powers_of_ten[MAX_DECIMAL_SCALE - value.scale];
	state->scale = Max(state->scale, value.scale);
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
	Vector arg = args[0];
	int offset = accum->offset;

	for (int i = 0; i < n; i++)
	{
		FixedSum *state = FIELD(FixedSum, records[i], offset);
		Decimal value;

		state->seen = true;
		if (arg.is_decimal)
			add_fixed(state, (Decimal){DatumGetInt64(arg.values[i]), arg.scale});
		else if (decimal_from_numeric(arg.values[i], &value))
			add_fixed(state, value);
		else
			add_rest(arena, FIELD(Bytes, records[i], accum->extra),
					 arg.values[i]);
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
	int64 unused_scale = powers_of_ten[MAX_DECIMAL_SCALE - state->scale];
	Datum sum;

	*isnull = !state->seen;
	sum = scaled_to_numeric(state->sum / unused_scale, state->scale);
	if (rest->length > 0)
		sum =
			binary(numeric_add, sum, PointerGetDatum(bytes_data(arena, rest)));
	return sum;
}

const AccumMethods numeric_sum_kernel = {
	"numeric sum", 0,		   sum_lay_out,			  sum_add,
	sum_merge,	   sum_finish, .takes_decimals = true};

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
