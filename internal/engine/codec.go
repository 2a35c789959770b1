package engine

import "errors"

// ErrCodec is matched by every error that [Engine.CodecFailed] returns.
var ErrCodec = errors.New("a payload cannot be encoded or decoded")

// codecError matches [ErrCodec], and keeps the text of its cause.
type codecError struct{ cause error }

func (e codecError) Error() string { return e.cause.Error() }

func (e codecError) Unwrap() []error { return []error{ErrCodec, e.cause} }

// CodecFailed tells the hooks of a payload that could not be encoded or decoded. It
// returns the error to pass on, which matches both cause and [ErrCodec].
func (e *Engine) CodecFailed(connection string, cause error) error {
	err := codecError{cause}
	// Unless the service runs, hooks may still be added, so they cannot be read.
	if e.active() != nil {
		e.service.hooks.CodecError.call(e.service.Log, ConnectionError{Connection: connection, Err: err})
	}
	return err
}
