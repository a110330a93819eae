/*
 * compat.h
 *	  Everything that differs between the PostgreSQL versions we support.
 *
 * No other file tests PG_VERSION_NUM.  Shims take the newest version's form.
 */
#ifndef STREAMWIN_COMPAT_H
#define STREAMWIN_COMPAT_H

#include "access/nbtree.h"
#include "executor/executor.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "parser/parse_relation.h"
#include "storage/proc.h"
#include "utils/acl.h"
#include "utils/rangetypes.h"

#if PG_VERSION_NUM < 150000 || PG_VERSION_NUM >= 190000
#error "streamwin supports PostgreSQL 15 to 18"
#endif
#if !defined(HAVE_INT128) || SIZEOF_VOID_P != 8
#error "streamwin needs a 64-bit platform with 128-bit integers"
#endif

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#endif

/* The library hides its symbols; 15 does not mark the ones it looks up. */
#if PG_VERSION_NUM < 160000
#undef PGDLLEXPORT
#define PGDLLEXPORT __attribute__((visibility("default")))
#endif

#define SQL_FUNCTION(name) \
	extern PGDLLEXPORT Datum name(PG_FUNCTION_ARGS); \
	PG_FUNCTION_INFO_V1(name)

#if PG_VERSION_NUM < 160000
#define object_ownercheck(class, id, role) \
	((class) == RelationRelationId ? pg_class_ownercheck(id, role) : \
									 pg_database_ownercheck(id, role))
#define range_serialize(type, lower, upper, empty, context) \
	range_serialize(type, lower, upper, empty)
#define ExecInsertIndexTuples(rel, slot, estate, update, nodup, conflict, \
							  arbiters, summarizing) \
	ExecInsertIndexTuples(rel, slot, estate, update, nodup, conflict, arbiters)
#endif

#if PG_VERSION_NUM < 170000
#define LockHeldByMe(tag, mode, or_stronger) LockHeldByMe(tag, mode)
#define AT_SetExpression AT_AlterColumnType
#define MyProcNumber (MyProc->pgprocno)
#define INTERVAL_NOT_FINITE(interval) false
#endif

#if PG_VERSION_NUM < 180000
#define pg_noreturn _Noreturn
#define ATTRIBUTE_GENERATED_VIRTUAL 'v'
#define ExecutorRun(query, direction, count) \
	ExecutorRun(query, direction, count, true)
#endif

/* The leaf of a B-tree that a key belongs on, locked for writing. */
static inline Buffer
compat_btree_leaf(Relation index, Relation table, BTScanInsert key)
{
	Buffer leaf;

#if PG_VERSION_NUM >= 170000
	_bt_freestack(_bt_search(index, table, key, &leaf, BT_WRITE));
#elif PG_VERSION_NUM >= 160000
	_bt_freestack(_bt_search(index, table, key, &leaf, BT_WRITE, NULL));
#else
	_bt_freestack(_bt_search(index, key, &leaf, BT_WRITE, NULL));
#endif
	return leaf;
}

/* The columns that a query reads from one of its tables. */
static inline Bitmapset *
compat_selected_columns(Query *query, RangeTblEntry *rte)
{
#if PG_VERSION_NUM >= 160000
	return getRTEPermissionInfo(query->rteperminfos, rte)->selectedCols;
#else
	return rte->selectedCols;
#endif
}

/* Where a query keeps its grouping expressions, unless in its target list. */
static inline List **
compat_separate_grouping(Query *query)
{
#if PG_VERSION_NUM >= 180000
	foreach_node(RangeTblEntry, rte, query->rtable)
	{
		if (rte->rtekind == RTE_GROUP)
			return &rte->groupexprs;
	}
#endif
	return NULL;
}

/* Writes grouping expressions out in place, as versions before 18 do. */
static inline void
compat_flatten_grouping(Query *query)
{
#if PG_VERSION_NUM >= 180000
	if (!query->hasGroupRTE || query->groupingSets != NIL)
		return;
	query->targetList =
		(List *) flatten_group_exprs(NULL, query, (Node *) query->targetList);
	query->havingQual = flatten_group_exprs(NULL, query, query->havingQual);
	query->hasGroupRTE = false;
	foreach_node(RangeTblEntry, rte, query->rtable)
	{
		if (rte->rtekind == RTE_GROUP)
		{
			rte->rtekind = RTE_RESULT;
			rte->groupexprs = NIL;
		}
	}
#endif
}

#endif /* STREAMWIN_COMPAT_H */
