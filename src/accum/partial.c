/*
 * partial.c
 *	  Any aggregate whose states can be combined and saved.
 *
 * An aggregate's working state holds private pointers, and can be costly to
 * unpack, so a group keeps a list of items instead: saved states, and input
 * rows not yet aggregated.  When the list has grown enough to pay for it, the
 * items are run through the aggregate's functions and become one saved state.
 */
#include "postgres.h"

#include "catalog/pg_aggregate.h"
#include "catalog/pg_type.h"
#include "parser/parse_agg.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/expandeddatum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "accum/accum.h"

#define MIN_BYTES_TO_COMPACT 2048

/* Each item is this header and a row image. */
typedef struct ItemHeader
{
	uint64 is_state;
} ItemHeader;

typedef struct Items
{
	Bytes list;
	uint64 compacted; /* its length when it was last compacted */
} Items;

typedef struct Partial
{
	FmgrInfo transition;
	FmgrInfo combine;
	FmgrInfo serialize; /* these three have fn_oid 0 if there is none */
	FmgrInfo deserialize;
	FmgrInfo final;
	int nfinal_args;
	char *initial;
	Oid state_type;
	int16 state_length;
	bool state_byval;
	RowType saved_type;
} Partial;

/* One run of an aggregate over a list of items. */
typedef struct Run
{
	Accum *accum;
	Partial *partial;
	AggState *context; /* all that AggCheckCallContext() needs */
	FunctionCallInfo fcinfo;
} Run;

typedef struct State
{
	NullableDatum datum;
	bool started; /* a strict function has had its first state */
} State;

static void
set_up(FmgrInfo *info, Oid function, Expr *call)
{
	if (!OidIsValid(function))
		return;
	fmgr_info(function, info);
	fmgr_info_set_expr((Node *) call, info);
}

static void
load_functions(Partial *partial, Aggref *aggref, Form_pg_aggregate form)
{
	Oid types[FUNC_MAX_ARGS];
	int nargs = get_aggregate_argtypes(aggref, types);
	Oid state = resolve_aggregate_transtype(aggref->aggfnoid,
											form->aggtranstype, types, nargs);
	Expr *call;

	partial->state_type = state;
	build_aggregate_transfn_expr(types, nargs, 0, aggref->aggvariadic, state,
								 aggref->inputcollid, form->aggtransfn,
								 InvalidOid, &call, NULL);
	set_up(&partial->transition, form->aggtransfn, call);
	build_aggregate_transfn_expr(&state, 1, 0, false, state,
								 aggref->inputcollid, form->aggcombinefn,
								 InvalidOid, &call, NULL);
	set_up(&partial->combine, form->aggcombinefn, call);
	set_up(&partial->serialize, form->aggserialfn, NULL);
	set_up(&partial->deserialize, form->aggdeserialfn, NULL);

	partial->nfinal_args = form->aggfinalextra ? nargs + 1 : 1;
	build_aggregate_finalfn_expr(types, partial->nfinal_args, state,
								 aggref->aggtype, aggref->inputcollid,
								 form->aggfinalfn, &call);
	set_up(&partial->final, form->aggfinalfn, call);
}

static void
partial_lay_out(Accum *accum, RecordLayout *layout)
{
	Partial *partial = palloc0(sizeof(Partial));
	HeapTuple tuple =
		SearchSysCache1(AGGFNOID, ObjectIdGetDatum(accum->aggref->aggfnoid));
	bool isnull;
	Datum initial =
		SysCacheGetAttr(AGGFNOID, tuple, Anum_pg_aggregate_agginitval, &isnull);

	partial->initial = isnull ? NULL : TextDatumGetCString(initial);
	load_functions(partial, accum->aggref, (Form_pg_aggregate) GETSTRUCT(tuple));
	ReleaseSysCache(tuple);
	get_typlenbyval(partial->state_type, &partial->state_length,
					&partial->state_byval);
	row_type_add(&partial->saved_type, partial->state_type == INTERNALOID ?
										   BYTEAOID :
										   partial->state_type);

	accum->private = partial;
	accum->offset = layout_bytes(layout);
	layout_words(layout, sizeof(uint64));
}

/* Calls a function on the arguments in run->fcinfo. */
static NullableDatum
call(Run *run, FmgrInfo *function, int nargs)
{
	FunctionCallInfo fcinfo = run->fcinfo;
	NullableDatum result = {0, true};

	for (int i = 0; i < nargs; i++)
	{
		if (function->fn_strict && fcinfo->args[i].isnull)
			return result;
	}
	InitFunctionCallInfoData(*fcinfo, function, (short) nargs,
							 run->accum->collation, (Node *) run->context,
							 NULL);
	result.value = FunctionCallInvoke(fcinfo);
	result.isnull = fcinfo->isnull;
	return result;
}

static State
initial_state(const Partial *partial)
{
	State state = {{0, true}, false};
	Oid function;
	Oid ioparam;

	if (partial->initial == NULL)
		return state;
	getTypeInputInfo(partial->state_type, &function, &ioparam);
	state.datum.value =
		OidInputFunctionCall(function, partial->initial, ioparam, -1);
	state.datum.isnull = false;
	state.started = true;
	return state;
}

/*
 * Applies a transition or combine function to the arguments from 1 on.  The
 * function may change the state in place, so that must never be an argument.
 */
static void
advance(Run *run, State *state, FmgrInfo *function, int nargs)
{
	NullableDatum *args = run->fcinfo->args;
	Partial *partial = run->partial;
	bool borrowed = false;

	for (int i = 1; i < nargs; i++)
	{
		if (function->fn_strict && args[i].isnull)
			return;
	}
	args[0] = state->datum;
	state->datum = function->fn_strict && !state->started ?
					   args[1] :
					   call(run, function, nargs);
	state->started = true;

	for (int i = 1; i < nargs; i++)
		borrowed |= state->datum.value == args[i].value;
	if (borrowed && !state->datum.isnull && !partial->state_byval)
		state->datum.value =
			datumCopy(state->datum.value, false, partial->state_length);
}

static void
combine(Run *run, State *state, NullableDatum other)
{
	run->fcinfo->args[1] = other;
	advance(run, state, &run->partial->combine, 2);
}

static NullableDatum
restore_state(Run *run, const char **cursor)
{
	NullableDatum *args = run->fcinfo->args;

	*cursor = row_read(*cursor, &run->partial->saved_type, &args[0].value,
					   &args[0].isnull);
	if (!OidIsValid(run->partial->deserialize.fn_oid) || args[0].isnull)
		return args[0];
	args[0].value = PointerGetDatum(PG_DETOAST_DATUM(args[0].value));
	args[1] = (NullableDatum){0, false};
	return call(run, &run->partial->deserialize, 2);
}

/* Works in the current memory context, which stands in for the aggregate's. */
static NullableDatum
aggregate(Run *run, Accum *accum, const Arena *arena, const Items *items)
{
	int nargs = accum->arg_types.n;
	Datum *values = palloc(nargs * sizeof(Datum));
	bool *nulls = palloc(nargs);
	const char *cursor = bytes_data(arena, &items->list);
	State of_rows = initial_state(accum->private);
	State combined = initial_state(accum->private);
	bool any_row = false;
	bool any_state = false;

	*run = (Run){accum, accum->private, makeNode(AggState),
				 palloc(SizeForFunctionCallInfo(nargs + 2))};
	run->context->curaggcontext = makeNode(ExprContext);
	run->context->curaggcontext->ecxt_per_tuple_memory = CurrentMemoryContext;
	run->context->curaggcontext->ecxt_per_query_memory = CurrentMemoryContext;
	run->context->tmpcontext = run->context->curaggcontext;

	for (const char *start = cursor; cursor - start < items->list.length;)
	{
		bool is_state = ((const ItemHeader *) cursor)->is_state;

		CHECK_FOR_INTERRUPTS();
		cursor += sizeof(ItemHeader);
		any_state |= is_state;
		any_row |= !is_state;
		if (is_state)
		{
			combine(run, &combined, restore_state(run, &cursor));
			continue;
		}
		cursor = row_read(cursor, &accum->arg_types, values, nulls);
		for (int i = 0; i < nargs; i++)
			run->fcinfo->args[i + 1] = (NullableDatum){values[i], nulls[i]};
		advance(run, &of_rows, &run->partial->transition, nargs + 1);
	}

	if (any_state && any_row)
		combine(run, &combined, of_rows.datum);
	return any_state ? combined.datum : of_rows.datum;
}

static void
append_item(Arena *arena, Items *items, bool is_state, RowType *type,
			const Datum *values, const bool *nulls, StringInfo buffer)
{
	resetStringInfo(buffer);
	((ItemHeader *) value_reserve(buffer, sizeof(ItemHeader)))->is_state =
		is_state;
	row_write(buffer, type, values, nulls);
	bytes_append(arena, &items->list, buffer->data, buffer->len);
}

static void
compact_if_due(Accum *accum, Arena *arena, Items *items)
{
	MemoryContext context;
	MemoryContext previous;
	Items compacted = {0};
	NullableDatum state;
	Run run;

	if (items->list.length < Max(2 * items->compacted, MIN_BYTES_TO_COMPACT))
		return;

	context = AllocSetContextCreate(CurrentMemoryContext, "streamwin aggregate",
									ALLOCSET_DEFAULT_SIZES);
	previous = MemoryContextSwitchTo(context);
	state = aggregate(&run, accum, arena, items);
	if (OidIsValid(run.partial->serialize.fn_oid))
	{
		run.fcinfo->args[0] = state;
		state = call(&run, &run.partial->serialize, 1);
	}
	append_item(arena, &compacted, true, &run.partial->saved_type, &state.value,
				&state.isnull, makeStringInfo());
	compacted.compacted = compacted.list.length;
	bytes_resize(arena, &items->list, 0);
	*items = compacted;
	MemoryContextSwitchTo(previous);
	MemoryContextDelete(context);
}

static void
partial_add(Accum *accum, Arena *arena, char *const *records,
			const Vector *args, int n)
{
	RowType *types = &accum->arg_types;
	Datum *values = palloc(types->n * sizeof(Datum));
	bool *nulls = palloc(types->n);
	StringInfo buffer = makeStringInfo();

	for (int i = 0; i < n; i++)
	{
		Items *items = FIELD(Items, records[i], accum->offset);

		vectors_row(args, types->n, i, values, nulls);
		append_item(arena, items, false, types, values, nulls, buffer);
		compact_if_due(accum, arena, items);
	}
}

static void
partial_merge(Accum *accum, Arena *arena, char *const *records,
			  const Arena *from_arena, char *const *from, int n)
{
	for (int i = 0; i < n; i++)
	{
		Items *items = FIELD(Items, records[i], accum->offset);
		const Bytes *other = &FIELD(Items, from[i], accum->offset)->list;

		bytes_append(arena, &items->list, bytes_data(from_arena, other),
					 other->length);
		compact_if_due(accum, arena, items);
	}
}

static Datum
partial_finish(Accum *accum, const Arena *arena, const char *record,
			   bool *isnull)
{
	Run run;
	NullableDatum result = aggregate(&run, accum, arena,
									 FIELD(const Items, record, accum->offset));

	if (OidIsValid(run.partial->final.fn_oid))
	{
		run.fcinfo->args[0] = result;
		for (int i = 1; i < run.partial->nfinal_args; i++)
			run.fcinfo->args[i] = (NullableDatum){0, true};
		result = call(&run, &run.partial->final, run.partial->nfinal_args);
	}
	*isnull = result.isnull;
	return MakeExpandedObjectReadOnly(result.value, result.isnull,
									  get_typlen(accum->result_type));
}

const AccumMethods partial_aggregate = {
	"partial", -1, partial_lay_out, partial_add, partial_merge, partial_finish};
