/*
 * accum.c
 *	  Running a window's accumulators over a batch.
 *
 * FILTER clauses and NULL arguments are dealt with here, so that kernels see
 * only rows that count, in dense arrays.
 */
#include "postgres.h"

#include "accum/accum.h"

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

/* At most n of a batch's rows, from the first'th on. */
Batch
batch_part(const Batch *batch, int first, int n)
{
	Batch part = {Min(n, batch->n - first), batch->nterms,
				  palloc(batch->nterms * sizeof(Vector)), batch->times};

	for (int t = 0; t < batch->nterms; t++)
	{
		part.terms[t] = batch->terms[t];
		part.terms[t].values += first;
		if (part.terms[t].nulls != NULL)
			part.terms[t].nulls += first;
	}
	return part;
}

void
accums_lay_out(List *accums, RecordLayout *layout)
{
	ListCell *cell;

	summaries_lay_out(accums, layout);
	foreach(cell, accums)
	{
		Accum *accum = lfirst(cell);

		if (accum->summary == NULL)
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

		if (!term->is_decimal || !accum->methods->takes_decimals)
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

/* Adds each row of one input's batch to its record. */
void
accums_add(List *accums, int input, Arena *arena, char **records,
		   const Batch *batch)
{
	List *summaries = summaries_add(accums, input, records, batch);
	ListCell *cell;

	foreach(cell, accums)
	{
		Accum *accum = lfirst(cell);

		if (accum->input == input && !list_member_ptr(summaries, accum->summary))
			add(accum, arena, records, batch);
	}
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
