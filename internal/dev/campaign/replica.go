//go:build unix

package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"

	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
)

// replica is a process of the service, with a link of its own to each node.
type replica struct {
	site   *site
	name   string
	config replicaConfig
	links  []*toxiproxy.Proxy

	process *os.Process
	ended   chan struct{}
}

func loopback() string { return fmt.Sprint("127.0.0.1:", testbed.FreePort()) }

func (s *site) addReplica() error {
	r := &replica{site: s, name: fmt.Sprint("replica", len(s.services)+1), config: replicaConfig{Mode: s.mode, Probes: loopback()}}
	s.services = append(s.services, r)
	owner := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	for _, node := range s.nodes {
		link := toxiproxy.NewProxy(owner, node.Name, loopback(), node.Address())
		err := link.Start()
		if err != nil {
			return err
		}
		r.links, r.config.Servers = append(r.links, link), append(r.config.Servers, "nats://"+link.Listen)
	}
	return r.start()
}

func (r *replica) start() error {
	log, err := os.OpenFile(filepath.Join(r.site.dir, r.name+".log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	config, _ := json.Marshal(r.config)
	cmd := exec.CommandContext(context.Background(), r.site.self, replicaRole, string(config))
	cmd.Env, cmd.Stderr = append(os.Environ(), dsnVariable+"="+r.site.dsn), log
	_, err = cmd.StdinPipe()
	if err != nil {
		return err
	}
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	ended := make(chan struct{})
	r.process, r.ended = cmd.Process, ended
	go func() {
		defer close(ended)
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			id, err := strconv.Atoi(lines.Text())
			if err == nil {
				r.site.ledger.note(id, func(e *entry) { e.runs++ })
			}
		}
		_ = cmd.Wait() // it was told to end
	}()
	return nil
}

// stop returns once the ledger has all that the process printed.
func (r *replica) stop(how os.Signal) {
	if r.process != nil {
		_ = r.process.Signal(how) // fails only if it has ended
		<-r.ended
	}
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
