// Package rpc carries commands to their handlers and the replies back.
package rpc

// How the messages of the transport's own error replies start. They stand in for
// codes, which nestjs-jetstream does not send.
const (
	NoHandler   = "No handler for subject: "
	Undecodable = "Decode error: "
	TooLarge    = "Reply too large: "
	TimedOut    = "Handler timeout"
	Overloaded  = "Service overloaded"
	Abandoned   = "Command abandoned: it is a dead letter, and will not run again; it may have run once"
	Internal    = "Internal server error"
)

// Fault is a failure of the transport whose message the caller may read.
type Fault struct {
	Message string
	Cause   error
}

func (f *Fault) Error() string { return f.Message }
func (f *Fault) Unwrap() error { return f.Cause }
