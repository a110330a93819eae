/*
 * integer.c
 *	  Kernels for count, and for sum, min and max of integers and times.
 *
 * A narrow integer's Datum is sign-extended, so one kernel serves all widths.
 *
 * Those that have the same argument can take a batch together, in one pass.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "accum/accum.h"

/* In two words, so that adding seldom has to store more than one. */
typedef struct Sum
{
	int64 low;
	int64 wraps; /* the sum is low + wraps * 2^64 */
} Sum;

/*
 * min and max keep the greatest of their values XOR-ed with a mask.  The masks
 * order integers as unsigned ones, in reverse for min, which makes zero the
 * right first state and lets the same code do both.
 */
#define MIN_MASK ((uint64) PG_INT64_MAX)
#define MAX_MASK ((uint64) PG_INT64_MIN)

/* Where in a record a kernel's state is.  The offset is 0 if it has none. */
typedef struct Place
{
	int offset;
	int seen;
} Place;

static inline Place
place_of(const Accum *accum)
{
	return accum != NULL ? (Place){accum->offset, accum->seen} : (Place){0};
}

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

static inline void
add_to_sum(char *record, Place place, int64 value)
{
	Sum *sum = FIELD(Sum, record, place.offset);
	int64 low;

	if (unlikely(__builtin_add_overflow(sum->low, value, &low)))
		sum->wraps += value < 0 ? -1 : 1;
	sum->low = low;
	if (unlikely(low == 0))
		*FIELD(bool, record, place.seen) = true;
}

static inline void
add_to_extreme(char *record, Place place, uint64 masked)
{
	uint64 state = *FIELD(uint64, record, place.offset);

	*FIELD(uint64, record, place.offset) = Max(state, masked);
	if (unlikely(masked == 0))
		*FIELD(bool, record, place.seen) = true;
}

/* The field of a summary for this kernel, or NULL if it has none. */
Accum **
summary_member(Summary *summary, const AccumMethods *methods)
{
	if (methods == &count_rows_kernel || methods == &count_values_kernel)
		return &summary->count;
	if (methods == &integer_sum_kernel)
		return &summary->sum;
	if (methods == &integer_min_kernel)
		return &summary->min;
	return methods == &integer_max_kernel ? &summary->max : NULL;
}

static pg_attribute_always_inline void
add_rows(const Summary *summary, char *const *records, const Datum *values,
		 int n, bool counts, bool sums, bool extremes)
{
	Place count = place_of(summary->count);
	Place sum = place_of(summary->sum);
	Place min = place_of(summary->min);
	Place max = place_of(summary->max);

	for (int i = 0; i < n; i++)
	{
		char *record = records[i];
		Datum value = sums || extremes ? values[i] : 0;

		if (counts)
			++*FIELD(int64, record, count.offset);
		if (sums)
			add_to_sum(record, sum, DatumGetInt64(value));
		if (extremes && min.offset != 0)
			add_to_extreme(record, min, value ^ MIN_MASK);
		if (extremes && max.offset != 0)
			add_to_extreme(record, max, value ^ MAX_MASK);
	}
}

/* The common combinations get loops of their own. */
void
summary_add(const Summary *summary, char *const *records, const Datum *values,
			int n)
{
	bool counts = summary->count != NULL;
	bool sums = summary->sum != NULL;
	bool extremes = summary->min != NULL || summary->max != NULL;

	if (values == NULL || (!sums && !extremes))
		add_rows(summary, records, values, n, true, false, false);
	else if (counts && sums && extremes)
		add_rows(summary, records, values, n, true, true, true);
	else if (counts && sums)
		add_rows(summary, records, values, n, true, true, false);
	else
		add_rows(summary, records, values, n, counts, sums, extremes);
}

static void
add_alone(Accum *accum, Arena *arena, char *const *records, const Vector *args,
		  int n)
{
	Summary summary = {0};

	*summary_member(&summary, accum->methods) = accum;
	summary_add(&summary, records, accum->args != NIL ? args->values : NULL, n);
}

static void
count_lay_out(Accum *accum, RecordLayout *layout)
{
	accum->offset = layout_words(layout, sizeof(int64));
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
										add_alone,	count_merge, count_finish};
const AccumMethods count_values_kernel = {"count",
										  0,
										  count_lay_out,
										  add_alone,
										  count_merge,
										  count_finish,
										  .takes_decimals = true};

static void
sum_lay_out(Accum *accum, RecordLayout *layout)
{
	accum->seen = layout_flag(layout);
	accum->offset = layout_words(layout, sizeof(Sum));
}

static void
sum_merge(Accum *accum, Arena *arena, char *const *records,
		  const Arena *from_arena, char *const *from, int n)
{
	for (int i = 0; i < n; i++)
	{
		const Sum *other = FIELD(Sum, from[i], accum->offset);

		if (has_values(accum, from[i]))
			add_to_sum(records[i], place_of(accum), other->low);
		FIELD(Sum, records[i], accum->offset)->wraps += other->wraps;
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
										 add_alone,		sum_merge, sum_finish};

static void
extreme_lay_out(Accum *accum, RecordLayout *layout)
{
	accum->seen = layout_flag(layout);
	accum->offset = layout_words(layout, sizeof(uint64));
}

static void
extreme_merge(Accum *accum, Arena *arena, char *const *records,
			  const Arena *from_arena, char *const *from, int n)
{
	Place place = place_of(accum);

	for (int i = 0; i < n; i++)
	{
		if (has_values(accum, from[i]))
			add_to_extreme(records[i], place,
						   *FIELD(uint64, from[i], place.offset));
	}
}

static Datum
extreme_finish(Accum *accum, const Arena *arena, const char *record,
			   bool *isnull)
{
	*isnull = !has_values(accum, record);
	return *FIELD(const uint64, record, accum->offset) ^
		   (accum->methods == &integer_max_kernel ? MAX_MASK : MIN_MASK);
}

const AccumMethods integer_min_kernel = {"integer min",	  0,
										 extreme_lay_out, add_alone,
										 extreme_merge,	  extreme_finish};
const AccumMethods integer_max_kernel = {"integer max",	  0,
										 extreme_lay_out, add_alone,
										 extreme_merge,	  extreme_finish};
