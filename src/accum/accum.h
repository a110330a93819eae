/*
 * accum.h
 *	  Accumulators: what a group keeps of its rows.
 *
 * An accumulator's state is some fields of a record (see state/record.h), so
 * creating, freeing, saving and loading it need no code of its own.  Adding and
 * merging work on a batch of records at a time.
 */
#ifndef STREAMWIN_ACCUM_H
#define STREAMWIN_ACCUM_H

#include "nodes/primnodes.h"

#include "state/key.h"
#include "state/record.h"

/* Rows, as one vector for each expression (term) that was evaluated on them. */
typedef struct Batch
{
	int n;
	int nterms;
	Vector *terms;
	MinMax times; /* no row that has a time lies outside */
} Batch;

/* Every batch has these terms. */
enum
{
	TERM_TIME,
	TERM_SEQUENCE, /* the row's place in arrival order */
	NUM_FIXED_TERMS
};

#define NO_TERM (-1)

/* For a context that is reset after each batch, and should keep its memory. */
#define BATCH_CONTEXT_SIZES \
	((Size) 256 * 1024), ((Size) 256 * 1024), ALLOCSET_DEFAULT_MAXSIZE

typedef struct Accum Accum;
typedef struct Summary Summary;

typedef struct AccumMethods
{
	/* Checkpoints record this; rename it if the state's meaning changes. */
	const char *name;

	/* Rows in which this argument is NULL are skipped; -1 for none. */
	int strict_arg;

	void (*lay_out)(Accum *accum, RecordLayout *layout);
	void (*add)(Accum *accum, Arena *arena, char *const *records,
				const Vector *args, int n);
	void (*merge)(Accum *accum, Arena *arena, char *const *records,
				  const Arena *from_arena, char *const *from, int n);

	/* Must leave the state as it is. */
	Datum (*finish)(Accum *accum, const Arena *arena, const char *record,
					bool *isnull);

	bool takes_decimals; /* as they are, without vector_expand() */
} AccumMethods;

struct Accum
{
	const AccumMethods *methods;
	int input;	/* which of the window's streams feeds it */
	int filter; /* a boolean term, or NO_TERM */
	List *args; /* terms */
	RowType arg_types;
	Oid result_type;
	Oid collation;
	Oid function;	/* what a fold applies */
	Aggref *aggref; /* what a partial aggregate runs */

	/* Set by lay_out. */
	int offset;
	int extra;
	int seen;		  /* a flag that is set by the first value */
	Summary *summary; /* if it is laid out with others; see integer.c */
	void *private;
};

/* accum.c */
extern void batch_keep(Batch *batch, const uint16 *rows, int n);
extern Batch batch_part(const Batch *batch, int first, int n);
extern void accums_lay_out(List *accums, RecordLayout *layout);
extern void accums_add(List *accums, int input, Arena *arena, char **records,
					   const Batch *batch);
extern void accums_merge(List *accums, Arena *arena, char *const *records,
						 const Arena *from_arena, char *const *from, int n);

/* integer.c */
extern void summaries_lay_out(List *accums, RecordLayout *layout);
extern List *summaries_add(List *accums, int input, char *const *records,
						   const Batch *batch);
extern const AccumMethods count_rows_kernel;
extern const AccumMethods count_values_kernel;
extern const AccumMethods integer_sum_kernel;
extern const AccumMethods integer_min_kernel;
extern const AccumMethods integer_max_kernel;

/* float.c */
extern const AccumMethods float_sum_kernel;
extern const AccumMethods float_avg_kernel;
extern const AccumMethods float_moments_kernel;

/* numeric.c */
extern const AccumMethods numeric_sum_kernel;
extern Datum scaled_to_numeric(int128 value, int scale);

/* fold.c */
extern const AccumMethods fold_kernel;

/* first_last.c */
extern const AccumMethods first_kernel;
extern const AccumMethods last_kernel;

/* distinct.c */
extern const AccumMethods count_distinct_kernel;

/* partial.c */
extern const AccumMethods partial_aggregate;

/* buffer.c */
extern const AccumMethods row_buffer;
extern const char **buffer_rows(const Accum *accum, const Arena *arena,
								const char *record, int64 *nrows);

#endif /* STREAMWIN_ACCUM_H */
