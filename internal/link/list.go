package link

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// pageOverlap is how many entries of a page the next one repeats. A page is asked
// for by position, so a deletion between two requests would make it skip an entry.
// If the two pages share a name, nothing can have been skipped.
const pageOverlap = 32

// ErrIncomplete matches every [IncompleteError].
var ErrIncomplete = errors.New("the list is incomplete")

// IncompleteError comes with a list that leaves out streams or consumers which
// exist. The entries that the list does have are sound.
type IncompleteError struct {
	// Missing has the sorted names of those that are offline, leaderless or silent.
	// It is empty if the list only changed while it was read.
	Missing []string
}

func (e *IncompleteError) Error() string {
	if len(e.Missing) == 0 {
		return fmt.Sprintf("%v: it changed while it was read", ErrIncomplete)
	}
	return fmt.Sprintf("%v: offline or not answering: %s", ErrIncomplete, strings.Join(e.Missing, ", "))
}

func (e *IncompleteError) Unwrap() error { return ErrIncomplete }

// StreamsFor names the streams that have a subject overlapping pattern, whether
// or not they answer.
func (a API) StreamsFor(ctx context.Context, pattern string) ([]string, error) {
	return list(ctx, a, a.ask, "STREAM.NAMES", pattern, func(name string) string { return name })
}

// Streams lists the streams by name. If some do not answer, it returns the
// others together with an [IncompleteError].
func (a API) Streams(ctx context.Context) ([]*natsjs.StreamInfo, error) {
	return list(ctx, a, a.Request, "STREAM.LIST", "", func(s *natsjs.StreamInfo) string { return s.Config.Name })
}

// Consumers lists a stream's consumers by name. If some do not answer, it returns
// the others together with an [IncompleteError].
func (a API) Consumers(ctx context.Context, stream string) ([]*natsjs.ConsumerInfo, error) {
	return list(ctx, a, a.Request, "CONSUMER.LIST."+stream, "", func(c *natsjs.ConsumerInfo) string { return c.Name })
}

type listRequest struct {
	Offset  int    `json:"offset"`
	Subject string `json:"subject,omitempty"`
}

type page[T any] struct {
	Total     int      `json:"total"`
	Limit     int      `json:"limit"`
	Streams   []T      `json:"streams"`
	Consumers []T      `json:"consumers"`
	Missing   []string `json:"missing"`
}

// answers returns the page's true entries by name. A cluster also makes up an
// entry for what is offline, with an empty state and, for a consumer, no name.
func (p page[T]) answers(nameOf func(T) string) map[string]T {
	answers := map[string]T{}
	for _, entry := range slices.Concat(p.Streams, p.Consumers) {
		name := nameOf(entry)
		if name != "" && !slices.Contains(p.Missing, name) {
			answers[name] = entry
		}
	}
	return answers
}

// isLeaderless reports whether a replica has answered for a stream or a consumer that
// has no leader. Its figures look sound, but may be old, and nothing moves.
func isLeaderless(entry any) bool {
	var cluster *natsjs.ClusterInfo
	switch info := entry.(type) {
	case *natsjs.StreamInfo:
		cluster = info.Cluster
	case *natsjs.ConsumerInfo:
		cluster = info.Cluster
	}
	return cluster != nil && cluster.Leader == ""
}

// RequireLeader returns an [IncompleteError] if the stream has no leader, just as a
// list of streams would.
func RequireLeader(stream *natsjs.StreamInfo) error {
	if isLeaderless(stream) {
		return &IncompleteError{Missing: []string{stream.Config.Name}}
	}
	return nil
}

// list reads every page of an endpoint, and returns the entries sorted by name.
func list[T any](ctx context.Context, a API, send requester, endpoint, pattern string, nameOf func(T) string) ([]T, error) {
	found := map[string]T{}
	seen := map[string]bool{}
	gapless := true
	for offset := 0; ; {
		var p page[T]
		err := a.call(ctx, send, endpoint, listRequest{offset, pattern}, &p)
		if err != nil {
			return nil, err
		}
		answers := p.answers(nameOf)
		for name, entry := range answers {
			if !isLeaderless(entry) {
				found[name] = entry
			}
		}

		names := slices.AppendSeq(p.Missing, maps.Keys(answers))
		joinsUp := offset == 0 || slices.ContainsFunc(names, func(name string) bool { return seen[name] })
		isFull := len(names) >= min(p.Limit, p.Total-offset)
		gapless = gapless && joinsUp && isFull
		for _, name := range names {
			seen[name] = true
		}

		end := offset + len(names)
		if end >= p.Total || len(names) <= pageOverlap {
			return collate(found, seen, gapless && end >= p.Total)
		}
		offset = end - pageOverlap
	}
}

// collate sorts the entries that were found. If a name was seen without its entry,
// or the pages had a gap, it also returns an [IncompleteError].
func collate[T any](found map[string]T, seen map[string]bool, gapless bool) ([]T, error) {
	var entries []T
	var missing []string
	for _, name := range slices.Sorted(maps.Keys(seen)) {
		entry, ok := found[name]
		if ok {
			entries = append(entries, entry)
		} else {
			missing = append(missing, name)
		}
	}
	if len(missing) > 0 || !gapless {
		return entries, &IncompleteError{Missing: missing}
	}
	return entries, nil
}
