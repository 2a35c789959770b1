package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jetbind/jetbind/internal/text/units"
)

// term is the value of a flag that must not be empty, as an unset shell variable is,
// or be given twice. Either would have the command work on something else than was meant.
type term string

func (t *term) UnmarshalText(text []byte) error {
	switch {
	case *t != "":
		return errors.New("it is given twice")
	case strings.TrimSpace(string(text)) == "":
		return errors.New("it is empty")
	}
	*t = term(text)
	return nil
}

// sizeLimit and ageLimit are above zero, which to a desk would mean the default.
type (
	sizeLimit int64
	ageLimit  time.Duration
)

func (s *sizeLimit) UnmarshalText(text []byte) error {
	size, err := parseLimit(string(text), units.ParseSize)
	*s = sizeLimit(size)
	return err
}

func (a *ageLimit) UnmarshalText(text []byte) error {
	age, err := parseLimit(string(text), units.ParseDuration)
	*a = ageLimit(age)
	return err
}

func parseLimit[T ~int64](text string, parse func(string) (T, error)) (T, error) {
	limit, err := parse(text)
	if err != nil {
		return 0, fmt.Errorf("%q %w", text, err)
	}
	if limit <= 0 {
		return 0, fmt.Errorf("%q is not above zero", text)
	}
	return limit, nil
}
