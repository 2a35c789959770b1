package link

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/wire"
)

// ErrDenied matches every [DeniedError].
var ErrDenied = wire.ErrDenied

// DeniedError names a subject that the connection's user may not use.
type DeniedError struct {
	Subject   string
	Subscribe bool
}

func (e *DeniedError) Error() string {
	verb := "publish to"
	if e.Subscribe {
		verb = "subscribe to"
	}
	return fmt.Sprintf("%v: the NATS user may not %s %q", ErrDenied, verb, e.Subject)
}

func (e *DeniedError) Unwrap() error { return ErrDenied }

var violation = regexp.MustCompile(`(?i)Permissions Violation for (Publish|Subscription) to ("(?:[^"\\]|\\.)*")`)

func (l *Link) onError(nc *nats.Conn, sub *nats.Subscription, err error) {
	if match := violation.FindStringSubmatch(err.Error()); match != nil {
		name, _ := strconv.Unquote(match[2])
		denied := &DeniedError{Subject: name, Subscribe: !strings.EqualFold(match[1], "Publish")}
		// The server gives the ID only of a subscription that it had accepted.
		revoked := strings.Contains(err.Error(), `" (sid "`)
		if !denied.Subscribe {
			l.fail(denied, func(p Pending) bool { return WithoutDomain(p.Subject()) == WithoutDomain(name) })
		} else if repeated := l.denySubscriptions(denied, revoked); repeated {
			return
		}
		l.notify(denied)
	}
	if l.previous != nil {
		l.previous(nc, sub, err)
	}
}

// denySubscriptions reports whether the denial only answers a try at healing, which
// is news to nobody.
func (l *Link) denySubscriptions(denied *DeniedError, revoked bool) (repeated bool) {
	l.mu.Lock()
	subscriptions := slices.Collect(maps.Keys(l.subscriptions))
	l.mu.Unlock()
	ours, news := false, false
	for _, s := range subscriptions {
		if s.Subject == denied.Subject {
			lostNow := s.deny(denied, revoked)
			ours, news = true, news || lostNow
		}
	}
	return ours && !news
}

// optional makes a request that we can do without. After a denial it fails for a
// while without asking, since the server logs each one.
func (l *Link) optional(subject string, request func() error) error {
	l.mu.Lock()
	at, denied := l.deniedAt[subject]
	l.mu.Unlock()
	if denied && time.Since(at) < optionalRetry {
		return &DeniedError{Subject: subject}
	}
	err := request()
	if denial, ok := errors.AsType[*DeniedError](err); ok && !denial.Subscribe {
		l.mu.Lock()
		l.deniedAt[subject] = time.Now()
		l.mu.Unlock()
	}
	return err
}

// WithoutDomain returns an API subject as a server in its domain names it.
func WithoutDomain(subject string) string {
	if rest, ok := strings.CutPrefix(subject, "$JS."); ok && !strings.HasPrefix(rest, "API.") {
		if _, rest, _ = strings.Cut(rest, "."); strings.HasPrefix(rest, "API.") {
			return "$JS." + rest
		}
	}
	return subject
}
