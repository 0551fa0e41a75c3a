/* A circular doubly linked list whose links live inside the items. */
#ifndef TFS_BASE_LIST_H
#define TFS_BASE_LIST_H

#include <stdbool.h>

struct tfs_list {
	struct tfs_list *next;
	struct tfs_list *previous;
};

#define tfs_list_for_each(link, head) \
	for (struct tfs_list *link = (head)->next; (link) != (head); (link) = (link)->next)

static inline void tfs_list_init(struct tfs_list *head)
{
	head->next = head->previous = head;
}

static inline bool tfs_list_empty(const struct tfs_list *head)
{
	return head->next == head;
}

static inline void tfs_list_append(struct tfs_list *head, struct tfs_list *link)
{
	link->next = head;
	link->previous = head->previous;
	head->previous->next = link;
	head->previous = link;
}

/* Leaves the link as an empty list, so removing it twice is harmless. */
static inline void tfs_list_remove(struct tfs_list *link)
{
	link->previous->next = link->next;
	link->next->previous = link->previous;
	tfs_list_init(link);
}

/* Removes and returns the first link of a list that is not empty. */
static inline struct tfs_list *tfs_list_pop(struct tfs_list *head)
{
	struct tfs_list *link = head->next;

	head->next = link->next;
	head->next->previous = head;
	tfs_list_init(link);
	return link;
}

#endif
