package order

import "container/heap"

// Queue holds messages, and gives out first the one that is due first or, of those
// that are due together, the oldest. That one is at index 0. The zero value is empty.
type Queue[T any] []*Message[T]

// Add puts a message in the queue.
func (q *Queue[T]) Add(m *Message[T]) { heap.Push((*messageHeap[T])(q), m) }

// Take removes the first message and returns it.
func (q *Queue[T]) Take() *Message[T] {
	m := (*q)[0]
	heap.Pop((*messageHeap[T])(q))
	return m
}

type messageHeap[T any] []*Message[T]

func (q *messageHeap[T]) Len() int { return len(*q) }

func (q *messageHeap[T]) Less(i, j int) bool {
	a, b := (*q)[i], (*q)[j]
	if a.due != b.due {
		return a.due < b.due
	}
	return a.Sequence < b.Sequence
}

func (q *messageHeap[T]) Swap(i, j int) { (*q)[i], (*q)[j] = (*q)[j], (*q)[i] }

func (q *messageHeap[T]) Push(item any) {
	m, _ := item.(*Message[T])
	*q = append(*q, m)
}

func (q *messageHeap[T]) Pop() any {
	last := len(*q) - 1
	m := (*q)[last]
	(*q)[last] = nil
	*q = (*q)[:last]
	return m
}
