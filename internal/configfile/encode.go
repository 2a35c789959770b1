package configfile

import (
	"reflect"
	"time"
)

// Encode returns a table as maps, lists and single values. Written as YAML or JSON, they
// are a file from which [Decode] gets the same table and the same zeroed keys.
func Encode(table any, zeroed Zeroed) map[string]any {
	return zeroed.encodeFields(reflect.ValueOf(table), "")
}

func (z Zeroed) encodeFields(table reflect.Value, path string) map[string]any {
	fields := map[string]any{}
	for field, value := range table.Fields() {
		name := keyOf(field)
		key := join(path, name)
		switch {
		case name == "" || !field.IsExported():
		case isTable(value.Type()):
			inner := z.encodeFields(value, key)
			if len(inner) > 0 {
				fields[name] = inner
			}
		case !value.IsZero() || z.has(key):
			fields[name] = z.encode(value, key)
		}
	}
	return fields
}

func (z Zeroed) encode(v reflect.Value, key string) any {
	v = reflect.Indirect(v)
	switch {
	case !v.IsValid():
		return nil
	case isTable(v.Type()):
		return z.encodeFields(v, key)
	case v.Kind() == reflect.Map:
		entries := map[string]any{}
		for name, value := range v.Seq2() {
			entries[name.String()] = z.encode(value, join(key, name.String()))
		}
		return entries
	case v.Kind() == reflect.Slice:
		items := []any{}
		for _, item := range v.Seq2() {
			items = append(items, z.encode(item, key))
		}
		return items
	case v.Kind() == reflect.String:
		return escape(v.String())
	}
	switch value := v.Interface().(type) {
	case time.Duration:
		return value.String()
	case time.Time:
		return value.Format(time.RFC3339Nano)
	default:
		return value
	}
}
