package console_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/dlq/console"
	"github.com/jetbind/jetbind/internal/dev/testbed"
)

type step = chromedp.Action[chromedp.Void]

// tab is a page in a real Chromium.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func newTab(t *testing.T) tab {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testbed.Program(t, "chromium", "chromium-browser", "google-chrome")),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Flag("disable-component-update", true), chromedp.DisableGPU,
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-proxy-server", true),
		chromedp.IgnoreCertErrors, // that of a test's own proxy
		chromedp.WindowSize(1280, 900), chromedp.WSURLReadTimeout(time.Minute))
	ctx, cancel := context.WithTimeout(context.Background(), 6*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	require.NoError(t, chromedp.Do(ctx))
	return tab{t, ctx}
}

func (b tab) do(actions ...step) {
	b.t.Helper()
	require.NoError(b.t, chromedp.Do(b.ctx, actions...))
}

// load does what leads to another page, and returns that page's status.
func (b tab) load(actions ...step) int {
	b.t.Helper()
	response, err := chromedp.RunResponse(b.ctx, actions...)
	require.NoError(b.t, err)
	return int(response.Status)
}

// leaveBy runs a script that leads to another page, which may come before the script's result.
func (b tab) leaveBy(script string) {
	b.t.Helper()
	err := chromedp.Do(b.ctx, chromedp.Evaluate[chromedp.Void](script))
	if err != nil {
		require.ErrorContains(b.t, err, "target navigated")
	}
}

func (b tab) open(url string) int { return b.load(chromedp.Navigate(url)) }

func (b tab) follow(selector string) int { return b.load(click(selector)) }

func click(selector string) step { return chromedp.Click(chromedp.CSS(selector)) }

func typeInto(name, keys string) step {
	return chromedp.SendKeys(chromedp.CSS("[name="+name+"]:not([type=hidden])"), keys)
}

func eval[T any](b tab, script string) T {
	b.t.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](script))
	require.NoError(b.t, err)
	return result
}

func (b tab) text() string { return eval[string](b, `document.querySelector("main").innerText`) }

func (b tab) count(selector string) int {
	return eval[int](b, fmt.Sprintf("document.querySelectorAll(%q).length", selector))
}

// await returns the page's text once it has the element.
func (b tab) await(selector string) string {
	b.t.Helper()
	b.do(chromedp.WaitReady(chromedp.CSS(selector)))
	return b.text()
}

// confirm answers a confirmation, and returns the result of its run.
func (b tab) confirm(first ...step) string {
	b.t.Helper()
	b.load(append(first, click("#confirm"))...)
	return b.await("#result")
}

// chooseAll asks to apply the verb to all the cases that match.
func (b tab) chooseAll(verb string) {
	b.t.Helper()
	b.load(click("input[name=all]"), click("button[value="+verb+"]"))
}

func TestInChromium(t *testing.T) {
	t.Parallel()
	b := newTab(t)
	for name, test := range map[string]func(*testing.T, tab, *site){
		"filter, open, retry, bulk resolve and audit": workTheCases,
		"each permission is refused":                  refuseEachPermission,
		"messages stay text":                          showHostileMessages,
		"another site cannot act":                     postFromAnotherSite,
		"an action does what was confirmed, once":     actOnceOnWhatWasConfirmed,
		"a run outlives its page, and stops":          followARun,
		"the place is kept while cases come and go":   keepThePlace,
		"a phone shows everything":                    useAPhone,
		"behind a proxy with TLS and a prefix":        goThroughAProxy,
		"keyboard and dark":                           useKeyboardAndDark,
	} {
		t.Run(name, func(t *testing.T) { test(t, tab{t, b.ctx}, newSite(t)) })
	}
}

func workTheCases(t *testing.T, b tab, s *site) {
	s.fail(60, "timeout after 30s", `{"customer":7}`)
	s.fail(1, "card declined", `{"customer":42}`)
	b.open(s.url)
	assert.Regexp(t, `timeout after 30s\s+jobs\s+60`, b.text())
	assert.Positive(t, b.count("svg.chart rect"))

	b.follow(`header a[href=cases]`)
	assert.Equal(t, 50, b.count("#cases tbody tr"))
	b.follow(`a[rel=next]`)
	assert.Contains(t, b.text(), "51–61 of 61")
	b.load(click("summary"), typeInto("path", "$.customer"), typeInto("value", "42"+kb.Enter))
	assert.Contains(t, eval[string](b, "location.search"), "value=42")
	require.Equal(t, 1, b.count("#cases tbody tr"))

	b.follow("#cases tbody a")
	assert.Contains(t, b.text(), `"customer": 42`)
	b.follow("button[value=retry]")
	assert.Contains(t, b.text(), "Retry 1 case?")
	assert.Contains(t, b.confirm(typeInto("note", "new card")), "Retried 1 case")
	s.WaitDrained(s.module)
	assert.EqualValues(t, 1, s.retried.Load())

	b.follow(`header a[href=cases]`)
	b.load(click("#tick-page"), click("#cases tbody input"), click("button[value=resolve]"))
	assert.Contains(t, b.confirm(), "Resolved 49 cases")
	b.follow("#back")
	b.load(click("input[name=all]"), click("button[value=resolve]"))
	assert.Contains(t, b.confirm(), "Resolved 11 cases")
	assert.Len(t, s.cases(dlq.StatusDiscarded), 60)

	b.follow(`header a[href=audit]`)
	assert.Regexp(t, `on-call\s+resolve\s+done`, b.text())
	b.follow(`a[rel=next]`)
	assert.Regexp(t, `on-call\s+retry\s+done\s+\S+\s+new card`, b.text())
	b.follow(`header a[href=lag]`)
	assert.Contains(t, b.text(), "jobs · event")
}

func refuseEachPermission(t *testing.T, b tab, s *site) {
	id := s.fail(1, "boom", "{}")
	b.open(s.url + "case?id=" + id)
	b.follow("button[value=resolve]")
	s.grant(console.Read)
	assert.Equal(t, http.StatusForbidden, b.follow("#confirm"))
	assert.Contains(t, b.text(), "dlq.manage")
	assert.Len(t, s.cases(dlq.StatusOpen), 1)

	b.open(s.url + "cases")
	assert.Zero(t, b.count("button[name=verb], header a[href=audit]"))
	assert.Equal(t, http.StatusForbidden, b.open(s.url+"audit"))
	assert.Contains(t, b.text(), "audit.read")

	s.grant(console.ReadAudit)
	assert.Equal(t, http.StatusForbidden, b.open(s.url+"cases"))
	assert.Contains(t, b.text(), "dlq.read")
}

func showHostileMessages(t *testing.T, b tab, s *site) {
	const markup = `"></pre><img id=injected src=x><script>document.title="run"</script>`
	for payload, want := range map[string]string{
		markup:                        markup,
		"a\u202eb\x1b[2J":             `a\u202eb\x1b[2J`,
		"\x00\xff":                    "00 ff",
		strings.Repeat("x", 1000<<10): "of which this is the start",
	} {
		id := s.fail(1, markup, payload)
		b.open(s.url + "case?id=" + id)
		assert.Contains(t, b.text(), want)
		assert.Zero(t, b.count("#injected"))
		assert.False(t, eval[bool](b, "document.body.scrollWidth > innerWidth"), "the page is wider than the window")
		_, downloaded := s.request("payload?id="+id, nil)
		assert.Equal(t, payload, downloaded)
	}
	b.open(s.url + "cases")
	b.load(typeInto("reason", markup+kb.Enter))
	b.load(click("input[name=all]"), click("button[value=resolve]"))
	b.confirm(typeInto("note", markup))
	for _, page := range []string{"cases?status=all", "audit"} {
		b.open(s.url + page)
		assert.Contains(t, b.text(), markup)
		assert.Zero(t, b.count("#injected"))
	}
}

func postFromAnotherSite(t *testing.T, b tab, s *site) {
	s.fail(1, "boom", "{}")
	proposal := s.confirmation("verb=resolve&all=on").Get("proposal")
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `<!doctype html><form method=post action="%sact"><input name=proposal value=%s><button>x</button>`, s.url, proposal)
	}))
	defer other.Close()
	b.open(other.URL)
	assert.Equal(t, http.StatusForbidden, b.follow("button"))
	assert.Len(t, s.cases(dlq.StatusOpen), 1)
}

func useKeyboardAndDark(t *testing.T, b tab, s *site) {
	s.fail(51, "boom", "{}")
	b.open(s.url + "cases")
	tabTo := func(selector string, keys string) {
		for range 30 {
			if b.do(chromedp.KeyEvent(kb.Tab)); b.count(selector+":focus") == 1 {
				b.load(chromedp.KeyEvent(keys))
				return
			}
		}
		require.Fail(t, "Tab does not reach "+selector)
	}
	tabTo("a[rel=next]", kb.Enter)
	tabTo("#cases tbody a", kb.Enter)
	tabTo("button[value=resolve]", kb.Enter)
	tabTo("#confirm", kb.Enter)
	assert.Contains(t, b.await("#result"), "Resolved 1 case")

	background := func(scheme string) string {
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		})
		require.NoError(t, err)
		return eval[string](b, "getComputedStyle(document.body).backgroundColor")
	}
	assert.NotEqual(t, background("dark"), background("light"))
}
