package configfile

import (
	"errors"
	"math/big"
	"reflect"
	"regexp"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/jetbind/jetbind/internal/text/units"
)

var (
	octal = regexp.MustCompile(`^[-+]?0[\d_]+$`)
	// printedFloat matches how a program that keeps numbers as floats writes a whole
	// one: 1000000.0 or 1e+06. It does not match 1.000, which may mean a thousand.
	printedFloat = regexp.MustCompile(`^-?\d{1,20}(\.0|(\.\d{1,20})?[eE]\+?\d\d?)$`)
)

// timeLayouts are the usual ones with a zone. YAML's own add those without, in UTC.
var timeLayouts = []string{"2006-01-02 15:04:05Z07:00", "2006-01-02 15:04:05Z0700", "2006-01-02T15:04:05Z0700"}

// parse sets v from the text. Its error, such as "is not a whole number", is the end of a
// sentence that the caller starts with the value.
func parse(text string, tag reflect.StructTag, v reflect.Value) error {
	switch {
	case v.Kind() == reflect.String && tag.Get("oneof") != "":
		v.SetString(strings.ToLower(text))
	case v.Kind() == reflect.String:
		v.SetString(text)
	case v.Kind() == reflect.Bool:
		return parseAsYAML(text, v, "true or false")
	case v.Type() == reflect.TypeFor[time.Time]():
		return parseTime(text, v)
	case v.Type() == reflect.TypeFor[time.Duration]():
		duration, err := units.ParseDuration(text)
		v.SetInt(int64(duration))
		return err
	case tag.Get("unit") == "bytes":
		return parseSize(asInteger(text), v)
	default:
		return parseAsYAML(asInteger(text), v, "a whole number")
	}
	return nil
}

// asInteger respells a whole number that was printed as a float.
func asInteger(text string) string {
	if !printedFloat.MatchString(text) {
		return text
	}
	number, ok := new(big.Rat).SetString(text)
	if ok && number.IsInt() {
		return number.RatString()
	}
	return text
}

func parseSize(text string, v reflect.Value) error {
	if text == "-1" {
		v.SetInt(-1)
		return nil
	}
	size, err := units.ParseSize(text)
	if err == nil && v.OverflowInt(size) {
		return errors.New("is not a size in range for this key")
	}
	v.SetInt(size)
	return err
}

func parseTime(text string, v reflect.Value) error {
	for _, layout := range timeLayouts {
		t, err := time.Parse(layout, text)
		if err == nil {
			v.Set(reflect.ValueOf(t))
			return nil
		}
	}
	return parseAsYAML(text, v, "a time such as 2030-01-02T15:04:05Z")
}

func parseAsYAML(text string, v reflect.Value, wanted string) error {
	// Left to itself, the library would cut 1.5 down to 1, and read 010 as 8.
	value := yaml.Node{Kind: yaml.ScalarNode, Value: text}
	isMisread := isNull(&value) || value.ShortTag() == "!!float" || octal.MatchString(text)
	err := value.Decode(v.Addr().Interface())
	if isMisread || err != nil {
		return errors.New("is not " + wanted)
	}
	return nil
}
