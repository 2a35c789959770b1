// Package doccheck has no code. Its tests keep README.md and docs/ true: Go
// blocks are compiled, configs are valid, every config key is documented, and
// links resolve. They also compile the Go that the last release's manual showed.
package doccheck
