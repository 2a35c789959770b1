package console

import (
	"bytes"
	"cmp"
	"embed"
	"errors"
	"fmt"
	"html/template"
	"math"
	"net/http"
	"path"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go"

	"github.com/dustin/go-humanize/english"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/text/display"
	"github.com/jetbind/jetbind/internal/wire"
)

//go:embed templates assets
var files embed.FS

var templates = template.Must(template.New("").Funcs(template.FuncMap{
	// HTML escaping leaves in the characters that reorder or hide text.
	"line":     func(text string) string { return wire.Line(text, math.MaxInt) },
	"short":    func(text string) string { return wire.Line(text, 160) },
	"prose":    display.Prose,
	"headline": display.Headline,
	"stack": func(reason string) string {
		_, stack := display.Reason(reason)
		return stack
	},
	"wording": func(verb dlq.Verb) wording { return wordings[verb] },
	"minus":   func(a, b int) int { return a - b },
	"count":   func(n int) string { return humanize.Comma(int64(n)) },
	"big":     func(n uint64) string { return humanize.Comma(int64(n)) },
	"bytes":   humanize.IBytes,
	"ago":     humanize.Time,
	"utc":     func(t time.Time) string { return t.UTC().Format(time.DateTime) },
	"rounded": func(d time.Duration) time.Duration { return d.Round(time.Second) },
	"cases":   func(n int) string { return english.Plural(n, "case", "") },
}).ParseFS(files, "templates/*.html"))

// frame is what every template gets.
type frame struct {
	Title, Section, User         string
	MayRead, MayManage, MayAudit bool
	dlq.Sight
	// Fault is what was wrong with the request, and stands above all else.
	Fault string
	// Runs are those under way, and Live says that the page is of one.
	Runs []dlq.Run
	Live bool
	// Place is where the user was in the list of cases.
	Place query
	Page  any
}

func (v *visit) frame(title string, page any, sight dlq.Sight) frame {
	return frame{
		Title: title, Section: v.section, User: v.user.Name, Sight: sight, Place: v.query.only(placeKeys), Page: page,
		MayRead: v.user.may(Read), MayManage: v.user.may(Manage), MayAudit: v.user.may(ReadAudit),
	}
}

// render sends nothing unless the whole template ran.
func (v *visit) render(status int, name string, data any) error {
	var page bytes.Buffer
	err := templates.ExecuteTemplate(&page, name, data)
	if err != nil {
		return &problem{http.StatusInternalServerError, "The page cannot be shown", err.Error()}
	}
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	v.w.WriteHeader(status)
	_, _ = page.WriteTo(v.w) // it fails only if the browser has left
	return nil
}

func (v *visit) fail(err error) {
	p := problemOf(err)
	// A form is not sent again by itself: the user goes back to the page that had it.
	_, name := path.Split(v.r.URL.Path)
	again := cmp.Or(map[string]string{"": "./", "act": "confirm", "stop": "run"}[name], name)
	page := map[string]any{"Problem": p, "Again": v.query.With(again)}
	err = v.render(p.Status, "problem.html", v.frame(p.Title, page, dlq.Sight{}))
	if err != nil {
		http.Error(v.w, fmt.Sprint(p.Title, ": ", p.Text), p.Status)
	}
}

func isUnreachable(err error) bool {
	return link.IsTransient(err) || errors.Is(err, nats.ErrConnectionClosed) || errors.Is(err, link.ErrNoJetStream)
}

func (v *visit) asset() error {
	data, err := files.ReadFile("assets/" + path.Base(v.r.URL.Path))
	if err == nil {
		http.ServeContent(v.w, v.r, v.r.URL.Path, time.Time{}, bytes.NewReader(data))
	}
	return err
}
