/*
 * expression.h
 *	  Options that are SQL expressions over a stream's row.
 *
 * They are stored as text in a form that reads the same under any settings.
 */
#ifndef STREAMWIN_EXPRESSION_H
#define STREAMWIN_EXPRESSION_H

#include "nodes/nodes.h"
#include "nodes/pg_list.h"

/* The argument of option_error_context(). */
typedef struct OptionText
{
	const char *option;
	const char *text;
} OptionText;

extern void option_error_context(void *arg);

extern List *expression_parse_list(Oid relid, const char *option,
								   const char *text);
extern Node *expression_parse(Oid relid, const char *option, const char *text,
							  Oid type);
extern char *expression_deparse(Oid relid, List *expressions);
extern bool expression_names_column(const char *stored, const char *column);
extern char *expression_rename(Oid relid, const char *stored, const char *from,
							   const char *to);
extern bool is_window_bound_function(Oid function);
extern bool expression_is_repeatable(Node *expression);
extern Bitmapset *expression_columns(Node *expression, Bitmapset *attnums);

extern int portable_settings_begin(void);

#endif /* STREAMWIN_EXPRESSION_H */
