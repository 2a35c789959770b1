package tutorial_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
	"github.com/jetbind/jetbind/provisioning"
)

// terminal is one of the reader's, with a program running in it.
type terminal struct {
	t       *testing.T
	program *exec.Cmd
	input   io.Writer
	output  *bufio.Scanner
	seen    strings.Builder
}

func open(t *testing.T, url, path string, args ...string) *terminal {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	program := exec.CommandContext(ctx, path, args...)
	program.Env = append(os.Environ(), "NATS_URL="+url)
	input, err := program.StdinPipe()
	require.NoError(t, err)
	output, err := program.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, program.Start())
	t.Cleanup(func() {
		cancel()
		_ = program.Wait() // It has been killed, or has ended before.
	})
	return &terminal{t: t, program: program, input: input, output: bufio.NewScanner(output)}
}

func (term *terminal) enter(line string) {
	_, err := fmt.Fprintln(term.input, line)
	require.NoError(term.t, err)
}

func (term *terminal) await(text string) {
	term.t.Helper()
	for !strings.Contains(term.seen.String(), text) {
		require.True(term.t, term.output.Scan(), "the log ends without %q:\n%s", text, &term.seen)
		term.seen.WriteString(term.output.Text() + "\n")
	}
}

// interrupt presses Ctrl-C, and returns the program's whole log.
func (term *terminal) interrupt() string {
	term.t.Helper()
	require.NoError(term.t, term.program.Process.Signal(os.Interrupt))
	for term.output.Scan() {
		term.seen.WriteString(term.output.Text() + "\n")
	}
	require.NoError(term.t, term.program.Wait())
	return term.seen.String()
}

func TestTheProgramsDoWhatTheTutorialSays(t *testing.T) {
	t.Parallel()
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot send an interrupt to a process")
	}
	programs := t.TempDir()
	output, err := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-o", programs, "./...").CombinedOutput()
	require.NoError(t, err, "%s", output)
	server := jetstreamtest.NewServer(t)
	run := func(name string, args ...string) *terminal {
		return open(t, server.URL(), filepath.Join(programs, name), args...)
	}

	orders := run("orders")
	orders.await("subscription=mark-paid state=awaiting")
	orders.enter("A-1 1250")
	shipping := run("shipping")
	shipping.await("packed A-1")
	payments := run("payments")
	shipping.await("shipped A-1")
	orders.await("A-1 is paid")
	require.NoError(t, run("erp").program.Wait())
	payments.await("filed INV-1")

	orders.enter("A-2 50000")
	payments.await("message dead-lettered")
	assert.Contains(t, payments.interrupt(), "subscription=charge subject=orders.placed attempt=2")
	run("payments", "-limit", "100000")
	retryTheOneCase(t, server)
	shipping.await("shipped A-2")
	orders.await("A-2 is paid")

	log := shipping.interrupt()
	assert.Equal(t, 1, strings.Count(log, "packed A-2"))
	assert.NotContains(t, log, "healed", "a stream that comes late is no fault")
	snapshot, err := provisioning.Survey(t.Context(), server.Conn(), "")
	require.NoError(t, err)
	for _, finding := range binder.Lint(snapshot).Findings {
		assert.Equal(t, "ERP", finding.Stream, "lint objects to what the services made: %v", finding)
	}

	t.Run("the outbox", func(t *testing.T) {
		database := testbed.Postgres(t)
		checkout := func(args ...string) *terminal {
			return open(t, server.URL(), filepath.Join(programs, "checkout"), append(args, "-database", database)...)
		}
		shipping := open(t, server.URL(), filepath.Join(programs, "shipping"))
		checkout("-id", "A-3", "-crash").await("crashed after the commit")
		require.NoError(t, checkout("-id", "A-4").program.Wait())
		shipping.await("shipped A-3")
		shipping.await("shipped A-4")
	})
}

func retryTheOneCase(t *testing.T, server *jetstreamtest.Server) {
	t.Helper()
	desk, err := dlq.Open(t.Context(), server.Conn(), dlq.Config{})
	require.NoError(t, err)
	defer desk.Close()
	listing, err := desk.List(t.Context(), dlq.Filter{}, dlq.Page{})
	require.NoError(t, err)
	require.Len(t, listing.Cases, 1)
	failure := listing.Cases[0]
	assert.Equal(t, "payments_charge", failure.Receiver())
	assert.Equal(t, "the bank refused 50000 cents", failure.Reason)
	_, err = desk.Retry(t.Context(), dlq.Filter{IDs: []string{failure.ID}}, dlq.Action{Actor: "reader"})
	require.NoError(t, err)
}
