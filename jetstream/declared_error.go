package jetstream

import (
	"reflect"

	"github.com/jetbind/jetbind/internal/rpc"
)

// DeclaredError is an error that is part of a command's contract. Declare it beside the
// command, as an [ErrorCode] or, if it has details, as a struct:
//
//	type OutOfStock struct {
//		Left int `json:"left"`
//	}
//
//	func (OutOfStock) CommandCode() string { return "OUT_OF_STOCK" }
//	func (e OutOfStock) Error() string     { return fmt.Sprintf("only %d left", e.Left) }
//
// The handler returns it, wrapped or not. In the caller, [errors.Is] matches any error
// of the same code, and [errors.As] fills a struct of that code with the details, if
// they fit it. It travels as a [CommandError] does, so the other side may be NestJS.
//
// The caller sees the error's own text, and the fields that the codec writes. The key
// "code" is taken, and a field under the key "message" is sent in place of the text.
type DeclaredError interface {
	error
	// CommandCode names the error on the wire. It must not be empty, and a struct must
	// return the same one whatever its fields hold.
	CommandCode() string
}

// ErrorCode is a [DeclaredError] without details:
//
//	const ErrUnknownItem jetstream.ErrorCode = "UNKNOWN_ITEM"
type ErrorCode string

// Error returns the code.
func (c ErrorCode) Error() string { return string(c) }

// CommandCode returns the code.
func (c ErrorCode) CommandCode() string { return string(c) }

// As lets [errors.As] fill a struct that is a [DeclaredError] with e's code.
func (e *CommandError) As(target any) bool {
	wanted := reflect.ValueOf(target).Elem()
	if !isStruct(wanted.Type()) {
		return false
	}
	filled := reflect.New(pointedTo(wanted.Type()))
	if !e.hasCodeOf(filled.Interface()) {
		return false
	}
	err := e.failure().Fill(filled.Interface())
	if err != nil {
		return false
	}
	if wanted.Kind() != reflect.Pointer {
		filled = filled.Elem()
	}
	wanted.Set(filled)
	return true
}

func (e *CommandError) hasCodeOf(other any) bool {
	declared, isDeclared := other.(DeclaredError)
	return isDeclared && e.Code != "" && e.Code == declared.CommandCode()
}

func declaredFailure(declared DeclaredError) *rpc.Failure {
	f := &rpc.Failure{Code: declared.CommandCode(), Message: declared.Error()}
	if isStruct(reflect.TypeOf(declared)) {
		f.Struct = declared
	}
	return f
}

func isStruct(t reflect.Type) bool { return pointedTo(t).Kind() == reflect.Struct }

// pointedTo returns what a pointer type points to, and any other type as it is.
func pointedTo(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}
