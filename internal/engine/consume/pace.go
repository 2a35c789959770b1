package consume

import "time"

const (
	// moment is how long a message may expect to wait for a worker.
	moment = 100 * time.Millisecond
	// maxAhead is where fetching further ahead stops paying.
	maxAhead = 2000
)

// pace measures how many messages the workers get through in a moment.
type pace struct {
	since             instant
	current, previous int           // finished in this moment and the one before
	mean              time.Duration // of recent handler runs
}

func (p *pace) record(at instant, took time.Duration) {
	p.roll(at)
	p.current++
	if p.mean == 0 {
		p.mean = took
	}
	p.mean += (took - p.mean) / 8
}

func (p *pace) roll(at instant) {
	age := at - p.since
	switch {
	case age >= 2*moment:
		p.since, p.current, p.previous = at, 0, 0
	case age >= moment:
		p.since, p.current, p.previous = at, 0, p.current
	}
}

// ahead is how many messages may wait for a worker. The count alone would be
// fooled by slow handlers that finish together, the mean alone by an idle spell.
func (p *pace) ahead(at instant, workers int) int {
	p.roll(at)
	possible := time.Duration(workers) * moment / max(p.mean, 1)
	return int(min(time.Duration(max(p.current, p.previous)), possible, maxAhead))
}
