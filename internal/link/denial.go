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

// onError is the connection's error handler. It passes each denial on to the
// requests or subscriptions that it is about.
func (l *Link) onError(nc *nats.Conn, sub *nats.Subscription, err error) {
	match := violation.FindStringSubmatch(err.Error())
	if match != nil {
		name, _ := strconv.Unquote(match[2])
		denied := &DeniedError{Subject: name, Subscribe: !strings.EqualFold(match[1], "Publish")}
		if denied.Subscribe {
			// The server gives the ID only of a subscription that it had accepted.
			revoked := strings.Contains(err.Error(), `" (sid "`)
			repeated := l.denySubscriptions(denied, revoked)
			if repeated {
				return
			}
		} else {
			l.fail(denied, func(p Pending) bool { return WithoutDomain(p.Subject()) == WithoutDomain(name) })
		}
		l.notify(denied)
	}
	if l.previous != nil {
		l.previous(nc, sub, err)
	}
}

// denySubscriptions marks the subscriptions to the denied subject as lost. It reports
// whether all were lost already, in which case the denial only answers a try at healing.
func (l *Link) denySubscriptions(denied *DeniedError, revoked bool) (repeated bool) {
	l.mu.Lock()
	subscriptions := slices.Collect(maps.Keys(l.subscriptions))
	l.mu.Unlock()
	ours, news := false, false
	for _, s := range subscriptions {
		if s.Subject == denied.Subject {
			lostNow := s.deny(denied, revoked)
			ours = true
			news = news || lostNow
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
	denial, ok := errors.AsType[*DeniedError](err)
	if ok && !denial.Subscribe {
		l.mu.Lock()
		l.deniedAt[subject] = time.Now()
		l.mu.Unlock()
	}
	return err
}

// WithoutDomain turns "$JS.{domain}.API.…" into "$JS.API.…", which is how a server
// in that domain names the subject in a denial. Other subjects stay as they are.
func WithoutDomain(subject string) string {
	rest, isJetStream := strings.CutPrefix(subject, "$JS.")
	domain, endpoint, _ := strings.Cut(rest, ".")
	if isJetStream && domain != "API" && strings.HasPrefix(endpoint, "API.") {
		return "$JS." + endpoint
	}
	return subject
}
