/*
 * key_filter.h
 *	  Telling from a group's keys that a reader does not want its result row.
 */
#ifndef STREAMWIN_KEY_FILTER_H
#define STREAMWIN_KEY_FILTER_H

#include "nodes/params.h"

#include "plan/plan.h"
#include "state/group.h"

typedef struct KeyFilter KeyFilter;

extern bool key_filter_is_harmless(Node *condition);
extern KeyFilter *key_filter_create(const QueryPlan *plan,
									const AttrNumber *attnums, List *conditions,
									ParamListInfo params);
extern bool key_filter_gave_up(const KeyFilter *filter);
extern bool key_filter_passes(KeyFilter *filter, const Arena *arena,
							  const GroupLayout *layout, const char *record);

#endif /* STREAMWIN_KEY_FILTER_H */
