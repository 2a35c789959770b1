package console_test

import (
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/dlq/console"
)

func TestEveryRouteNeedsItsPermission(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	id := s.fail(1, "boom", "secret")
	read, manage := []console.Permission{console.Read}, []console.Permission{console.Read, console.Manage}
	other := s.fail(1, "other", "{}")
	run, err := s.desk.Start(t.Context(), dlq.Proposal(s.confirmation("verb=resolve&id="+other).Get("proposal")), dlq.Action{Actor: "on-call"})
	require.NoError(t, err)
	choice := "verb=resolve&id=" + id
	forms := map[string]url.Values{"act?" + choice: s.confirmation(choice), "stop?run=" + run: {}}
	for page, needs := range map[string][]console.Permission{
		"cases": read, "case?id=" + id: read, "payload?id=" + id: read, "lag": read, "run?run=" + run: read,
		"audit": {console.ReadAudit}, "confirm?" + choice: manage, "act?" + choice: manage, "stop?run=" + run: manage,
	} {
		form := forms[page]
		for _, lacking := range needs {
			s.grant(slices.DeleteFunc(slices.Clone(everything), func(p console.Permission) bool { return p == lacking })...)
			status, body := s.request(page, form)
			assert.Equal(t, http.StatusForbidden, status, page)
			assert.Contains(t, body, lacking)
		}
		s.user.Store(&console.User{Permissions: everything})
		status, _ := s.request(page, form)
		assert.Equal(t, http.StatusForbidden, status, "without a name: %s", page)

		if !form.Has("proposal") {
			s.grant(needs...)
			status, _ = s.request(page, form)
			assert.Equal(t, http.StatusOK, status, page)
		}
	}
	assert.Equal(t, id, s.cases(dlq.StatusOpen)[len(s.cases(dlq.StatusOpen))-1].ID)

	s.grant(console.ReadAudit)
	_, home := s.request("", nil)
	assert.Contains(t, home, "<h1>Audit</h1>", "who may only read the audit lands there")

	response := httptest.NewRecorder()
	console.New(s.desk, console.Config{}).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
	assert.Equal(t, http.StatusForbidden, response.Code, "nobody gets in by default")
}

func TestTheTimelineNamesActorsOnlyToReadersOfTheAudit(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	id := s.fail(1, "boom", "{}")
	_, err := s.desk.Resolve(t.Context(), dlq.Filter{}, dlq.Action{Actor: "night-shift", Note: "refunded"})
	require.NoError(t, err)
	_, body := s.request("case?id="+id, nil)
	assert.Regexp(t, "(?s)night-shift.*refunded", body)
	s.grant(console.Read)
	_, body = s.request("case?id="+id, nil)
	assert.NotRegexp(t, "night-shift|refunded", body)
}

func TestARequestThatIsNotMeantChangesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.fail(1, "boom", "{}")
	const act = "act?verb=resolve&all=on"
	all := s.confirmation("verb=resolve&all=on")
	status := func(page string, form url.Values, header ...string) int {
		status, _ := s.request(page, form, header...)
		return status
	}
	assert.Equal(t, http.StatusForbidden, status(act, all, "Sec-Fetch-Site", "cross-site"))
	assert.Equal(t, http.StatusForbidden, status(act, all, "Sec-Fetch-Site", "same-site"))
	assert.Equal(t, http.StatusForbidden, status(act, all, "Origin", "https://example.com"))
	assert.Equal(t, http.StatusMethodNotAllowed, status(act+"&"+all.Encode(), nil))
	assert.Equal(t, http.StatusBadRequest, status(act, url.Values{"note": {"no proposal"}}))
	for _, query := range []string{"verb=resolve", "verb=delete&all=on", "verb=resolve&all=on&since=lately", "verb=resolve&all=on&resaon=x"} {
		assert.Equal(t, http.StatusBadRequest, status("confirm?"+query, nil), query)
	}
	assert.Len(t, s.cases(dlq.StatusOpen), 1)
}

func TestAFilterThatCannotBeReadListsNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.fail(1, "boom", "{}")
	for _, query := range []string{"reason=100%", "reason=a;b", "resaon=x", "reason=a&reason=boom", "text=%ff", "group=no+group", "after=x", "until=lately"} {
		status, page := s.request("cases?"+query, nil)
		assert.Equal(t, http.StatusBadRequest, status, query)
		assert.NotContains(t, page, `id="cases"`, query)
	}
}

func TestANoteThatIsTooLongIsHandedBackWhole(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.fail(1, "boom", "{}")
	form := s.confirmation("verb=resolve&all=on")
	form.Set("note", strings.Repeat("é", dlq.MaxNoteLength+1))
	status, page := s.request("act?verb=resolve&all=on", form)
	assert.Equal(t, http.StatusBadRequest, status)
	assert.Contains(t, page, "the note has 2001 characters")
	assert.Contains(t, page, form.Get("note"))
	assert.Len(t, s.cases(dlq.StatusOpen), 1)
}

func TestEveryCountOnTheSummaryIsTheTotalOfItsLink(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.fail(3, "context deadline exceeded", "{}")
	s.fail(2, "charge: context deadline exceeded", "{}")
	s.fail(2, "", "{}")
	for letter := 'a'; letter <= 'z'; letter++ {
		s.fail(1, "no "+string(letter), "{}")
	}
	s.elsewhere(1, "")
	s.failLongAgo(10 * 24 * time.Hour)
	counted := regexp.MustCompile(`<a href="([^"]+)" data-count="(\d+)"`)
	check := func(page string) (links int, body string) {
		_, body = s.request(page, nil)
		for _, link := range counted.FindAllStringSubmatch(body, -1) {
			_, list := s.request(html.UnescapeString(link[1]), nil)
			assert.Contains(t, list, " of "+link[2]+"</span>", link[1])
			links += strings.Count(link[1], "group=")
		}
		return links, body
	}
	causes, page := check("")
	assert.Equal(t, 20, causes)
	assert.Regexp(t, `33 here, at most \d+ in 1m`, page, "one old failure does not widen the chart")
	rarer := regexp.MustCompile(`id="rarer" href="./([^#]+)#causes">and 10 more`).FindStringSubmatch(page)
	require.NotNil(t, rarer)
	causes, _ = check(rarer[1])
	assert.Equal(t, 30, causes)
	for query, want := range map[string]string{"range=all": "34 here", "range=7d": "33 here", "since=11d&until=1d": "1 here"} {
		_, page = check("?causes=0&" + query)
		assert.Contains(t, page, want)
	}
}

func TestTheAuditsLinkToAPurgedCaseShowsItsHistory(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	id := s.fail(1, "boom", "{}")
	s.elsewhere(1, "refunded")
	s.world.Act(s.desk.Purge, dlq.Filter{})
	status, page := s.request("case?id="+id, nil)
	assert.Equal(t, http.StatusOK, status)
	assert.Regexp(t, "(?s)This case is gone.*refunded.*purge done", page)
}

func TestOnlyWhatCanWorkIsOffered(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	retried, open := s.fail(1, "first", "{}"), s.fail(1, "second", "{}")
	s.world.Act(s.desk.Retry, dlq.Filter{IDs: []string{retried}})
	for page, want := range map[string]string{
		"cases": "retry resolve ", "case?id=" + open: "retry resolve ", "cases?status=all": "retry resolve reopen purge ",
		"cases?status=retried": "reopen purge ", "case?id=" + retried: "reopen purge ",
	} {
		_, body := s.request(page, nil)
		offered := ""
		for _, button := range regexp.MustCompile(`name="verb" value="(\w+)"`).FindAllStringSubmatch(body, -1) {
			offered += button[1] + " "
		}
		assert.Equal(t, want, offered, page)
	}
	_, body := s.request("confirm?verb=purge&id="+open, nil)
	assert.Contains(t, body, "it is open")
	assert.NotContains(t, body, `id="confirm"`)
}

func TestPagesSayWhenTheyAreEmptyFaultyOrCutOff(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	expect := func(page string, wantStatus int, want string) {
		t.Helper()
		status, body := s.request(page, nil)
		assert.Equal(t, wantStatus, status, page)
		assert.Contains(t, body, want, page)
	}
	expect("", http.StatusOK, "Nothing to work on")
	expect("", http.StatusOK, "failures are not being seen")
	expect("audit", http.StatusOK, "Nobody has acted yet")
	expect("cases?text=x", http.StatusOK, "No case matches")
	expect("cases?status=opne", http.StatusBadRequest, "status: &#34;opne&#34; is not one of")
	expect("audit?after=x&before=y&page=2", http.StatusBadRequest, "no field")
	expect("case?id=x", http.StatusNotFound, "No such case")

	require.NoError(t, s.module.Stop(t.Context()))
	s.world.Nodes[0].Stop()
	require.Eventually(t, func() bool { return !s.Conn().IsConnected() }, time.Minute, time.Millisecond)
	for _, page := range []string{"", "cases", "audit", "lag"} {
		expect(page, http.StatusServiceUnavailable, "NATS cannot be reached")
	}
	expect("cases?reason=boom", http.StatusServiceUnavailable, `href="cases?reason=boom">Try again`)
	require.NoError(t, s.world.Nodes[0].Start())
	// The desk learns of the reconnect a moment after nats.go has made it.
	require.Eventually(t, func() bool {
		status, _ := s.request("lag", nil)
		return status == http.StatusOK
	}, time.Minute, 10*time.Millisecond)
	expect("lag", http.StatusOK, "jobs__microservice_ev-consumer")
}
