//go:build unix

package keyed_test

import (
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// What an entry says of a handler, or else of a whole replica.
const (
	started = "started"
	done    = "done"
	failed  = "failed"
	killed  = "killed"
	frozen  = "frozen"
)

// entry is a line of a file to which all processes append, so the kernel puts the
// lines in one order.
type entry struct {
	What, Replica, Key string
	N                  int
	At                 time.Time
}

func (e entry) appendTo(path string) {
	file, err := os.OpenFile(path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err == nil {
		_, err = fmt.Fprintf(file, "%s %s %q %d %d\n", e.What, e.Replica, e.Key, e.N, time.Now().UnixNano())
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		log.Panic(err)
	}
}

func readJournal(path string) (entries []entry) {
	text, _ := os.ReadFile(path) // It does not exist before the first entry.
	for line := range strings.Lines(string(text)) {
		var e entry
		var nanos int64
		_, err := fmt.Sscanf(line, "%s %s %q %d %d\n", &e.What, &e.Replica, &e.Key, &e.N, &nanos)
		if err == nil && strings.HasSuffix(line, "\n") {
			e.At = time.Unix(0, nanos)
			entries = append(entries, e)
		}
	}
	return entries
}

// verdict is what a journal shows.
type verdict struct {
	breaches []string
	// reached is the last step of each key that was handled, and repeats how many were
	// handled once more.
	reached map[string]int
	repeats int
}

// judge holds a journal to the promise. A step may start only while no other of its key
// runs, and only right after the one before it, or to repeat from there in order.
//
// The one excuse is that of a frozen process: it cannot cancel a handler, so what that
// one writes after the thaw is left out. Any further start is held against it.
func judge(entries []entry) verdict {
	v := verdict{reached: map[string]int{}}
	running := map[string]entry{} // by key
	furthest := map[string]int{}
	excused := map[[2]string]bool{}
	for _, e := range entries {
		run := [2]string{e.Replica, e.Key}
		switch {
		case e.What == killed || e.What == frozen:
			for key, r := range running {
				if r.Replica == e.Replica {
					delete(running, key)
					excused[[2]string{e.Replica, key}] = true
				}
			}
		case e.What == started:
			other, overlaps := running[e.Key]
			if overlaps {
				v.breaches = append(v.breaches, fmt.Sprintf("%s started %s/%d while %s ran %d", e.Replica, e.Key, e.N, other.Replica, other.N))
			}
			if e.N > v.reached[e.Key]+1 {
				v.breaches = append(v.breaches, fmt.Sprintf("%s started %s/%d right after %d", e.Replica, e.Key, e.N, v.reached[e.Key]))
			}
			running[e.Key] = e
		case excused[run]:
			delete(excused, run)
			if e.What == done && e.N == v.reached[e.Key]+1 { // It was thawed in time.
				v.reached[e.Key], furthest[e.Key] = e.N, max(furthest[e.Key], e.N)
			}
		case e.What == done:
			if e.N <= furthest[e.Key] {
				v.repeats++
			}
			v.reached[e.Key], furthest[e.Key] = e.N, max(furthest[e.Key], e.N)
			delete(running, e.Key)
		default:
			delete(running, e.Key)
		}
	}
	return v
}

func TestTheJudgeKnowsABreach(t *testing.T) {
	t.Parallel()
	for journal, breaches := range map[string]int{
		"a+1 a.1 b+2 b.2":                 0,
		"a+1 a.1 a+2 a.2 b+1 b.1 b+2 b.2": 0,
		"a+1 a! b+1 b.1 b+2 b.2 a.1 b+3":  0,
		"a+2":                             1,
		"a+1 b+1":                         1,
		"a+1 a-1 a+2":                     1,
		"a+1 a.1 a+2 a.2 b+1 b.1 b+3":     1,
		"a+1 a! b+1 b.1 b+2 a.1 a+2":      1,
	} {
		var entries []entry
		for word := range strings.FieldsSeq(journal) {
			what := map[byte]string{'+': started, '.': done, '-': failed, '!': frozen}[word[1]]
			entries = append(entries, entry{What: what, Replica: word[:1], Key: "k", N: int(word[len(word)-1] - '0')})
		}
		assert.Len(t, judge(entries).breaches, breaches, journal)
	}
}
