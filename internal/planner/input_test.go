package planner_test

import (
	"cmp"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/jsoncodec"
	"github.com/jetbind/jetbind/internal/planner"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning/plan"
)

func TestConnectionInheritsWhatIsUnsetButNotWhatIsZero(t *testing.T) {
	t.Parallel()
	p := plannerFor(t, `
name: orders
domain: hub
auth: {user: u, password: p}
provisioning: {strict: true, ignore_warnings: [retention]}
events: {subject_prefix: ext, stream: {max_age: 1h, max_msgs: 7}}
connections:
  default: {servers: [a], events: {stream: {max_msgs: 8}}}
  zeroed:
    servers: [b]
    domain: ""
    auth: {user: v}
    provisioning: {strict: false, ignore_warnings: []}
    events: {subject_prefix: "", stream: {max_age: 0}}`)
	handle(p, event("a"), planner.Handler{Kind: plan.KindEvent, Pattern: "a", Connection: "zeroed"})
	var got [][]any
	for i, c := range planOf(t, p).Connections {
		s, password := c.Streams[0].Config, p.Connections()[i].Endpoint.Auth.Password
		got = append(got, []any{c.Domain, password, c.Strict, len(c.IgnoreWarnings), c.Subscriptions[0].Prefix, s.MaxAge, s.MaxMsgs})
	}
	assert.Equal(t, [][]any{
		{"hub", "p", true, 1, "ext.", time.Hour, int64(8)},
		{"", "", false, 0, "orders__microservice.ev.", time.Duration(0), int64(7)},
	}, got)
}

// The planner finds the fields of a config by name, so the compiler cannot tell that it
// has missed one. This test sets each field in turn, and expects some result to change.
func TestEveryKeyOfTheConfigReachesThePlanner(t *testing.T) {
	t.Parallel()
	readByTheModule := map[string]bool{"Logger": true, "OnDeadLetter": true}
	unchanged := resultsFor(baseConfig())
	require.IsType(t, plan.Plan{}, unchanged[0])
	for _, path := range leavesOf(reflect.TypeFor[jetstream.Config](), nil) {
		var names []string
		for _, field := range path {
			names = append(names, field.Name)
		}
		name := strings.Join(names, ".")
		if !readByTheModule[name] {
			assert.True(t, hasEffect(path, unchanged), "%s has no effect; add it to input.go, and plan with it", name)
		}
	}
}

// entry is the key that the test uses in the config's maps of tables.
const entry = "payments"

// baseConfig has everything in use, so that each key has something to act on.
func baseConfig() jetstream.Config {
	return jetstream.Config{
		Name:        "orders",
		Connections: map[string]jetstream.ConnectionConfig{entry: {Servers: []string{"a"}}},
		RPC:         jetstream.RPCConfig{Mode: jetstream.RPCJetStream},
		Targets:     map[string]jetstream.TargetConfig{entry: {}},
	}
}

// resultsFor returns all that the planner makes of a config, or else its error.
func resultsFor(cfg jetstream.Config) []any {
	p, err := planner.New(cfg, nil)
	if err != nil {
		return []any{err}
	}
	for _, kind := range messageKinds {
		p.Handle(planner.Handler{Kind: kind, Pattern: "a", Announced: true})
	}
	p.Publish("", planner.Contract{Kind: plan.KindTopic, Pattern: entry + ".a"})
	p.Handle(planner.Handler{Kind: plan.KindTopic, Pattern: entry + ".a", Subscription: entry})
	whole, err := p.Plan()
	results, target := []any{whole, err, p.Connections()}, p.Target(entry, "")
	for _, kind := range messageKinds {
		results = append(results, target.Destination(kind, "a"))
	}
	return append(results, target.Destination(plan.KindTopic, entry+".a"), target.Connection, target.Codec, target.CallTimeout)
}

// leavesOf returns the path to each field below t that is not itself a table.
func leavesOf(t reflect.Type, above []reflect.StructField) [][]reflect.StructField {
	if t.Kind() == reflect.Pointer || t.Kind() == reflect.Map {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || t.PkgPath() != reflect.TypeFor[jetstream.Config]().PkgPath() {
		return [][]reflect.StructField{above}
	}
	var leaves [][]reflect.StructField
	for field := range t.Fields() {
		if field.IsExported() {
			leaves = append(leaves, leavesOf(field.Type, append(above[:len(above):len(above)], field))...)
		}
	}
	return leaves
}

func hasEffect(path []reflect.StructField, unchanged []any) bool {
	leaf := path[len(path)-1]
	for _, value := range samplesOf(leaf.Type, leaf.Tag) {
		cfg := baseConfig()
		set(reflect.ValueOf(&cfg).Elem(), path, value)
		if !reflect.DeepEqual(unchanged, resultsFor(cfg)) {
			return true
		}
	}
	return false
}

func set(v reflect.Value, path []reflect.StructField, value reflect.Value) {
	switch {
	case len(path) == 0:
		v.Set(value)
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		set(v.Elem(), path, value)
	case v.Kind() == reflect.Map:
		item := reflect.New(v.Type().Elem()).Elem()
		if v.IsNil() {
			v.Set(reflect.MakeMap(v.Type()))
		} else {
			item.Set(v.MapIndex(reflect.ValueOf(entry)))
		}
		set(item, path, value)
		v.SetMapIndex(reflect.ValueOf(entry), item)
	default:
		set(v.FieldByIndex(path[0].Index), path[1:], value)
	}
}

// samplesOf returns values that the field's tags allow, since one that they refuse would
// give an error without reaching the planner. One of them differs from any default.
func samplesOf(t reflect.Type, tag reflect.StructTag) []reflect.Value {
	var samples []reflect.Value
	add := func(values ...any) {
		for _, value := range values {
			samples = append(samples, reflect.ValueOf(value).Convert(t))
		}
	}
	switch t.Kind() {
	case reflect.Pointer:
		for _, sample := range samplesOf(t.Elem(), tag) {
			pointer := reflect.New(t.Elem())
			pointer.Elem().Set(sample)
			samples = append(samples, pointer)
		}
	case reflect.Slice:
		samples = append(samples, reflect.Append(reflect.Zero(t), samplesOf(t.Elem(), tag)[0]))
	case reflect.String:
		for word := range strings.FieldsSeq(cmp.Or(tag.Get("oneof"), "x")) {
			add(word)
		}
	case reflect.Bool:
		add(true, false)
	case reflect.Map:
		add(map[string]string{"x": "x"})
	case reflect.Interface:
		add(&jsoncodec.Codec{})
	case reflect.Struct, reflect.Func:
		samples = append(samples, reflect.Zero(t))
	default:
		add(3)
	}
	return samples
}
