/*
 * ddl.h
 *	  Following, or refusing, commands that bear on streams and windows.
 *
 * The event triggers run after the command, so a refusal rolls it back.  They
 * find what it may have changed by the locks that the transaction holds, and
 * so never wait for a table that the command has nothing to do with.
 */
#ifndef STREAMWIN_DDL_H
#define STREAMWIN_DDL_H

#include "api/api.h"

/* alter.c */
extern bool ddl_has_locked(Oid relid);
extern Oid ddl_target(Node *statement);
extern List *ddl_commands(Node *statement, AlterTableType type);

/* columns.c */
extern void columns_follow(CatalogRow *stream, Node *statement);

/* outputs.c */
#define NUM_WINDOW_PARTS 4

/* The columns of window_def that name relations, the result table first. */
extern const char *const window_parts[NUM_WINDOW_PARTS];

extern void outputs_follow(const CatalogRow *window, Node *statement,
						   Oid target);
extern void outputs_check_view(Oid view);

/* partitions.c */
extern void partitions_follow(Node *statement);

/* restore.c */
extern void restore_arrange(void);
extern void restore_require_finished(void);

/* triggers.c */
extern void triggers_check(const CatalogRow *stream, Oid table, Node *statement);
extern void triggers_arm(Oid table, Oid function);
extern void triggers_drop(Oid stream);

/* types.c */
extern void types_follow(Node *statement);

#endif /* STREAMWIN_DDL_H */
