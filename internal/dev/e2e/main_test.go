package e2e

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/embedded"
	"github.com/jetbind/jetbind/jetstream"
)

// childRole makes the test binary play one of childRoles instead of testing.
const childRole = "JETBIND_TEST_CHILD"

var childRoles = map[string]func(argument string) error{
	"stuck-service":   playStuckService,
	"fragile-service": playFragileService,
	"server":          playServer,
	"operator":        playOperator,
}

func TestMain(m *testing.M) {
	play := childRoles[os.Getenv(childRole)]
	if play == nil {
		// The tests mostly wait, so more can run than there are cores. -parallel still wins.
		_ = flag.Set("test.parallel", strconv.Itoa(max(runtime.GOMAXPROCS(0), 6)))
		os.Exit(m.Run())
	}
	if err := play(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	_, _ = io.Copy(io.Discard, os.Stdin) // ends with the parent, however that ends
}

// playStuckService prints each delivery, and finishes only those of negative IDs.
func playStuckService(yaml string) error {
	cfg, err := jetstream.ParseConfig([]byte(yaml))
	if err != nil {
		return err
	}
	m, err := jetstream.NewModule(cfg)
	if err != nil {
		return err
	}
	orderCreated.Handle(m, func(_ context.Context, msg *jetstream.Message[order]) error {
		if msg.Data.ID < 0 {
			return nil
		}
		fmt.Printf("order %d attempt %d\n", msg.Data.ID, msg.Attempt)
		select {}
	})
	return m.Start(context.Background())
}

// playServer prints its URL.
func playServer(storeDir string) error {
	s, err := embedded.Start(embedded.Options(storeDir))
	if err == nil {
		fmt.Println(s.ClientURL())
	}
	return err
}

type childProcess struct {
	tb    testing.TB
	lines chan string
	// kill gives the process no chance to clean up.
	kill func()
}

func startChild(tb testing.TB, role, argument string) *childProcess {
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

	child := &childProcess{tb: tb, lines: make(chan string, 1000), kill: sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})}
	tb.Cleanup(child.kill)
	go func() {
		defer close(child.lines)
		for scanner := bufio.NewScanner(stdout); scanner.Scan(); {
			child.lines <- scanner.Text()
		}
	}()
	return child
}

func (c *childProcess) nextLine() (line string) {
	c.tb.Helper()
	select {
	case line = <-c.lines:
	case <-time.After(patience):
	}
	require.NotEmpty(c.tb, line, "the child process printed nothing")
	return line
}
