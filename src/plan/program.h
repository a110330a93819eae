/*
 * program.h
 *	  The expressions that are evaluated on a stream's rows as they arrive.
 */
#ifndef STREAMWIN_PROGRAM_H
#define STREAMWIN_PROGRAM_H

#include "nodes/parsenodes.h"

#include "accum/accum.h"

/* Vars in these expressions have varno 1 and the table's attribute numbers. */
typedef struct Program
{
	TupleDesc desc;
	List *filters; /* all must be true for a row to count */
	List *terms;   /* numbered from NUM_FIXED_TERMS */
	List *calls;   /* run only to see if they raise; see program_call() */

	/* Set by program_prepare(). */
	Bitmapset *columns;
	List *comparisons; /* filters that are run a column at a time */
	List *other_filters;
	AttrNumber *aliases; /* per term: the column that it is, or 0 */
	List *computed; /* per term: its planned expression, unless a column or NULL */
	bool needs_executor;

	/* Executor state, which must not outlive a transaction. */
	MemoryContext step_context;
	struct ProgramState *state;
} Program;

extern Program *program_create(Oid relid, MemoryContext step_context);
extern int program_term(Program *program, Expr *expression);
extern void program_call(Program *program, List *guards,
						 RangeTblFunction *function);
extern bool expression_can_raise(Expr *expression);
extern Expr *guarded_expression(List *guards, Expr *expression);
extern void program_prepare(Program *program);
extern char **program_run(Program *program, Vector *columns, Batch *batch);

#endif /* STREAMWIN_PROGRAM_H */
