package metrics

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"github.com/jetbind/jetbind/jetstream"
)

// named returns the value of the label "subscription". It is empty where the kind
// says it all, and is then left out, so that those series are nestjs-jetstream's.
func named(subscription string, kind jetstream.Kind) string {
	if subscription == string(kind) {
		return ""
	}
	return subscription
}

// sparse is a collector whose series have the label "subscription" only if it has a
// value. It describes nothing, since a registry holds a collector to one set of labels
// for each metric that it describes.
type sparse struct {
	collect func(chan<- prometheus.Metric)
}

func (sparse) Describe(chan<- *prometheus.Desc) {}

func (s sparse) Collect(out chan<- prometheus.Metric) {
	collected := make(chan prometheus.Metric)
	go func() {
		defer close(collected)
		s.collect(collected)
	}()
	for metric := range collected {
		out <- sparseMetric{metric}
	}
}

type sparseMetric struct{ prometheus.Metric }

func (m sparseMetric) Write(out *dto.Metric) error {
	err := m.Metric.Write(out)
	// The metric keeps the list that it has handed out, so we change a copy.
	out.Label = slices.DeleteFunc(slices.Clone(out.GetLabel()), func(label *dto.LabelPair) bool {
		return label.GetName() == "subscription" && label.GetValue() == ""
	})
	return err
}
