/*
 * accum.c
 *	  Running a window's accumulators over a batch.
 *
 * FILTER clauses and NULL arguments are dealt with here, so that kernels see
 * only rows that count, in dense arrays.
 */
#include "postgres.h"

#include "accum/accum.h"
#include "log/decimal.h"

/* Reduces a batch to these rows, which are in ascending order. */
void
batch_keep(Batch *batch, const uint16 *rows, int n)
{
	if (n == batch->n)
		return;
	for (int t = 0; t < batch->nterms; t++)
	{
		if (batch->terms[t].values != NULL)
			batch->terms[t] = vector_gather(&batch->terms[t], rows, n);
	}
	batch->n = n;
}

void
accums_lay_out(List *accums, RecordLayout *layout)
{
	ListCell *cell;

	foreach(cell, accums)
	{
		Accum *accum = lfirst(cell);

		accum->methods->lay_out(accum, layout);
	}
}

static int
select_rows(const Vector *filter, const bool *nulls, int n, uint16 *rows)
{
	int kept = 0;

	for (int i = 0; i < n; i++)
	{
		rows[kept] = i;
		kept += (nulls == NULL || !nulls[i]) &&
				(filter == NULL || (!vector_isnull(filter, i) &&
									DatumGetBool(filter->values[i])));
	}
	return kept;
}

static void
add(Accum *accum, Arena *arena, char **records, const Batch *batch)
{
	int nargs = list_length(accum->args);
	Vector few[2];
	Batch args = {
		batch->n, nargs,
		nargs <= (int) lengthof(few) ? few : palloc(nargs * sizeof(Vector))};
	const bool *nulls = NULL;

	for (int i = 0; i < nargs; i++)
	{
		Vector *term = &batch->terms[list_nth_int(accum->args, i)];

		if (!accum->methods->takes_decimals)
			vector_expand(term, batch->n);
		args.terms[i] = *term;
		if (i == accum->methods->strict_arg)
			nulls = args.terms[i].nulls;
	}

	if (nulls != NULL || accum->filter != NO_TERM)
	{
		uint16 *rows = palloc(batch->n * sizeof(uint16));
		const Vector *filter =
			accum->filter != NO_TERM ? &batch->terms[accum->filter] : NULL;
		int n = select_rows(filter, nulls, batch->n, rows);
		Vector targets = {(Datum *) records};

		batch_keep(&args, rows, n);
		records = (char **) vector_gather(&targets, rows, n).values;
	}
	accum->methods->add(accum, arena, records, args.terms, args.n);
}

/*
 * Takes an accumulator into a summary of a term, if it fits.  The first that
 * has an argument decides on the term, which must have no NULLs in this batch.
 */
static bool
join_summary(Summary *summary, int *term, Accum *accum, const Batch *batch)
{
	Accum **member = summary_member(summary, accum->methods);
	int arg = accum->args != NIL ? linitial_int(accum->args) : *term;

	if (member == NULL || *member != NULL || accum->filter != NO_TERM ||
		(*term != NO_TERM && arg != *term) ||
		(arg != NO_TERM && batch->terms[arg].nulls != NULL))
		return false;
	*member = accum;
	*term = arg;
	return true;
}

/* Adds each row of one input's batch to its record. */
void
accums_add(List *accums, int input, Arena *arena, char **records,
		   const Batch *batch)
{
	Summary summary = {0};
	int term = NO_TERM;
	bool summarizes = false;
	ListCell *cell;

	foreach(cell, accums)
	{
		Accum *accum = lfirst(cell);

		if (accum->input != input)
			continue;
		if (join_summary(&summary, &term, accum, batch))
			summarizes = true;
		else
			add(accum, arena, records, batch);
	}
	if (summarizes)
		summary_add(&summary, records,
					term != NO_TERM ? batch->terms[term].values : NULL,
					batch->n);
}

/* Adds each of the other records, which stay as they are, to its record. */
void
accums_merge(List *accums, Arena *arena, char *const *records,
			 const Arena *from_arena, char *const *from, int n)
{
	ListCell *cell;

	foreach(cell, accums)
	{
		Accum *accum = lfirst(cell);

		accum->methods->merge(accum, arena, records, from_arena, from, n);
	}
}
