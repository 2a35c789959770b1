package scheduling

import (
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
)

const (
	// configLifetime is how long what was read of a stream is believed.
	configLifetime = time.Minute
	// briefLifetime is the same for a stream without TTLs. Its holders have no
	// protection from a max_age that its owner sets later.
	briefLifetime = time.Second
)

// knownStream is what a sender knows of the stream that stores its holders.
type knownStream struct {
	config  *natsjs.StreamConfig // nil if it could not be read
	version natsconfig.Version
	clock   serverClock
	readAt  time.Time
}

// isFresh reports whether what was read, the server's time included, can still be used.
func (k *knownStream) isFresh(now time.Time) bool {
	lifetime := configLifetime
	if k.lacksTTLs() {
		lifetime = briefLifetime
	}
	// The monotonic clock stands still while a machine is suspended, which shows
	// as a difference from the wall clock.
	age, wallAge := now.Sub(k.readAt), now.Round(0).Sub(k.readAt)
	return age < lifetime && (wallAge-age).Abs() < 100*time.Millisecond
}

func (k *knownStream) lacksTTLs() bool { return k.config != nil && !k.config.AllowMsgTTL }

// wait returns how long the holder of a message sent at began will be stored.
func (k *knownStream) wait(once Once, began time.Time) time.Duration {
	now := k.clock.at(began)
	return once.due(now).Sub(now)
}

// refuses says why the stream cannot be trusted with the schedule, or returns nil.
func (k *knownStream) refuses(once Once, began time.Time) error {
	s := k.config
	switch {
	case k.version.Below(12):
		return fmt.Errorf("%w: schedules need nats-server 2.12, and this is %v", ErrRefused, k.version)
	case s == nil:
		return nil
	case !s.AllowMsgSchedules: // an older server behind ours would store it as a plain message
		return fmt.Errorf("%w: %s lacks allow_msg_schedules", ErrRefused, s.Name)
	case s.Retention == natsjs.InterestPolicy:
		return fmt.Errorf("%w: %s has interest retention, which drops a holder that no consumer matches", ErrRefused, s.Name)
	case !s.AllowMsgTTL && s.MaxAge > 0 && k.wait(once, began) >= s.MaxAge-time.Second:
		return fmt.Errorf("%w: the max_age of %s, %v, would delete it before it is due; set allow_msg_ttl", ErrRefused, s.Name, s.MaxAge)
	}
	return nil
}

// restartLoses reports whether a server restart could delete a holder that waits so long.
// A starting server applies max_age even to a message whose TTL is "never", unless the
// stream keeps delete markers.
func (k *knownStream) restartLoses(wait time.Duration) bool {
	s := k.config
	return s != nil && s.MaxAge > 0 && s.SubjectDeleteMarkerTTL == 0 && wait > s.MaxAge
}
