package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// transcript receives the services' journal, so that the story can wait for its lines.
type transcript chan string

// Write takes one line from a [log.Logger].
func (t transcript) Write(line []byte) (int, error) {
	t <- strings.TrimSpace(string(line))
	return len(line), nil
}

// print waits for the next count lines. The services run side by side, so it
// sorts the lines to print the same text on every run.
func (t transcript) print(ctx context.Context, count int) error {
	var lines []string
	for len(lines) < count {
		select {
		case line := <-t:
			lines = append(lines, line)
		case <-ctx.Done():
			return fmt.Errorf("wait for %d lines, after %q: %w", count, lines, ctx.Err())
		}
	}
	slices.Sort(lines)
	for _, line := range lines {
		fmt.Println("  ", line)
	}
	return nil
}
