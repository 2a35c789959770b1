package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/fatih/color"
	"github.com/mattn/go-isatty"

	"github.com/jetbind/jetbind/internal/wire"
)

const (
	eraseLine   = "\r\x1b[K"
	eraseScreen = "\x1b[H\x1b[2J"
)

// terminal is a command's streams: results go to stdout, all else to stderr.
type terminal struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	// liveOut and liveErr say that the stream is a terminal.
	liveOut, liveErr bool
	// beat is how long work may take before progress is shown, and how often.
	beat       time.Duration
	stdinTaken bool
}

func newTerminal(stdin io.Reader, stdout, stderr io.Writer) *terminal {
	t := &terminal{stdin: stdin, stdout: stdout, stderr: stderr, liveOut: isLive(stdout), liveErr: isLive(stderr), beat: 5 * time.Second}
	if t.liveErr {
		t.beat = time.Second
	}
	return t
}

func isLive(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && os.Getenv("TERM") != "dumb" && (isatty.IsTerminal(file.Fd()) || isatty.IsCygwinTerminal(file.Fd()))
}

// paint colours text for stdout, if that is a terminal.
func (t *terminal) paint(attribute color.Attribute, text string) string {
	if !t.liveOut || os.Getenv("NO_COLOR") != "" {
		return text
	}
	c := color.New(attribute)
	c.EnableColor()
	return c.Sprint(text)
}

// print writes a result. What it holds of others' text must have been through [safe].
func (t *terminal) print(text string) error {
	_, err := io.WriteString(t.stdout, text)
	if err != nil {
		return fmt.Errorf("write the result: %w", err)
	}
	return nil
}

// printJSON writes a result, which is on one line if indent is empty.
func (t *terminal) printJSON(value any, indent string) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false) // ">" is in most subjects
	encoder.SetIndent("", indent)
	err := encoder.Encode(value)
	if err != nil {
		return err
	}
	return t.print(escapeInvisible(text.String()))
}

// escapeInvisible escapes what JSON allows in a string, but a terminal may act on.
func escapeInvisible(document string) string {
	var text strings.Builder
	for _, r := range document {
		if r == '\n' || unicode.IsGraphic(r) {
			text.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&text, `\u%04x`, unit)
		}
	}
	return text.String()
}

// note tells the user something that is no result.
func (t *terminal) note(format string, args ...any) {
	for line := range strings.SplitSeq(fmt.Sprintf(format, args...), "\n") {
		_, _ = fmt.Fprintln(t.stderr, safe(line))
	}
}

func (t *terminal) complain(err error) { t.note("jetbind: %v", err) }

// progress shows that work goes on, once it has taken a while, until done is called.
func (t *terminal) progress(doing string) (done func()) {
	stop, began := make(chan struct{}), time.Now()
	before, after := "", "\n"
	if t.liveErr {
		before, after = eraseLine, ""
	}
	var ticking sync.WaitGroup
	ticking.Go(func() {
		for erase := ""; ; erase = before {
			select {
			case <-stop:
				_, _ = io.WriteString(t.stderr, erase)
				return
			case <-time.After(t.beat):
				_, _ = fmt.Fprintf(t.stderr, "%s%s (%v)%s", before, safe(doing), time.Since(began).Round(time.Second), after)
			}
		}
	})
	return func() {
		close(stop)
		ticking.Wait()
	}
}

// safe makes one line of text that a terminal will not act on.
func safe(text string) string { return wire.Line(text, 1<<20) }

// table aligns rows. Only the last column may have colour, which has no width.
func table(rows [][]string) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush() // a Builder does not fail
	return text.String()
}

// open opens a file, or standard input for "-".
func (t *terminal) open(path string) (io.ReadCloser, error) {
	if path != "-" {
		return os.Open(path)
	}
	if t.stdinTaken {
		return nil, errors.New(`only one input can be "-", which is standard input`)
	}
	t.stdinTaken = true
	return io.NopCloser(t.stdin), nil
}

// readFile gives read what [terminal.open] opens, and names it in errors.
func readFile[T any](t *terminal, path string, read func(io.Reader) (T, error)) (value T, err error) {
	r, err := t.open(path)
	if err != nil {
		return value, err
	}
	defer closeInput(r)
	defer t.progress("reading " + fileName(path))()
	value, err = read(r)
	if err != nil {
		return value, fmt.Errorf("%s: %w", fileName(path), err)
	}
	return value, nil
}

func fileName(path string) string {
	if path == "-" {
		return "standard input"
	}
	return path
}
