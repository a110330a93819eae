/*
 * plan.h
 *	  A window's query, split into what runs on arrival and what runs on firing.
 *
 * An incremental plan aggregates rows as they arrive, and fires a query in
 * which the aggregated stream has been replaced by its groups.  A buffered plan
 * keeps the rows, and fires the query with each stream replaced by them.  Only
 * one stream can be aggregated on arrival; any others are buffered beside it.
 */
#ifndef STREAMWIN_PLAN_H
#define STREAMWIN_PLAN_H

#include "nodes/parsenodes.h"

#include "catalog/stream.h"
#include "catalog/window.h"
#include "plan/program.h"

/* One per stream, however often the query names it. */
typedef struct PlanInput
{
	Stream *stream;
	Program *program;
	List *keys;			/* terms */
	int fire_when;		/* a term, or NO_TERM */
	Bitmapset *columns; /* all that the window reads, by attribute number */
	List *accums;		/* if it is aggregated on arrival */
	int lookup_keys;	/* how many, if a join can look its groups up by key */
	Accum *buffer;		/* if it is not */
	List *buffered;		/* the attribute numbers of the buffer's columns */
	List *entries;		/* the range table entries that stand for this input */
} PlanInput;

typedef struct QueryPlan
{
	const Window *window;
	MemoryContext step_context; /* reset between transactions */
	List *relations;			/* all that the query uses, by OID */

	int ninputs;
	PlanInput *inputs;
	int nkeys;
	KeyType *keys;
	List *accums; /* of all inputs */

	Query *query;			  /* what runs on firing */
	TupleDesc output;		  /* its columns */
	bool incremental;		  /* no input is buffered */
	const char *why_buffered; /* if all are */
	bool direct;	  /* the query only filters and projects the groups */
	int *key_outputs; /* with direct: per key, the column that it is, or -1 */
	bool repeatable;  /* does replaying the log rebuild the same state? */
} QueryPlan;

/* plan.c */
extern bool enable_incremental;
extern Query *plan_read_query(Oid view, List **relations);
extern void plan_check_access(Oid stream);
extern pg_noreturn void plan_refuse_without_stream(void);
extern QueryPlan *plan_create(const Window *window);
extern char *plan_signature(const QueryPlan *plan);

/* aggregate.c */
extern bool enable_kernels;

/* explain.c */
extern char *plan_explain(const QueryPlan *plan);

#endif /* STREAMWIN_PLAN_H */
