package nack

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"go.yaml.in/yaml/v3"

	"github.com/jetbind/jetbind/internal/wire"
)

// enum is a value that a manifest gives by name.
type enum[T comparable] struct {
	value *T
	// names has "" if the CRD allows that.
	names map[string]T
}

func oneOf[T comparable](value *T, names map[string]T) *enum[T] { return &enum[T]{value, names} }

func (e *enum[T]) MarshalYAML() (any, error) {
	for name, value := range e.names {
		if value == *e.value && name != "" {
			return name, nil
		}
	}
	return nil, fmt.Errorf("NACK has no word for %v", *e.value)
}

func (e *enum[T]) UnmarshalYAML(n *yaml.Node) error {
	value, known := e.names[n.Value]
	if !known {
		names := strings.Join(slices.Sorted(maps.Keys(e.names)), ", ")
		return fmt.Errorf("it must be one of %s, in that spelling", strings.TrimPrefix(names, ", "))
	}
	*e.value = value
	return nil
}

// duration is in Go's notation, and may be empty.
type duration time.Duration

func (d duration) MarshalYAML() (any, error) {
	if d == 0 || time.Duration(d)%time.Millisecond != 0 {
		return time.Duration(d).String(), nil
	}
	return wire.Duration(time.Duration(d)), nil
}

func (d *duration) UnmarshalYAML(n *yaml.Node) error {
	parsed, err := time.ParseDuration(n.Value)
	if n.ShortTag() != "!!str" || n.Value != "" && err != nil || parsed < 0 {
		return errors.New("it must be a duration such as 0s, 90s or 72h; NACK has no unit of days")
	}
	*d = duration(parsed)
	return nil
}

// instant is a time in RFC 3339, and may be empty.
type instant struct{ at **time.Time }

func (i *instant) MarshalYAML() (any, error) { return formatTime(*i.at), nil }

func (i *instant) UnmarshalYAML(n *yaml.Node) error {
	*i.at = parseTime(n.Value)
	if *i.at == nil && (n.Value != "" || n.Kind != yaml.ScalarNode) {
		return errors.New("it must be a time such as 2030-01-31T12:00:00Z")
	}
	return nil
}

func formatTime(at *time.Time) string {
	if at == nil {
		return ""
	}
	return at.Format(time.RFC3339Nano)
}

func parseTime(text string) *time.Time {
	at, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return nil
	}
	return &at
}

type consumerLimits struct {
	MaxAckPending     int      `yaml:"maxAckPending,omitempty"`
	InactiveThreshold duration `yaml:"inactiveThreshold,omitempty"`
}

type transform struct {
	Source      string `yaml:"source"`
	Destination string `yaml:"dest"`
}

type republish struct {
	Source      string `yaml:"source"`
	Destination string `yaml:"destination"`
	HeadersOnly bool   `yaml:"-"` // The CRD has no such key.
}

// source is a mirror, or one of the sources.
type source struct {
	Name          string      `yaml:"name"`
	StartSeq      uint64      `yaml:"optStartSeq,omitempty"`
	StartTime     string      `yaml:"optStartTime,omitempty"`
	Filter        string      `yaml:"filterSubject,omitempty"`
	APIPrefix     string      `yaml:"externalApiPrefix,omitempty"`
	DeliverPrefix string      `yaml:"externalDeliverPrefix,omitempty"`
	Transforms    []transform `yaml:"subjectTransforms,omitempty"`
}

func sourceOf(c *natsjs.StreamSource) source {
	s := source{Name: c.Name, StartSeq: c.OptStartSeq, StartTime: formatTime(c.OptStartTime), Filter: c.FilterSubject}
	if c.External != nil {
		s.APIPrefix, s.DeliverPrefix = c.External.APIPrefix, c.External.DeliverPrefix
	}
	for _, t := range c.SubjectTransforms {
		s.Transforms = append(s.Transforms, transform(t))
	}
	return s
}

func (s source) config() *natsjs.StreamSource {
	c := &natsjs.StreamSource{Name: s.Name, OptStartSeq: s.StartSeq, OptStartTime: parseTime(s.StartTime), FilterSubject: s.Filter}
	if s.APIPrefix != "" || s.DeliverPrefix != "" {
		c.External = &natsjs.ExternalStream{APIPrefix: s.APIPrefix, DeliverPrefix: s.DeliverPrefix}
	}
	for _, t := range s.Transforms {
		c.SubjectTransforms = append(c.SubjectTransforms, natsjs.SubjectTransformConfig(t))
	}
	return c
}

// inline writes a value as YAML on one line.
func inline(value any) (string, error) {
	var n yaml.Node
	err := n.Encode(value)
	if err != nil {
		return "", err
	}
	n.Style |= yaml.FlowStyle
	if strings.Contains(n.Value, "\n") {
		n.Style = yaml.DoubleQuotedStyle
	}
	text, err := yaml.Marshal(&n)
	return strings.TrimSpace(string(text)), err
}
