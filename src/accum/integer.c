/*
 * integer.c
 *	  Kernels for count, and for sum, min and max of integers and times.
 *
 * A narrow integer's Datum is sign-extended, so one kernel serves all widths.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "accum/accum.h"

static void
count_lay_out(Accum *accum, RecordLayout *layout)
{
	accum->offset = layout_words(layout, sizeof(int64));
}

static void
count_add(Accum *accum, Arena *arena, char *const *records, const Vector *args,
		  int n)
{
	int offset = accum->offset;

	for (int i = 0; i < n; i++)
		++*FIELD(int64, records[i], offset);
}

static void
count_merge(Accum *accum, Arena *arena, char *const *records,
			const Arena *from_arena, char *const *from, int n)
{
	int offset = accum->offset;

	for (int i = 0; i < n; i++)
		*FIELD(int64, records[i], offset) += *FIELD(int64, from[i], offset);
}

static Datum
count_finish(Accum *accum, const Arena *arena, const char *record, bool *isnull)
{
	*isnull = false;
	return Int64GetDatum(*FIELD(const int64, record, accum->offset));
}

const AccumMethods count_rows_kernel = {"count(*)", -1,			 count_lay_out,
										count_add,	count_merge, count_finish};
const AccumMethods count_values_kernel = {"count",
										  0,
										  count_lay_out,
										  count_add,
										  count_merge,
										  count_finish,
										  .takes_decimals = true};

/*
 * A first word that is not zero shows that a sum, min or max has had a value.
 * So their seen flag need only be set by a value that may leave it zero.
 */
static inline bool
has_values(const Accum *accum, const char *record)
{
	return *FIELD(const uint64, record, accum->offset) != 0 ||
		   *FIELD(const bool, record, accum->seen);
}

/* In two words, so that adding seldom has to store more than one. */
typedef struct Sum
{
	int64 low;
	int64 wraps; /* the sum is low + wraps * 2^64 */
} Sum;

static inline void
add_to_sum(Sum *sum, int64 value)
{
	if (unlikely(__builtin_add_overflow(sum->low, value, &sum->low)))
		sum->wraps += value < 0 ? -1 : 1;
}

static void
sum_lay_out(Accum *accum, RecordLayout *layout)
{
	accum->seen = layout_flag(layout);
	accum->offset = layout_words(layout, sizeof(Sum));
}

static void
sum_add(Accum *accum, Arena *arena, char *const *records, const Vector *args,
		int n)
{
	const Datum *values = args->values;
	int offset = accum->offset;
	int seen = accum->seen;

	for (int i = 0; i < n; i++)
	{
		Sum *sum = FIELD(Sum, records[i], offset);

		add_to_sum(sum, DatumGetInt64(values[i]));
		if (unlikely(sum->low == 0))
			*FIELD(bool, records[i], seen) = true;
	}
}

static void
sum_merge(Accum *accum, Arena *arena, char *const *records,
		  const Arena *from_arena, char *const *from, int n)
{
	int offset = accum->offset;
	int seen = accum->seen;

	for (int i = 0; i < n; i++)
	{
		Sum *sum = FIELD(Sum, records[i], offset);
		const Sum *other = FIELD(Sum, from[i], offset);

		add_to_sum(sum, other->low);
		sum->wraps += other->wraps;
		*FIELD(bool, records[i], seen) |= has_values(accum, from[i]);
	}
}

static Datum
sum_finish(Accum *accum, const Arena *arena, const char *record, bool *isnull)
{
	const Sum *state = FIELD(const Sum, record, accum->offset);
	int128 sum = state->low + state->wraps * ((int128) 1 << 64);

	*isnull = !has_values(accum, record);
	if (accum->result_type == NUMERICOID)
		return scaled_to_numeric(sum, 0);
	if (sum != (int64) sum)
		ereport(ERROR, errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
				errmsg("bigint out of range"));
	return Int64GetDatum((int64) sum);
}

const AccumMethods integer_sum_kernel = {"integer sum", 0,		   sum_lay_out,
										 sum_add,		sum_merge, sum_finish};

/*
 * min and max keep the greatest of their values XOR-ed with a mask.  The masks
 * order integers as unsigned ones, in reverse for min, which makes zero the
 * right first state and lets one branch-free loop do both.
 */
static inline uint64
order_mask(const Accum *accum)
{
	return accum->methods == &integer_max_kernel ? PG_INT64_MIN : PG_INT64_MAX;
}

static void
extreme_lay_out(Accum *accum, RecordLayout *layout)
{
	accum->seen = layout_flag(layout);
	accum->offset = layout_words(layout, sizeof(uint64));
}

static void
extreme_add(Accum *accum, Arena *arena, char *const *records,
			const Vector *args, int n)
{
	const Datum *values = args->values;
	uint64 mask = order_mask(accum);
	int offset = accum->offset;
	int seen = accum->seen;

	for (int i = 0; i < n; i++)
	{
		char *record = records[i];
		uint64 value = values[i] ^ mask;
		uint64 state = *FIELD(uint64, record, offset);

		*FIELD(uint64, record, offset) = Max(state, value);
		if (unlikely(value == 0))
			*FIELD(bool, record, seen) = true;
	}
}

static void
extreme_merge(Accum *accum, Arena *arena, char *const *records,
			  const Arena *from_arena, char *const *from, int n)
{
	int offset = accum->offset;
	int seen = accum->seen;

	for (int i = 0; i < n; i++)
	{
		uint64 value = *FIELD(uint64, from[i], offset);
		uint64 state = *FIELD(uint64, records[i], offset);

		*FIELD(uint64, records[i], offset) = Max(state, value);
		*FIELD(bool, records[i], seen) |= *FIELD(bool, from[i], seen);
	}
}

static Datum
extreme_finish(Accum *accum, const Arena *arena, const char *record,
			   bool *isnull)
{
	*isnull = !has_values(accum, record);
	return *FIELD(const uint64, record, accum->offset) ^ order_mask(accum);
}

const AccumMethods integer_min_kernel = {"integer min",	  0,
										 extreme_lay_out, extreme_add,
										 extreme_merge,	  extreme_finish};
const AccumMethods integer_max_kernel = {"integer max",	  0,
										 extreme_lay_out, extreme_add,
										 extreme_merge,	  extreme_finish};
