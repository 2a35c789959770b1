package provision

import (
	"context"
	"errors"
	"sync"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/provision/diff"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// placementPatience is how long a cluster may need to learn how much room its
// servers have, after they start or a stream gives some up.
const placementPatience = 3 * time.Second

// room takes back the extra replicas of streams that one [Apply] has just created. A
// service must not fail to boot because its first stream took the storage, or the last
// of max_ha_assets, that the rest of it needs.
type room struct {
	api link.API

	mu sync.Mutex
	// spare holds the creations of streams whose replicas were only a default.
	spare []plan.Change
	// shrunk holds those creations, by stream, as they are now that they have one replica.
	shrunk map[string]plan.Change
	// settled is when the cluster should know where it has room.
	settled time.Time
}

func newRoom(api link.API) *room {
	return &room{api: api, shrunk: map[string]plan.Change{}, settled: time.Now().Add(placementPatience)}
}

// offer notes a new stream that may give up its extra replicas.
func (r *room) offer(creation plan.Change) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if creation.Stream.Replicas > 1 {
		r.spare = append(r.spare, creation)
	}
}

// timesMade counts the streams that have given up replicas.
func (r *room) timesMade() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.shrunk)
}

// make shrinks the last stream that was offered, and reports whether the refused write
// is worth another try. seen is [room.timesMade] from before that write. If room has been
// made since, for a write that ran beside it, no further stream is shrunk.
func (r *room) make(ctx context.Context, refusal error, seen int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.shrunk) > seen {
		return true
	}
	if len(r.spare) == 0 {
		return false
	}
	last := r.spare[len(r.spare)-1]
	name := last.Stream.Name
	live, raw, err := readInfo[natsjs.StreamInfo](ctx, r.api, "STREAM.INFO."+name)
	if err != nil || live == nil {
		return false
	}
	cause, _ := errors.AsType[*natsjs.APIError](refusal)
	last.Shortfall = "with more, the rest of the service did not fit: " + cause.Description
	last.Stream = live.Config
	last.Stream.Replicas = 1
	diff.NoteShortfall(&last.Stream, last.Shortfall)
	err = r.api.UpdateStream(ctx, name, patch(raw, live.Config, last.Stream))
	if err != nil {
		return false
	}
	r.spare = r.spare[:len(r.spare)-1]
	r.shrunk[name] = last
	r.settled = time.Now().Add(placementPatience)
	return true
}

// amend returns the change as it has turned out, which differs if its stream was shrunk.
func (r *room) amend(change plan.Change) plan.Change {
	r.mu.Lock()
	defer r.mu.Unlock()
	shrunk, isShrunk := r.shrunk[change.Stream.Name]
	if isShrunk && change.Consumer == nil {
		return shrunk
	}
	return change
}

// awaitPlacement waits a moment, and reports false once the cluster has had its time.
func (r *room) awaitPlacement(ctx context.Context) bool {
	r.mu.Lock()
	settled := r.settled
	r.mu.Unlock()
	return time.Now().Before(settled) && backoff.Sleep(ctx, 200*time.Millisecond)
}
