// Package testbed runs the servers of jetbind's own tests, on loopback. They are
// embedded unless JETBIND_NATS_SERVER names a nats-server binary.
package testbed

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/embedded"
)

// BinaryVariable names the environment variable that selects a server binary.
const BinaryVariable = "JETBIND_NATS_SERVER"

// Node is one server, which keeps its ports and its store across restarts.
type Node struct {
	Name string
	// Binary is the nats-server to run; empty is the embedded one.
	Binary string

	dir           string
	port, monitor int
	server        *server.Server
	process       *exec.Cmd
}

// NewNode prepares a JetStream server in dir. config is added to its config
// file; a jetstream block there replaces the default one, and may use $STORE.
func NewNode(dir, name, config string) (*Node, error) {
	n := &Node{Name: name, Binary: os.Getenv(BinaryVariable), dir: dir, port: FreePort(), monitor: FreePort()}
	return n, n.Configure(config)
}

// Configure rewrites the node's config file, for its next start or reload.
func (n *Node) Configure(config string) error {
	const base = "server_name: %q\nlisten: 127.0.0.1:%d\nhttp: 127.0.0.1:%d\n" +
		"jetstream { store_dir: $STORE, max_file: 1TB, max_mem: 4GB }\n"
	text := fmt.Sprintf(base, n.Name, n.port, n.monitor) + config + "\n"
	text = strings.ReplaceAll(text, "$STORE", fmt.Sprintf("%q", n.store()))
	return os.WriteFile(n.configFile(), []byte(text), 0o600)
}

// Extend adds to the node's config file, for its next start.
func (n *Node) Extend(config string) error {
	text, err := os.ReadFile(n.configFile())
	if err != nil {
		return err
	}
	return os.WriteFile(n.configFile(), append(text, config...), 0o600)
}

func (n *Node) store() string { return filepath.Join(n.dir, n.Name) }

func (n *Node) configFile() string { return filepath.Join(n.dir, n.Name+".conf") }

func (n *Node) logFile() string { return filepath.Join(n.dir, n.Name+".log") }

// Address is the node's host and port for clients.
func (n *Node) Address() string { return loopback(n.port) }

// URL is the node's address for clients.
func (n *Node) URL() string { return "nats://" + n.Address() }

// Start returns once the node takes connections.
func (n *Node) Start() error {
	if n.Binary == "" {
		opts, err := server.ProcessConfigFile(n.configFile())
		if err != nil {
			return err
		}
		opts.NoSigs = true
		n.server, err = embedded.Start(opts)
		return err
	}
	n.process = exec.CommandContext(context.Background(), n.Binary, "-c", n.configFile(), "-l", n.logFile())
	err := n.process.Start()
	if err != nil {
		return err
	}
	return n.await("/healthz?js-enabled-only=true", time.Minute, nil)
}

// AwaitCurrent returns once the node has a leader and has caught up with it.
func (n *Node) AwaitCurrent() error { return n.await("/healthz", time.Minute, nil) }

// AwaitApplied returns once a cluster's node has carried out every change of a stream or
// a consumer that it knows to be agreed. The node that answers a request can be done
// with it before the others are.
func (n *Node) AwaitApplied() error {
	return n.await("/raftz?group=_meta_", time.Minute, func(raftz []byte) bool {
		var accounts map[string]map[string]struct {
			Committed uint64 `json:"committed"`
			Applied   uint64 `json:"applied"`
		}
		err := json.Unmarshal(raftz, &accounts)
		for _, groups := range accounts {
			meta := groups["_meta_"]
			return err == nil && meta.Applied >= meta.Committed
		}
		return false
	})
}

// LeafLinks tells the node's leaf links apart, so that a test can see one being replaced.
func (n *Node) LeafLinks() (links []string, err error) {
	var page struct {
		Leafs []struct {
			ID   int `json:"id"`
			Port int `json:"port"`
		} `json:"leafs"`
	}
	err = n.await("/leafz", time.Minute, func(leafz []byte) bool { return json.Unmarshal(leafz, &page) == nil })
	for _, leaf := range page.Leafs {
		links = append(links, fmt.Sprint(leaf.ID, ":", leaf.Port))
	}
	return links, err
}

// HasSubscriber reports whether the node knows of a subscription to exactly that subject.
func (n *Node) HasSubscriber(subject string) (bool, error) {
	var found bool
	err := n.await("/subsz?subs=1&test="+url.QueryEscape(subject), time.Minute, func(subsz []byte) bool {
		found = bytes.Contains(subsz, []byte(strconv.Quote(subject)))
		return true
	})
	return found, err
}

// await polls a monitoring page until it is served, and meets the condition if there is one.
func (n *Node) await(path string, patience time.Duration, condition func(page []byte) bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://127.0.0.1:%d%s", n.monitor, path), nil)
	if err != nil {
		return err
	}
	answer := []byte("it does not answer")
	for request.Close = true; backoff.Sleep(ctx, 20*time.Millisecond); {
		response, err := http.DefaultClient.Do(request)
		if err == nil {
			answer, _ = io.ReadAll(response.Body)
			_ = response.Body.Close()
			if response.StatusCode == http.StatusOK && (condition == nil || condition(answer)) {
				return nil
			}
		}
	}
	log, _ := os.ReadFile(n.logFile()) // an embedded node has none
	return fmt.Errorf("node %s is not healthy: %s\n%s", n.Name, answer, log[max(len(log)-2000, 0):])
}

// Reload makes a running node follow a new config, as given to [NewNode].
// A process does so a moment after it returns.
func (n *Node) Reload(config string) error {
	err := n.Configure(config)
	if err != nil {
		return err
	}
	if n.server != nil {
		return n.server.Reload()
	}
	return n.Signal(syscall.SIGHUP)
}

// Signal is for a node that runs as a process.
func (n *Node) Signal(s os.Signal) error { return n.process.Process.Signal(s) }

// EnterLameDuck has the node warn its clients, and shut down slowly.
func (n *Node) EnterLameDuck() error {
	if n.server != nil {
		go n.server.LameDuckShutdown() // Stop ends it
		return nil
	}
	return exec.CommandContext(context.Background(), n.Binary, "--signal", fmt.Sprint("ldm=", n.process.Process.Pid)).Run()
}

// Stop ends the node, if it runs: a process is killed, an embedded one shut down.
func (n *Node) Stop() {
	if n.server != nil {
		embedded.Stop(n.server)
	}
	if n.process != nil {
		_ = n.process.Process.Kill()
		_ = n.process.Wait()
	}
	n.server, n.process = nil, nil
}

// Wipe stops the node and empties its store, as when its disk is replaced.
func (n *Node) Wipe() error {
	n.Stop()
	return os.RemoveAll(n.store())
}
