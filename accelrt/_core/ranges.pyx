"""Ranges of bytes that each bear a number, in a tree that finds the highest number on any other range.

It is a treap, ordered by start and end. Nothing here runs Python code, so it can be used in a critical section.
"""

cimport cython
from libc.stdlib cimport calloc, free

from accelrt._core.threads cimport atomic_add, atomic_load

cdef uint64_t visits = 0


def nodes_visited():
    """The work of all searches so far, by which a test can tell how it grows."""
    return atomic_load(&visits)


cdef uint64_t scrambled(uint64_t number) noexcept:
    for _ in range(2):
        number *= 0x9E3779B97F4A7C15ULL
        number ^= number >> 32
    return number


cdef Node* summarised(Node* node) noexcept:
    cdef Node* child
    node.last_end, node.highest_stamp = node.end, node.stamp
    for side in range(2):
        child = node.children[side]
        if child != NULL:
            node.last_end = max(node.last_end, child.last_end)
            node.highest_stamp = max(node.highest_stamp, child.highest_stamp)
    return node


cdef Node* with_node(Node* tree, Node* new) noexcept:
    """The new root. It frees `new` if the tree has that range already."""
    if tree == NULL:
        return summarised(new)
    if new.start == tree.start and new.end == tree.end:
        tree.stamp = max(tree.stamp, new.stamp)
        free(new)
        return summarised(tree)
    cdef int side = new.end > tree.end if new.start == tree.start else new.start > tree.start
    cdef Node* child = with_node(tree.children[side], new)
    if child.priority <= tree.priority:
        tree.children[side] = child
        return summarised(tree)
    tree.children[side] = child.children[1 - side]
    child.children[1 - side] = summarised(tree)
    return summarised(child)


cdef struct Search:
    const char* start
    const char* end
    int64_t highest
    uint64_t visits


cdef void visit(const Node* node, Search* search) noexcept:
    if node == NULL or node.last_end <= search.start or node.highest_stamp <= search.highest:
        return
    search.visits += 1
    if node.start >= search.end:
        visit(node.children[0], search)
        return
    if node.end > search.start:
        search.highest = max(search.highest, node.stamp)
    # The side with the higher stamp goes first, which mostly spares the other.
    cdef const Node* left = node.children[0]
    cdef const Node* right = node.children[1]
    cdef int first = left == NULL or (right != NULL and right.highest_stamp > left.highest_stamp)
    visit(node.children[first], search)
    visit(node.children[1 - first], search)


cdef void free_tree(Node* node) noexcept:
    if node != NULL:
        free_tree(node.children[0])
        free_tree(node.children[1])
        free(node)


@cython.final
cdef class StampedRanges:
    cdef int stamp(self, const char* ptr, int64_t extent, int64_t stamp) except -1:
        """Give these bytes a positive number."""
        if extent == 0:
            return 0
        cdef Node* node = <Node*>calloc(1, sizeof(Node))
        if node == NULL:
            raise MemoryError
        self.count += 1
        node.start, node.end, node.stamp, node.priority = ptr, ptr + extent, stamp, scrambled(self.count)
        self.root = with_node(self.root, node)
        return 0

    cdef int64_t highest(self, const char* ptr, int64_t extent) noexcept:
        """The highest number that any of these bytes has been given, or 0."""
        cdef Search search = Search(ptr, ptr + extent, 0, 0)
        if extent:
            visit(self.root, &search)
        atomic_add(&visits, search.visits)
        return search.highest

    def __dealloc__(self):
        free_tree(self.root)
