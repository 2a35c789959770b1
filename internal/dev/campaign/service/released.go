//go:build released

package service

import (
	"context"

	"github.com/jetbind/jetbind/jetstream"
)

func (*service) configureUnreleased(*jetstream.Config) {}

func (*service) registerUnreleased(context.Context, handler) error { return nil }
