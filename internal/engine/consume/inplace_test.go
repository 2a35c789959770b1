package consume

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
)

func TestInPlaceCountsAttemptsAndKeepsDelays(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		type run struct {
			attempt int
			at      time.Duration
		}
		var runs []run
		began := time.Now()
		d := &Delivery{Binding: &Binding{Consumer: &natsjs.ConsumerInfo{}}}
		handleInPlace(t.Context(), d, nil, func(d *Delivery) Settlement {
			runs = append(runs, run{d.Attempt, time.Since(began)})
			switch len(runs) {
			case 1:
				return d.Nak(time.Minute)
			case 2:
				time.AfterFunc(time.Second, func() { d.Rerun(false) })
				return Later
			case 3:
				return d.Nak(0)
			}
			time.AfterFunc(time.Hour, func() { d.Settle(Term("given up")) })
			return Later
		})
		assert.Equal(t, []run{{1, 0}, {2, time.Minute}, {2, 61 * time.Second}, {3, 61 * time.Second}}, runs)
		assert.Equal(t, time.Hour+61*time.Second, time.Since(began))
	})
}

func TestInPlaceStopsWaitingWhenTheServiceStops(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		running, stop := context.WithTimeout(t.Context(), time.Second)
		defer stop()
		began, runs := time.Now(), 0
		d := &Delivery{Binding: &Binding{Consumer: &natsjs.ConsumerInfo{}}}
		handleInPlace(running, d, nil, func(d *Delivery) Settlement {
			runs++
			return d.Nak(time.Hour)
		})
		assert.Equal(t, 1, runs)
		assert.Equal(t, time.Second, time.Since(began))
	})
}
