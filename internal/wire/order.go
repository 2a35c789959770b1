package wire

import (
	"fmt"
	"regexp"
	"strconv"
)

const (
	// OrderGroup is the priority group of the consumers that Auto has pinned, to keep
	// order per key.
	OrderGroup = "jetbind"
	// KeyMarks is in the metadata of a partition's consumer. It has a fingerprint of the
	// key function of each handler, as package keymark makes and reads them.
	KeyMarks = "jetbind-keys"
)

var partitionSuffix = regexp.MustCompile(`^(.+)_([1-9]\d{0,2})of([1-9]\d{0,2})$`)

// PartitionConsumer names the consumer of a partition, counted from 0, given the name
// that the subscription's consumer has while there is only one. Each number of partitions
// has names of its own, since a position means nothing under another split of the keys.
func PartitionConsumer(whole string, partition, partitions int) string {
	if partitions == 1 {
		return whole
	}
	return fmt.Sprintf("%s_%dof%d", whole, partition+1, partitions)
}

// SplitConsumer undoes [PartitionConsumer].
func SplitConsumer(name string) (whole string, partition, partitions int) {
	parts := partitionSuffix.FindStringSubmatch(name)
	if parts == nil {
		return name, 0, 1
	}
	number, _ := strconv.Atoi(parts[2])
	partitions, _ = strconv.Atoi(parts[3])
	if partitions == 1 || number > partitions {
		return name, 0, 1
	}
	return parts[1], number - 1, partitions
}

// WholeConsumer is the name that the consumers of all partitions have in common.
func WholeConsumer(name string) string {
	whole, _, _ := SplitConsumer(name)
	return whole
}

// RosterSubject is where the replicas that share a consumer's subscription say which
// partitions they work on.
func RosterSubject(stream, consumer string) string {
	return "_JETBIND.roster." + stream + "." + WholeConsumer(consumer)
}
