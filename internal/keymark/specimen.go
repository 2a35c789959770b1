package keymark

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/jetbind/jetbind/internal/graceful"
)

const (
	// specimens is enough for two fields with few values, such as booleans, to differ in one.
	specimens = 16
	// maxDepth is how many structs, lists and pointers deep a payload is filled.
	maxDepth = 8
)

// Specimen is a made-up message.
type Specimen struct {
	// Subject is Prefix and the handler's pattern, with its wildcards filled.
	Subject, Prefix string
	ID              string

	seed place
}

// Of returns the mark of the key function of the handler for prefix and pattern.
func Of(prefix, pattern string, key func(Specimen) string) string {
	hash := sha256.New()
	for i := range specimens {
		seed := place(fmt.Sprint(i))
		s := Specimen{Subject: seed.subject(prefix + pattern), Prefix: prefix, ID: seed.at("$id").text(), seed: seed}
		found, err := guarded(key, s)
		// The text of a panic is left out, since it can differ from build to build.
		_, _ = fmt.Fprintf(hash, "%q %t", found, err != nil) // A hash takes every write.
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:6])
}

// guarded makes an error of a panic.
func guarded(key func(Specimen) string, s Specimen) (found string, err error) {
	defer graceful.Recover(&err)
	return key(s), nil
}

// Fill gives each exported field of a payload a value of its own. It takes a pointer.
func (s Specimen) Fill(payload any) { s.seed.fill(reflect.ValueOf(payload).Elem(), nil) }

// place is the path to a value in one specimen. The value depends on nothing else, so it
// stays the same when fields are added or moved, or are renamed only in Go.
type place string

func (p place) at(step any) place { return place(fmt.Sprint(string(p), "/", step)) }

func (p place) hash() [sha256.Size]byte { return sha256.Sum256([]byte(p)) }

// text has the form of a UUID, which a key function may want to parse. Its letters are
// of both cases, so that a function which folds them differs from one that does not.
func (p place) text() string {
	h := p.hash()
	return fmt.Sprintf("%x-%X-%x-%X-%x", h[:4], h[4:6], h[6:8], h[8:10], h[10:16])
}

// number fits a signed integer of so many bits, and is the same for all from 32 on.
func (p place) number(bits int) uint32 {
	h := p.hash()
	return binary.BigEndian.Uint32(h[:]) >> (33 - min(bits, 32))
}

func (p place) subject(pattern string) string {
	tokens := strings.Split(pattern, ".")
	for i, token := range tokens {
		switch token {
		case "*":
			tokens[i] = p.token(i)
		case ">":
			tokens[i] = strings.Join([]string{p.token(i), p.token(i + 1), p.token(i + 2)}, ".")
		}
	}
	return strings.Join(tokens, ".")
}

func (p place) token(index int) string { return p.at("$subject").at(index).text() }

// fill takes the types that v is inside of. It leaves out a value that is inside one of its
// own type, and leaves a map empty, since nothing tells which of its keys would be read.
func (p place) fill(v reflect.Value, inside []reflect.Type) {
	if len(inside) > maxDepth || slices.Contains(inside, v.Type()) {
		return
	}
	inside = append(inside, v.Type())
	kind := v.Kind()
	switch {
	case kind == reflect.Struct:
		p.fillStruct(v, inside)
	case !v.CanSet():
	case kind == reflect.String:
		v.SetString(p.text())
	case kind == reflect.Bool:
		v.SetBool(p.number(2) == 1)
	case v.CanInt():
		v.SetInt(int64(p.number(v.Type().Bits())))
	case v.CanUint():
		v.SetUint(uint64(p.number(v.Type().Bits())))
	case v.CanFloat():
		v.SetFloat(float64(p.number(16)))
	case kind == reflect.Interface && v.NumMethod() == 0:
		v.Set(reflect.ValueOf(p.text()))
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		p.fill(v.Elem(), inside)
	case kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		v.SetBytes([]byte(p.text()))
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		p.at(0).fill(v.Index(0), inside)
	case kind == reflect.Array:
		for i := range v.Len() {
			p.at(i).fill(v.Index(i), inside)
		}
	}
}

// fillStruct goes by the names that the fields have in JSON.
func (p place) fillStruct(v reflect.Value, inside []reflect.Type) {
	for i := range v.NumField() {
		field := v.Type().Field(i)
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case name != "":
			p.at(name).fill(v.Field(i), inside)
		case field.Anonymous:
			p.fill(v.Field(i), inside)
		default:
			p.at(field.Name).fill(v.Field(i), inside)
		}
	}
}
