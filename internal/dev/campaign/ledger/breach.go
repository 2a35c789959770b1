package ledger

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Offence is a way to break a promise.
type Offence string

// The offences.
const (
	Lost        Offence = "lost"
	Stuck       Offence = "stuck"
	SoundInDLQ  Offence = "sound, and in the DLQ"
	Twice       Offence = "done twice"
	OutOfOrder  Offence = "out of order"
	Early       Offence = "handled before it was due"
	Uncancelled Offence = "handled although it was cancelled"
	Stray       Offence = "delivered to the wrong handler"
	WrongAnswer Offence = "answered wrongly"
	Untrimmed   Offence = "never trimmed"
	FalseHealth Offence = "reported well while its work stood still"
	Crash       Offence = "ended by itself"
)

// Breach is all the cases of one offence on one path.
type Breach struct {
	// Path is [Paths] if the offence concerns none in particular.
	Path     Path
	Offence  Offence
	Count    int
	Examples []string
}

// Breaches are the broken promises of a run.
type Breaches []Breach

const maxExamples = 5

func (b *Breaches) add(path Path, offence Offence, format string, args ...any) {
	i := slices.IndexFunc(*b, func(known Breach) bool { return known.Path == path && known.Offence == offence })
	if i < 0 {
		i = len(*b)
		*b = append(*b, Breach{Path: path, Offence: offence})
	}
	breach := &(*b)[i]
	breach.Count++
	if len(breach.Examples) < maxExamples {
		breach.Examples = append(slices.Clip(breach.Examples), fmt.Sprintf(format, args...))
	}
}

// Err is nil if every promise was kept.
func (b Breaches) Err() error {
	var errs []error
	for _, breach := range b {
		where := "the system"
		if breach.Path < Paths {
			where = breach.Path.String()
		}
		errs = append(errs, fmt.Errorf("%s: %d %s:\n\t%s", where, breach.Count, breach.Offence, strings.Join(breach.Examples, "\n\t")))
	}
	return errors.Join(errs...)
}
