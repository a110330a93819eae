/*
 * reference.h
 *	  The planner's view of each place where a query names a stream.
 */
#ifndef STREAMWIN_REFERENCE_H
#define STREAMWIN_REFERENCE_H

#include "plan/plan.h"

/* A query, and the entry in its range table that leads to the stream. */
typedef struct Level
{
	Query *query;
	int rtindex;
} Level;

typedef struct Reference
{
	int input;
	RangeTblEntry *entry;
	Bitmapset *columns; /* attribute numbers; 0 is the whole row */

	/*
	 * From the query that names the stream outward.  All but the last only
	 * filter and project the stream, so they can be evaluated on arrival.
	 */
	List *levels;

	/* Every way up from the stream, as a list of levels that goes to the end. */
	List *paths;

	List *filters; /* conditions on one row, lowered to the stream */
	List *sites;   /* where each stands in the query, as Node ** */
	List *residue; /* the last level's conditions that are not among them */
	bool nullable; /* in the last level, by an outer join */
	bool absence_tested; /* a condition can see those NULLs */
} Reference;

static inline Level *
reference_top(const Reference *reference)
{
	return llast(reference->levels);
}

/* reference.c */
extern List *references_find(QueryPlan *plan, Query *query);
extern List *references_to(List *references, int input);
extern void reference_ascend(Reference *reference, Level *level);
extern List *reference_take_filters(const Reference *reference);
extern Expr *reference_lower(const Reference *reference, Node *expression);
extern bool level_has_one_source(const Level *level);
extern bool level_is_mentioned(const Level *level, Node *expression);
extern bool query_aggregates(const Query *query);
extern List *query_grouping(Query *query);
extern bool is_hashable_equality(Node *condition);
extern List *jointree_conditions(Node *tree);

/* probe.c */
extern void plan_probes(Program *program, List *references);

/* buffered.c */
extern void plan_buffered(QueryPlan *plan, int index, List *references);

/* incremental.c */
extern const char *plan_incremental(QueryPlan *plan, List *references,
									const Reference *reference, List *keys);

/* aggregate.c */
typedef struct AggregatePlanner
{
	QueryPlan *plan;
	const Reference *reference;
	bool rolls_up;		  /* are the groups aggregated again on firing? */
	const char *obstacle; /* why the query must be buffered after all */
} AggregatePlanner;

extern Expr *plan_aggregate(AggregatePlanner *planner, Aggref *aggref);
extern Expr *plan_group_has_rows(AggregatePlanner *planner);

/* plan.c */
extern void plan_set_keys(QueryPlan *plan, int index, List *keys);
extern void plan_replace_entry(QueryPlan *plan, int input, RangeTblEntry *entry,
							   List *columns);
extern void plan_replace_stream(QueryPlan *plan, const Reference *reference);

#endif /* STREAMWIN_REFERENCE_H */
