package main

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

const asProgram = "JETBIND_RUN_EXAMPLE"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	m.Run()
}

func TestHandlesItsOrderAndStopsOnInterrupt(t *testing.T) {
	t.Parallel()
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot send an interrupt to a process")
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	program := exec.CommandContext(ctx, os.Args[0])
	program.Env = append(os.Environ(), asProgram+"=1", "NATS_URL="+jetstreamtest.NewServer(t).URL())
	stderr, err := program.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, program.Start())

	handled := 0
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		t.Log(lines.Text())
		if strings.HasSuffix(lines.Text(), "handled order 42") {
			handled++
			require.NoError(t, program.Process.Signal(os.Interrupt))
		}
	}
	require.NoError(t, program.Wait())
	require.Equal(t, 1, handled)
}
