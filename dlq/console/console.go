// Package console is a web interface to a [dlq.Desk]. It is rendered on the
// server, and loads nothing from elsewhere.
package console

import (
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/link"
)

// Permission is something that a user may do.
type Permission string

// The permissions.
const (
	// Read shows the cases with their payloads, and the consumers' lag.
	Read Permission = "dlq.read"
	// Manage, together with [Read], retries, resolves, reopens and purges.
	Manage Permission = "dlq.manage"
	// ReadAudit shows the audit, and who did what on a case's timeline.
	ReadAudit Permission = "audit.read"
)

// User is who sent a request. The zero User may do nothing.
type User struct {
	// Name is the actor in the audit. Without one, the permissions count for nothing.
	Name        string
	Permissions []Permission
}

func (u User) may(p Permission) bool { return u.Name != "" && slices.Contains(u.Permissions, p) }

// Config describes a console.
type Config struct {
	// Identify says who sent a request, from whatever authentication stands in
	// front of the console. If it is nil, nobody gets in.
	Identify func(*http.Request) User
}

// New returns the console. Mount it at any path that ends with a slash.
func New(desk *dlq.Desk, cfg Config) http.Handler {
	return &console{desk: desk, identify: cfg.Identify}
}

type console struct {
	desk     *dlq.Desk
	identify func(*http.Request) User
	origins  http.CrossOriginProtection
}

// visit is one request.
type visit struct {
	*dlq.Desk
	w     http.ResponseWriter
	r     *http.Request
	user  User
	query query
	// section is the tab that is current.
	section string
}

type route struct {
	method  string
	section string
	needs   []Permission
	// keys are those that its query may have.
	keys  []string
	serve func(*visit) error
}

var (
	reading  = []Permission{Read}
	managing = []Permission{Read, Manage}
)

// routes are keyed by a path's last element, so that every link can be relative.
var routes = map[string]route{
	"":            {http.MethodGet, "summary", reading, []string{"range", "since", "until", "causes"}, (*visit).summary},
	"cases":       {http.MethodGet, "cases", reading, placeKeys, (*visit).list},
	"case":        {http.MethodGet, "cases", reading, append([]string{"id"}, placeKeys...), (*visit).detail},
	"payload":     {http.MethodGet, "cases", reading, []string{"id"}, (*visit).download},
	"confirm":     {http.MethodGet, "cases", managing, choiceKeys, (*visit).confirm},
	"act":         {http.MethodPost, "cases", managing, choiceKeys, (*visit).act},
	"run":         {http.MethodGet, "cases", reading, runKeys, (*visit).run},
	"stop":        {http.MethodPost, "cases", managing, runKeys, (*visit).stop},
	"lag":         {http.MethodGet, "lag", reading, nil, (*visit).lag},
	"audit":       {http.MethodGet, "audit", []Permission{ReadAudit}, pageKeys, (*visit).audit},
	"console.css": {http.MethodGet, "", nil, nil, (*visit).asset},
	"console.js":  {http.MethodGet, "", nil, nil, (*visit).asset},
	"icon.svg":    {http.MethodGet, "", nil, nil, (*visit).asset},
}

const contentPolicy = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; frame-ancestors 'none'; base-uri 'none'"

func (c *console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", contentPolicy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")
	v := &visit{Desk: c.desk, w: w, r: r}
	if c.identify != nil {
		v.user = c.identify(r)
	}
	err := c.serve(v)
	if err != nil {
		v.fail(err)
	}
}

func (c *console) serve(v *visit) error {
	_, name := path.Split(v.r.URL.Path)
	route, found := routes[name]
	v.section = route.section
	switch {
	case !found:
		return &problem{http.StatusNotFound, "No such page", "The console has no page at this address."}
	case v.r.Method != route.method && (v.r.Method != http.MethodHead || route.method != http.MethodGet):
		v.w.Header().Set("Allow", route.method)
		return &problem{http.StatusMethodNotAllowed, "Not a page", "This address takes only " + route.method + " requests."}
	case c.origins.Check(v.r) != nil:
		return &problem{http.StatusForbidden, "Refused", "The request came from another site."}
	case name == "" && !v.user.may(Read) && v.user.may(ReadAudit):
		return v.redirect("audit")
	}
	for _, needed := range route.needs {
		if !v.user.may(needed) {
			return &problem{http.StatusForbidden, "Not permitted", fmt.Sprintf("This needs the permission %s.", needed)}
		}
	}
	var err error
	v.query, err = parseQuery(v.r.URL.RawQuery, route.keys)
	if err != nil {
		return err
	}
	return route.serve(v)
}

// redirect leaves the link relative, as [http.Redirect] would not. Behind a proxy, the
// path that the console sees need not be the browser's.
func (v *visit) redirect(to string) error {
	v.w.Header().Set("Location", to)
	v.w.WriteHeader(http.StatusSeeOther)
	return nil
}

// problem is an error page.
type problem struct {
	Status      int
	Title, Text string
}

func (p *problem) Error() string { return p.Text }

func problemOf(err error) *problem {
	p, ok := errors.AsType[*problem](err)
	if ok {
		return p
	}
	switch {
	case errors.Is(err, dlq.ErrNotFound):
		return &problem{http.StatusNotFound, "No such case", err.Error()}
	case errors.Is(err, dlq.ErrNoRun):
		return &problem{http.StatusNotFound, "No such run", err.Error()}
	case errors.Is(err, dlq.ErrOutdated):
		return &problem{http.StatusConflict, "Nothing was done", err.Error()}
	case errors.Is(err, link.ErrIncomplete):
		return &problem{http.StatusServiceUnavailable, "A stream does not answer", "Its server is down, or it has no leader (" + err.Error() + ")."}
	case errors.Is(err, dlq.ErrInvalidAction):
		return &problem{http.StatusBadRequest, "Nothing was done", err.Error()}
	case errors.Is(err, dlq.ErrInvalidFilter):
		return &problem{http.StatusBadRequest, "The filter has a fault", err.Error()}
	case isUnreachable(err):
		return &problem{http.StatusServiceUnavailable, "NATS cannot be reached",
			"The cases are safe in JetStream, and show again once the connection is back (" + err.Error() + ")."}
	}
	return &problem{http.StatusBadGateway, "NATS refused", err.Error()}
}
