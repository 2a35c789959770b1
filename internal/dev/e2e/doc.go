// Package e2e holds jetbind's end-to-end tests. They use only the public API,
// and real servers.
package e2e
