package console_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/dlq/console"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

// These are parts of TestInChromium, in which the cases change under the user.

func actOnceOnWhatWasConfirmed(t *testing.T, b tab, s *site) {
	s.fail(14, "boom", "{}")
	s.elsewhere(2, "")
	b.open(s.url + "cases?status=discarded")
	b.chooseAll("purge")
	assert.Regexp(t, `(?s)Purge 2 cases\?.*status: discarded.*boom`, b.text())
	s.elsewhere(7, "")
	assert.Contains(t, b.confirm(), "Purged 2 cases")

	s.elsewhere(4, "")
	b.load(chromedp.Reload())
	assert.Contains(t, b.text(), "Purged 2 cases")
	b.follow("#back")
	b.leaveBy("history.back()")
	assert.Contains(t, b.await("#result"), "Purged 2 cases")
	assert.Len(t, s.cases(dlq.StatusDiscarded), 11)

	b.open(s.url + "case?id=" + s.cases(dlq.StatusOpen)[0].ID)
	b.follow("button[value=retry]")
	s.elsewhere(1, "do not retry")
	assert.Regexp(t, `(?s)Retried 0 cases.*Skipped: 1 case.*is now discarded, by night-shift\s+do not retry`, b.confirm())
	assert.Zero(t, s.retried.Load())

	s.fail(60, "boom", "{}")
	b.open(s.url + "cases")
	b.chooseAll("retry")
	// The second click of a double-click comes after the first has sent the form.
	b.leaveBy(`for (const delay of [0, 5]) setTimeout(() => document.getElementById("confirm").click(), delay)`)
	assert.Contains(t, b.await("#result"), "Retried 60 cases")
	s.WaitDrained(s.module)
	assert.EqualValues(t, 60, s.retried.Load())
}

func followARun(t *testing.T, b tab, s *site) {
	s.fail(200, "boom", "{}")
	b.open(s.url + "cases")
	b.chooseAll("retry")
	b.load(typeInto("rate", "4"), click("#confirm"))
	assert.Regexp(t, `Retrying: \d+ of 200 cases`, b.await(`progress:not([value="0"], [value="1"])`))

	b.open(s.url + "lag")
	left := s.retried.Load()
	e2e.Eventually(t, "the run goes on", func() bool { return s.retried.Load() > left+1 })
	b.open(s.url)
	b.follow(".running a")
	b.follow("#stop")
	result := b.await("#result")
	assert.Contains(t, result, fmt.Sprintf("It was stopped by on-call, and did not come to %d cases", len(s.cases(dlq.StatusOpen))))
}

func keepThePlace(t *testing.T, b tab, s *site) {
	s.fail(5, "poison", "{}")
	b.open(s.url + "cases?reason=poison")
	b.chooseAll("retry")
	b.confirm()
	s.WaitDrained(s.module)
	b.follow("#back")
	assert.Equal(t, "?reason=poison", eval[string](b, "location.search"))
	assert.Equal(t, 5, b.count("#cases tbody tr"))
	b.open(s.url + "case?id=" + s.cases(dlq.StatusRetried)[0].ID)
	b.follow("button[value=reopen]")
	assert.Contains(t, b.confirm(), "Reopened 1 case")
	b.open(s.url + "case?id=" + s.cases(dlq.StatusRetried)[0].ID)
	b.follow(".notice a")
	assert.Regexp(t, `Earlier retries\s+1\s+Retry of`, b.text())

	s.fail(60, "boom", "{}")
	ticks := func() []string {
		return eval[[]string](b, `[...document.querySelectorAll("#cases input[name=id]")].map(box => box.value)`)
	}
	b.open(s.url + "cases?reason=boom")
	seen := ticks()
	s.fail(12, "boom", "{}")
	s.world.Act(s.desk.Resolve, dlq.Filter{IDs: seen[25:]})
	b.follow("a[rel=next]")
	second := ticks()
	assert.Len(t, slices.Compact(slices.Sorted(slices.Values(slices.Concat(seen, second)))), 60)
	assert.Len(t, second, 10)
	b.follow("#cases tbody a")
	b.follow(".crumbs a")
	assert.Equal(t, second, ticks())
}

func useAPhone(t *testing.T, b tab, s *site) {
	long := strings.Repeat("0123456789", 600) + "end"
	id := s.fail(1, "panic", `{"name":"Zo\u00eb"}`, jetstream.WithHeader("token", long))
	s.fail(1, "save order 1017: dial tcp 10.0.4.17:5432: connect: connection refused", "{}")
	b.do(chromedp.EmulateViewport(390, 700))
	defer b.do(chromedp.ResetViewport())

	b.open(s.url + "case?id=" + id)
	assert.Contains(t, b.text(), long)
	assert.Contains(t, b.text(), "Zoë")
	assert.Regexp(t, `^goroutine \d+ \[running\]:\n\S+\n +/`, eval[string](b, `document.getElementById("stack").innerText`))
	note := "می\u200cخواهم 👩\u200d💻\n" + strings.Repeat("and so on ", 40) + "to the end"
	b.follow("button[value=resolve]")
	b.confirm(chromedp.Evaluate[chromedp.Void](fmt.Sprintf(`void (document.querySelector("textarea").value = %q)`, note)))
	b.open(s.url + "audit")
	assert.Contains(t, b.text(), note)

	const offScreen = `[...document.querySelectorAll("main *")].filter(e => e.getBoundingClientRect().right > 390).map(e => e.outerHTML.slice(0, 80))`
	for _, page := range []string{"", "cases", "case?id=" + id, "confirm?verb=retry&all=on", "lag", "audit", "cases?since=lately"} {
		b.open(s.url + page)
		assert.Empty(t, eval[[]string](b, offScreen), page)
	}
	assert.Less(t, eval[float64](b, `document.querySelector("[role=alert]").getBoundingClientRect().bottom`), 700.0, "the filter's fault is in sight")
}

func goThroughAProxy(t *testing.T, b tab, s *site) {
	s.fail(2, "boom", "{}")
	target, err := url.Parse(s.url)
	require.NoError(t, err)
	// The browser's scheme, host and path all differ from those that the console sees.
	mux := http.NewServeMux()
	mux.Handle("/tools/letters/", http.StripPrefix("/tools/letters", &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }}))
	proxy := httptest.NewTLSServer(mux)
	defer proxy.Close()
	defer proxy.CloseClientConnections()

	b.open(proxy.URL + "/tools/letters")
	assert.Equal(t, "0px", eval[string](b, "getComputedStyle(document.body).margin"), "the style sheet is found")
	b.follow("#causes tbody a")
	b.chooseAll("retry")
	assert.Contains(t, b.confirm(typeInto("rate", "4")), "Retried 2 cases")
	assert.Contains(t, eval[string](b, "location.href"), proxy.URL+"/tools/letters/run?")
	s.grant(console.ReadAudit)
	b.open(proxy.URL + "/tools/letters/")
	assert.Equal(t, proxy.URL+"/tools/letters/audit", eval[string](b, "location.href"))
}
