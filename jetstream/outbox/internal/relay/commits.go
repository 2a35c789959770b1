package relay

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/outbox/internal/table"
)

const (
	// shortestPause is the least time between two questions about open transactions.
	shortestPause = 4 * time.Millisecond
	// pauseShare is how many times the pause fits into the time since the latest write.
	pauseShare = 4
	// watchFor is when the pause has grown so long that the survey is as quick.
	watchFor = pauseShare * surveyInterval
	// maxWatched bounds the transactions that pile up while the relay does not run.
	maxWatched = 4096
)

// commits notices when the transactions that this process has written in end.
//
// The caller commits without telling us, so it asks the database: often just after a
// write, then ever more rarely, and not at all while no transaction is open. NOTIFY
// would tell at once, but makes all commits queue for one lock, and a LISTEN does not
// pass a pooler. Only speed depends on this, since the survey finds every row.
type commits struct {
	table *table.Table
	added chan struct{}

	mu sync.Mutex
	// open has the writes by the ID of their transaction. It takes them before watch
	// runs too, since a service may write as soon as it has started, or earlier.
	open map[int64]*writes
}

// writes is what one transaction has written.
type writes struct {
	lanes    []table.Lane
	latestAt time.Time
}

func newCommits(t *table.Table) *commits {
	return &commits{table: t, added: make(chan struct{}, 1), open: map[int64]*writes{}}
}

func (c *commits) add(transaction int64, messages []jetstream.Prepared) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w := c.open[transaction]
	if w == nil && len(c.open) >= maxWatched {
		return
	}
	if w == nil {
		w = &writes{}
		c.open[transaction] = w
	}
	w.latestAt = time.Now()
	for _, message := range messages {
		lane := table.LaneOf(message)
		if !slices.Contains(w.lanes, lane) {
			w.lanes = append(w.lanes, lane)
		}
	}
	graceful.Nudge(c.added)
}

// watch wakes the lanes of each transaction that ends, until ctx does.
func (c *commits) watch(ctx context.Context, wake func(table.Lane)) {
	var due <-chan time.Time
	for {
		select {
		case <-c.added:
		case <-due:
		case <-ctx.Done():
			return
		}
		backoff.Sleep(ctx, shortestPause)
		ended, err := c.table.Ended(ctx, c.ids())
		if err != nil {
			ended = nil // The survey reports a database that is away.
		}
		lanes, quiet := c.remove(ended)
		for lane := range lanes {
			wake(lane)
		}
		due = nil
		if quiet < watchFor {
			due = time.After(quiet/pauseShare - shortestPause)
		}
	}
}

func (c *commits) ids() []int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.open))
}

// remove forgets the transactions that have ended or are too old to watch. It returns
// the lanes of the former, and how long ago the latest write of the remaining ones was.
// That is watchFor if none remains.
func (c *commits) remove(ended []int64) (lanes map[table.Lane]bool, quiet time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	lanes = map[table.Lane]bool{}
	for _, id := range ended {
		for _, lane := range c.open[id].lanes {
			lanes[lane] = true
		}
		delete(c.open, id)
	}
	quiet = watchFor
	for id, w := range c.open {
		age := time.Since(w.latestAt)
		if age >= watchFor {
			delete(c.open, id)
		}
		quiet = min(quiet, age)
	}
	return lanes, quiet
}
