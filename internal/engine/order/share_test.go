package order_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/engine/order"
)

// Replicas of two versions that differed here would lose messages between them.
func TestPartitionOfNeverChanges(t *testing.T) {
	t.Parallel()
	const checksum = 0xCBF43926 // the check value of CRC-32
	assert.Equal(t, checksum%61, order.PartitionOf("123456789", 5, 61))
	assert.Equal(t, 3, order.PartitionOf("", 7, 4))
}

// settle lets the replicas act on each other's claims, in random groups that see the
// same ones, until none of them changes its mind.
func settle(t *testing.T, claims []order.Claim, partitions int, random *rand.Rand) {
	t.Helper()
	for range 100 {
		seen, stable := slices.Clone(claims), true
		for i, claim := range seen {
			share := order.Share(claim.Replica, seen, partitions)
			stable = stable && slices.Equal(share, claim.Partitions)
			if random.IntN(2) == 0 {
				claims[i].Partitions = share
			}
		}
		if stable {
			return
		}
	}
	require.Fail(t, "the shares never settle", "%v", claims)
}

func TestSharesSettleEvenlyAsReplicasComeAndGo(t *testing.T) {
	t.Parallel()
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		partitions := 1 + random.IntN(12)
		var claims []order.Claim
		for range 12 {
			if len(claims) > 1 && random.IntN(3) == 0 {
				leaver := random.IntN(len(claims))
				claims = slices.Delete(claims, leaver, leaver+1)
			} else {
				// One that was cut off comes back with a claim to everything.
				joiner := order.Claim{Replica: strconv.Itoa(random.Int())}
				if random.IntN(4) == 0 {
					joiner.Partitions = order.Share(joiner.Replica, []order.Claim{joiner}, partitions)
				}
				claims = append(claims, joiner)
			}
			settle(t, claims, partitions, random)

			var all []int
			for _, claim := range claims {
				require.Less(t, len(claim.Partitions)*len(claims), partitions+len(claims), "seed %d", seed)
				require.GreaterOrEqual(t, len(claim.Partitions), partitions/len(claims), "seed %d", seed)
				all = append(all, claim.Partitions...)
			}
			slices.Sort(all)
			require.Len(t, all, partitions, "seed %d", seed)
			require.Len(t, slices.Compact(all), partitions, "seed %d", seed)
		}
	}
}

func TestANewcomerTakesNoMoreThanItsShare(t *testing.T) {
	t.Parallel()
	one := []order.Claim{{Replica: "a"}, {Replica: "b", Partitions: []int{0}}}
	assert.Empty(t, order.Share("a", one, 1))

	four := []order.Claim{{Replica: "a"}, {Replica: "b", Partitions: []int{0, 2}}, {Replica: "c", Partitions: []int{1, 3}}}
	assert.Equal(t, []int{3}, order.Share("a", four, 4))
	assert.Equal(t, []int{0, 2}, order.Share("b", four, 4))
	assert.Equal(t, []int{1}, order.Share("c", four, 4))
}
