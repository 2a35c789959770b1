package terraform

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/zclconf/go-cty/cty"
	ctyjson "github.com/zclconf/go-cty/cty/json"

	"github.com/jetbind/jetbind/internal/natsconfig"
)

// The provider's resource types.
const (
	streamType   = "jetstream_stream"
	bucketType   = "jetstream_kv_bucket"
	consumerType = "jetstream_consumer"
)

// attribute ties one of the provider's attributes to a field of the JetStream API.
type attribute struct {
	name, field string
	// value points into a model. As JSON it is what Terraform shows.
	value  any
	traits trait
}

type trait int

const (
	forcesNew trait = 1 << iota // a change replaces the resource
	explicit                    // exported even at its default, for a reviewer to see
	exclusive                   // conflicts with others if it is written at all
	computed                    // shown as unknown when it is not written
	block                       // written as nested blocks
)

func (a attribute) is(t trait) bool { return a.traits&t != 0 }

// model is a resource in the provider's terms.
type model[C natsconfig.Config] interface {
	attributes() []attribute
	// request is what the provider sends to the server.
	request() C
}

// schema translates between one type of resource and a config.
type schema[C natsconfig.Config] struct {
	resource string
	// blank has the provider's defaults.
	blank func() model[C]
	of    func(C) model[C]
	// fill adds the server's defaults to a request.
	fill func(C) C
}

// config is what the server would hold after an apply.
func (s schema[C]) config(m model[C]) C { return s.fill(m.request()) }

// decode leaves what is unset or unknown at its default.
func (s schema[C]) decode(v values, c *change) (model[C], error) {
	m := s.blank()
	for _, a := range m.attributes() {
		if !isSet(v[a.name]) || c.leavesUnknown(a.name) {
			continue
		}
		err := json.Unmarshal(v[a.name], a.value)
		mistyped, isMistyped := errors.AsType[*json.UnmarshalTypeError](err)
		if isMistyped {
			return nil, fmt.Errorf("%s cannot be a JSON %s", a.name, mistyped.Value)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", a.name, err)
		}
	}
	return m, nil
}

func isSet(raw json.RawMessage) bool {
	return len(bytes.Trim(raw, "[]{} \t\r\n")) > 0 && string(raw) != "null" && string(raw) != `""`
}

// setting is an attribute with its value.
type setting struct {
	attribute
	cty.Value
	raw       json.RawMessage
	isDefault bool
}

func (s schema[C]) settings(m model[C]) ([]setting, error) {
	var list []setting
	defaults := s.blank().attributes()
	for i, a := range m.attributes() {
		raw, err := json.Marshal(a.value)
		var value ctyjson.SimpleJSONValue
		if err == nil {
			err = value.UnmarshalJSON(raw)
		}
		if err == nil {
			raw, err = value.MarshalJSON() // This normalizes Unicode, as Terraform does.
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", a.field, err)
		}
		standard, _ := json.Marshal(defaults[i].value)
		list = append(list, setting{a, value.Value, raw, bytes.Equal(raw, standard) || !isSet(raw) && !isSet(standard)})
	}
	return list, nil
}

// express gives the settings of m, provided that they read back as wanted.
func (s schema[C]) express(m model[C], wanted C) ([]setting, error) {
	list, err := s.settings(m)
	if err != nil {
		return nil, err
	}
	written := values{}
	for _, setting := range list {
		written[setting.name] = setting.raw
	}
	m, err = s.decode(written, nil)
	if err != nil {
		return nil, err
	}
	var problems []error
	for _, d := range natsconfig.Compare(s.config(m), wanted) {
		why := "it would become " + natsconfig.Format(d.Name, d.Found)
		duration, _ := d.Wanted.(time.Duration)
		if duration%time.Second != 0 || d.Name == "backoff" {
			why = "it takes whole seconds"
		} else if d.Name == "placement" {
			why = "it ignores tags without a cluster"
		}
		problems = append(problems, fmt.Errorf("a %s cannot have %s %s: %s", s.resource, d.Name, natsconfig.Format(d.Name, d.Wanted), why))
	}
	return list, errors.Join(problems...)
}

// seconds is a duration in the provider's one unit.
type seconds time.Duration

func (s seconds) MarshalJSON() ([]byte, error) {
	return json.Marshal(int64(time.Duration(s) / time.Second))
}

func (s *seconds) UnmarshalJSON(data []byte) error {
	n, err := strconv.ParseInt(string(data), 10, 64)
	if err != nil || n > math.MaxInt64/int64(time.Second) {
		return errors.New("it must be a whole number of seconds, under 292 years")
	}
	*s = seconds(time.Duration(max(n, 0)) * time.Second) // Old providers store -1 for no limit.
	return nil
}

// instant is a time that is shown as "" when there is none.
type instant struct{ at *time.Time }

func (i instant) MarshalJSON() ([]byte, error) { return json.Marshal(i.at) }

func (i *instant) UnmarshalJSON(data []byte) error {
	if !isSet(data) {
		return nil
	}
	return json.Unmarshal(data, &i.at)
}
