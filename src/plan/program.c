/*
 * program.c
 *	  Evaluating filters and terms over a batch.
 *
 * Plain columns cost nothing, and comparisons with a constant that cannot fail
 * run a column at a time.  Everything else goes through the executor, row by
 * row, in a subtransaction, so that a row which raises can be set aside.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/stratnum.h"
#include "access/xact.h"
#include "catalog/pg_opfamily.h"
#include "funcapi.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/resowner.h"

#include "catalog/expression.h"
#include "compat/vectorized.h"
#include "plan/program.h"

typedef struct Comparison
{
	AttrNumber attnum;
	Datum constant;
	Oid collation;
	FmgrInfo function;

	/* Between integers, it holds on this range, or with outside, off it. */
	bool is_range;
	bool outside;
	int64 least;
	int64 greatest;
} Comparison;

typedef struct ProgramState
{
	MemoryContextCallback forget;
	ExprContext *context;
	ExprState *filter;
	ExprState **terms;
	int16 *lengths;
	bool *byval;
	List *columns; /* their indexes */
} ProgramState;

/* A function that an error has interrupted cannot be called again. */
typedef struct CallState
{
	ExprContext *context;
	MemoryContext arguments;
	ExprState *guard;
	SetExprState *function;
	TupleDesc desc;
} CallState;

/* A pass of the executor over some rows, which can resume after an error. */
typedef struct Pass
{
	Vector *columns;
	Vector *terms;
	uint16 *rows;
	int nrows;
	int next;
	int kept;
	List *calls; /* their CallStates */
} Pass;

Program *
program_create(Oid relid, MemoryContext step_context)
{
	Program *program = palloc0(sizeof(Program));
	Relation rel = relation_open(relid, AccessShareLock);

	program->desc = CreateTupleDescCopyConstr(RelationGetDescr(rel));
	program->step_context = step_context;
	relation_close(rel, NoLock);
	return program;
}

/* Returns the expression's number among the terms, adding it if it is new. */
int
program_term(Program *program, Expr *expression)
{
	ListCell *cell;

	foreach(cell, program->terms)
	{
		if (equal(lfirst(cell), expression))
			return NUM_FIXED_TERMS + foreach_current_index(cell);
	}
	program->terms = lappend(program->terms, expression);
	return NUM_FIXED_TERMS + list_length(program->terms) - 1;
}

/* Has a function, as in FROM, called on each row where all the guards hold. */
void
program_call(Program *program, List *guards, RangeTblFunction *function)
{
	program->calls =
		list_append_unique(program->calls, list_make2(guards, function));
}

/* On some rows, that is. */
bool
expression_can_raise(Expr *expression)
{
	return contain_leaked_vars((Node *) expression) &&
		   contain_var_clause((Node *) expression);
}

/* The expression where all the guards hold, and elsewhere NULL or harmless. */
Expr *
guarded_expression(List *guards, Expr *expression)
{
	Node *node = (Node *) expression;
	CaseWhen *when;
	CaseExpr *result;

	if (guards == NIL || IsA(node, Var))
		return expression;

	when = makeNode(CaseWhen);
	when->expr = make_ands_explicit(guards);
	when->result = expression;
	when->location = -1;
	result = makeNode(CaseExpr);
	result->casetype = exprType(node);
	result->casecollid = exprCollation(node);
	result->args = list_make1(when);
	result->defresult = (Expr *) makeNullConst(exprType(node), exprTypmod(node),
											   exprCollation(node));
	result->location = -1;
	return (Expr *) result;
}

/* The column whose Datums an expression returns unchanged, or 0. */
static AttrNumber
aliased_column(Node *node)
{
	if (IsA(node, RelabelType))
		return aliased_column((Node *) ((RelabelType *) node)->arg);
	if (IsA(node, FuncExpr) && (((FuncExpr *) node)->funcid == F_INT8_INT4 ||
								((FuncExpr *) node)->funcid == F_INT8_INT2))
		return aliased_column(linitial(((FuncExpr *) node)->args));
	return IsA(node, Var) ? ((Var *) node)->varattno : InvalidAttrNumber;
}

static void
find_range(Comparison *comparison, const OpExpr *op)
{
	int64 constant;
	int strategy = get_op_opfamily_strategy(op->opno, INTEGER_BTREE_FAM_OID);

	/* x < c is outside of x >= c, which needs no arithmetic on c. */
	comparison->outside = strategy != BTLessEqualStrategyNumber &&
						  strategy != BTEqualStrategyNumber &&
						  strategy != BTGreaterEqualStrategyNumber;
	if (comparison->outside)
		strategy = get_op_opfamily_strategy(get_negator(op->opno),
											INTEGER_BTREE_FAM_OID);
	comparison->is_range = strategy != InvalidStrategy;
	if (!comparison->is_range)
		return;

	constant =
		DatumGetInt64(sign_extend(comparison->constant,
								  lsecond_node(Const, op->args)->constlen));
	comparison->least =
		strategy == BTLessEqualStrategyNumber ? PG_INT64_MIN : constant;
	comparison->greatest =
		strategy == BTGreaterEqualStrategyNumber ? PG_INT64_MAX : constant;
}

/* Leakproof functions raise no error that depends on their arguments. */
static Comparison *
as_comparison(Node *node)
{
	OpExpr *op = (OpExpr *) node;
	Comparison *comparison;

	if (!IsA(op, OpExpr) || list_length(op->args) != 2 ||
		aliased_column(linitial(op->args)) == InvalidAttrNumber ||
		!IsA(lsecond(op->args), Const) ||
		lsecond_node(Const, op->args)->constisnull ||
		!get_func_leakproof(op->opfuncid) || !func_strict(op->opfuncid))
		return NULL;

	comparison = palloc(sizeof(Comparison));
	comparison->attnum = aliased_column(linitial(op->args));
	comparison->constant = lsecond_node(Const, op->args)->constvalue;
	comparison->collation = op->inputcollid;
	fmgr_info(op->opfuncid, &comparison->function);
	fmgr_info_set_expr(node, &comparison->function);
	find_range(comparison, op);
	return comparison;
}

void
program_prepare(Program *program)
{
	ListCell *cell;

	program->columns =
		expression_columns((Node *) list_make3(program->filters, program->terms,
											   program->calls),
						   NULL);
	program->calls = (List *) expression_planner((Expr *) program->calls);

	foreach(cell, program->filters)
	{
		Expr *filter = expression_planner(lfirst(cell));
		Comparison *comparison = as_comparison((Node *) filter);

		if (comparison != NULL)
			program->comparisons = lappend(program->comparisons, comparison);
		else
			program->other_filters = lappend(program->other_filters, filter);
	}
	program->needs_executor =
		program->other_filters != NIL || program->calls != NIL;

	program->aliases = palloc(list_length(program->terms) * sizeof(AttrNumber));
	foreach(cell, program->terms)
	{
		Expr *term = expression_planner(lfirst(cell));
		AttrNumber alias = aliased_column((Node *) term);
		bool null = IsA(term, Const) && ((Const *) term)->constisnull;
		bool computed = alias == InvalidAttrNumber && !null;

		program->aliases[foreach_current_index(cell)] = alias;
		program->computed = lappend(program->computed, computed ? term : NULL);
		program->needs_executor |= computed;
	}
}

/* These two clear the flags of the rows that fail. */
VECTORIZED static void
compare_range(const Comparison *comparison, const Vector *column,
			  bool *pg_restrict flags, int n)
{
	bool *inside = palloc(n);
	const bool *nulls = column->nulls;
	bool outside = comparison->outside;

	flag_between((int64 *) column->values, n, comparison->least,
				 comparison->greatest, inside);
	for (int i = 0; i < n; i++)
		flags[i] &= inside[i] ^ outside;
	for (int i = 0; nulls != NULL && i < n; i++)
		flags[i] &= nulls[i] ^ true;
}

static void
compare_by_function(Comparison *comparison, Vector *column, bool *flags, int n)
{
	LOCAL_FCINFO(fcinfo, 2);

	vector_expand(column, n);
	InitFunctionCallInfoData(*fcinfo, &comparison->function, 2,
							 comparison->collation, NULL, NULL);
	fcinfo->args[0].isnull = false;
	fcinfo->args[1] = (NullableDatum){comparison->constant, false};
	for (int i = 0; i < n; i++)
	{
		fcinfo->args[0].value = column->values[i];
		fcinfo->isnull = false;
		flags[i] = flags[i] && !vector_isnull(column, i) &&
				   DatumGetBool(FunctionCallInvoke(fcinfo)) && !fcinfo->isnull;
	}
}

static void
compare_entries(Comparison *comparison, const Vector *column, bool *flags, int n)
{
	bool *passes = memset(palloc(column->nentries), true, column->nentries);

	compare_by_function(comparison, &(Vector){column->dictionary}, passes,
						column->nentries);
	for (int i = 0; i < n; i++)
		flags[i] &= passes[column->values[i]] & !vector_isnull(column, i);
}

/* Lists the rows that pass all comparisons, and returns how many. */
static int
run_comparisons(const Program *program, Vector *columns, int n, uint16 *rows)
{
	bool *flags = memset(palloc(n), true, n);
	ListCell *cell;

	foreach(cell, program->comparisons)
	{
		Comparison *comparison = lfirst(cell);
		Vector *column = &columns[comparison->attnum - 1];

		if (comparison->is_range)
			compare_range(comparison, column, flags, n);
		else if (column->dictionary != NULL)
			compare_entries(comparison, column, flags, n);
		else
			compare_by_function(comparison, column, flags, n);
	}
	return rows_where(flags, n, rows);
}

static void
forget_state(void *arg)
{
	((Program *) arg)->state = NULL;
}

static void
start_executor(Program *program)
{
	MemoryContext previous = MemoryContextSwitchTo(program->step_context);
	ProgramState *state = palloc0(sizeof(ProgramState));
	int nterms = list_length(program->terms);

	state->context = CreateStandaloneExprContext();
	state->context->ecxt_scantuple =
		ExecStoreAllNullTuple(MakeSingleTupleTableSlot(program->desc,
													   &TTSOpsVirtual));
	state->filter = ExecInitQual(program->other_filters, NULL);
	state->terms = palloc(nterms * sizeof(ExprState *));
	state->lengths = palloc(nterms * sizeof(int16));
	state->byval = palloc(nterms);
	for (int t = 0; t < nterms; t++)
	{
		state->terms[t] = ExecInitExpr(list_nth(program->computed, t), NULL);
		get_typlenbyval(exprType(list_nth(program->terms, t)),
						&state->lengths[t], &state->byval[t]);
	}

	for (int attnum = 0;
		 (attnum = bms_next_member(program->columns, attnum)) > 0;)
		state->columns = lappend_int(state->columns, attnum - 1);

	state->forget =
		(MemoryContextCallback){.func = forget_state, .arg = program};
	MemoryContextRegisterResetCallback(program->step_context, &state->forget);
	program->state = state;
	MemoryContextSwitchTo(previous);
}

static TupleDesc
call_result(const RangeTblFunction *function)
{
	TupleDesc desc;
	Oid type;

	if (function->funccolnames != NIL)
		return BlessTupleDesc(BuildDescFromLists(function->funccolnames,
												 function->funccoltypes,
												 function->funccoltypmods,
												 function->funccolcollations));
	get_expr_result_type(function->funcexpr, &type, &desc);
	if (desc == NULL && type != RECORDOID)
	{
		desc = CreateTemplateTupleDesc(1);
		TupleDescInitEntry(desc, 1, NULL, type, -1, 0);
	}
	return desc;
}

static List *
start_calls(const Program *program)
{
	List *calls = NIL;
	ListCell *cell;

	foreach(cell, program->calls)
	{
		RangeTblFunction *function = lsecond(lfirst(cell));
		CallState *call = palloc(sizeof(CallState));

		call->context = CreateStandaloneExprContext();
		call->context->ecxt_scantuple = program->state->context->ecxt_scantuple;
		call->arguments =
			AllocSetContextCreate(CurrentMemoryContext, "streamwin arguments",
								  ALLOCSET_SMALL_SIZES);
		call->guard = ExecInitQual(linitial(lfirst(cell)), NULL);
		call->function =
			ExecInitTableFunctionResult((Expr *) function->funcexpr,
										call->context, NULL);
		call->desc = call_result(function);
		if (call->desc != NULL)
			calls = lappend(calls, call);
	}
	return calls;
}

static void
run_calls(List *calls)
{
	ListCell *cell;

	foreach(cell, calls)
	{
		CallState *call = lfirst(cell);

		if (ExecQual(call->guard, call->context))
			tuplestore_end(ExecMakeTableFunctionResult(call->function,
													   call->context,
													   call->arguments,
													   call->desc, false));
	}
}

/* Results are left in the current memory context, which lasts for the batch. */
static bool
evaluate_row(Program *program, Pass *pass, int row)
{
	ProgramState *state = program->state;
	TupleTableSlot *slot = state->context->ecxt_scantuple;
	bool isnull;
	ListCell *cell;

	foreach(cell, state->columns)
		vectors_row(&pass->columns[lfirst_int(cell)], 1, row,
					&slot->tts_values[lfirst_int(cell)],
					&slot->tts_isnull[lfirst_int(cell)]);
	if (state->filter != NULL &&
		!DatumGetBool(ExecEvalExpr(state->filter, state->context, &isnull)))
		return false;

	for (int t = 0; t < list_length(program->terms); t++)
	{
		Datum value;

		if (state->terms[t] == NULL)
			continue;
		value = ExecEvalExpr(state->terms[t], state->context, &isnull);
		if (!isnull && state->lengths[t] == -1)
			value = PointerGetDatum(PG_DETOAST_DATUM_PACKED(value));
		else if (state->byval[t])
			value = sign_extend(value, state->lengths[t]);
		pass->terms[t].values[row] = value;
		pass->terms[t].nulls[row] = isnull;
	}
	run_calls(pass->calls);
	return true;
}

/* Others say that something is wrong with the server or with the query. */
static bool
is_caused_by_row(int sqlerrcode)
{
	switch (ERRCODE_TO_CATEGORY(sqlerrcode))
	{
		case ERRCODE_CONNECTION_EXCEPTION:
		case ERRCODE_TRANSACTION_ROLLBACK:
		case ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION:
		case ERRCODE_INSUFFICIENT_RESOURCES:
		case ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE:
		case ERRCODE_OPERATOR_INTERVENTION:
		case ERRCODE_SYSTEM_ERROR:
			return false;
		default:
			return true;
	}
}

/* Goes on to the end, or returns the message of the row that raised. */
static char *
evaluate_rows(Program *program, Pass *pass)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData *volatile error = NULL;

	pass->calls = start_calls(program);
	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		while (pass->next < pass->nrows)
		{
			int row = pass->rows[pass->next++];

			CHECK_FOR_INTERRUPTS();
			if (evaluate_row(program, pass, row))
				pass->rows[pass->kept++] = row;
		}
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;

	if (error != NULL && !is_caused_by_row(error->sqlerrcode))
		ReThrowError(error);
	return error != NULL ? error->message : NULL;
}

static char **
run_executor(Program *program, Pass *pass, int n)
{
	int nterms = list_length(program->terms);
	char **errors = NULL;
	char *message;
	ListCell *cell;

	if (program->state == NULL)
		start_executor(program);
	foreach(cell, program->state->columns)
		vector_expand(&pass->columns[lfirst_int(cell)], n);
	for (int t = 0; t < nterms; t++)
	{
		if (list_nth(program->computed, t) != NULL)
			pass->terms[t] = (Vector){palloc0(n * sizeof(Datum)), palloc0(n)};
	}

	while ((message = evaluate_rows(program, pass)) != NULL)
	{
		if (errors == NULL)
			errors = palloc0(n * sizeof(char *));
		errors[pass->rows[pass->next - 1]] = message;
	}

	for (int t = 0; t < nterms; t++)
	{
		if (list_nth(program->computed, t) != NULL &&
			memchr(pass->terms[t].nulls, true, n) == NULL)
			pass->terms[t].nulls = NULL;
	}
	pass->nrows = pass->kept;
	return errors;
}

/*
 * Adds the terms to a batch that has the fixed ones, and drops the rows that
 * are filtered out or raise an error.  columns is indexed by attribute number
 * less one.  Returns NULL, or for each of the original rows its error or NULL.
 * A term that is just a column may still need vector_expand().
 */
char **
program_run(Program *program, Vector *columns, Batch *batch)
{
	int nterms = list_length(program->terms);
	Vector *terms = palloc((NUM_FIXED_TERMS + nterms) * sizeof(Vector));
	Pass pass = {columns, terms + NUM_FIXED_TERMS, NULL, batch->n};
	char **errors = NULL;

	batch->terms =
		memcpy(terms, batch->terms, NUM_FIXED_TERMS * sizeof(Vector));
	batch->nterms = NUM_FIXED_TERMS + nterms;
	for (int t = 0; t < nterms; t++)
	{
		if (program->aliases[t] != InvalidAttrNumber)
			pass.terms[t] = columns[program->aliases[t] - 1];
		else if (list_nth(program->computed, t) == NULL)
			pass.terms[t] = vector_of_nulls(batch->n);
		else
			pass.terms[t] = (Vector){NULL};
	}
	if (program->comparisons == NIL && !program->needs_executor)
		return NULL;

	pass.rows = palloc(batch->n * sizeof(uint16));
	pass.nrows = run_comparisons(program, columns, batch->n, pass.rows);
	if (program->needs_executor && pass.nrows > 0)
		errors = run_executor(program, &pass, batch->n);
	batch_keep(batch, pass.rows, pass.nrows);
	return errors;
}
