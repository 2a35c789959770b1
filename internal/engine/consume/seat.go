package consume

import (
	"context"
	"slices"
)

// Yield lets another delivery start while this one's handler only waits.
func (d *Delivery) Yield() {
	p, at := d.pool, now()
	p.mu.Lock()
	defer p.mu.Unlock()
	if d.started != 0 {
		p.vacate(d, at)
		p.rouse()
		p.signal(at)
	}
}

// Reclaim undoes [Delivery.Yield], ahead of the deliveries that have not started.
func (d *Delivery) Reclaim(ctx context.Context) error {
	p := d.pool
	p.mu.Lock()
	if d.started == 0 || d.seated || p.running < p.concurrency {
		p.seat(d)
		p.mu.Unlock()
		return nil
	}
	r := &reclaim{d, make(chan struct{})}
	p.reclaims = append(p.reclaims, r)
	p.mu.Unlock()
	select {
	case <-r.seated:
		return nil
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reclaims = slices.DeleteFunc(p.reclaims, func(other *reclaim) bool { return other == r })
	return ctx.Err()
}

// reclaim is a delivery that has yielded, and waits for a place among the running ones.
type reclaim struct {
	delivery *Delivery
	seated   chan struct{}
}

// seat counts a delivery as running, unless it is so counted or has finished.
func (p *pool) seat(d *Delivery) {
	if d.started != 0 && !d.seated {
		d.seated = true
		p.running++
	}
}

// vacate undoes seat, and gives the place to a delivery that waits to reclaim one.
func (p *pool) vacate(d *Delivery, at instant) {
	if !d.seated {
		return
	}
	// The pace measures how soon a delivery first makes way for another.
	if !d.paced {
		p.pace.record(at, at-d.started)
	}
	d.seated, d.paced = false, true
	p.running--
	for len(p.reclaims) > 0 && p.running < p.concurrency {
		next := p.reclaims[0]
		p.reclaims = p.reclaims[1:]
		p.seat(next.delivery)
		close(next.seated)
	}
}

// Renew starts the time for which a running handler is kept alive anew.
func (d *Delivery) Renew() {
	d.pool.mu.Lock()
	defer d.pool.mu.Unlock()
	if d.started != 0 {
		d.started = now()
	}
}
