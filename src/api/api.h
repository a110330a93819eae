/*
 * api.h
 *	  What the SQL-callable functions share.
 */
#ifndef STREAMWIN_API_H
#define STREAMWIN_API_H

#include "nodes/parsenodes.h"

#include "catalog/stream.h"
#include "catalog/window.h"
#include "compat/compat.h"
#include "plan/plan.h"

/* arguments.c */
extern void api_begin_any_change(FunctionCallInfo fcinfo);
extern void api_begin_change(FunctionCallInfo fcinfo);
extern Datum api_required(FunctionCallInfo fcinfo, const char *name);
extern bool api_is_given(FunctionCallInfo fcinfo, const char *name);
extern void api_require_read_committed(const char *function);
extern void api_copy_options(FunctionCallInfo fcinfo, CatalogRow *row);
extern void api_require_option(const CatalogRow *row, const char *name);
extern void api_check_owner(Oid relid);
extern CatalogRow *api_find_stream(Oid relid);
extern CatalogRow *api_stream(Oid relid, LOCKMODE mode);
extern void api_require_event_time(const Stream *stream);
extern CatalogRow *api_window(Oid relid, LOCKMODE mode);
extern Window *api_window_to_read(Oid result);
extern CatalogRow *api_window_to_change(FunctionCallInfo fcinfo);
extern void api_execute(const char *format, ...) pg_attribute_printf(1, 2);

/* inspect.c */
extern void api_require_select(Oid relid);
extern bool api_can_watch(Oid relid, Oid role);
extern Window *api_window_to_watch(Oid result);

/* live.c */
extern void live_init(void);

/* stream.c */
extern char *stream_check_source(const Stream *stream, const char *source);
extern void stream_require_unread(const CatalogRow *stream, const char *what);
extern void stream_remove(CatalogRow *stream);

/* window.c */
extern Window *window_check_definition(CatalogRow *row);
extern bool window_can_be_shared(const QueryPlan *plan);
extern Window *window_try_out(CatalogRow *row);
extern void window_remove(CatalogRow *window, DropBehavior behavior);

/* relations.c */
extern void window_create_relations(CatalogRow *window, text *qualified_name,
									const char *query);
extern void window_replace_query(CatalogRow *row, const char *query);

/* utility.c */
extern void utility_init(void);

#endif /* STREAMWIN_API_H */
