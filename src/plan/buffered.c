/*
 * buffered.c
 *	  Planning a query to run over buffered rows.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"

#include "plan/reference.h"

/* With several references, a row counts if any of them wants it. */
static List *
any_filter(List *references)
{
	List *alternatives = NIL;
	ListCell *cell;

	foreach(cell, references)
	{
		List *filters = ((Reference *) lfirst(cell))->filters;

		/* A volatile one would be applied twice. */
		if (filters == NIL || contain_volatile_functions((Node *) filters))
			return NIL;
		alternatives = lappend(alternatives, make_ands_explicit(filters));
	}
	return list_make1(make_orclause(alternatives));
}

/* Those that the query reads, now that any filters have been taken out of it. */
static Bitmapset *
columns_on_firing(const PlanInput *input, List *references)
{
	Bitmapset *columns = NULL;
	ListCell *cell;
	ListCell *var;

	foreach(cell, references)
	{
		Level *level = linitial(((Reference *) lfirst(cell))->levels);

		foreach(var, pull_vars_of_level((Node *) level->query, 0))
		{
			if (lfirst_node(Var, var)->varno == level->rtindex)
				columns =
					bms_add_member(columns, lfirst_node(Var, var)->varattno);
		}
	}
	return bms_is_member(InvalidAttrNumber, columns) ?
			   input->columns :
			   bms_intersect(columns, input->columns);
}

static void
add_buffer(QueryPlan *plan, int index, const Bitmapset *columns)
{
	PlanInput *input = &plan->inputs[index];
	Accum *buffer = palloc0(sizeof(Accum));
	ListCell *cell;

	buffer->methods = &row_buffer;
	buffer->input = index;
	buffer->filter = NO_TERM;
	foreach(cell, input->stream->columns)
	{
		StreamColumn *column = lfirst(cell);
		Var *var = makeVar(1, column->attnum, column->type, column->typmod,
						   column->collation, 0);

		if (!bms_is_member(column->attnum, columns))
			continue;
		buffer->args = lappend_int(buffer->args,
								   program_term(input->program, (Expr *) var));
		row_type_add(&buffer->arg_types, column->type);
		input->buffered = lappend_int(input->buffered, column->attnum);
	}
	buffer->args = lappend_int(buffer->args, TERM_SEQUENCE);
	input->buffer = buffer;
	plan->accums = lappend(plan->accums, buffer);
}

/* Plans one input; references are those to all inputs. */
void
plan_buffered(QueryPlan *plan, int index, List *references)
{
	Program *program = plan->inputs[index].program;
	List *own = references_to(references, index);
	ListCell *cell;

	if (list_length(own) == 1)
		program->filters = reference_take_filters(linitial(own));
	else if (own != NIL)
		program->filters = any_filter(own);
	plan_probes(program, own);

	add_buffer(plan, index, columns_on_firing(&plan->inputs[index], own));
	foreach(cell, own)
		plan_replace_stream(plan, lfirst(cell));
}
