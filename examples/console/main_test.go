package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

func TestTheConsoleShowsEachKindOfFailure(t *testing.T) {
	url := jetstreamtest.NewServer(t).URL()
	ctx, interrupt := context.WithCancel(t.Context())
	listen := fmt.Sprint("127.0.0.1:", testbed.FreePort())
	output, out := io.Pipe()
	done := make(chan error, 1)
	go func() {
		done <- run(ctx, url, listen, out)
		_ = out.Close()
	}()
	address, err := bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)
	assert.Contains(t, address, listen)

	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		response, err := http.Get(strings.TrimSpace(address))
		require.NoError(t, err)
		defer func() { _ = response.Body.Close() }()
		page, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		for _, reason := range []string{"connection refused", "no exchange rate", "the mailbox is full", "decode"} {
			assert.Contains(t, string(page), reason)
		}
	}, 30*time.Second, 20*time.Millisecond)
	interrupt()
	require.NoError(t, <-done)
}
