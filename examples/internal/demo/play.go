package demo

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/jetbind/jetbind/internal/embedded"
)

// Play is the main function of an example that wants empty servers of its own.
// It gives run their URLs, and exits with status 1 if run fails.
func Play(servers int, run func(ctx context.Context, urls []string) error) {
	slog.SetDefault(Logger())
	err := play(servers, run)
	if err != nil {
		slog.Error(err.Error())
		os.Exit(1)
	}
}

func play(servers int, run func(context.Context, []string) error) error {
	var urls []string
	for range servers {
		dir, err := os.MkdirTemp("", "jetbind-example-")
		if err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(dir) }()
		server, err := embedded.Start(embedded.Options(dir))
		if err != nil {
			return err
		}
		defer embedded.Stop(server)
		urls = append(urls, server.ClientURL())
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return run(ctx, urls)
}
