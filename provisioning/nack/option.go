package nack

import (
	"fmt"

	"github.com/jetbind/jetbind/provisioning/plan"
)

// Mode is one of the two ways in which NACK's controller runs. They make different
// things of the same manifest.
type Mode string

const (
	// Legacy is NACK's default.
	Legacy Mode = "legacy"
	// ControlLoop is the mode that its flag --control-loop turns on.
	ControlLoop Mode = "control-loop"
)

// phrase starts a sentence about what happens in only this mode.
func (m Mode) phrase() string {
	if m == Legacy {
		return "in NACK's legacy mode, "
	}
	return "under NACK's --control-loop, "
}

// Option says more about the cluster that manifests are for.
type Option func(*settings)

// InMode says how NACK runs. Without it, or with "", a manifest must work in both modes.
func InMode(mode Mode) Option { return func(s *settings) { s.mode = mode } }

// InNamespace reads only the manifests of one Kubernetes namespace. As with kubectl,
// those that name none are taken to be in it. [Export] ignores this option.
func InNamespace(namespace string) Option { return func(s *settings) { s.namespace = namespace } }

// ComparedWith adds to a snapshot's Faults where a server differs from the manifests.
// live must have all the server's streams and consumers. [Export] ignores this option.
func ComparedWith(live plan.Snapshot) Option { return func(s *settings) { s.live = &live } }

type settings struct {
	mode      Mode
	namespace string
	live      *plan.Snapshot
}

func newSettings(opts []Option) (settings, error) {
	var s settings
	for _, opt := range opts {
		opt(&s)
	}
	if s.mode != "" && s.mode != Legacy && s.mode != ControlLoop {
		return s, fmt.Errorf("NACK has no mode %q; it has %s and %s", s.mode, Legacy, ControlLoop)
	}
	return s, nil
}

// modes lists those that a manifest must work in. The first is the one to show it in.
// Of the two that is the control loop, which sets the limits that legacy mode leaves out.
func (s settings) modes() []Mode {
	if s.mode == "" {
		return []Mode{ControlLoop, Legacy}
	}
	return []Mode{s.mode}
}
