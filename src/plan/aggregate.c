/*
 * aggregate.c
 *	  Choosing the accumulators for each aggregate call.
 *
 * An aggregate becomes an expression over accumulators' results, so that avg is
 * a sum over a count, and calls that need the same accumulator share it.
 *
 * Checkpoints must open under any PostgreSQL version, so the choice may not
 * depend on it.  Built-in aggregates with an internal state differ between
 * versions, and are therefore either covered by kernels or buffered.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "plan/reference.h"

bool enable_kernels;

/* An aggregate call, lowered to the stream. */
typedef struct Call
{
	AggregatePlanner *planner;
	Aggref *aggref;
	FormData_pg_aggregate form; /* without its variable-length fields */
	bool builtin;
	char *name;
	List *args;
	Expr *filter;
} Call;

static bool
same_accum(const Accum *a, const Accum *b)
{
	return a->methods == b->methods && a->filter == b->filter &&
		   equal(a->args, b->args) && a->result_type == b->result_type &&
		   a->collation == b->collation && a->function == b->function;
}

static Const *
int8_constant(int64 value)
{
	return makeConst(INT8OID, -1, InvalidOid, sizeof(int64),
					 Int64GetDatum(value), false, true);
}

static Expr *
cast(Expr *expression, Oid type)
{
	return (Expr *) coerce_to_target_type(NULL, (Node *) expression,
										  exprType((Node *) expression), type,
										  -1, COERCION_EXPLICIT,
										  COERCE_EXPLICIT_CAST, -1);
}

/* Returns the column of the groups that holds the accumulator's result. */
static Expr *
group_column(AggregatePlanner *planner, Accum *accum, Oid collation)
{
	PlanInput *input = &planner->plan->inputs[planner->reference->input];
	int position = 0;

	accum->input = planner->reference->input;
	while (position < list_length(input->accums) &&
		   !same_accum(list_nth(input->accums, position), accum))
		position++;
	if (position == list_length(input->accums))
		input->accums = lappend(input->accums, accum);

	return (Expr *) makeVar(reference_top(planner->reference)->rtindex,
							(AttrNumber) (planner->plan->nkeys + position + 1),
							accum->result_type, -1, collation, 0);
}

static Expr *
aggregate_column(Oid function, Oid type, Expr *column)
{
	Aggref *aggref = makeNode(Aggref);

	aggref->aggfnoid = function;
	aggref->aggtype = type;
	aggref->aggcollid = aggref->inputcollid = exprCollation((Node *) column);
	aggref->aggargtypes = list_make1_oid(exprType((Node *) column));
	aggref->args = list_make1(makeTargetEntry(column, 1, NULL, false));
	aggref->aggkind = AGGKIND_NORMAL;
	aggref->aggno = aggref->aggtransno = aggref->location = -1;
	return (Expr *) aggref;
}

/* An accumulator's result for several groups, from its result for each. */
static Expr *
roll_up(Call *call, const Accum *accum, Expr *column)
{
	const AccumMethods *methods = accum->methods;
	Oid type = accum->result_type;

	if (methods == &count_rows_kernel || methods == &count_values_kernel)
	{
		CoalesceExpr *count = makeNode(CoalesceExpr);
		Expr *sum = aggregate_column(F_SUM_INT8, NUMERICOID, column);

		count->coalescetype = INT8OID;
		count->args = list_make2(cast(sum, INT8OID), int8_constant(0));
		count->location = -1;
		return (Expr *) count;
	}
	if (methods == &integer_sum_kernel || methods == &numeric_sum_kernel)
	{
		Oid sum = type == INT8OID ? F_SUM_INT8 : F_SUM_NUMERIC;

		return cast(aggregate_column(sum, NUMERICOID, column), type);
	}
	if (methods == &float_sum_kernel)
		return aggregate_column(F_SUM_FLOAT8, type, column);
	if (accum->function == F_INTERVAL_PL)
		return aggregate_column(F_SUM_INTERVAL, type, column);
	if (methods == &integer_min_kernel || methods == &integer_max_kernel ||
		methods == &fold_kernel)
		return aggregate_column(call->aggref->aggfnoid, type, column);

	call->planner->obstacle =
		psprintf("aggregate %s cannot be rolled up across joins or grouping sets",
				 call->name);
	return column;
}

/* Returns the accumulator's result. */
static Expr *
accumulate_with(Call *call, const AccumMethods *methods, List *args, Oid type,
				Oid function)
{
	AggregatePlanner *planner = call->planner;
	Program *program = planner->plan->inputs[planner->reference->input].program;
	List *guards = call->filter != NULL ? list_make1(call->filter) : NIL;
	Accum *accum = palloc0(sizeof(Accum));
	Expr *column;
	ListCell *cell;

	accum->methods = methods;
	accum->filter =
		guards != NIL ? program_term(program, call->filter) : NO_TERM;
	accum->result_type = type;
	accum->collation = call->aggref->inputcollid;
	accum->function = function;
	accum->aggref = call->aggref;
	foreach(cell, args)
	{
		Expr *arg = guarded_expression(guards, lfirst(cell));

		accum->args = lappend_int(accum->args, program_term(program, arg));
		if (methods != &count_values_kernel)
			row_type_add(&accum->arg_types, exprType(lfirst(cell)));
	}
	if (methods == &first_kernel || methods == &last_kernel)
		accum->args = lappend_int(accum->args, TERM_SEQUENCE);

	column =
		group_column(planner, accum,
					 type == call->aggref->aggtype ? call->aggref->aggcollid :
													 InvalidOid);
	return planner->rolls_up ? roll_up(call, accum, column) : column;
}

static Expr *
accumulate(Call *call, const AccumMethods *methods, Expr *arg, Oid type)
{
	return accumulate_with(call, methods, list_make1(arg), type, InvalidOid);
}

static Expr *
apply(Oid function, List *args)
{
	return (Expr *) makeFuncExpr(function, get_func_rettype(function), args,
								 InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL);
}

static Expr *
count_of(Call *call, Expr *arg)
{
	return accumulate(call, &count_values_kernel, arg, INT8OID);
}

/* Of integers or numerics. */
static Expr *
exact_sum_of(Call *call, Expr *arg)
{
	return accumulate(call,
					  getBaseType(exprType((Node *) arg)) == NUMERICOID ?
						  &numeric_sum_kernel :
						  &integer_sum_kernel,
					  arg, NUMERICOID);
}

static Expr *
interval_sum_of(Call *call, Expr *arg)
{
	return accumulate_with(call, &fold_kernel, list_make1(arg), INTERVALOID,
						   F_INTERVAL_PL);
}

static bool
is_integer(Oid type)
{
	return type == INT2OID || type == INT4OID || type == INT8OID;
}

static bool
orders_as_integer(Oid type)
{
	return is_integer(type) || type == DATEOID || type == TIMEOID ||
		   type == TIMESTAMPOID || type == TIMESTAMPTZOID;
}

static Expr *
sum_kernel(Call *call, Expr *arg, Oid type)
{
	if (is_integer(type))
		return accumulate(call, &integer_sum_kernel, arg, call->aggref->aggtype);
	if (type == NUMERICOID)
		return exact_sum_of(call, arg);
	if (type == FLOAT8OID)
		return accumulate(call, &float_sum_kernel, arg, FLOAT8OID);
	return type == INTERVALOID ? interval_sum_of(call, arg) : NULL;
}

static Expr *
float_avg_of(Call *call, Expr *arg)
{
	Expr *sum;

	if (!call->planner->rolls_up)
		return accumulate(call, &float_avg_kernel, arg, FLOAT8OID);

	/* Unlike sum, avg starts from zero, and so never gives -0. */
	sum =
		apply(F_FLOAT8PL,
			  list_make2(cast((Expr *) int8_constant(0), FLOAT8OID),
						 accumulate(call, &float_sum_kernel, arg, FLOAT8OID)));
	return apply(F_FLOAT8DIV,
				 list_make2(sum, cast(count_of(call, arg), FLOAT8OID)));
}

static Expr *
avg_kernel(Call *call, Expr *arg, Oid type)
{
	if (type == FLOAT4OID || type == FLOAT8OID)
		return float_avg_of(call, cast(arg, FLOAT8OID));
	if (type == INTERVALOID)
	{
		Expr *sum = interval_sum_of(call, arg);

		return apply(F_INTERVAL_DIV,
					 list_make2(sum, cast(count_of(call, arg), FLOAT8OID)));
	}
	else
	{
		Expr *sum = exact_sum_of(call, arg);

		return apply(F_NUMERIC_DIV,
					 list_make2(sum, cast(count_of(call, arg), NUMERICOID)));
	}
}

static Expr *
variance_kernel(Call *call, Expr *arg, Oid type)
{
	static const Oid signature[] = {INT8OID, NUMERICOID, NUMERICOID, BOOLOID,
									BOOLOID};
	bool narrow = type == INT2OID || type == INT4OID;
	Expr *wide;
	List *args;

	if (type == FLOAT4OID || type == FLOAT8OID)
		return apply(call->form.aggfinalfn,
					 list_make1(accumulate(call, &float_moments_kernel,
										   cast(arg, FLOAT8OID),
										   FLOAT8ARRAYOID)));

	/* Accumulators are added in a fixed order, since checkpoints depend on it. */
	wide = cast(arg, narrow ? INT8OID : NUMERICOID);
	args = list_make1(count_of(call, arg));
	args = lappend(args, exact_sum_of(call, arg));
	args = lappend(args,
				   exact_sum_of(call, apply(narrow ? F_INT8MUL : F_NUMERIC_MUL,
											list_make2(wide, wide))));
	args =
		lappend(args, makeBoolConst(strstr(call->name, "_pop") == NULL, false));
	args = lappend(args,
				   makeBoolConst(strstr(call->name, "stddev") != NULL, false));
	return apply(catalog_function("exact_variance", lengthof(signature),
								  signature),
				 args);
}

static Expr *
builtin_kernel(Call *call)
{
	Expr *arg = linitial(call->args);
	Oid type = getBaseType(exprType((Node *) arg));
	const char *name = call->name;
	Expr *result = NULL;

	if (strcmp(name, "sum") == 0)
		result = sum_kernel(call, arg, type);
	else if (strcmp(name, "avg") == 0)
		result = avg_kernel(call, arg, type);
	else if (strncmp(name, "var", 3) == 0 || strncmp(name, "stddev", 6) == 0)
		result = variance_kernel(call, arg, type);
	else if (OidIsValid(call->form.aggsortop) && orders_as_integer(type))
		result = accumulate(call,
							strcmp(name, "max") == 0 ? &integer_max_kernel :
													   &integer_min_kernel,
							arg, type);

	if (result == NULL && call->form.aggtransfn == call->form.aggcombinefn &&
		!OidIsValid(call->form.aggfinalfn))
		result = accumulate_with(call, &fold_kernel, call->args,
								 call->aggref->aggtype, call->form.aggtransfn);
	return result;
}

static Expr *
first_or_last_kernel(Call *call)
{
	static const Oid signature[] = {ANYELEMENTOID, ANYOID};

	if (call->aggref->aggfnoid != catalog_function(call->name, 2, signature) ||
		!orders_as_integer(getBaseType(exprType(lsecond(call->args)))))
		return NULL;
	return accumulate_with(call,
						   strcmp(call->name, "first") == 0 ? &first_kernel :
															  &last_kernel,
						   call->args, call->aggref->aggtype, InvalidOid);
}

static Expr *
use_kernel(Call *call)
{
	if (call->aggref->aggfnoid == F_COUNT_)
		return accumulate_with(call, &count_rows_kernel, NIL, INT8OID,
							   InvalidOid);
	if (call->args == NIL)
		return NULL;
	if (call->aggref->aggfnoid == F_COUNT_ANY)
		return count_of(call, linitial(call->args));
	if (!call->builtin)
		return first_or_last_kernel(call);
	return list_length(call->args) == 1 ? builtin_kernel(call) : NULL;
}

static Expr *
use_partial(Call *call)
{
	Form_pg_aggregate form = &call->form;

	if (!OidIsValid(form->aggcombinefn) || form->aggtranstype == RECORDOID)
		return NULL;
	if (form->aggtranstype == INTERNALOID &&
		(call->builtin || !OidIsValid(form->aggserialfn)))
		return NULL;
	if (call->builtin && call->aggref->aggtype == INTERVALOID)
		return NULL; /* sum and avg have an internal state from 17 on */
	return accumulate_with(call, &partial_aggregate, call->args,
						   call->aggref->aggtype, call->aggref->aggfnoid);
}

static Expr *
use_distinct(Call *call)
{
	KeyType key;

	if (call->aggref->aggfnoid != F_COUNT_ANY || call->args == NIL ||
		!key_type_supported(exprType(linitial(call->args))))
		return NULL;
	key_type_init(&key, exprType(linitial(call->args)),
				  call->aggref->inputcollid);
	if (!key_hash_is_portable(&key))
		return NULL;
	return accumulate(call, &count_distinct_kernel, linitial(call->args),
					  INT8OID);
}

/* Returns what is wrong with the arguments, if anything. */
static const char *
lower_call(Call *call)
{
	const Reference *reference = call->planner->reference;
	Aggref *aggref = call->aggref;
	ListCell *cell;

	if (aggref->aggorder != NIL)
		return "takes its input in order";
	if (aggref->aggfilter != NULL &&
		(call->filter =
			 reference_lower(reference, (Node *) aggref->aggfilter)) == NULL)
		return "has a FILTER that needs more than one row of the stream";
	foreach(cell, aggref->args)
	{
		Expr *arg =
			reference_lower(reference,
							(Node *) lfirst_node(TargetEntry, cell)->expr);

		if (arg == NULL)
			return "has an argument that needs more than one row of the stream";
		if (!value_type_storable(exprType((Node *) arg)) &&
			aggref->aggfnoid != F_COUNT_ANY)
			return "has an argument of a type that cannot be stored";
		call->args = lappend(call->args, arg);
	}
	return NULL;
}

/* A condition that leaves out a group which holds only other streams' rows. */
Expr *
plan_group_has_rows(AggregatePlanner *planner)
{
	Accum *count = palloc0(sizeof(Accum));

	count->methods = &count_rows_kernel;
	count->filter = NO_TERM;
	count->result_type = INT8OID;

	return make_opclause(Int8LessOperator, BOOLOID, false,
						 (Expr *) int8_constant(0),
						 group_column(planner, count, InvalidOid), InvalidOid,
						 InvalidOid);
}

/* On failure, sets the planner's obstacle. */
Expr *
plan_aggregate(AggregatePlanner *planner, Aggref *aggref)
{
	HeapTuple tuple =
		SearchSysCache1(AGGFNOID, ObjectIdGetDatum(aggref->aggfnoid));
	Call call = {planner, aggref, *(Form_pg_aggregate) GETSTRUCT(tuple),
				 aggref->aggfnoid < FirstGenbkiObjectId,
				 get_func_name(aggref->aggfnoid)};
	const char *problem;
	Expr *result = NULL;

	ReleaseSysCache(tuple);
	problem = lower_call(&call);
	if (problem == NULL && aggref->aggdistinct != NIL)
	{
		result = use_distinct(&call);
		problem = "has DISTINCT";
	}
	else if (problem == NULL)
	{
		if (!enable_kernels && !planner->rolls_up &&
			aggref->aggfnoid != F_COUNT_ANY)
			result = use_partial(&call);
		if (result == NULL)
			result = use_kernel(&call);
		if (result == NULL)
			result = use_partial(&call);
		problem = "has no state that can be combined and saved";
	}

	if (result != NULL)
		return result;
	planner->obstacle = psprintf("aggregate %s %s", call.name, problem);
	return (Expr *) aggref;
}
