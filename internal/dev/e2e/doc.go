// Package e2e is the harness of jetbind's end-to-end tests, which run services
// against real servers on loopback. A test starts a [World], and waits for
// conditions with [Eventually].
//
// The tests are in the packages below this one, by feature. Those of the dead
// letter desk are in package dlq. Each package costs seconds of linking, so a new
// feature gets a file in one of them. A helper moves here once two of them need it.
package e2e
