package testbed

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
)

// NewCluster prepares three nodes that route to each other.
func NewCluster(dir, config string) ([]*Node, error) {
	routes := make([]string, 3)
	for i := range routes {
		routes[i] = loopback(FreePort())
	}
	var nodes []*Node
	var errs []error
	for i, own := range routes {
		n, err := NewNode(dir, fmt.Sprint("n", i+1), fmt.Sprintf(
			"cluster { name: test, listen: %s, routes: [nats://%s] }\n%s", own, strings.Join(routes, ", nats://"), config))
		nodes, errs = append(nodes, n), append(errs, err)
	}
	return nodes, errors.Join(errs...)
}

// Found starts new nodes, and returns once they are one healthy JetStream system.
//
// When two nodes of nats-server 2.10 elect a leader just as the third arrives, the
// third may follow that leader without ever becoming a peer, and no stream can be
// placed on it. Such a cluster is wiped and founded again.
func Found(nodes ...*Node) (err error) {
	for range 5 {
		for _, n := range nodes {
			err := n.Start()
			if err != nil {
				return err
			}
		}
		err = awaitPeers(nodes)
		if err == nil {
			return nil
		}
		for _, n := range nodes {
			err := n.Wipe()
			if err != nil {
				return err
			}
		}
	}
	return err
}

func awaitPeers(nodes []*Node) error {
	counted := func(jsz []byte) bool {
		var state struct {
			Meta struct {
				Size int `json:"cluster_size"`
			} `json:"meta_cluster"`
		}
		return len(nodes) == 1 || json.Unmarshal(jsz, &state) == nil && state.Meta.Size == len(nodes)
	}
	for _, n := range nodes {
		err := n.AwaitCurrent()
		if err != nil {
			return err
		}
		err = n.await("/jsz", 3*time.Second, counted)
		if err != nil {
			return err
		}
	}
	return nil
}
