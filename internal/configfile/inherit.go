package configfile

import (
	"maps"
	"reflect"
	"slices"
	"time"
)

// Overlay copies each field that is set in from to the field of the same name
// in *to, descending into structs and maps. A zero value counts as set only if
// zeroed has its key, which is relative to prefix. The two share no map or
// slice afterwards.
func Overlay(to, from any, prefix string, zeroed map[string]int) {
	overlay(reflect.ValueOf(to).Elem(), reflect.ValueOf(from), prefix, zeroed)
}

func overlay(to, from reflect.Value, key string, zeroed map[string]int) {
	for field, value := range from.Fields() {
		target := to.FieldByName(field.Name)
		if !field.IsExported() || !target.IsValid() || target.Type() != field.Type {
			continue
		}
		switch key := join(key, keyOf(field)); {
		case value.Kind() == reflect.Struct:
			overlay(target, value, key, zeroed)
		case value.IsZero() && zeroed[key] == 0:
		case value.Kind() == reflect.Pointer && keyOf(field) != "" && value.Elem().Kind() == reflect.Struct &&
			value.Elem().Type() != reflect.TypeFor[time.Time]():
			merged := reflect.New(field.Type.Elem())
			if !target.IsNil() {
				merged.Elem().Set(target.Elem())
			}
			overlay(merged.Elem(), value.Elem(), key, zeroed)
			target.Set(merged)
		default:
			target.Set(detached(target, value))
		}
	}
}

func detached(inherited, own reflect.Value) reflect.Value {
	switch v := own.Interface().(type) {
	case map[string]string:
		merged := maps.Collect(maps.All(inherited.Interface().(map[string]string)))
		maps.Copy(merged, v)
		return reflect.ValueOf(merged)
	case []string:
		return reflect.ValueOf(slices.Clone(v))
	case []time.Duration:
		return reflect.ValueOf(slices.Clone(v))
	}
	return own
}
