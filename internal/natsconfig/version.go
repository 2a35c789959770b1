package natsconfig

import "fmt"

// Version is the minor number of a 2.x server: 12 for 2.12. Zero is unknown.
type Version int

// String gives the version as "2.12".
func (v Version) String() string { return fmt.Sprintf("2.%d", int(v)) }

// Below reports whether v is known to be older than needed.
func (v Version) Below(needed Version) bool { return v != 0 && v < needed }
