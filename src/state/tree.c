/*
 * tree.c
 *	  A treap whose links are Refs.
 *
 * PostgreSQL's rbtree links by pointer, which a copied arena
 * could not follow.  A node's priority is a hash of its Ref, and its Ref also
 * breaks ties between equal keys.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "state/tree.h"

static inline TreeNode *
node_at(const Arena *arena, Ref ref)
{
	return arena_at(arena, ref);
}

static inline bool
precedes(int64 key, Ref ref, const TreeNode *other, Ref other_ref)
{
	return key < other->key || (key == other->key && ref < other_ref);
}

static inline Ref *
child_toward(const Arena *arena, Ref parent, int64 key, Ref ref)
{
	TreeNode *node = node_at(arena, parent);

	return precedes(key, ref, node, parent) ? &node->left : &node->right;
}

void
tree_insert(Arena *arena, Ref *tree, Ref ref, int64 key)
{
	TreeNode *node = node_at(arena, ref);
	uint32 priority = murmurhash32(ref);
	Ref *less = &node->left;
	Ref *greater = &node->right;
	Ref rest;

	while (*tree != 0 && murmurhash32(*tree) > priority)
		tree = child_toward(arena, *tree, key, ref);

	/* The node takes this subtree's place, and splits it into its children. */
	node->key = key;
	for (rest = *tree; rest != 0;)
	{
		TreeNode *other = node_at(arena, rest);

		if (precedes(key, ref, other, rest))
		{
			*greater = rest;
			greater = &other->left;
			rest = other->left;
		}
		else
		{
			*less = rest;
			less = &other->right;
			rest = other->right;
		}
	}
	*less = *greater = 0;
	*tree = ref;
}

void
tree_delete(Arena *arena, Ref *tree, Ref ref)
{
	TreeNode *node = node_at(arena, ref);
	Ref less = node->left;
	Ref greater = node->right;

	while (*tree != ref)
		tree = child_toward(arena, *tree, node->key, ref);

	while (less != 0 && greater != 0)
	{
		if (murmurhash32(less) > murmurhash32(greater))
		{
			*tree = less;
			tree = &node_at(arena, less)->right;
			less = *tree;
		}
		else
		{
			*tree = greater;
			tree = &node_at(arena, greater)->left;
			greater = *tree;
		}
	}
	*tree = less != 0 ? less : greater;
}

static Ref
first_after(const Arena *arena, Ref tree, int64 key, Ref ref)
{
	Ref found = 0;

	while (tree != 0)
	{
		TreeNode *node = node_at(arena, tree);

		if (precedes(key, ref, node, tree))
		{
			found = tree;
			tree = node->left;
		}
		else
			tree = node->right;
	}
	return found;
}

/* The first node whose key is at least this, or 0. */
Ref
tree_ceiling(const Arena *arena, Ref tree, int64 key)
{
	return first_after(arena, tree, key, 0);
}

Ref
tree_next(const Arena *arena, Ref tree, Ref node)
{
	return first_after(arena, tree, tree_key(arena, node), node);
}
