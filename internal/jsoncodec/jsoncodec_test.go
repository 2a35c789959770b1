package jsoncodec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// verbatim keeps what its unmarshaler was given.
type verbatim struct{ Text string }

func (v *verbatim) UnmarshalJSON(data []byte) error {
	if v.Text += string(data); string(data) == "true" {
		return errors.New("true is refused")
	}
	return nil
}

type shouted string

func (s *shouted) UnmarshalText(text []byte) error {
	*s = shouted(bytes.ToUpper(text))
	return nil
}

type (
	inner struct {
		A int
		B *string `json:"b,omitempty"`
	}
	Exported struct{ A, C []int }
	octet    byte
	tree     struct {
		A []tree
		B *tree
	}
)

// holder puts a type in each position that a value can have.
type holder[T any] struct {
	A T            `json:"a"`
	B *T           `json:"b,omitzero"`
	C []T          `json:"c"`
	D map[string]T `json:"a_b"`
}

var fastTypes = []any{
	holder[int]{}, holder[uint8]{}, holder[float32]{}, holder[float64]{}, holder[string]{}, holder[bool]{}, holder[any]{},
	holder[[]byte]{}, holder[[]octet]{}, holder[[2]byte]{}, holder[[2]int]{}, holder[time.Time]{}, holder[time.Duration]{},
	holder[json.RawMessage]{}, holder[verbatim]{}, holder[shouted]{}, holder[big.Int]{}, holder[netip.Addr]{},
	holder[inner]{}, holder[**int]{}, holder[fmt.Stringer]{}, tree{}, "", 0, []any{}, map[string]any{},
	struct {
		inner
		*Exported
		Skipped int `json:"-"`
		hidden  int
	}{},
	struct{ *inner }{},
	struct {
		Lower int `json:"ab"`
		Upper int `json:"AB"`
		K     int `json:"k"`
	}{},
}

var standardTypes = []any{
	holder[json.Number]{}, holder[map[int]string]{}, holder[map[shouted]int]{},
	struct {
		A int `json:"a,string"`
	}{},
	reflect.Zero(reflect.StructOf([]reflect.StructField{
		{Name: "A", Type: reflect.TypeFor[inner](), Tag: `json:",inline"`},
		{Name: "B", Type: reflect.TypeFor[time.Time](), Tag: `json:"b,format:unix"`},
	})).Interface(),
}

func TestOrdinaryTypesTakeTheFastDecoder(t *testing.T) {
	t.Parallel()
	for _, v := range fastTypes {
		assert.True(t, decodesAlike(reflect.TypeOf(v)), "%T", v)
	}
	for _, v := range standardTypes {
		assert.False(t, decodesAlike(reflect.TypeOf(v)), "%T", v)
	}
}

// compare returns how many of the types took the input.
func compare(t *testing.T, data []byte) (accepted int) {
	t.Helper()
	for _, group := range [][]any{fastTypes, standardTypes} {
		for _, v := range group {
			want, got := reflect.New(reflect.TypeOf(v)).Interface(), reflect.New(reflect.TypeOf(v)).Interface()
			wantErr, gotErr := json.Unmarshal(data, want), Codec{}.Unmarshal(data, got)
			if parse, ok := errors.AsType[*time.ParseError](wantErr); ok && gotErr == nil && strings.Contains(parse.Value, `\u`) {
				continue // the one known difference, which has a test of its own
			}
			if fmt.Sprint(wantErr) != fmt.Sprint(gotErr) || !reflect.DeepEqual(want, got) {
				require.Failf(t, "the decoders differ", "%T from %q:\nwant %+v, %v\ngot  %+v, %v", v, data, want, wantErr, got, gotErr)
			}
			if wantErr == nil {
				accepted++
			}
		}
	}
	return accepted
}

var (
	keys    = []string{`"a"`, `"A"`, `"b"`, `"c"`, `"a_b"`, `"ab"`, `"Ab"`, `"a-b"`, `"\u0061"`, "\"\u212a\"", `"-"`, `"hidden"`, `"1"`, `""`}
	scalars = []string{
		`null`, `true`, `false`, `0`, `-0`, `7`, `-1`, `256`, `1.5`, `1.0`, `1e2`, `1e39`, `1e999`, `9007199254740993`,
		`""`, `"7"`, `"null"`, `"aGk="`, `"aG\nk="`, `"\ud83d"`, "\"\xff\"", `"<é>"`, `"10.0.0.1"`,
		`"2030-01-02T15:04:05Z"`, `"2030-01-02T15:04:05.5+02:00"`, `"2030-01-02T5:04:05,5Z"`, `"2030-01-02T15:04:05\u005a"`, `01`,
	}
)

func randomJSON(r *rand.Rand, depth int) string {
	shape := r.IntN(4)
	if depth == 3 || depth > 0 && shape < 2 {
		return scalars[r.IntN(len(scalars))]
	}
	items := make([]string, r.IntN(4))
	for i := range items {
		if items[i] = randomJSON(r, depth+1); shape != 3 {
			items[i] = keys[r.IntN(len(keys))] + ": " + items[i]
		}
	}
	if shape == 3 {
		return "[" + strings.Join(items, ", ") + "]"
	}
	return "{" + strings.Join(items, ",") + "}"
}

func TestDecodesAsTheStandardLibrary(t *testing.T) {
	t.Parallel()
	for _, scalar := range scalars {
		for _, frame := range []string{`%s`, `{"a":%s}`, `{"b":%s}`, `{"c":[%s]}`, `{"a":[%s]}`, `{"a_b":{"k":%s}}`, `{"a":1,"a":%s}`, `%s x`} {
			compare(t, fmt.Appendf(nil, frame, scalar))
		}
	}
	r, accepted := rand.New(rand.NewPCG(1, 2)), 0
	const documents = 3000
	for range documents {
		accepted += compare(t, []byte(randomJSON(r, 0)))
	}
	assert.Greater(t, accepted, 5*documents, "too few inputs were valid for the test to mean much")
	compare(t, []byte(strings.Repeat("[", 20_000)))
}

func TestReadsAnEscapedTimeThatTheStandardLibraryRefuses(t *testing.T) {
	t.Parallel()
	var at time.Time
	data := []byte(`"2030-01-02T15:04:05\u002b00:00"`)
	require.Error(t, json.Unmarshal(data, &at))
	require.NoError(t, Codec{}.Unmarshal(data, &at))
	assert.True(t, at.Equal(time.Date(2030, 1, 2, 15, 4, 5, 0, time.UTC)))
}

func FuzzDecodesAsTheStandardLibrary(f *testing.F) {
	r := rand.New(rand.NewPCG(3, 4))
	for range 20 {
		f.Add([]byte(randomJSON(r, 0)))
	}
	f.Fuzz(func(t *testing.T, data []byte) { compare(t, data) })
}

func TestMarshalLeavesHTMLAloneAndSharesNoBuffer(t *testing.T) {
	t.Parallel()
	first, err := Codec{}.Marshal(map[string]string{"note": "a<b & é"})
	require.NoError(t, err)
	_, err = Codec{}.Marshal(make(chan int))
	require.Error(t, err)
	second, err := Codec{}.Marshal(1)
	require.NoError(t, err)
	assert.Equal(t, []string{`{"note":"a<b & é"}`, "1"}, []string{string(first), string(second)})
}
