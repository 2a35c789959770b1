package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/jetbind/jetbind/jetstream"
)

func taskGauge(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("task_"+name, help, []string{"task"}, nil)
}

var (
	taskBacklog = taskGauge("backlog", "Items that wait for the task, such as the rows of an outbox.")
	taskOldest  = taskGauge("oldest_seconds", "How long the oldest of them has waited.")
	taskParked  = taskGauge("parked", "Items that the task has set aside for an operator.")
	taskWarning = taskGauge("warning", "1 while health shows a warning of the task.")
)

func collectTask(out chan<- prometheus.Metric, h jetstream.TaskHealth) {
	g := gauges{out, h.Name}
	g.set(taskBacklog, float64(h.Backlog))
	g.set(taskOldest, h.Oldest.Seconds())
	g.set(taskParked, float64(h.Parked))
	g.set(taskWarning, one(h.Warning != ""))
}
