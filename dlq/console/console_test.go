package console_test

import (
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
	read := []console.Permission{console.Read}
	for page, needs := range map[string][]console.Permission{
		"": read, "cases": read, "case?id=" + id: read, "payload?id=" + id: read, "lag": read,
		"audit": {console.ReadAudit}, "act": {console.Read, console.Manage},
	} {
		var form url.Values
		if page == "act" {
			form = url.Values{"verb": {"resolve"}, "id": {id}, "confirm": {""}}
		}
		for _, lacking := range needs {
			s.grant(slices.DeleteFunc(slices.Clone(everything), func(p console.Permission) bool { return p == lacking })...)
			status, body := s.request(page, form)
			assert.Equal(t, http.StatusForbidden, status, page)
			assert.Contains(t, body, lacking)
		}
		s.user.Store(&console.User{Permissions: everything})
		status, _ := s.request(page, form)
		assert.Equal(t, http.StatusForbidden, status, "without a name: %s", page)

		s.grant(needs...)
		form.Del("confirm")
		status, _ = s.request(page, form)
		assert.Equal(t, http.StatusOK, status, page)
	}
	assert.Len(t, s.cases(dlq.StatusOpen), 1)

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
	assert.Regexp(t, "night-shift.*refunded", body)
	s.grant(console.Read)
	_, body = s.request("case?id="+id, nil)
	assert.NotRegexp(t, "night-shift|refunded", body)
}

func TestARequestThatIsNotMeantChangesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.fail(1, "boom", "{}")
	all := url.Values{"verb": {"resolve"}, "all": {"on"}, "confirm": {""}}
	status := func(page string, form url.Values, header ...string) int {
		status, _ := s.request(page, form, header...)
		return status
	}
	assert.Equal(t, http.StatusForbidden, status("act", all, "Sec-Fetch-Site", "cross-site"))
	assert.Equal(t, http.StatusForbidden, status("act", all, "Sec-Fetch-Site", "same-site"))
	assert.Equal(t, http.StatusForbidden, status("act", all, "Origin", "https://example.com"))
	assert.Equal(t, http.StatusMethodNotAllowed, status("act?"+all.Encode(), nil))
	assert.Equal(t, http.StatusBadRequest, status("act", url.Values{"verb": {"resolve"}, "confirm": {""}}), "no tick is not every case")
	assert.Equal(t, http.StatusBadRequest, status("act", url.Values{"verb": {"resolve"}, "all": {"on"}, "confirm": {""}, "since": {"lately"}}))
	assert.Equal(t, http.StatusBadRequest, status("act", url.Values{"verb": {"resolve"}, "all": {"on"}, "confirm": {""}, "resaon": {"x"}}))
	assert.Len(t, s.cases(dlq.StatusOpen), 1)
}

func TestWhatFailsAfterThePreviewIsLeftOut(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.fail(2, "boom", "{}")
	_, preview := s.request("act", url.Values{"verb": {"resolve"}, "all": {"on"}})
	form := url.Values{"confirm": {""}}
	for _, field := range regexp.MustCompile(`type="hidden" name="(\w+)" value="([^"]*)"`).FindAllStringSubmatch(preview, -1) {
		form.Add(field[1], field[2])
	}
	late := s.fail(1, "boom", "{}")
	_, result := s.request("act", form)
	assert.Contains(t, result, "Resolved 2 cases")
	assert.Equal(t, late, s.cases(dlq.StatusOpen)[0].ID)
}

func TestALongActionShowsItsProgress(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.fail(2, "boom", "{}")
	_, body := s.request("act", url.Values{"verb": {"retry"}, "all": {"on"}, "confirm": {""}, "rate": {"1"}})
	assert.Regexp(t, `(?s)^<!doctype.*2 of 2 cases.*Retried 2 cases.*</html>\s*$`, body)
	assert.Equal(t, 1, strings.Count(body, "<main"))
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
	expect("cases?page=0", http.StatusBadRequest, "page:")
	expect("case?id=x", http.StatusNotFound, "No such case")

	require.NoError(t, s.module.Stop(t.Context()))
	s.node.Stop()
	require.Eventually(t, func() bool { return !s.Conn().IsConnected() }, time.Minute, time.Millisecond)
	for _, page := range []string{"", "cases", "audit", "lag"} {
		expect(page, http.StatusServiceUnavailable, "NATS cannot be reached")
	}
	require.NoError(t, s.node.Start())
	require.Eventually(t, s.Conn().IsConnected, time.Minute, time.Millisecond)
	expect("lag", http.StatusOK, "jobs__microservice_ev-consumer")
}
