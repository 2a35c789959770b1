package msgpack

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
)

const maxDepth = 100

const (
	codeNil     = 0xc0
	codeFloat64 = 0xcb
	codeUint64  = 0xcf
	codeInt64   = 0xd3

	extUndefined = 0x00 // msgpackr's
	extRecord    = 0x72 // msgpackr's
	extTimestamp = 0xff
)

var errTruncated = errors.New("the body is shorter than it claims")

// screen proves that data is one whole value of bounded depth, so that the decoder
// can trust its lengths. It returns data, or a copy with what the decoder would
// refuse in a form that it takes, and where in that the integers above MaxInt64 are.
func screen(data []byte) (screened []byte, huge []int, err error) {
	s := screener{data: data}
	switch err := s.value(0); {
	case err != nil:
		return nil, nil, err
	case s.at < len(data):
		return nil, nil, fmt.Errorf("%d bytes follow the value: is the sender's codec MessagePack, with useRecords: false?", len(data)-s.at)
	case s.copied == 0:
		return data, s.huge, nil
	}
	return append(s.rewritten, data[s.copied:]...), s.huge, nil
}

type screener struct {
	data []byte
	at   int
	// rewritten stands for data[:copied].
	rewritten []byte
	copied    int
	huge      []int
}

type family uint8

const (
	invalid family = iota
	scalar
	extension
	array
	object
)

// format says what follows a value's first byte: a count of width bytes or, if
// width is 0, nothing but the content. It counts bytes, elements or pairs.
type format struct {
	family       family
	width, count uint64
}

// formats holds the first bytes from codeNil to 0xdf.
var formats = [32]format{
	{scalar, 0, 0}, {invalid, 0, 0}, {scalar, 0, 0}, {scalar, 0, 0}, // nil, unused, false, true
	{scalar, 1, 0}, {scalar, 2, 0}, {scalar, 4, 0}, // bin
	{extension, 1, 0}, {extension, 2, 0}, {extension, 4, 0},
	{scalar, 0, 4}, {scalar, 0, 8}, // float
	{scalar, 0, 1}, {scalar, 0, 2}, {scalar, 0, 4}, {scalar, 0, 8}, // uint
	{scalar, 0, 1}, {scalar, 0, 2}, {scalar, 0, 4}, {scalar, 0, 8}, // int
	{extension, 0, 1}, {extension, 0, 2}, {extension, 0, 4}, {extension, 0, 8}, {extension, 0, 16},
	{scalar, 1, 0}, {scalar, 2, 0}, {scalar, 4, 0}, // str
	{array, 2, 0}, {array, 4, 0},
	{object, 2, 0}, {object, 4, 0},
}

func formatOf(code byte) format {
	switch {
	case code < 0x80 || code >= 0xe0: // fixint
		return format{scalar, 0, 0}
	case code < 0x90:
		return format{object, 0, uint64(code & 0x0f)}
	case code < 0xa0:
		return format{array, 0, uint64(code & 0x0f)}
	case code < codeNil: // fixstr
		return format{scalar, 0, uint64(code & 0x1f)}
	}
	return formats[code-codeNil]
}

func (s *screener) take(n uint64) ([]byte, error) {
	if n > uint64(len(s.data)-s.at) {
		return nil, errTruncated
	}
	s.at += int(n)
	return s.data[s.at-int(n) : s.at], nil
}

func (s *screener) value(depth int) error {
	start := s.at
	code, err := s.take(1)
	if err != nil {
		return err
	}
	f := formatOf(code[0])
	digits, err := s.take(f.width)
	if err != nil {
		return err
	}
	for _, digit := range digits {
		f.count = f.count<<8 | uint64(digit)
	}
	switch f.family {
	case scalar:
		return s.scalar(start, f.count)
	case extension:
		return s.extension(start, f.count)
	case array:
		return s.values(f.count, depth+1)
	case object:
		return s.values(2*f.count, depth+1)
	}
	return fmt.Errorf("byte %d, %#x, starts no value", start, code[0])
}

// replace puts with in place of the value that has just been read.
func (s *screener) replace(start int, with ...byte) {
	s.rewritten, s.copied = append(append(s.rewritten, s.data[s.copied:start]...), with...), s.at
}

func (s *screener) scalar(start int, size uint64) error {
	content, err := s.take(size)
	if err != nil {
		return err
	}
	switch s.data[start] {
	case codeFloat64:
		// The decoder takes JavaScript's largest safe integers for fractions.
		if f := math.Float64frombits(binary.BigEndian.Uint64(content)); 1<<52 <= math.Abs(f) && math.Abs(f) <= 1<<53 {
			s.replace(start, binary.BigEndian.AppendUint64([]byte{codeInt64}, uint64(int64(f)))...)
		}
	case codeUint64:
		if binary.BigEndian.Uint64(content) > math.MaxInt64 {
			s.huge = append(s.huge, len(s.rewritten)+start-s.copied)
		}
	}
	return nil
}

func (s *screener) values(count uint64, depth int) error {
	if depth > maxDepth {
		return fmt.Errorf("the body is nested more than %d deep", maxDepth)
	}
	for range count {
		if err := s.value(depth); err != nil {
			return err
		}
	}
	return nil
}

func (s *screener) extension(start int, size uint64) error {
	content, err := s.take(1 + size)
	if err != nil {
		return err
	}
	switch kind := content[0]; {
	case kind == extRecord:
		return ErrRecords
	case kind == extUndefined && size == 1:
		s.replace(start, codeNil)
	case kind != extTimestamp || size != 4 && size != 8 && size != 12:
		return fmt.Errorf("byte %d starts an extension that is not supported (type %d, %d bytes)", start, int8(kind), size)
	}
	return nil
}
