package testbed

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
)

// The ports lie below the range that the kernel hands out, so that no outgoing
// connection takes one while its server is down.
const (
	firstPort = 10000
	blocks    = 220
	blockSize = 100
	// maxBlocks leaves some to other processes; past it a process reuses its own.
	maxBlocks = 60
)

var ports struct {
	sync.Mutex
	// claims listen on the first port of each block, which keeps other test processes out.
	claims []net.Listener
	given  int
}

// FreePort returns a loopback port that no other test is given.
func FreePort() int {
	ports.Lock()
	defer ports.Unlock()
	for {
		block, offset := ports.given/(blockSize-1)%maxBlocks, 1+ports.given%(blockSize-1)
		ports.given++
		if block == len(ports.claims) {
			ports.claims = append(ports.claims, claimBlock())
		}
		port := ports.claims[block].Addr().(*net.TCPAddr).Port + offset
		if !inUse(port) {
			return port
		}
	}
}

func claimBlock() net.Listener {
	var err error
	for _, block := range rand.Perm(blocks) {
		var claim net.Listener
		claim, err = new(net.ListenConfig).Listen(context.Background(), "tcp", loopback(firstPort+block*blockSize))
		if err == nil {
			return claim
		}
	}
	panic(fmt.Errorf("no block of test ports is free: %w", err))
}

// inUse dials, because a trial listener would live on in a child that is being forked.
func inUse(port int) bool {
	conn, err := new(net.Dialer).DialContext(context.Background(), "tcp", loopback(port))
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

func loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }
