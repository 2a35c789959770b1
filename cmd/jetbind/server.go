package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/synadia-io/orbit.go/natscontext"

	"context"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/endpoint"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/provision"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// serverFlags say how to reach a server. They have the nats CLI's names.
type serverFlags struct {
	Server      string `short:"s" placeholder:"URL" help:"The servers' URLs, separated by commas ($NATS_URL)."`
	Context     string `placeholder:"NAME" help:"A context of the nats CLI ($NATS_CONTEXT). Without a URL, the default is the selected one."`
	Creds       string `placeholder:"FILE" env:"NATS_CREDS" help:"A credentials file."`
	NKey        string `name:"nkey" placeholder:"FILE" env:"NATS_NKEY" help:"A file with a user's NKey seed."`
	User        string `placeholder:"NAME" env:"NATS_USER" help:"A user's name."`
	Password    string `placeholder:"TEXT" env:"NATS_PASSWORD" help:"The user's password."`
	Token       string `placeholder:"TEXT" env:"NATS_TOKEN" help:"A token."`
	TLSCA       string `name:"tlsca" placeholder:"FILE" env:"NATS_CA" help:"The certificate authorities to trust."`
	TLSCert     string `name:"tlscert" placeholder:"FILE" env:"NATS_CERT" help:"A client certificate."`
	TLSKey      string `name:"tlskey" placeholder:"FILE" env:"NATS_KEY" help:"The certificate's private key."`
	TLSFirst    bool   `name:"tlsfirst" help:"Do the TLS handshake before the server greets."`
	Domain      string `name:"js-domain" placeholder:"NAME" help:"The JetStream domain."`
	InboxPrefix string `placeholder:"PREFIX" help:"What reply subjects start with, in place of _INBOX."`
}

// connection is an open connection, which its user closes.
type connection struct {
	*nats.Conn
	domain string
	// host is what of the URL may be shown.
	host string
}

// named reports whether the command line, and not only the environment, names a server.
func (f serverFlags) named() bool { return f.Server != "" || f.Context != "" }

// connect never sends the selected context's credentials to another URL, nor
// lets the environment redirect what the command line names.
func (f serverFlags) connect(t *terminal) (connection, error) {
	if !f.named() {
		f.Server, f.Context = os.Getenv("NATS_URL"), os.Getenv("NATS_CONTEXT")
	}
	options, err := f.options()
	if err != nil {
		return connection{}, err
	}
	var hosts []string
	options = append(options, func(o *nats.Options) (err error) {
		if f.Server != "" {
			o.Servers = strings.FieldsFunc(f.Server, func(r rune) bool { return r == ',' || r == ' ' })
		}
		hosts, err = hostsOf(o.Servers)
		return err
	})

	defer t.progress("connecting")()
	var nc *nats.Conn
	var settings natscontext.Settings
	if f.Server != "" && f.Context == "" {
		nc, err = nats.Connect(f.Server, options...)
	} else {
		nc, settings, err = natscontext.Connect(f.Context, options...)
	}
	if err != nil {
		return connection{}, explainConnect(err, hosts)
	}
	if settings.JSAPIPrefix != "" {
		nc.Close()
		return connection{}, errors.New("the context sets a JetStream API prefix, which jetbind cannot use; take a user of the account that has the streams")
	}
	return connection{nc, cmp.Or(f.Domain, settings.JSDomain), strings.Join(hosts, ", ")}, nil
}

func (f serverFlags) options() ([]nats.Option, error) {
	err := wire.ValidateName(f.Domain)
	switch {
	case f.Domain != "" && err != nil:
		return nil, fmt.Errorf("--js-domain: %w", err)
	case (f.TLSCert == "") != (f.TLSKey == ""):
		return nil, errors.New("--tlscert and --tlskey go together")
	case f.Password != "" && f.User == "":
		return nil, errors.New("a password needs --user")
	}
	options := []nats.Option{
		nats.Name("jetbind"), nats.MaxReconnects(-1),
		// Whoever needs a denied subject says so; nats.go would print every one.
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
	}
	add := func(given bool, option nats.Option) {
		if given {
			options = append(options, option)
		}
	}
	add(f.Creds != "", nats.UserCredentials(f.Creds))
	add(f.User != "", nats.UserInfo(f.User, f.Password))
	add(f.Token != "", nats.Token(f.Token))
	add(f.TLSCA != "", nats.RootCAs(f.TLSCA))
	add(f.TLSCert != "", nats.ClientCert(f.TLSCert, f.TLSKey))
	add(f.TLSFirst, nats.TLSHandshakeFirst())
	add(f.InboxPrefix != "", nats.CustomInboxPrefix(strings.TrimSuffix(f.InboxPrefix, ".")))
	if f.NKey != "" {
		option, err := nats.NkeyOptionFromSeed(f.NKey)
		if err != nil {
			return nil, fmt.Errorf("--nkey: %w", err)
		}
		options = append(options, option)
	}
	return options, nil
}

// hostsOf refuses a bad URL before nats.go can quote it, password and all.
func hostsOf(servers []string) ([]string, error) {
	if len(servers) == 0 {
		servers = []string{nats.DefaultURL}
	}
	var hosts []string
	for _, server := range servers {
		u, isValid := endpoint.Parse(endpoint.WithScheme(server))
		if !isValid {
			return nil, errors.New("the server's address is not a URL such as nats://host:4222; a password in it must be percent-encoded")
		}
		hosts = append(hosts, u.Host)
	}
	return hosts, nil
}

func explainConnect(err error, hosts []string) error {
	hint := ""
	switch {
	case len(hosts) == 0:
		return fmt.Errorf("connect: %w", err)
	case errors.Is(err, nats.ErrNoServers):
		hint = `; name a server with --server, NATS_URL or --context, or start one with "jetbind dev"`
	case errors.Is(err, nats.ErrAuthorization):
		hint = "; check --creds, --nkey, --user or --token"
	}
	return fmt.Errorf("connect to %s: %w%s", strings.Join(hosts, ", "), err, hint)
}

func (c connection) jetStream() (natsjs.JetStream, error) {
	return natsjs.NewWithAPIPrefix(c.Conn, link.API{Domain: c.domain}.Subject(""))
}

// survey reads every stream and consumer of the server.
func (f serverFlags) survey(ctx context.Context, t *terminal) (snapshot plan.Snapshot, host string, err error) {
	server, err := f.connect(t)
	if err != nil {
		return snapshot, "", err
	}
	defer server.Close()
	defer t.progress("reading " + server.host)()
	snapshot, err = provision.Survey(ctx, server.Conn, server.domain)
	return snapshot, server.host, err
}
