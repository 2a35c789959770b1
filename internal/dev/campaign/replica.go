//go:build unix

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"

	"github.com/jetbind/jetbind/internal/dev/campaign/service"
	"github.com/jetbind/jetbind/jetstream"
)

// fleet is the replicas of both services, and what they have in common.
type fleet struct {
	dir, program, journal, dsn string
	replicas                   []*replica

	mu        sync.Mutex
	processes uint32
	crashes   []string
}

func (f *fleet) add(name string, c service.Config) *replica {
	c.Journal = f.journal
	r := &replica{fleet: f, name: name, program: f.program, config: c}
	f.replicas = append(f.replicas, r)
	return r
}

func (f *fleet) of(service string) []*replica {
	return slices.DeleteFunc(slices.Clone(f.replicas), func(r *replica) bool { return r.config.Name != service })
}

func (f *fleet) nextProcess() uint32 {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.processes++
	return f.processes
}

func (f *fleet) noteCrash(r *replica, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.crashes = append(f.crashes, fmt.Sprintf("%s at %s: %v", r.name, time.Now().Format(time.TimeOnly), err))
}

func (f *fleet) crashed() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.crashes)
}

// replica keeps one process of a service running, as an orchestrator does. It has a link
// of its own to each node.
type replica struct {
	fleet *fleet
	name  string
	links []*toxiproxy.Proxy
	// program and config may be changed while the replica is stopped.
	program string
	config  service.Config
	keeper  sync.WaitGroup

	mu      sync.Mutex
	wanted  bool
	process *os.Process
	number  uint32 // the process's, in the journal
}

func (r *replica) start() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wanted = true
	r.keeper.Go(r.keep)
}

func (r *replica) keep() {
	for {
		cmd, err := r.spawn()
		if err != nil {
			r.fleet.noteCrash(r, err)
		}
		if cmd == nil {
			return
		}
		err = cmd.Wait()
		r.mu.Lock()
		wanted := r.wanted
		r.mu.Unlock()
		// A process that was told to end has the status 0, or -1 if the signal ended it.
		status := cmd.ProcessState.ExitCode()
		if status != service.KilledStatus && (wanted || status > 0) {
			r.fleet.noteCrash(r, err)
			time.Sleep(time.Second)
		}
	}
}

// spawn returns nil if the replica is to stay down.
func (r *replica) spawn() (*exec.Cmd, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.wanted {
		return nil, nil
	}
	log, err := os.OpenFile(filepath.Join(r.fleet.dir, r.name+".log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	c := r.config
	c.Process = r.fleet.nextProcess()
	config, _ := json.Marshal(c)
	cmd := exec.CommandContext(context.Background(), r.program, service.Role, string(config))
	cmd.Env = append(os.Environ(), service.DSNVariable+"="+r.fleet.dsn)
	cmd.Stderr = log
	_, err = cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	err = cmd.Start()
	if err != nil {
		return nil, err
	}
	r.process, r.number = cmd.Process, c.Process
	return cmd, nil
}

// stop returns once the process has ended.
func (r *replica) stop(how os.Signal) {
	r.mu.Lock()
	r.wanted = false
	r.mu.Unlock()
	r.signal(how)
	r.keeper.Wait()
}

func (r *replica) signal(s os.Signal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.process != nil {
		_ = r.process.Signal(s) // fails only if it has ended
	}
}

func (r *replica) processNumber() uint32 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.number
}

// health is zero if the replica does not answer.
func (r *replica) health() (h jetstream.Health) {
	client := http.Client{Timeout: time.Second}
	response, err := client.Get("http://" + r.config.Probes)
	if err == nil {
		_ = json.NewDecoder(response.Body).Decode(&h)
		_ = response.Body.Close()
	}
	return h
}

// connection is zero if the replica does not answer.
func (r *replica) connection() jetstream.ConnectionHealth {
	connections := r.health().Connections
	if len(connections) == 0 {
		return jetstream.ConnectionHealth{}
	}
	return connections[0]
}

// awaitReady returns once each of the replicas has been seen ready.
func awaitReady(ctx context.Context, replicas ...*replica) error {
	for _, r := range replicas {
		err := await(ctx, r.name+" is ready", func() bool { return r.health().Ready })
		if err != nil {
			return fmt.Errorf("%w: %s", err, r.connection().Reason)
		}
	}
	return nil
}

// linkInUse returns nil if the replica is not connected.
func (r *replica) linkInUse() *toxiproxy.Proxy {
	c := r.connection()
	for _, link := range r.links {
		if c.Connected && c.Server == link.Listen {
			return link
		}
	}
	return nil
}
