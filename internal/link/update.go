package link

import (
	"context"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// restateTimeout is how long [API.UpdateStream] waits for an answer that it does not need.
const restateTimeout = time.Second

// UpdateStream replaces a stream's config, in a way that holds through a restart.
//
// Before 2.15, a server of a cluster mishandles an update if it restarts within a minute
// or so. It first runs the stream as it was created, and if that was with one replica, it
// confirms messages alone and then loses them. Version 2.11 forgets the stream instead,
// and deletes its copy. Creating the stream again changes nothing now, but gives such a
// server the new config to start from.
func (a API) UpdateStream(ctx context.Context, name string, config any) error {
	var updated natsjs.StreamInfo
	err := a.Call(ctx, "STREAM.UPDATE."+name, config, &updated)
	isClustered := updated.Cluster != nil && updated.Cluster.Name != ""
	if err != nil || !isClustered || !a.Version(ctx).Below(15) {
		return err
	}
	// The update stands whatever the answer, which is a refusal if another has followed it.
	ctx, cancel := context.WithTimeout(ctx, restateTimeout)
	defer cancel()
	_ = a.Call(ctx, "STREAM.CREATE."+name, config, nil)
	return nil
}
