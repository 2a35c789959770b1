// Package rpc has the calling side of commands, and the format of their error replies.
package rpc

// The error replies that the library itself gives start with one of these texts. A
// caller recognises them by that, since nestjs-jetstream sends no code with them.
const (
	NoHandler   = "No handler for subject: "
	Undecodable = "Decode error: "
	TooLarge    = "Reply too large: "
	TimedOut    = "Handler timeout"
	Overloaded  = "Service overloaded"
	Abandoned   = "Command abandoned: it is a dead letter, and will not run again; it may have run once"
	Internal    = "Internal server error"
)

// Fault is a failure in the library, not in a handler. Its message is sent to the
// caller, and its cause is not.
type Fault struct {
	Message string
	Cause   error
}

func (f *Fault) Error() string { return f.Message }
func (f *Fault) Unwrap() error { return f.Cause }
