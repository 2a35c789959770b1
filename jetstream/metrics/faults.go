package metrics

import "github.com/prometheus/client_golang/prometheus"

// faults are the series of errors_total, one for each value of its label "context".
// All exist from the start, or increase() would miss the first error.
type faults struct {
	vector *prometheus.CounterVec

	// handler counts runs that returned an error or panicked. A verdict is no fault.
	handler prometheus.Counter
	// publish counts sends that failed, calls included, but not a call that was answered
	// with an error, timed out or was cancelled.
	publish prometheus.Counter
	// codec counts each jetstream.ErrCodec, which counts nowhere else.
	codec prometheus.Counter
	// connection counts breaks of a connection, consume the faults of loops, and server
	// what the server reports outside any request.
	connection, consume, server prometheus.Counter
}

func newFaults() faults {
	v := prometheus.NewCounterVec(prometheus.CounterOpts{Name: "errors_total", Help: "Errors, by where they happened."}, []string{"context"})
	return faults{
		vector:     v,
		handler:    v.WithLabelValues("handler"),
		publish:    v.WithLabelValues("publish"),
		codec:      v.WithLabelValues("codec"),
		connection: v.WithLabelValues("connection"),
		consume:    v.WithLabelValues("consume"),
		server:     v.WithLabelValues("server"),
	}
}
