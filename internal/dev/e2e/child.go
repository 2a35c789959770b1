package e2e

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/internal/embedded"
)

// childRole names the variable that makes the test binary play a role instead of testing.
const childRole = "JETBIND_TEST_CHILD"

// Role is what a child process does. Once it returns nil, the child lives until it is killed.
type Role func(argument string) error

// Main is the TestMain of a package that uses the harness. Besides the given
// roles, a child can play "server", whose argument is the folder of its store.
func Main(m *testing.M, roles map[string]Role) {
	name := os.Getenv(childRole)
	if name == "" {
		testbed.RunManyAtOnce()
		os.Exit(m.Run())
	}
	play := roles[name]
	if name == "server" {
		play = playServer
	}
	if play == nil {
		log.Fatalf("there is no role %q; pass it to e2e.Main", name)
	}
	err := play(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	// The input closes when the parent ends, however it ends.
	_, _ = io.Copy(io.Discard, os.Stdin)
}

// playServer prints its URL.
func playServer(storeDir string) error {
	s, err := embedded.Start(embedded.Options(storeDir))
	if err == nil {
		fmt.Println(s.ClientURL())
	}
	return err
}

// ChildProcess is the test binary, started again to play a [Role].
type ChildProcess struct {
	tb    testing.TB
	lines chan string
	// Kill gives the process no chance to clean up.
	Kill func()
	// Signal sends the process a signal.
	Signal func(os.Signal) error
}

// StartChild starts a child in one of the roles given to [Main]. It is killed when the test ends.
func StartChild(tb testing.TB, role, argument string) *ChildProcess {
	tb.Helper()
	self, err := os.Executable()
	require.NoError(tb, err)
	cmd := exec.CommandContext(tb.Context(), self, argument)
	cmd.Env, cmd.Stderr = append(os.Environ(), childRole+"="+role), tb.Output()
	_, err = cmd.StdinPipe()
	require.NoError(tb, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(tb, err)
	require.NoError(tb, cmd.Start())

	child := &ChildProcess{tb: tb, lines: make(chan string, 1000), Signal: cmd.Process.Signal, Kill: sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})}
	tb.Cleanup(child.Kill)
	go func() {
		defer close(child.lines)
		for scanner := bufio.NewScanner(stdout); scanner.Scan(); {
			child.lines <- scanner.Text()
		}
	}()
	return child
}

// NextLine waits for the next line that the child prints.
func (c *ChildProcess) NextLine() (line string) {
	c.tb.Helper()
	select {
	case line = <-c.lines:
	case <-time.After(Patience):
	}
	require.NotEmpty(c.tb, line, "the child process printed nothing")
	return line
}

// HasEnded reports whether a child that prints nothing has exited.
func (c *ChildProcess) HasEnded() bool {
	select {
	case _, open := <-c.lines:
		return !open
	default:
		return false
	}
}
