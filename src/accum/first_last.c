/*
 * first_last.c
 *	  streamwin.first(value, time) and last(value, time).
 *
 * Rows with a NULL time are ignored; a NULL value is a value.  Among equal
 * times, first takes the earliest arrival and last the latest.  The kernel
 * serves integer and timestamp times, and the aggregates' own functions serve
 * all other uses.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/typcache.h"

#include "accum/accum.h"

enum
{
	ARG_VALUE,
	ARG_TIME,
	ARG_SEQUENCE
};

typedef struct Pick
{
	int64 time;
	int64 sequence;
	bool seen;
	bool isnull;
} Pick;

static void
pick_lay_out(Accum *accum, RecordLayout *layout)
{
	accum->offset = layout_words(layout, sizeof(Pick));
	accum->extra = layout_value(layout, &accum->arg_types.types[ARG_VALUE]);
}

/* Returns whether the candidate won, and so its value is wanted. */
static inline bool
offer(const Accum *accum, char *record, Pick candidate)
{
	Pick *pick = FIELD(Pick, record, accum->offset);
	bool later = candidate.time != pick->time ?
					 candidate.time > pick->time :
					 candidate.sequence > pick->sequence;

	if (pick->seen && later != (accum->methods == &last_kernel))
		return false;
	*pick = candidate;
	return !candidate.isnull;
}

static void
pick_add(Accum *accum, Arena *arena, char *const *records, const Vector *args,
		 int n)
{
	ValueType *type = &accum->arg_types.types[ARG_VALUE];

	for (int i = 0; i < n; i++)
	{
		Pick candidate = {DatumGetInt64(args[ARG_TIME].values[i]),
						  DatumGetInt64(args[ARG_SEQUENCE].values[i]), true,
						  vector_isnull(&args[ARG_VALUE], i)};

		if (offer(accum, records[i], candidate))
			field_set(arena, type, records[i] + accum->extra,
					  value_to_stored(type, args[ARG_VALUE].values[i]));
	}
}

static void
pick_merge(Accum *accum, Arena *arena, char *const *records,
		   const Arena *from_arena, char *const *from, int n)
{
	ValueType *type = &accum->arg_types.types[ARG_VALUE];

	for (int i = 0; i < n; i++)
	{
		const Pick *other = FIELD(Pick, from[i], accum->offset);

		if (other->seen && offer(accum, records[i], *other))
			field_set(arena, type, records[i] + accum->extra,
					  field_get(from_arena, type, from[i] + accum->extra));
	}
}

static Datum
pick_finish(Accum *accum, const Arena *arena, const char *record, bool *isnull)
{
	ValueType *type = &accum->arg_types.types[ARG_VALUE];
	const Pick *pick = FIELD(const Pick, record, accum->offset);

	*isnull = !pick->seen || pick->isnull;
	if (*isnull)
		return 0;
	return value_from_stored(type,
							 field_get(arena, type, record + accum->extra));
}

const AccumMethods first_kernel = {"first",	 ARG_TIME,	 pick_lay_out,
								   pick_add, pick_merge, pick_finish};
const AccumMethods last_kernel = {"last",	ARG_TIME,	pick_lay_out,
								  pick_add, pick_merge, pick_finish};

SQL_FUNCTION(streamwin_first_step);
SQL_FUNCTION(streamwin_last_step);
SQL_FUNCTION(streamwin_pick_final);

static TypeCacheEntry *
argument_type(FunctionCallInfo fcinfo, int arg)
{
	TypeCacheEntry **types = fcinfo->flinfo->fn_extra;

	if (types == NULL)
		types = fcinfo->flinfo->fn_extra =
			MemoryContextAllocZero(fcinfo->flinfo->fn_mcxt,
								   2 * sizeof(TypeCacheEntry *));
	if (types[arg] == NULL)
		types[arg] =
			lookup_type_cache(get_fn_expr_argtype(fcinfo->flinfo, 1 + arg),
							  TYPECACHE_CMP_PROC_FINFO);
	return types[arg];
}

/* The state is a copy of the winning row's two arguments. */
static Datum
step(FunctionCallInfo fcinfo, bool last)
{
	NullableDatum *state =
		PG_ARGISNULL(0) ? NULL : (NullableDatum *) PG_GETARG_POINTER(0);
	const NullableDatum *args = &fcinfo->args[1];
	TypeCacheEntry *time_type = argument_type(fcinfo, ARG_TIME);
	MemoryContext context;
	MemoryContext previous;

	if (!AggCheckCallContext(fcinfo, &context))
		elog(ERROR, "transition function called outside an aggregate");
	if (!OidIsValid(time_type->cmp_proc))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("could not identify a comparison function for type %s",
					   format_type_be(time_type->type_id)));

	if (args[ARG_TIME].isnull ||
		(state != NULL &&
		 last != (DatumGetInt32(FunctionCall2Coll(&time_type->cmp_proc_finfo,
												  PG_GET_COLLATION(),
												  args[ARG_TIME].value,
												  state[ARG_TIME].value)) >= 0)))
	{
		fcinfo->isnull = state == NULL;
		PG_RETURN_POINTER(state);
	}

	previous = MemoryContextSwitchTo(context);
	if (state == NULL)
		state = palloc0(2 * sizeof(NullableDatum));
	for (int i = ARG_VALUE; i <= ARG_TIME; i++)
	{
		TypeCacheEntry *type = argument_type(fcinfo, i);

		if (!type->typbyval && state[i].value != 0)
			pfree(DatumGetPointer(state[i].value));
		state[i].isnull = args[i].isnull;
		state[i].value =
			args[i].isnull ?
				0 :
				datumCopy(args[i].value, type->typbyval, type->typlen);
	}
	MemoryContextSwitchTo(previous);
	PG_RETURN_POINTER(state);
}

Datum
streamwin_first_step(PG_FUNCTION_ARGS)
{
	return step(fcinfo, false);
}

Datum
streamwin_last_step(PG_FUNCTION_ARGS)
{
	return step(fcinfo, true);
}

Datum
streamwin_pick_final(PG_FUNCTION_ARGS)
{
	const NullableDatum *state = (NullableDatum *) PG_GETARG_POINTER(0);

	if (PG_ARGISNULL(0) || state[ARG_VALUE].isnull)
		PG_RETURN_NULL();
	return state[ARG_VALUE].value;
}
