package msgpack

import (
	"encoding/json"
	"math"
	"net"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Each value goes into each type under both codecs, alone and inside a list, a map
// and a struct, since the decoder has separate code for those.
func TestTakesNothingThatJSONRefusesOrReadsOtherwise(t *testing.T) {
	t.Parallel()
	type level int8
	values := []any{
		nil, true, false, 0, 1, -1, 200, 300, 70_000, 1 << 40, math.MinInt64, uint64(math.MaxUint64), uint64(1 << 63),
		1.5, 2.0, -2.0, float32(1 << 20), 1e15, 1e19, 1e300, "", "7", "abcd", "20261229", "202612291200",
		[]any{}, []any{"x"}, []any{65, 66}, []any{"by", "x"}, []any{300}, []any{true},
		map[string]any{}, map[string]any{"by": "x"}, map[string]any{"by": 1}, map[string]any{"by": []any{65}},
	}
	targets := []any{
		false, int8(0), level(0), int32(0), int64(0), uint8(0), uint32(0), uint64(0), float32(0), 0.0, "", time.Time{}, &time.Time{},
		time.Second, netip.Addr{}, audit{}, &audit{}, struct{}{}, []byte{}, [4]byte{}, []string{}, []int{}, []bool{},
		[2]string{}, map[string]string{}, map[string]bool{}, map[int]int{}, make(chan int),
	}
	accepted := 0
	for _, value := range values {
		for _, target := range targets {
			inner := reflect.TypeOf(target)
			for _, c := range []struct {
				sent any
				into reflect.Type
			}{
				{value, inner},
				{[]any{value}, reflect.SliceOf(inner)},
				{map[string]any{"V": value}, reflect.MapOf(reflect.TypeFor[string](), inner)},
				{map[string]any{"V": value}, reflect.StructOf([]reflect.StructField{{Name: "V", Type: inner}})},
			} {
				packed, err := Codec{}.Marshal(c.sent)
				require.NoError(t, err)
				got, want := reflect.New(c.into).Interface(), reflect.New(c.into).Interface()
				if (Codec{}).Unmarshal(packed, got) != nil {
					continue
				}
				accepted++
				asJSON, err := json.Marshal(c.sent)
				require.NoError(t, err)
				assert.NoError(t, json.Unmarshal(asJSON, want), "%s into %v", asJSON, c.into)
				assert.Equal(t, want, got, "%s into %v", asJSON, c.into)
			}
		}
	}
	assert.Greater(t, accepted, 500)
}

func TestRefusesWhatOnlyMessagePackCanSay(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		body string
		into any
		want string
	}{
		"binary data as a time":   {"c408 3230323631323239", new(time.Time), "is binary data"},
		"a string as bytes":       {"a3 3a3a31", new(net.IP), "is a string"},
		"too few bytes":           {"c402 0102", new([4]byte), "is 2 bytes"},
		"too many bytes":          {"c403 010203", new([2]byte), "is 3 bytes"},
		"a time as a map":         {"d6ff 695735a5", new(map[string]int), "is a timestamp"},
		"an array as a key":       {"81 92 6279 a178", new(audit), "body's key is an array"},
		"the same in an any":      {"81 92 6279 a178", new(any), "body's key is an array"},
		"too many nanoseconds":    {"d7ff ffffffff 00000000", new(time.Time), "nanoseconds"},
		"JSON from another codec": {"7b 7d", new(audit), "is the sender's codec MessagePack"},
	} {
		assert.ErrorContains(t, Codec{}.Unmarshal(unhex(t, c.body), c.into), c.want, name)
	}
}

func TestAMisfitIsToldWithItsPath(t *testing.T) {
	t.Parallel()
	body, err := Codec{}.Marshal([]any{nil, map[string]any{"next": map[string]any{"due": "20261229"}}})
	require.NoError(t, err)
	assert.EqualError(t, Codec{}.Unmarshal(body, new([]invoice)), "msgpack: body[1].next.due is a string, which cannot fill a Go time.Time")
}

func TestEveryKindOfFieldSurvivesARoundTrip(t *testing.T) {
	t.Parallel()
	type Deep struct{ Shadowed, Own time.Time }
	type Named struct{ At time.Time }
	type record struct {
		*Deep
		Named    `json:"named"`
		Shadowed string
		Dash     bool `json:"-,"` //nolint:staticcheck // The field's name is a dash on purpose.
		Address  netip.Addr
		IP       net.IP
		Digest   [4]byte
		Raw      json.RawMessage
		ByNumber map[int]uint64
		ByDay    map[time.Time]any
	}
	sent := record{
		Deep: &Deep{Own: sample.Due}, Named: Named{sample.Due}, Shadowed: "20261229", Dash: true,
		Address: netip.MustParseAddr("192.0.2.1"), IP: net.ParseIP("192.0.2.1"), Digest: [4]byte{1, 2, 3, 4}, Raw: json.RawMessage("{}"),
		ByNumber: map[int]uint64{-1: math.MaxUint64}, ByDay: map[time.Time]any{sample.Due: "x"},
	}
	body, err := Codec{}.Marshal(sent)
	require.NoError(t, err)
	var got record
	require.NoError(t, Codec{}.Unmarshal(body, &got))
	assert.Equal(t, sent, got)

	body, err = Codec{}.Marshal(map[string]string{"Own": "20261229"})
	require.NoError(t, err)
	assert.ErrorContains(t, Codec{}.Unmarshal(body, &got), "body.Own is a string")
}
