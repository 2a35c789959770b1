package main

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/letter"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

// failing returns a server on which each body has failed, with itself as the reason.
func failing(t *testing.T, bodies ...string) *jetstreamtest.Server {
	t.Helper()
	const job jetstream.Event[[]byte] = "job"
	s := jetstreamtest.NewServer(t)
	m, err := jetstream.NewModule(s.Config("jobs"))
	require.NoError(t, err)
	job.Handle(m, func(_ context.Context, msg *jetstream.Message[[]byte]) error {
		return jetstream.DeadLetter(errors.New(string(msg.Data)))
	})
	s.Start(m)
	for _, body := range bodies {
		_, err := job.Publish(t.Context(), m.Target("jobs"), []byte(body), jetstream.WithHeader("note", "\u009b31m"))
		require.NoError(t, err)
		s.WaitDrained(m)
	}
	require.NoError(t, m.Stop(t.Context()))
	return s
}

func TestCasesAreListedRetriedResolvedAndPurged(t *testing.T) {
	t.Parallel()
	server := "--server=" + failing(t, "timeout 1", "timeout 2", "declined").URL()
	list := func(flags ...string) (cases []dlq.Case) {
		for line := range strings.Lines(expect(t, exitSound, append([]string{"dlq", "list", "--json", server}, flags...)...).stdout) {
			cases = append(cases, decode[dlq.Case](t, line))
		}
		return cases
	}
	assert.Contains(t, expect(t, exitSound, "dlq", "list", server).stderr, "other clients' failures are not being seen")
	assert.Regexp(t, "STREAM_TRACE_DLQ .* max_age (30d|720h)", expect(t, exitSound, "dlq", "capture", server, "--max-age=30d").stdout)
	assert.Empty(t, expect(t, exitSound, "dlq", "list", server).stderr)
	assert.Regexp(t, `(?s)open: 3.*\n2 .* timeout 1`, expect(t, exitSound, "dlq", "list", "--summary", server).stdout)
	require.Len(t, list("--since=1h", "--status=OPEN,failed"), 3)

	retry := []string{"dlq", "retry", server, "--reason=timeout"}
	assert.Contains(t, expect(t, exitFailed, retry...).stderr, "--all")
	retry = append(retry, "--all", "--actor=on-call")
	assert.Contains(t, expect(t, exitSound, append(retry, "--dry-run")...).stdout, "2 would be retried")
	assert.Contains(t, expect(t, exitFailed, retry...).stderr, "retry 2 of the 2 selected cases? [y/N]")
	require.Empty(t, list("--status=retried"))
	assert.Contains(t, piped(t, "Y\r\n", retry...).stdout, "2 retried")

	id := list("--status=open")[0].ID
	assert.Contains(t, expect(t, exitFindings, "dlq", "purge", id, server).stderr, "it is open")
	assert.Equal(t, "declined", expect(t, exitSound, "dlq", "show", id, "--payload", server).stdout)
	assert.Contains(t, expect(t, exitFailed, "dlq", "resolve", id, "nejxtbefajtj5vpv-0", server).stderr, "no such case")
	assert.Equal(t, 1, decode[dlq.Tally](t, expect(t, exitSound, "dlq", "resolve", id, "--note=refunded", "--json", server).stdout).Done)
	assert.Contains(t, expect(t, exitSound, "dlq", "show", id, server).stdout, ": refunded)")
	assert.Contains(t, expect(t, exitSound, "dlq", "purge", "--all", "--yes", server).stdout, "3 purged")
	assert.Empty(t, list())
	expect(t, exitSound, "dlq", "tidy", server)
	assert.Contains(t, expect(t, exitFailed, "dlq", "capture", server, "--max-age=-1h").stderr, "--max-age")
	assert.Regexp(t, `on-call +retry +done`, expect(t, exitSound, "dlq", "audit", server).stdout)
}

func TestAnExpiredCaseShowsItsRangeAndIsNotRetried(t *testing.T) {
	t.Parallel()
	s := failing(t)
	server := "--server=" + s.URL()
	l, err := link.Acquire(s.Conn())
	require.NoError(t, err)
	defer l.Release()
	writer := letter.Writer{API: link.API{Link: l}, Stream: "jobs__microservice_dlq-stream"}
	_, err = writer.StoreLoss(t.Context(), letter.Loss{
		Service: "jobs", Stream: "LOG", Consumer: "worker", ConsumerCreated: time.Now(), First: 11, Last: 20, Reason: "too old", FoundAt: time.Now(),
	})
	require.NoError(t, err)

	assert.Regexp(t, `open .* jobs +\(sequences 11 to 20\) +too old`, expect(t, exitSound, "dlq", "list", "--type=expired", server).stdout)
	id := decode[dlq.Case](t, expect(t, exitSound, "dlq", "list", "--json", server).stdout).ID
	assert.Regexp(t, `(?s)type: +expired.*sequence: +11 to 20`, expect(t, exitSound, "dlq", "show", id, server).stdout)
	assert.Contains(t, expect(t, exitFindings, "dlq", "retry", id, "--force", server).stderr, "nothing to publish")
	expect(t, exitSound, "dlq", "resolve", id, server)
	assert.Contains(t, expect(t, exitSound, "dlq", "purge", id, server).stdout, "1 purged")
}

func TestARefusedRetryExitsWithOneAndABadFilterNamesItsFault(t *testing.T) {
	t.Parallel()
	server := "--server=" + failing(t, "a").URL()
	o := expect(t, exitFindings, "dlq", "retry", "--all", "--yes", server, "--replay=jobs__microservice_ev-stream/jobs=nowhere")
	assert.Contains(t, o.stderr, "no stream that answers takes its replay subject nowhere")
	for flag, want := range map[string]string{"--status=opne": `"opne" is not one of`, "--since=lately": "--since", "--path=a[": "path:", "--replay=a=b": "STREAM/CONSUMER"} {
		assert.Contains(t, expect(t, exitFailed, "dlq", "list", server, flag).stderr, want)
	}
	for _, flags := range [][]string{{"--consumer", ""}, {"--status", ""}, {"--since="}, {"--reason=a", "--reason=b"}} {
		expect(t, exitFailed, append([]string{"dlq", "resolve", "--all", "--yes", server}, flags...)...)
	}
}

func TestNoMessageCanActOnTheTerminal(t *testing.T) {
	t.Parallel()
	server := "--server=" + failing(t, "\x1b[2J\u009b\u202e\x7f", "\x00\xff\x1b", strings.Repeat("\a", 900_000)).URL()
	expect(t, exitSound, "dlq", "resolve", "--all", "--yes", "--note=\x1b[H\u009b", server)
	commands := [][]string{{"list"}, {"list", "--summary"}, {"audit"}}
	for line := range strings.Lines(expect(t, exitSound, "dlq", "list", "--json", server).stdout) {
		commands = append(commands, []string{"show", decode[dlq.Case](t, line).ID})
	}
	require.Len(t, commands, 6)
	for _, command := range commands {
		for _, form := range []string{"--json=false", "--json"} {
			out := expect(t, exitSound, append([]string{"dlq"}, append(command, server, form)...)...).stdout
			assert.Equal(t, -1, strings.IndexFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }), "%v %s", command, form)
		}
	}
}

func TestTheDesksPlanIsExportedAndBoundTo(t *testing.T) {
	t.Parallel()
	plan := file(t, "desk.json", expect(t, exitSound, "dlq", "plan", "--manual", "-p", planFile(t, "name: orders", "--event=created")).stdout)
	assert.Contains(t, expect(t, exitSound, "export", "terraform", "-p", plan).stdout, "JETBIND_DLQ_AUDIT")
	assert.Contains(t, expect(t, exitSound, "export", "permissions", "-p", plan).stdout, "$JS.API.STREAM.MSG.DELETE.")
	manifests := file(t, "desk.yaml", expect(t, exitSound, "export", "nack", "-p", plan).stdout)
	expect(t, exitSound, "check", "-p", plan, "--nack", manifests)

	assert.Contains(t, expect(t, exitFailed, "dlq", "list", "--manual", "-s", devServer(t).URL()).stderr, "stream-missing")
	assert.NotContains(t, expect(t, exitSound, "dlq", "list", "--manual", "-s", devServer(t, "-p", plan).URL()).stderr, "warning")
}

func TestTheConsoleLetsInOnlyItsTokens(t *testing.T) {
	t.Parallel()
	const secret = "0123456789abcdef"
	server := "--server=" + failing(t, "declined").URL()
	tokens := file(t, "users.yaml", "\ufeffusers:\r\n  auditor: {token: "+secret+", permissions: [Audit.Read]}\r\n")
	lines := serving(t, "console", server, "--listen=127.0.0.1:0", "--tokens", tokens, "--grant=support=dlq.read")
	url, granted := nextLine(t, lines), strings.TrimPrefix(nextLine(t, lines), "user support, token ")
	get := func(page, token string) int {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url+page, nil)
		require.NoError(t, err)
		request.Close = true
		if request.SetBasicAuth("", token); token == secret {
			request.Header.Set("Authorization", "Bearer "+token)
		}
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		_, _ = io.Copy(io.Discard, response.Body)
		require.NoError(t, response.Body.Close())
		return response.StatusCode
	}
	assert.Equal(t, []int{401, 401, 200, 403, 403, 200},
		[]int{get("", ""), get("", "wrong"), get("cases", granted), get("audit", granted), get("cases", secret), get("audit", secret)})

	for users, want := range map[string]string{
		"users: {a: {token: $hunter2_WITHOUT_BRACES, permissions: [dlq.read]}}": "${NAME}",
		"users: {}": "nobody could get in",
		"users: {a: {token: hunter2, permissions: [dlq.read]}}": "at least 16",
		"users: {a: {token: hunter2, permissions: [hunter2]}}":  "not one of",
		"users: {a: hunter2}":         "line 1",
		"users: {a: {tokn: hunter2}}": "token",
	} {
		stderr := expect(t, exitFailed, "console", server, "--tokens", file(t, "users.yaml", users)).stderr
		assert.Contains(t, stderr, want)
		assert.NotContains(t, stderr, "hunter2")
	}
}

// changingInput answers yes, after it has had the cases changed.
type changingInput struct{ change func() }

func (c changingInput) Read(p []byte) (int, error) {
	c.change()
	return copy(p, "y\n"), io.EOF
}

func TestAnActionTakesOnlyTheCasesThatItAskedAbout(t *testing.T) {
	t.Parallel()
	server := "--server=" + failing(t, "timeout", "declined", "declined").URL()
	expect(t, exitSound, "dlq", "resolve", "--all", "--yes", "--reason=timeout", server)
	var stdout, stderr strings.Builder
	resolveTheRest := changingInput{func() { expect(t, exitSound, "dlq", "resolve", "--all", "--yes", server) }}
	require.Equal(t, exitSound, run(t.Context(), []string{"dlq", "purge", "--all", server}, resolveTheRest, &stdout, &stderr))
	assert.Regexp(t, `1  jobs: timeout\npurge 1 of the 3 selected cases\?`, stderr.String())
	assert.Contains(t, stderr.String(), "is now discarded")
	assert.Contains(t, stdout.String(), "1 purged, 0 refused, 0 failed, 2 skipped")

	group := decode[dlq.Summary](t, expect(t, exitSound, "dlq", "list", "--summary", "--json", server).stdout).Groups[0]
	const note = "می\u200cخواهم\n👩\u200d💻"
	assert.Contains(t, expect(t, exitSound, "dlq", "reopen", "--all", "--yes", "--group", group.ID, "--note", note, server).stdout, "2 reopened")
	id := decode[dlq.Case](t, expect(t, exitSound, "dlq", "list", "--json", "--limit=1", "--subject=job", server).stdout).ID
	assert.Regexp(t, "می\u200cخواهم\n +👩\u200d💻", expect(t, exitSound, "dlq", "show", id, server).stdout)
}

func TestAMistypedNameCreatesNoStream(t *testing.T) {
	t.Parallel()
	resolve := []string{"dlq", "resolve", "--all", "--yes", "--server=" + failing(t, "a").URL()}
	for _, flag := range []string{"--cases-stream", "--audit-stream"} {
		assert.Contains(t, expect(t, exitFailed, append(resolve, flag, "CASSES")...).stderr, flag+": there is no stream CASSES")
	}
	assert.Contains(t, expect(t, exitSound, append(resolve, "--cases-stream=CASES", "--create-streams")...).stdout, "1 resolved")
	expect(t, exitSound, append(resolve, "--cases-stream=CASES")...)
	assert.Contains(t, expect(t, exitFailed, resolve...).stderr, "keeps the statuses of its cases in CASES")
}
