/*
 * tree.h
 *	  Ordered sets of records in an arena: slices, and the sessions of a key.
 *
 * A tree is the Ref of its root.  Its records begin with a TreeNode.
 */
#ifndef STREAMWIN_TREE_H
#define STREAMWIN_TREE_H

#include "state/arena.h"

typedef struct TreeNode
{
	Ref left;
	Ref right;
	int64 key;
} TreeNode;

static inline int64
tree_key(const Arena *arena, Ref node)
{
	return ((TreeNode *) arena_at(arena, node))->key;
}

extern void tree_insert(Arena *arena, Ref *tree, Ref ref, int64 key);
extern void tree_delete(Arena *arena, Ref *tree, Ref ref);

extern Ref tree_ceiling(const Arena *arena, Ref tree, int64 key);

extern Ref tree_next(const Arena *arena, Ref tree, Ref node);

/* The last node whose key is at most this, or 0. */
static inline Ref
tree_floor(const Arena *arena, Ref tree, int64 key)
{
	Ref found = 0;

	while (tree != 0)
	{
		TreeNode *node = arena_at(arena, tree);

		found = node->key <= key ? tree : found;
		tree = node->key <= key ? node->right : node->left;
	}
	return found;
}

static inline Ref
tree_first(const Arena *arena, Ref tree)
{
	return tree_ceiling(arena, tree, PG_INT64_MIN);
}

/* The least key, or the greatest int64 if the tree is empty. */
static inline int64
tree_first_key(const Arena *arena, Ref tree)
{
	return tree != 0 ? tree_key(arena, tree_first(arena, tree)) : PG_INT64_MAX;
}

#define tree_foreach(node, arena, tree) \
	for (Ref node = tree_first(arena, tree); (node) != 0; \
		 (node) = tree_next(arena, tree, node))

#endif /* STREAMWIN_TREE_H */
