package console_test

import (
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/dev/testbed"
)

func TestADLQWithoutALeaderIsNeverShownAsEmptyOrWell(t *testing.T) {
	t.Parallel()
	// With one replica its only server is down. With two, the other cannot elect itself.
	for _, replicas := range []string{"1", "2"} {
		t.Run(replicas+" replicas", func(t *testing.T) {
			t.Parallel()
			w := e2e.NewCluster(t)
			s := siteOn(t, w, "name: jobs\ndlq: {stream: {num_replicas: "+replicas+"}}")
			id := s.fail(3, "boom", "{}")
			require.NoError(t, s.module.Stop(t.Context()))
			leader := w.Stream(dlqStream).Cluster.Leader
			w.Nodes[slices.IndexFunc(w.Nodes, func(n *testbed.Node) bool { return n.Name == leader })].Stop()
			e2e.Eventually(t, "the rest of the cluster answers", func() bool {
				listing, err := s.desk.List(t.Context(), dlq.Filter{}, dlq.Page{})
				return err == nil && listing.Incomplete && listing.Total == 3
			})

			// Each look at the cases waits for the silent stream, so they are taken side by side.
			var looks sync.WaitGroup
			for _, look := range []struct {
				site           *site
				page           string
				status         int
				want, unwanted string
			}{
				{s.withNewDesk(), "cases", http.StatusOK, "(?s)" + dlqStream + " does not answer.*not everything can be seen", "Nothing to work on"},
				{s.withNewDesk(), "case?id=" + id, http.StatusServiceUnavailable, "A stream does not answer", "purged"},
				{s, "lag", http.StatusOK, dlqStream + " does not answer", "No consumers"},
				{s, "case?id=" + id, http.StatusOK, "It cannot be read now", `value="retry"|No copy`},
				{s, "confirm?verb=retry&all=on", http.StatusOK, "(?s)Nothing to retry.*which does not answer", "no copy"},
			} {
				looks.Go(func() {
					status, body := look.site.request(look.page, nil)
					assert.Equal(t, look.status, status, look.page)
					assert.Regexp(t, look.want, body)
					assert.NotRegexp(t, look.unwanted, body)
				})
			}
			looks.Wait()
		})
	}
}
