package graceful

import (
	"fmt"
	"runtime/debug"
)

// Recover turns a panic into an error with its stack. It must be deferred.
func Recover(err *error) {
	value := recover()
	if value != nil {
		*err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
	}
}
