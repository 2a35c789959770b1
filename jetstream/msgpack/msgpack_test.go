package msgpack

import (
	"bytes"
	"encoding/hex"
	"math"
	"math/big"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type audit struct {
	By string `json:"by"`
}

type invoice struct {
	audit
	ID     int64             `json:"id"`
	Note   string            `json:"note,omitempty"`
	Secret string            `json:"-"`
	Due    time.Time         `json:"due"`
	Scan   []byte            `json:"scan"`
	Rates  []float64         `json:"rates"`
	Labels map[string]string `json:"labels"`
	Next   *invoice          `json:"next"`
}

var sample = invoice{
	audit: audit{"é"}, ID: math.MinInt64, Note: strings.Repeat("n", 300), Due: time.Date(2026, 1, 2, 3, 4, 5, 678, time.UTC),
	Scan: []byte{1, 2}, Rates: make([]float64, 20), Labels: map[string]string{"a": "b"}, Next: &invoice{ID: 5_000_000_000},
}

func unhex(t *testing.T, text string) []byte {
	t.Helper()
	data, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	require.NoError(t, err)
	return data
}

func TestRoundTripUnderJSONTags(t *testing.T) {
	t.Parallel()
	sent := sample
	sent.Secret = "stays here"
	data, err := Codec{}.Marshal(sent)
	require.NoError(t, err)
	var got invoice
	require.NoError(t, Codec{}.Unmarshal(data, &got))
	clear(data)
	assert.Equal(t, sample, got, "and it shares no memory with the body")

	data, err = Codec{}.Marshal(invoice{ID: -1, Scan: []byte{1}, Due: sample.Due})
	require.NoError(t, err)
	var loose any
	require.NoError(t, Codec{}.Unmarshal(data, &loose))
	assert.Equal(t, map[string]any{
		"by": "", "id": int64(-1), "due": sample.Due, "scan": []byte{1}, "rates": nil, "labels": nil, "next": nil,
	}, loose)
}

func TestReadsWhatMsgpackrWrites(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		body string
		want any
	}{
		"undefined":              {"d40000", (*int)(nil)},
		"undefined fields":       {"de0003 a26964 d40000 a26279 a178 a46e657874 d40000", invoice{audit: audit{"x"}}},
		"its bytes in a string":  {"a3 d40000", "\xd4\x00\x00"},
		"a record's in a string": {"a3 d47240", "\xd4\x72\x40"},
		"date":                   {"d7ff a1a5d600 695735a5", time.Date(2026, 1, 2, 3, 4, 5, 678e6, time.UTC)},
		"date in seconds":        {"d6ff 695735a5", time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)},
		"date before 1970":       {"c70cff 00000000 ffffffffffffffff", time.Unix(-1, 0).UTC()},
		"large integer":          {"cb 41f2a05f20000000", int64(5_000_000_000)},
		"large unsigned integer": {"cb 41f2a05f20000000", uint64(5_000_000_000)},
		"large negative integer": {"cb c1f2a05f20000000", int64(-5_000_000_000)},
		"largest safe integer":   {"cb 433fffffffffffff", int64(1<<53 - 1)},
		"the same, as a float":   {"cb 433fffffffffffff", float64(1<<53 - 1)},
		"the same, unsigned":     {"cb 433fffffffffffff", uint64(1<<53 - 1)},
		"largest BigInt":         {"92 d40000 cf ffffffffffffffff", []uint64{0, math.MaxUint64}},
		"whole float":            {"07", 7.0},
		"unknown field":          {"82 a178 91d40000 a26964 07", invoice{ID: 7}},
	} {
		body, into := unhex(t, c.body), reflect.New(reflect.TypeOf(c.want))
		if assert.NoError(t, Codec{}.Unmarshal(body, into.Interface()), name) {
			assert.Equal(t, c.want, into.Elem().Interface(), name)
		}
		assert.Equal(t, unhex(t, c.body), body, "%s: a dead letter is made from the body", name)
	}
}

func TestRefusesNumbersThatDoNotFit(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		body string
		into any
	}{
		"fraction":           {"cb 3ff8000000000000", new(int)},
		"NaN":                {"cb 7ff8000000000000", new(int)},
		"infinity":           {"cb 7ff0000000000000", new(int)},
		"huge float":         {"cb 46293e5939a08cea", new(int64)},
		"float above int64":  {"cb 43e0000000000000", new(int64)},
		"float above int32":  {"cb 41f2a05f20000000", new(int32)},
		"negative float":     {"cb c1f2a05f20000000", new(uint64)},
		"above int8":         {"cd 012c", new(int8)},
		"above int64":        {"cf ffffffffffffffff", new(int64)},
		"far above int8":     {"cf ffffffffffffffff", new(int8)},
		"in a field":         {"82 a26279 d40000 a26964 cf 8000000000000000", new(invoice)},
		"negative, unsigned": {"ff", new(uint)},
		"text":               {"a1 37", new(int)},
	} {
		assert.Error(t, Codec{}.Unmarshal(unhex(t, c.body), c.into), name)
	}
}

func TestRefusesBadBodies(t *testing.T) {
	t.Parallel()
	for body, want := range map[string]string{
		"":                        "shorter than it claims",
		"dd ffffffff":             "shorter than it claims",
		"df ffffffff 00":          "shorter than it claims",
		"db ffffffff 61":          "shorter than it claims",
		"c6 ffffffff":             "shorter than it claims",
		"c9 ffffffff ff":          "shorter than it claims",
		"c1":                      "starts no value",
		"7b 7d":                   "is the sender's codec MessagePack",
		"d4 ff ff":                "not supported",
		"d4 73 00":                "not supported",
		"d47240 91a26964 07":      "useRecords: false",
		"91 d5726000 91a26964 07": "useRecords: false",
	} {
		assert.ErrorContains(t, Codec{}.Unmarshal(unhex(t, body), new(any)), want, body)
	}
	assert.ErrorIs(t, Codec{}.Unmarshal(unhex(t, "d47240 91a26964 07"), new(invoice)), ErrRecords)
}

func TestNestingIsBounded(t *testing.T) {
	t.Parallel()
	for _, level := range []string{"\x91", "\x81\xa4next"} {
		nested := func(depth int) []byte { return append(bytes.Repeat([]byte(level), depth), codeNil) }
		assert.NoError(t, Codec{}.Unmarshal(nested(maxDepth), new(any)))
		assert.ErrorContains(t, Codec{}.Unmarshal(nested(maxDepth+1), new(any)), "nested")
		assert.ErrorContains(t, Codec{}.Unmarshal(nested(1<<20), new(invoice)), "nested")
	}
	chain := &invoice{}
	for range maxDepth {
		chain = &invoice{Next: chain}
	}
	_, err := Codec{}.Marshal(chain)
	assert.ErrorContains(t, err, "nested")
	chain.Next = chain
	_, err = Codec{}.Marshal(chain)
	assert.ErrorContains(t, err, "circular")
}

func TestDamagedBodiesDoNotPanic(t *testing.T) {
	t.Parallel()
	whole, err := Codec{}.Marshal(sample)
	require.NoError(t, err)
	for size := range whole {
		require.ErrorIs(t, Codec{}.Unmarshal(whole[:size], new(invoice)), errTruncated)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		damaged := slices.Clone(whole)
		for range 3 {
			damaged[random.IntN(len(damaged))] = byte(random.Uint32())
		}
		require.NotPanics(t, func() {
			_, _ = Codec{}.Unmarshal(damaged, new(invoice)), Codec{}.Unmarshal(damaged, new(any))
		}, "% x", damaged)
	}
}

func TestRefusesTypesThatWouldLoseTheirState(t *testing.T) {
	t.Parallel()
	type account struct{ Balances map[string][]*big.Int }
	_, err := Codec{}.Marshal(account{})
	assert.ErrorContains(t, err, "big.Int")
	assert.ErrorContains(t, Codec{}.Unmarshal([]byte{0x80}, new(account)), "big.Int")

	_, err = Codec{}.Marshal(struct {
		Cache *big.Int `json:"-"`
	}{})
	assert.NoError(t, err)
}
