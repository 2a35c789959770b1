package msgpack

const (
	codeNil     = 0xc0
	codeFloat64 = 0xcb
	codeUint64  = 0xcf
	codeInt64   = 0xd3

	extUndefined = 0x00 // msgpackr's
	extRecord    = 0x72 // msgpackr's
	extTimestamp = 0xff
)

// family is a kind of value in a body or, as bits, a set of them.
type family uint16

const (
	null family = 1 << iota
	boolean
	number
	text
	binaryData
	list
	object
	// An extension is null or a timestamp, or else it is refused.
	extension
	timestamp

	invalid   family = 0
	anyFamily        = ^invalid
)

var familyNames = map[family]string{
	boolean: "a boolean", number: "a number", text: "a string", binaryData: "binary data",
	list: "an array", object: "a map", timestamp: "a timestamp",
}

// format says what follows a value's first byte. The count is that of the value's
// bytes, elements or pairs. It is stored in the next width bytes, unless width is 0
// and the first byte itself implies it.
type format struct {
	family       family
	width, count uint64
}

// formats holds the first bytes from codeNil to 0xdf.
var formats = [32]format{
	{null, 0, 0}, {invalid, 0, 0}, {boolean, 0, 0}, {boolean, 0, 0},
	{binaryData, 1, 0}, {binaryData, 2, 0}, {binaryData, 4, 0},
	{extension, 1, 0}, {extension, 2, 0}, {extension, 4, 0},
	{number, 0, 4}, {number, 0, 8}, // float
	{number, 0, 1}, {number, 0, 2}, {number, 0, 4}, {number, 0, 8}, // uint
	{number, 0, 1}, {number, 0, 2}, {number, 0, 4}, {number, 0, 8}, // int
	{extension, 0, 1}, {extension, 0, 2}, {extension, 0, 4}, {extension, 0, 8}, {extension, 0, 16},
	{text, 1, 0}, {text, 2, 0}, {text, 4, 0},
	{list, 2, 0}, {list, 4, 0},
	{object, 2, 0}, {object, 4, 0},
}

func formatOf(code byte) format {
	switch {
	case code < 0x80 || code >= 0xe0: // fixint
		return format{number, 0, 0}
	case code < 0x90:
		return format{object, 0, uint64(code & 0x0f)}
	case code < 0xa0:
		return format{list, 0, uint64(code & 0x0f)}
	case code < codeNil: // fixstr
		return format{text, 0, uint64(code & 0x1f)}
	}
	return formats[code-codeNil]
}
