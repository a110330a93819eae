/*
 * integer.c
 *	  Kernels for count, and for sum, min and max of integers and times.
 *
 * A narrow integer's Datum is sign-extended, so one kernel serves all widths.
 *
 * Each kernel has one word that every row changes.  Where three or four have
 * the same argument or none, they form a summary: their words are the lanes of
 * one vector, and a row updates them all at once.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "accum/accum.h"
#include "compat/vectorized.h"

/*
 * A sum is its word plus so many units, which are counted in its extra word.
 * Between batches the word is less than two units away from zero, so a whole
 * batch of small values can be added to it without overflow.
 */
#define SUM_UNIT (INT64CONST(1) << 61)
#define SMALL_VALUE (SUM_UNIT / MAX_BATCH_ROWS)

/*
 * min and max keep the greatest of their values XOR-ed with a mask.  The masks
 * order integers as unsigned ones, in reverse for min, which makes zero the
 * right first state and lets the same code do both.
 */
#define MIN_MASK ((uint64) PG_INT64_MAX)
#define MAX_MASK ((uint64) PG_INT64_MIN)

enum
{
	LANE_COUNT,
	LANE_SUM,
	LANE_MIN,
	LANE_MAX,
	NUM_LANES
};

typedef uint64 Lanes __attribute__((vector_size(NUM_LANES * sizeof(uint64)),
									aligned(sizeof(uint64))));

#define MIN_SUMMARY_MEMBERS 3

struct Summary
{
	const Accum *first; /* a member that has the argument */
	Accum *members[NUM_LANES];
	int offset;
};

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

	UNROLLED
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

static void
sum_lay_out(Accum *accum, RecordLayout *layout)
{
	accum->seen = layout_flag(layout);
	accum->offset = layout_words(layout, sizeof(int64));
	accum->extra = layout_words(layout, sizeof(int64));
}

static inline bool
needs_carry(int64 word)
{
	return (int64) ((uint64) word + 2 * SUM_UNIT) < 0;
}

static pg_noinline void
add_with_carry(const Accum *accum, char *record, int64 value)
{
	int64 *word = FIELD(int64, record, accum->offset);
	int128 sum = (int128) *word + value;

	*FIELD(int64, record, accum->extra) += (int64) (sum / SUM_UNIT);
	*word = (int64) (sum % SUM_UNIT);
}

static inline void
add_to_sum(const Accum *accum, int offset, char *record, int64 value)
{
	int64 *word = FIELD(int64, record, offset);

	/* If this wraps around, the result is far from zero as well. */
	int64 sum = (int64) ((uint64) *word + (uint64) value);

	if (unlikely(needs_carry(sum)))
		add_with_carry(accum, record, value);
	else
		*word = sum;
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
		char *record = records[i];

		add_to_sum(accum, offset, record, DatumGetInt64(values[i]));
		*FIELD(bool, record, seen) = true;
	}
}

static void
sum_merge(Accum *accum, Arena *arena, char *const *records,
		  const Arena *from_arena, char *const *from, int n)
{
	for (int i = 0; i < n; i++)
	{
		add_to_sum(accum, accum->offset, records[i],
				   *FIELD(int64, from[i], accum->offset));
		*FIELD(int64, records[i], accum->extra) +=
			*FIELD(int64, from[i], accum->extra);
		*FIELD(bool, records[i], accum->seen) |=
			*FIELD(bool, from[i], accum->seen);
	}
}

static Datum
sum_finish(Accum *accum, const Arena *arena, const char *record, bool *isnull)
{
	int128 sum = *FIELD(const int64, record, accum->offset) +
				 *FIELD(const int64, record, accum->extra) * (int128) SUM_UNIT;

	*isnull = !*FIELD(const bool, record, accum->seen);
	if (accum->result_type == NUMERICOID)
		return scaled_to_numeric(sum, 0);
	if (sum != (int64) sum)
		ereport(ERROR, errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
				errmsg("bigint out of range"));
	return Int64GetDatum((int64) sum);
}

const AccumMethods integer_sum_kernel = {"integer sum", 0,		   sum_lay_out,
										 sum_add,		sum_merge, sum_finish};

static inline uint64
extreme_mask(const Accum *accum)
{
	return accum->methods == &integer_max_kernel ? MAX_MASK : MIN_MASK;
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
	uint64 mask = extreme_mask(accum);
	int offset = accum->offset;
	int seen = accum->seen;

	for (int i = 0; i < n; i++)
	{
		char *record = records[i];
		uint64 *word = FIELD(uint64, record, offset);

		*word = Max(*word, values[i] ^ mask);
		*FIELD(bool, record, seen) = true;
	}
}

static void
extreme_merge(Accum *accum, Arena *arena, char *const *records,
			  const Arena *from_arena, char *const *from, int n)
{
	for (int i = 0; i < n; i++)
	{
		uint64 *word = FIELD(uint64, records[i], accum->offset);

		*word = Max(*word, *FIELD(uint64, from[i], accum->offset));
		*FIELD(bool, records[i], accum->seen) |=
			*FIELD(bool, from[i], accum->seen);
	}
}

static Datum
extreme_finish(Accum *accum, const Arena *arena, const char *record,
			   bool *isnull)
{
	*isnull = !*FIELD(const bool, record, accum->seen);
	return *FIELD(const uint64, record, accum->offset) ^ extreme_mask(accum);
}

const AccumMethods integer_min_kernel = {"integer min",	  0,
										 extreme_lay_out, extreme_add,
										 extreme_merge,	  extreme_finish};
const AccumMethods integer_max_kernel = {"integer max",	  0,
										 extreme_lay_out, extreme_add,
										 extreme_merge,	  extreme_finish};

/* -1 if it cannot join a summary. */
static int
lane_of(const Accum *accum)
{
	const AccumMethods *methods = accum->methods;

	if (accum->filter != NO_TERM || accum->summary != NULL)
		return -1;
	if (methods == &count_rows_kernel || methods == &count_values_kernel)
		return LANE_COUNT;
	if (methods == &integer_sum_kernel)
		return LANE_SUM;
	if (methods == &integer_min_kernel)
		return LANE_MIN;
	return methods == &integer_max_kernel ? LANE_MAX : -1;
}

/* Returns the number of members. */
static int
find_members(Summary *summary, List *accums)
{
	int count = 0;
	ListCell *cell;

	foreach(cell, accums)
	{
		Accum *accum = lfirst(cell);
		int lane = lane_of(accum);

		if (lane >= 0 && summary->members[lane] == NULL &&
			accum->input == summary->first->input &&
			(accum->args == NIL || equal(accum->args, summary->first->args)))
		{
			summary->members[lane] = accum;
			count++;
		}
	}
	return count;
}

static void
summary_lay_out(Summary *summary, RecordLayout *layout)
{
	int seen = layout_flag(layout);

	if (summary->members[LANE_SUM] != NULL)
		summary->members[LANE_SUM]->extra = layout_words(layout, sizeof(int64));
	summary->offset = layout_words(layout, NUM_LANES * sizeof(uint64));
	for (int lane = 0; lane < NUM_LANES; lane++)
	{
		Accum *member = summary->members[lane];

		if (member == NULL)
			continue;
		member->summary = summary;
		member->offset = summary->offset + lane * (int) sizeof(uint64);
		member->seen = seen;
	}
}

/* Lays out those of the accumulators that form summaries. */
void
summaries_lay_out(List *accums, RecordLayout *layout)
{
	ListCell *cell;

	foreach(cell, accums)
	{
		Summary summary = {lfirst(cell)};

		if (lane_of(summary.first) > LANE_COUNT &&
			find_members(&summary, accums) >= MIN_SUMMARY_MEMBERS)
			summary_lay_out(memcpy(palloc(sizeof(Summary)), &summary,
								   sizeof(Summary)),
							layout);
	}
}

/* Returns whether any sum needs a carry.  Every lane runs the same formula. */
VECTORIZED static bool
add_to_lanes(char *const *records, const Datum *values, int n, int offset,
			 int seen)
{
	const Lanes ones = {1, 0, 0, 0};
	const Lanes adds = {0, PG_UINT64_MAX, 0, 0};
	const Lanes masks = {0, 0, MIN_MASK, MAX_MASK};
	const Lanes compares = {0, 0, PG_UINT64_MAX, PG_UINT64_MAX};
	Lanes signs = {0};

	for (int i = 0; i < n; i++)
	{
		char *record = records[i];
		Lanes words =
			*FIELD(Lanes, record, offset) + ((values[i] & adds) | ones);
		Lanes masked = (values[i] ^ masks) & compares;

		signs |= words + 2 * SUM_UNIT;
		*FIELD(Lanes, record, offset) =
			words ^ ((words ^ masked) & (Lanes) (masked > words));
		*FIELD(bool, record, seen) = true;
	}
	return (int64) signs[LANE_SUM] < 0;
}

static bool
are_small(const Datum *values, int n)
{
	MinMax bounds = bounds_of((const int64 *) values, n);

	return bounds.least > -SMALL_VALUE && bounds.greatest < SMALL_VALUE;
}

/* Returns false, and adds nothing, if the members must take the batch singly. */
static bool
summary_add(const Summary *summary, char *const *records, const Batch *batch)
{
	const Vector *arg = &batch->terms[linitial_int(summary->first->args)];
	const Accum *sum = summary->members[LANE_SUM];
	bool carries;

	if (arg->nulls != NULL || (sum != NULL && !are_small(arg->values, batch->n)))
		return false;
	carries = add_to_lanes(records, arg->values, batch->n, summary->offset,
						   summary->first->seen);
	for (int i = 0; carries && sum != NULL && i < batch->n; i++)
		add_with_carry(sum, records[i], 0);
	return true;
}

/* Adds a batch to the summaries of one input.  Returns those that took it. */
List *
summaries_add(List *accums, int input, char *const *records, const Batch *batch)
{
	List *done = NIL;
	ListCell *cell;

	foreach(cell, accums)
	{
		Accum *accum = lfirst(cell);

		if (accum->input == input && accum->summary != NULL &&
			accum->summary->first == accum &&
			summary_add(accum->summary, records, batch))
			done = lappend(done, accum->summary);
	}
	return done;
}
