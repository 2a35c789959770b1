package relay

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/outbox/internal/table"
)

func TestARelayThatDoesNotRunRemembersABoundedNumberOfTransactions(t *testing.T) {
	t.Parallel()
	c := newCommits(nil)
	for transaction := range int64(2 * maxWatched) {
		c.add(transaction, []jetstream.Prepared{{Stream: "orders"}})
	}
	assert.Len(t, c.ids(), maxWatched)

	c.add(0, []jetstream.Prepared{{Stream: "payments"}})
	lanes, _ := c.remove([]int64{0})
	assert.Equal(t, map[table.Lane]bool{{Stream: "orders"}: true, {Stream: "payments"}: true}, lanes, "one that is watched can still write more")
}
