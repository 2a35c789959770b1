package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/endpoint"
	"github.com/jetbind/jetbind/internal/link"
)

// persistence keeps a connection trying for as long as the service runs.
var persistence = []nats.Option{
	nats.MaxReconnects(-1),
	nats.ReconnectWait(500 * time.Millisecond),
	nats.ReconnectJitter(250*time.Millisecond, 500*time.Millisecond),
	// A link that died silently is given up after 15 s, not after nats.go's 6 min.
	nats.PingInterval(5 * time.Second),
	// Credentials that have expired may yet be replaced.
	nats.IgnoreAuthErrorAbort(),
}

// connect is nats.Connect with a context. The endpoint's own options overrule the others.
func connect(ctx context.Context, e endpoint.Endpoint, inboxPrefix string, options ...nats.Option) (*nats.Conn, error) {
	login, err := loginOptions(e)
	if err != nil {
		return nil, err
	}
	if inboxPrefix != "" {
		options = append(options, nats.CustomInboxPrefix(inboxPrefix))
	}
	options = slices.Concat(persistence, options, login, e.Options, []nats.Option{link.QueueWrites})

	type result struct {
		nc  *nats.Conn
		err error
	}
	done := make(chan result)
	go func() {
		nc, err := nats.Connect(strings.Join(e.URLs, ","), options...)
		select {
		case done <- result{nc, err}:
		case <-ctx.Done():
			nc.Close()
		}
	}()
	select {
	case r := <-done:
		return r.nc, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func loginOptions(e endpoint.Endpoint) ([]nats.Option, error) {
	var options []nats.Option
	if e.TLS.CAFile != "" {
		options = append(options, nats.RootCAs(e.TLS.CAFile))
	}
	if e.TLS.CertFile != "" {
		options = append(options, nats.ClientCert(e.TLS.CertFile, e.TLS.KeyFile))
	}
	switch {
	case e.Auth.CredsFile != "":
		options = append(options, nats.UserCredentials(e.Auth.CredsFile))
	case e.Auth.NKeyFile != "":
		option, err := nats.NkeyOptionFromSeed(e.Auth.NKeyFile)
		if err != nil {
			return nil, fmt.Errorf("auth.nkey_file: %w", err)
		}
		options = append(options, option)
	case e.Auth.Token != "":
		options = append(options, nats.Token(e.Auth.Token))
	case e.Auth.User != "":
		options = append(options, nats.UserInfo(e.Auth.User, e.Auth.Password))
	}
	return options, nil
}
