package jetstream

import (
	"encoding/json"
	"net/http"
)

// Liveness answers a Kubernetes probe: 200 if [Health.Live] is true, and otherwise
// 503. The body is the [Health] as JSON, which names streams and servers.
func (m *Module) Liveness() http.Handler { return m.probe(func(h Health) bool { return h.Live }) }

// Readiness is as [Module.Liveness], for [Health.Ready]. It passes while the
// Module is only degraded.
func (m *Module) Readiness() http.Handler { return m.probe(func(h Health) bool { return h.Ready }) }

func (m *Module) probe(passes func(Health) bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		h := m.Health()
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		if !passes(h) {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_ = json.NewEncoder(w).Encode(h) // the prober has left
	})
}
