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

	List *filters; /* conditions on one row, lowered to the stream */
	List *sites;   /* where each stands in the query, as Node ** */
	List *residue; /* the last level's conditions that are not among them */
	bool nullable; /* in the last level, by an outer join */
} Reference;

static inline Level *
reference_top(const Reference *reference)
{
	return llast(reference->levels);
}

/* reference.c */
extern List *references_find(QueryPlan *plan, Query *query);
extern Expr *reference_lower(const Reference *reference, Node *expression);
extern bool level_has_one_source(const Level *level);
extern bool query_aggregates(const Query *query);

/* buffered.c */
extern void plan_buffered(QueryPlan *plan, List *references);

/* incremental.c */
extern const char *plan_incremental(QueryPlan *plan, List *references,
									List *keys);

/* aggregate.c */
typedef struct AggregatePlanner
{
	QueryPlan *plan;
	const Reference *reference;
	const char *obstacle; /* why the query must be buffered after all */
} AggregatePlanner;

extern Expr *plan_aggregate(AggregatePlanner *planner, Aggref *aggref);

/* plan.c */
extern void plan_set_keys(QueryPlan *plan, int input, List *keys);
extern void plan_replace_entry(QueryPlan *plan, int input, RangeTblEntry *entry,
							   List *columns);
extern void plan_replace_stream(QueryPlan *plan, const Reference *reference);

#endif /* STREAMWIN_REFERENCE_H */
