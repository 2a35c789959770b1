package jsoncodec

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
)

// maxSafeInteger is the last integer up to which a float64 holds them all.
const maxSafeInteger = 1 << 53

// Exact decodes data as json.Unmarshal does into an any, but loses no digit of an
// integer. One that is too large for a float64 becomes an int64, a uint64 or a
// [json.Number], whichever first holds it.
func Exact(data []byte) (any, error) {
	// A Decoder would stop after the first value, and not see what follows it.
	err := json.Unmarshal(data, new(json.RawMessage))
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var value any
	err = decoder.Decode(&value)
	return convertNumbers(value), err
}

func convertNumbers(value any) any {
	switch value := value.(type) {
	case json.Number:
		return convertNumber(value)
	case []any:
		for i, item := range value {
			value[i] = convertNumbers(item)
		}
	case map[string]any:
		for key, item := range value {
			value[key] = convertNumbers(item)
		}
	}
	return value
}

func convertNumber(number json.Number) any {
	signed, err := number.Int64()
	switch {
	case err == nil && -maxSafeInteger <= signed && signed <= maxSafeInteger:
		return float64(signed)
	case err == nil:
		return signed
	}
	unsigned, err := strconv.ParseUint(number.String(), 10, 64)
	if err == nil {
		return unsigned
	}
	float, err := number.Float64()
	if err == nil && strings.ContainsAny(number.String(), ".eE") {
		return float
	}
	return number
}
