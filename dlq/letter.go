package dlq

import "github.com/jetbind/jetbind/dlq/deadletter"

// Letter is a message that could not be handled, and why.
type Letter = deadletter.Letter
