// Package service has what the shop's programs share.
package service

import (
	"context"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/jetbind/jetbind/jetstream"
)

// New makes a Module from a config file.
func New(path string) *jetstream.Module {
	cfg, err := jetstream.LoadConfig(path)
	check(err)
	m, err := jetstream.NewModule(cfg)
	check(err)
	return m
}

// Run runs the Module until Ctrl-C, and then lets its handlers finish.
func Run(m *jetstream.Module) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	check(m.Run(ctx))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
