package plan

// Order says that a subscription keeps order per key: a message does not start before
// every earlier one with its key is done with.
//
// A subscription with several partitions is listed once for each, under the same name.
// Each has a consumer of its own, which reads all the messages and handles those of
// its share of the keys.
type Order struct {
	// Partition counts from 0, and is below Partitions.
	Partition  int `json:"partition"`
	Partitions int `json:"partitions"`
}

// Partitions is how many the subscription has, which is 1 if it keeps no order.
func (s Subscription) Partitions() int {
	if s.Policy.Order == nil {
		return 1
	}
	return s.Policy.Order.Partitions
}

// IsFurtherPartition reports whether s is a partition but the first of its subscription.
// Code that wants each subscription once skips those.
func (s Subscription) IsFurtherPartition() bool {
	return s.Policy.Order != nil && s.Policy.Order.Partition > 0
}
