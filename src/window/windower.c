/*
 * windower.c
 *	  What all kinds of window share.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/hashfn.h"

#include "compat/vectorized.h"
#include "window/windower.h"

static const WindowerMethods *const methods_by_kind[] = {
	[WINDOW_TUMBLE] = &sliced_windows,	 [WINDOW_HOP] = &sliced_windows,
	[WINDOW_CUMULATE] = &sliced_windows, [WINDOW_SESSION] = &session_windows,
	[WINDOW_COUNT] = &counted_windows,	 [WINDOW_GLOBAL] = &counted_windows,
};

/* Opens the state in an arena, which may be empty. */
Windower *
windower_open(QueryPlan *plan, Arena *arena)
{
	const WindowerMethods *methods = methods_by_kind[plan->window->kind];
	Windower *windower = palloc0(methods->size);

	if (arena->root == 0)
	{
		arena->root = arena_alloc(arena, sizeof(WindowerState));
		*(WindowerState *) arena_at(arena, arena->root) =
			(WindowerState){.watermark = DT_NOBEGIN, .fired_to = PG_INT64_MIN};
	}

	windower->methods = methods;
	windower->def = plan->window;
	windower->plan = plan;
	windower->arena = arena;
	windower->state = arena_at(arena, arena->root);
	windower->table =
		(GroupTable){arena, &windower->state->index, &windower->layout};
	windower->scratch = arena_create(NULL);

	row_type_add(&windower->result_type, TIMESTAMPTZOID);
	row_type_add(&windower->result_type, TIMESTAMPTZOID);
	for (int i = 0; i < plan->output->natts; i++)
		row_type_add(&windower->result_type,
					 TupleDescAttr(plan->output, i)->atttypid);
	row_type_add(&windower->result_type, BOOLOID);

	methods->open(windower);
	return windower;
}

/* Call this whenever the plan's step context has been reset. */
void
windower_begin(Windower *windower, Output *output)
{
	windower->output = output;
	windower->firing = NULL;
}

/* Moves the watermark; fire_next() then says what is due. */
void
windower_advance(Windower *windower, TimestampTz watermark)
{
	if (windower->methods->advance != NULL)
		windower->methods->advance(windower, watermark);
	windower->state->watermark = watermark;
}

static void
emit_row(void *arg, Datum *values, bool *nulls)
{
	Windower *windower = arg;

	if (windower->remember != NULL)
	{
		StringInfoData image;

		initStringInfo(&image);
		row_write(&image, &windower->result_type, values, nulls);
		bytes_append(windower->arena, windower->remember, image.data, image.len);
		pfree(image.data);
	}
	if (windower->output != NULL)
		windower->output->add(windower->output, values, nulls);
}

Firing *
windower_firing(Windower *windower)
{
	if (windower->firing == NULL)
		windower->firing = firing_create(windower->plan, &windower->layout,
										 emit_row, windower);
	return windower->firing;
}

/*
 * How many of a batch's rows to add at a time.  The more rows share an entry of
 * a dictionary, the fewer lookups there are.
 */
int
windower_rows_at_once(const Windower *windower, int input, const Batch *batch)
{
	List *terms = windower->plan->inputs[input].keys;

	if (terms != NIL && !window_is_keyed(windower->def) &&
		group_keys_are_coded(&windower->layout,
							 &batch->terms[linitial_int(terms)]))
		return MAX_BATCH_ROWS;
	return LOOKUP_ROWS;
}

/* A batch's keys, in stored form. */
Vector *
windower_keys(Windower *windower, int input, const Batch *batch)
{
	List *terms = windower->plan->inputs[input].keys;
	Vector *keys = palloc(list_length(terms) * sizeof(Vector));

	for (int k = 0; k < list_length(terms); k++)
		keys[k] = batch->terms[list_nth_int(terms, k)];
	return group_stored_keys(&windower->layout, keys, batch->n);
}

/* Flags those of the stored keys that belong to one of the window's workers. */
VECTORIZED bool *
windower_flag_partition(Windower *windower, const Vector *keys, int n,
						uint32 part)
{
	const uint32 *hashes = group_hash(&windower->layout, keys, n);
	uint32 nparts = windower->def->parallelism;
	bool *pg_restrict flags = palloc(n);

	for (int i = 0; i < n; i++)
		flags[i] = (murmurhash32(hashes[i]) >> 16) * nparts >> 16 == part;
	return flags;
}

/* Records a verdict, first making the array for n rows if it is NULL. */
uint8 *
windower_reject(uint8 *verdicts, int n, int row, Verdict verdict)
{
	if (verdicts == NULL)
		verdicts = palloc0(n);
	verdicts[row] = verdict;
	return verdicts;
}

void
windower_save(Windower *windower, BlobWriter *out)
{
	blob_put(out, windower->state->watermark);
	blob_put(out, windower->state->fired_to);
	windower->methods->save(windower, out);
}

/* Into a windower with no state yet. */
void
windower_load(Windower *windower, BlobReader *in)
{
	blob_get(in, windower->state->watermark);
	blob_get(in, windower->state->fired_to);
	windower->methods->load(windower, in);
}

/* Into a windower with no state yet, which must then be opened again. */
void
windower_copy_keys(Windower *windower, Arena *from, KeyFilter *filter)
{
	const WindowerState *state = arena_at(from, from->root);

	windower->state->watermark = state->watermark;
	windower->state->fired_to = state->fired_to;
	windower->methods->copy_keys(windower, from, filter);
}
