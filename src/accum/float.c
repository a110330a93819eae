/*
 * float.c
 *	  Kernels for sum, avg and the variance family over float8.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/float.h"

#include "accum/accum.h"

typedef struct Sum
{
	float8 count;
	float8 sum;
} Sum;

/* The state of PostgreSQL's own variance, whose final functions we call. */
typedef struct Moments
{
	Sum total;
	float8 squares; /* of the distances from the mean */
} Moments;

/* The first value is taken as it is, since 0 + -0 would lose its sign. */
static inline void
add_sum(Sum *state, Sum other)
{
	state->sum =
		state->count == 0 ? other.sum : float8_pl(state->sum, other.sum);
	state->count += other.count;
}

static void
sum_lay_out(Accum *accum, RecordLayout *layout)
{
	accum->offset = layout_words(layout, sizeof(Sum));
}

static void
sum_add(Accum *accum, Arena *arena, char *const *records, const Vector *args,
		int n)
{
	const Datum *values = args->values;
	int offset = accum->offset;

	for (int i = 0; i < n; i++)
		add_sum(FIELD(Sum, records[i], offset),
				(Sum){1, DatumGetFloat8(values[i])});
}

static void
sum_merge(Accum *accum, Arena *arena, char *const *records,
		  const Arena *from_arena, char *const *from, int n)
{
	for (int i = 0; i < n; i++)
	{
		const Sum *other = FIELD(Sum, from[i], accum->offset);

		if (other->count > 0)
			add_sum(FIELD(Sum, records[i], accum->offset), *other);
	}
}

static Datum
sum_finish(Accum *accum, const Arena *arena, const char *record, bool *isnull)
{
	const Sum *state = FIELD(const Sum, record, accum->offset);

	*isnull = state->count == 0;
	if (*isnull || accum->methods == &float_sum_kernel)
		return Float8GetDatum(state->sum);
	return Float8GetDatum((0.0 + state->sum) / state->count);
}

const AccumMethods float_sum_kernel = {"float sum", 0,		   sum_lay_out,
									   sum_add,		sum_merge, sum_finish};
const AccumMethods float_avg_kernel = {"float avg", 0,		   sum_lay_out,
									   sum_add,		sum_merge, sum_finish};

/* The pairwise update of Chan, Golub and LeVeque. */
static inline void
add_moments(Moments *state, Moments other)
{
	float8 n = state->total.count;
	float8 m = other.total.count;

	if (!isfinite(other.total.sum) || !isfinite(state->total.sum))
		state->squares = get_float8_nan();
	else if (n > 0)
	{
		float8 shift = state->total.sum / n - other.total.sum / m;

		other.squares += shift * shift * (n * m / (n + m));
		if (isinf(other.squares))
			float_overflow_error();
	}
	state->squares = float8_pl(state->squares, other.squares);
	add_sum(&state->total, other.total);
}

static void
moments_lay_out(Accum *accum, RecordLayout *layout)
{
	accum->offset = layout_words(layout, sizeof(Moments));
}

static void
moments_add(Accum *accum, Arena *arena, char *const *records,
			const Vector *args, int n)
{
	for (int i = 0; i < n; i++)
		add_moments(FIELD(Moments, records[i], accum->offset),
					(Moments){{1, DatumGetFloat8(args->values[i])}, 0});
}

static void
moments_merge(Accum *accum, Arena *arena, char *const *records,
			  const Arena *from_arena, char *const *from, int n)
{
	for (int i = 0; i < n; i++)
	{
		const Moments *other = FIELD(Moments, from[i], accum->offset);

		if (other->total.count > 0)
			add_moments(FIELD(Moments, records[i], accum->offset), *other);
	}
}

static Datum
moments_finish(Accum *accum, const Arena *arena, const char *record,
			   bool *isnull)
{
	const Moments *state = FIELD(const Moments, record, accum->offset);
	Datum items[] = {Float8GetDatum(state->total.count),
					 Float8GetDatum(state->total.sum),
					 Float8GetDatum(state->squares)};

	*isnull = false;
	return PointerGetDatum(construct_array(items, lengthof(items), FLOAT8OID,
										   sizeof(float8), true,
										   TYPALIGN_DOUBLE));
}

const AccumMethods float_moments_kernel = {"float variance", 0,
										   moments_lay_out,	 moments_add,
										   moments_merge,	 moments_finish};
