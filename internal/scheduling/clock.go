package scheduling

import "time"

// serverClock tells the server's time from one reading of it and the time that has
// passed here since, so that it does not matter how our own clock is set. The zero
// value has no reading, and tells our own time.
type serverClock struct {
	server time.Time
	// local is when the server was asked. That was before it looked at its clock,
	// so the time told is ahead by less than a round trip, and never behind.
	local time.Time
}

func (c serverClock) isSet() bool { return !c.server.IsZero() }

// at returns what the server's clock shows when ours shows local.
func (c serverClock) at(local time.Time) time.Time {
	if !c.isSet() {
		return local
	}
	return c.server.Add(local.Sub(c.local))
}

func (c serverClock) now() time.Time { return c.at(time.Now()) }
