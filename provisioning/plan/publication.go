package plan

// Publication is a subject that the service sends to.
type Publication struct {
	// Subject may have wildcards.
	Subject string `json:"subject"`
	Kind    Kind   `json:"kind"`
	// Service is the one that it is sent to, which may be the sender. It is empty for
	// what the service writes to its DLQ or a bucket.
	Service string `json:"service,omitempty"`
	// Shared says that any service may handle it, or none, whatever Service says.
	Shared bool `json:"shared,omitempty"`
	// Stream is the one that takes the subject. If the connection's streams do not
	// list it, the name is the default, which its owner may have changed. It is
	// empty for a command in core mode.
	Stream string `json:"stream,omitempty"`
	// Own says that the service sends to itself, so Stream is one of the connection's
	// and has to take the subject. The stream of any other publication is somebody
	// else's to provide, and its absence is only a warning.
	Own bool `json:"own,omitempty"`
	// Prefix and Holders are as in [Subscription].
	Prefix  string `json:"prefix,omitempty"`
	Holders string `json:"holders,omitempty"`
	// Replies says that the sender waits for an answer.
	Replies bool `json:"replies,omitempty"`
	// Ticks says that the service only sets schedules, under Holders, and that the
	// server publishes to Subject.
	Ticks bool `json:"ticks,omitempty"`
	// Payload is what the service writes, and Reply what the caller of a command reads.
	// Both are zero if only the service's config names the subject.
	Payload Payload `json:"payload,omitzero"`
	Reply   Payload `json:"reply,omitzero"`
}

// IsCore reports whether the subject is that of a command in core mode, which no stream takes.
func (p Publication) IsCore() bool { return p.Replies && p.Stream == "" }
