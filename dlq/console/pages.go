package console

import (
	"errors"
	"net/http"
	"slices"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/text/display"
)

const maxGroups = 20

func (v *visit) summary() error {
	all, err := v.Summarize(v.r.Context(), dlq.Filter{})
	if err != nil {
		return err
	}
	open, err := v.Summarize(v.r.Context(), dlq.Filter{Statuses: unresolved})
	if err != nil {
		return err
	}
	groups := open.Groups[:min(len(open.Groups), maxGroups)]
	return v.render(http.StatusOK, "summary.html", v.frame("Summary", map[string]any{
		"Statuses": statuses, "All": all, "Open": open.Total, "Chart": chartOf(all),
		"Groups": groups, "MoreGroups": len(open.Groups) - len(groups), "Query": queryOf(nil),
	}, all.Warnings...))
}

func (v *visit) list() error {
	q, status := queryOf(v.r.URL.Query()), http.StatusOK
	f, filterErr := q.filter()
	page, pageErr := pageOf(v.r.URL.Query())
	var listing dlq.Listing
	err := errors.Join(filterErr, pageErr)
	if err == nil {
		listing, err = v.List(v.r.Context(), f, page)
	}
	data := map[string]any{
		"Query": q, "Statuses": statuses, "Types": []dlq.Type{dlq.TypeMaxDeliveries, dlq.TypeTerminated, dlq.TypeExpired, dlq.TypeMalformed},
		"Cases": listing.Cases, "Pager": q.pager("cases", page, listing.Total),
	}
	if errors.Is(err, dlq.ErrInvalidFilter) { // the form stays, for the fault to be mended in
		status, data["Fault"] = http.StatusBadRequest, err.Error()
	} else if err != nil {
		return err
	}
	return v.render(status, "cases.html", v.frame("Cases", data, listing.Warnings...))
}

func (v *visit) detail() error {
	detail, err := v.Get(v.r.Context(), v.r.URL.Query().Get("id"))
	if err != nil {
		return err
	}
	if !v.user.may(ReadAudit) {
		for i := range detail.Timeline {
			detail.Timeline[i].Actor, detail.Timeline[i].Note = "", ""
		}
	}
	for i, advisory := range detail.Advisories {
		detail.Advisories[i], _ = display.Payload([]byte(advisory))
	}
	payload, whole := display.Payload(detail.Data)
	return v.render(http.StatusOK, "case.html", v.frame("Case "+detail.ID, map[string]any{
		"Case": detail, "Payload": payload, "Whole": whole, "Size": uint64(len(detail.Data)),
		"Closed": !slices.Contains(unresolved, detail.Status), "Query": queryOf(nil),
	}))
}

func (v *visit) download() error {
	detail, err := v.Get(v.r.Context(), v.r.URL.Query().Get("id"))
	if err != nil {
		return err
	}
	v.w.Header().Set("Content-Type", "application/octet-stream")
	v.w.Header().Set("Content-Disposition", `attachment; filename="`+detail.ID+`.bin"`)
	_, _ = v.w.Write(detail.Data) // the browser has left
	return nil
}

func (v *visit) audit() error {
	page, err := pageOf(v.r.URL.Query())
	if err != nil {
		return err
	}
	trail, err := v.Audit(v.r.Context(), page)
	if err != nil {
		return err
	}
	return v.render(http.StatusOK, "audit.html", v.frame("Audit", map[string]any{
		"Records": trail.Records, "Pager": queryOf(nil).pager("audit", page, trail.Total),
	}))
}

func (v *visit) lag() error {
	report, err := v.Lag(v.r.Context())
	if err != nil {
		return err
	}
	consumers := 0
	for _, s := range report.Streams {
		consumers += len(s.Consumers)
	}
	return v.render(http.StatusOK, "lag.html", v.frame("Consumer lag", map[string]any{"Streams": report.Streams, "Consumers": consumers}))
}
