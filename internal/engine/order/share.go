package order

import (
	"cmp"
	"hash/crc32"
	"slices"
)

// PartitionOf returns the partition that handles a message. One without a key goes
// by its sequence. Replicas of every version must agree on this, or they would each
// leave a message to the other.
func PartitionOf(key string, sequence uint64, partitions int) int {
	if key == "" {
		return int(sequence % uint64(partitions))
	}
	return int(uint64(crc32.ChecksumIEEE([]byte(key))) % uint64(partitions))
}

// Claim is the partitions that one replica says are its own.
type Claim struct {
	Replica    string
	Partitions []int
}

// Share returns the partitions that a replica should have, given the claims of all
// replicas including itself. Those who see the same claims come to the same result:
// the shares differ by one at most, and as few partitions as possible move.
func Share(replica string, claims []Claim, partitions int) []int {
	claims = slices.SortedFunc(slices.Values(claims), func(a, b Claim) int {
		return cmp.Or(cmp.Compare(len(b.Partitions), len(a.Partitions)), cmp.Compare(a.Replica, b.Replica))
	})
	room := make([]int, len(claims))
	for p := range partitions {
		room[p%len(claims)]++
	}

	owners := slices.Repeat([]int{-1}, partitions)
	for i, claim := range claims {
		for p := range owners {
			if owners[p] < 0 && room[i] > 0 && slices.Contains(claim.Partitions, p) {
				owners[p] = i
				room[i]--
			}
		}
	}

	var share []int
	for p, owner := range owners {
		if owner < 0 {
			owner = slices.IndexFunc(room, func(left int) bool { return left > 0 })
			room[owner]--
		}
		if claims[owner].Replica == replica {
			share = append(share, p)
		}
	}
	return share
}
