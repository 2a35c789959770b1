// Package demo lets the examples run with only Go installed. A real service has
// its own logger, and takes its server's URL from its config.
package demo

import (
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/lmittmann/tint"

	"github.com/jetbind/jetbind/internal/embedded"
)

// Logger writes to standard error, in colour if that is a terminal.
func Logger() *slog.Logger {
	info, err := os.Stderr.Stat()
	terminal := err == nil && info.Mode()&os.ModeCharDevice != 0
	return slog.New(tint.NewTextHandler(os.Stderr, &tint.Options{
		TimeFormat: time.TimeOnly,
		NoColor:    !terminal || os.Getenv("NO_COLOR") != "",
	}))
}

// Server returns NATS_URL if it is set. Otherwise it starts a server on
// loopback, which stop ends and whose files it removes.
func Server() (url string, stop func(), err error) {
	url = os.Getenv("NATS_URL")
	if url != "" {
		return url, func() {}, nil
	}
	dir, err := os.MkdirTemp("", "jetbind-example-")
	if err != nil {
		return "", nil, fmt.Errorf("make the server's store: %w", err)
	}
	server, err := embedded.Start(embedded.Options(dir))
	if err != nil {
		_ = os.RemoveAll(dir)
		return "", nil, err
	}
	return server.ClientURL(), func() {
		embedded.Stop(server)
		_ = os.RemoveAll(dir)
	}, nil
}
