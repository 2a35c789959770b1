package console

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/text/display"
	"github.com/jetbind/jetbind/provisioning/status"
)

// The summary shows firstCauses at first, and moreCauses more each time it is asked.
const (
	firstCauses = 20
	moreCauses  = 200
)

func (v *visit) summary() error {
	shown, err := strconv.ParseUint(cmp.Or(v.query.Get("causes"), strconv.Itoa(firstCauses)), 10, 24)
	if err != nil {
		return fmt.Errorf("%w: causes: it is not a number", dlq.ErrInvalidFilter)
	}
	all, err := v.Summarize(v.r.Context(), dlq.Filter{})
	if err != nil {
		return err
	}
	open, err := v.Summarize(v.r.Context(), dlq.Filter{Statuses: unresolved})
	if err != nil {
		return err
	}
	lost, err := v.List(v.r.Context(), dlq.Filter{Statuses: unresolved, Type: dlq.TypeExpired}, dlq.Page{Limit: 1})
	if err != nil {
		return err
	}
	groups := open.Groups[:min(len(open.Groups), int(shown))]
	page := map[string]any{
		"Query": v.query, "Statuses": statuses, "All": all, "Open": open.Total, "Expired": lost.Total, "Ranges": ranges,
		"Groups": groups, "Rarer": len(open.Groups) - len(groups), "MoreLink": v.query.With("./", "causes", shown+moreCauses),
	}
	page["Chart"], err = v.chart(all.Total)
	return v.renderWithForm("summary.html", "Summary", page, all.Sight, err)
}

func (v *visit) list() error {
	var listing dlq.Listing
	f, err := v.query.filter()
	if err == nil {
		listing, err = v.List(v.r.Context(), f, v.query.page())
	}
	var verbs []dlq.Verb
	for _, verb := range allVerbs {
		if len(f.Statuses) == 0 || slices.ContainsFunc(f.Statuses, func(s dlq.Status) bool { return mayWork(verb, s) }) {
			verbs = append(verbs, verb)
		}
	}
	page := map[string]any{
		"Filter": v.query.only(filterKeys), "Statuses": statuses, "Types": types, "Verbs": verbs,
		"Cases": listing.Cases, "Pager": v.query.pager("cases", listing.Paging, len(listing.Cases)),
	}
	return v.renderWithForm("cases.html", "Cases", page, listing.Sight, err)
}

// renderWithForm shows a page even if its filter has a fault, so that the form stays
// for the fault to be mended in. It also tells of the runs that are under way.
func (v *visit) renderWithForm(name, title string, page any, sight dlq.Sight, err error) error {
	status, shown := http.StatusOK, v.frame(title, page, sight)
	switch {
	case errors.Is(err, dlq.ErrInvalidFilter):
		status, shown.Fault = http.StatusBadRequest, err.Error()
	case err != nil:
		return err
	}
	shown.Runs, err = v.ActiveRuns(v.r.Context())
	if err != nil {
		return err
	}
	return v.render(status, name, shown)
}

func (v *visit) detail() error {
	detail, err := v.Get(v.r.Context(), v.query.Get("id"))
	if errors.Is(err, dlq.ErrNotFound) {
		return v.purged(err)
	}
	if err != nil {
		return err
	}
	v.censor(detail.Timeline)
	for i, advisory := range detail.Advisories {
		detail.Advisories[i], _ = display.Payload([]byte(advisory))
	}
	payload, whole := display.Payload(detail.Readable())
	hasMessage := detail.Type != dlq.TypeExpired && detail.Type != dlq.TypeMalformed && detail.Unread == ""
	verbs := slices.DeleteFunc(slices.Clone(allVerbs), func(verb dlq.Verb) bool {
		return !mayWork(verb, detail.Status) || verb == dlq.VerbRetry && !hasMessage
	})
	return v.render(http.StatusOK, "case.html", v.frame("Case "+detail.ID, map[string]any{
		"Case": detail, "Payload": payload, "Whole": whole, "Size": uint64(len(detail.Data)), "Verbs": verbs,
	}, detail.Sight))
}

// purged shows what the audit has of a case that is gone, or else returns notFound.
func (v *visit) purged(notFound error) error {
	id := v.query.Get("id")
	history, err := v.History(v.r.Context(), id)
	if err != nil || len(history) == 0 {
		return cmp.Or(err, notFound)
	}
	v.censor(history)
	return v.render(http.StatusOK, "purged.html", v.frame("Case "+id, map[string]any{"ID": id, "Timeline": history}, dlq.Sight{}))
}

// censor leaves the actors and their notes only for those who may read the audit.
func (v *visit) censor(timeline []dlq.Moment) {
	if v.user.may(ReadAudit) {
		return
	}
	for i := range timeline {
		timeline[i].Actor, timeline[i].Note = "", ""
	}
}

func (v *visit) download() error {
	detail, err := v.Get(v.r.Context(), v.query.Get("id"))
	if err != nil {
		return err
	}
	if detail.Unread != "" {
		return &problem{http.StatusServiceUnavailable, "The payload cannot be read", detail.Unread}
	}
	v.w.Header().Set("Content-Type", "application/octet-stream")
	v.w.Header().Set("Content-Disposition", `attachment; filename="`+detail.ID+`.bin"`)
	_, _ = v.w.Write(detail.Data) // it fails only if the browser has left
	return nil
}

func (v *visit) audit() error {
	trail, err := v.Audit(v.r.Context(), v.query.page())
	if err != nil {
		return err
	}
	return v.render(http.StatusOK, "audit.html", v.frame("Audit", map[string]any{
		"Records": trail.Records, "Pager": v.query.pager("audit", trail.Paging, len(trail.Records)),
	}, dlq.Sight{}))
}

// lagRow is a subscription, one partition of it, or the consumer of another client.
type lagRow struct {
	status.Consumer
	Stream    string
	HoldsBack bool
}

// compare keeps a service's subscriptions together, and their partitions in order.
func (r lagRow) compare(other lagRow) int {
	partition := func(r lagRow) int { return cmp.Or(r.Order, &status.Order{}).Partition }
	return cmp.Or(
		cmp.Compare(cmp.Or(r.Service, r.Name), cmp.Or(other.Service, other.Name)),
		cmp.Compare(r.Subscription, other.Subscription), cmp.Compare(r.Stream, other.Stream), cmp.Compare(partition(r), partition(other)),
	)
}

func (v *visit) lag() error {
	report, err := v.Lag(v.r.Context())
	if err != nil {
		return err
	}
	var consumers []lagRow
	var sight dlq.Sight
	for _, s := range report.Streams {
		for _, c := range s.Consumers {
			consumers = append(consumers, lagRow{Consumer: c, Stream: s.Name, HoldsBack: c.Name == s.HeldBackBy})
		}
		if s.Fault != "" {
			sight.Incomplete = true
			sight.Warnings = append(sight.Warnings, "stream "+s.Name+" does not answer, so its consumers are missing here")
		}
	}
	slices.SortStableFunc(consumers, lagRow.compare)
	return v.render(http.StatusOK, "lag.html", v.frame("Consumer lag", map[string]any{"Streams": report.Streams, "Consumers": consumers}, sight))
}
