package msgpack

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
)

const maxDepth = 100

var errTruncated = errors.New("the body is shorter than it claims")

// screen checks data before the decoder sees it. It proves that data is one whole
// value of bounded depth and of the wanted shape. Values that the decoder would refuse
// or misread are rewritten, in a copy, to a form that it reads correctly.
func screen(data []byte, want *shape) ([]byte, error) {
	s := screener{data: data}
	_, err := s.value(want, 0)
	_, isMisfit := errors.AsType[*misfit](err)
	if isMisfit {
		// A body that is not MessagePack at all also fails to fit: the "{" of JSON reads
		// as a number. If the body is malformed, report that instead.
		_, malformed := screen(data, nil)
		err = cmp.Or(malformed, err)
	}
	switch {
	case err != nil:
		return nil, err
	case s.at < len(data):
		return nil, fmt.Errorf("%d bytes follow the value: is the sender's codec MessagePack, with useRecords: false?", len(data)-s.at)
	case s.copied == 0:
		return data, nil
	}
	return append(s.rewritten, data[s.copied:]...), nil
}

type screener struct {
	data []byte
	at   int
	// rewritten is data[:copied], with the replacements made so far.
	rewritten []byte
	copied    int
}

// misfit is the error for a sound value that cannot fill its Go type.
type misfit struct {
	// path leads from the top of the body to the value, as in .lines[2].due.
	path string
	what string
	into reflect.Type
}

func (m *misfit) Error() string {
	return fmt.Sprintf("body%.200s is %s, which cannot fill a Go %v", m.path, m.what, m.into)
}

// within puts a step at the start of a misfit's path.
func within(step string, err error) error {
	m, ok := errors.AsType[*misfit](err)
	if ok {
		m.path = step + m.path
	}
	return err
}

func (s *screener) take(n uint64) ([]byte, error) {
	if n > uint64(len(s.data)-s.at) {
		return nil, errTruncated
	}
	s.at += int(n)
	return s.data[s.at-int(n) : s.at], nil
}

// replace puts with in place of the value that has just been read.
func (s *screener) replace(start int, with ...byte) {
	s.rewritten = append(s.rewritten, s.data[s.copied:start]...)
	s.rewritten = append(s.rewritten, with...)
	s.copied = s.at
}

// head reads a value's first byte, and the count that may follow it.
func (s *screener) head() (format, error) {
	code, err := s.take(1)
	if err != nil {
		return format{}, err
	}
	f := formatOf(code[0])
	if f.family == invalid {
		return f, fmt.Errorf("byte %d, %#x, starts no value", s.at-1, code[0])
	}
	digits, err := s.take(f.width)
	for _, digit := range digits {
		f.count = f.count<<8 | uint64(digit)
	}
	return f, err
}

// value reads one value. Of a string it returns the text, which may name a field.
func (s *screener) value(want *shape, depth int) (content []byte, err error) {
	start := s.at
	f, err := s.head()
	if err == nil && f.family == extension {
		f.family, err = s.extension(start, f.count)
		f.count = 0
	}
	if err != nil {
		return nil, err
	}
	if !want.accepts(f.family) {
		return nil, &misfit{what: familyNames[f.family], into: want.of}
	}
	if f.family == list || f.family == object {
		return nil, s.members(f, want, depth+1)
	}
	content, err = s.take(f.count)
	switch {
	case err != nil:
		return nil, err
	case f.family == number:
		return nil, s.number(start, content, want)
	case f.family == binaryData && want.kind() == reflect.Array && want.element != nil && len(content) != want.of.Len():
		return nil, &misfit{what: fmt.Sprint(len(content), " bytes"), into: want.of}
	}
	return content, nil
}

func (s *screener) members(f format, want *shape, depth int) error {
	if depth > maxDepth {
		return fmt.Errorf("the body is nested more than %d deep", maxDepth)
	}
	for i := range f.count {
		var key []byte
		var err error
		if f.family == object {
			key, err = s.value(want.ofKey(), depth)
			if err != nil {
				return within("'s key", err)
			}
		}
		_, err = s.value(want.ofMember(key), depth)
		if err != nil && key != nil {
			return within("."+string(key), err)
		}
		if err != nil {
			return within("["+strconv.FormatUint(i, 10)+"]", err)
		}
	}
	return nil
}

// number rewrites or refuses the numbers that the decoder would get wrong.
func (s *screener) number(start int, content []byte, want *shape) error {
	kind := want.kind()
	switch s.data[start] {
	case codeFloat64:
		// The decoder takes JavaScript's largest safe integers for fractions.
		f := math.Float64frombits(binary.BigEndian.Uint64(content))
		if 1<<52 <= math.Abs(f) && math.Abs(f) <= 1<<53 {
			s.replace(start, binary.BigEndian.AppendUint64([]byte{codeInt64}, uint64(int64(f)))...)
		}
	case codeUint64:
		// Anywhere but in an unsigned field, the decoder lets these turn negative.
		n := binary.BigEndian.Uint64(content)
		switch {
		case n <= math.MaxInt64:
		case reflect.Int <= kind && kind <= reflect.Int64:
			return &misfit{what: "an integer above the range of int64", into: want.of}
		case reflect.Float32 <= kind && kind <= reflect.Complex128:
			s.replace(start, binary.BigEndian.AppendUint64([]byte{codeFloat64}, math.Float64bits(float64(n)))...)
		}
	}
	return nil
}

// extension reads the rest of an extension, and returns the family that it stands for.
func (s *screener) extension(start int, size uint64) (family, error) {
	content, err := s.take(1 + size)
	if err != nil {
		return invalid, err
	}
	kind := content[0]
	switch {
	case kind == extRecord:
		return invalid, ErrRecords
	case kind == extUndefined && size == 1:
		s.replace(start, codeNil)
		return null, nil
	case kind != extTimestamp || size != 4 && size != 8 && size != 12:
		return invalid, fmt.Errorf("byte %d starts an extension that is not supported (type %d, %d bytes)", start, int8(kind), size)
	case nanoseconds(content[1:]) >= 1e9:
		return invalid, fmt.Errorf("byte %d starts a timestamp with a whole second or more of nanoseconds", start)
	}
	return timestamp, nil
}

func nanoseconds(stamp []byte) uint32 {
	switch len(stamp) {
	case 8:
		return binary.BigEndian.Uint32(stamp) >> 2
	case 12:
		return binary.BigEndian.Uint32(stamp)
	}
	return 0
}
