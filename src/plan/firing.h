/*
 * firing.h
 *	  Running a plan's query over the state of one window.
 */
#ifndef STREAMWIN_FIRING_H
#define STREAMWIN_FIRING_H

#include "plan/plan.h"
#include "state/group.h"

/* A result row is window_start, window_end, the query's columns, is_closed. */
#define RESULT_START 0
#define RESULT_END 1
#define RESULT_FIRST_COLUMN 2
#define RESULT_EXTRA_COLUMNS 3

typedef void (*RowCallback)(void *arg, Datum *values, bool *nulls);

typedef struct Firing Firing;

extern Firing *firing_create(QueryPlan *plan, const GroupLayout *keys,
							 RowCallback callback, void *arg);
extern void firing_begin(Firing *firing, TimestampTz start, TimestampTz end,
						 bool closed);
extern void firing_add(Firing *firing, const Arena *arena, char *const *records,
					   int n);
extern void firing_set_key(Firing *firing, const Arena *arena,
						   const char *record);
extern void firing_set_table(Firing *firing, const GroupTable *table);
extern void firing_end(Firing *firing);
extern void firing_check(QueryPlan *plan);

#endif /* STREAMWIN_FIRING_H */
