package wire

import "errors"

// ErrDenied matches every refusal by the server's permissions. It is declared here so
// that the binder, which must not import the network code, can match it too.
var ErrDenied = errors.New("permission denied")
