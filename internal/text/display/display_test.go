package display

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestATimeIsAMomentOrAnAge(t *testing.T) {
	now := time.Date(2030, 1, 2, 17, 4, 0, 0, time.UTC)
	for _, text := range []string{
		"2h", " 120m ", "2030-01-02 15:04", "2030-01-02t15:04:00", "2030-01-02T16:04:00+01:00",
		"2030-01-02 15:04:00 UTC", "2030-01-02T15:04Z", "2030-01-02 16:04+01:00", "2030-01-02 16:04:00 +0100", "15:04", "15:04Z", "16:04+01:00", "01:04+10:00",
	} {
		got, err := ParseTime(text, now)
		require.NoError(t, err, text)
		assert.True(t, got.Equal(now.Add(-2*time.Hour)), text)
	}
	for _, text := range []string{"yesterday", "-2h", "01/02/2030", "25:00", "15:04 CET"} {
		_, err := ParseTime(text, now)
		assert.ErrorContains(t, err, text)
	}
}

func TestAPayloadIsShownAsWhatItIs(t *testing.T) {
	for data, want := range map[string]string{
		`"Zo\u00eb \u0026 \ud83d\ude00 \u202e \\u00eb \""`: `"Zoë & 😀 \u202e \\u00eb \""`,
		`{"a":1}`:        "{\n  \"a\": 1\n}",
		"a\x1b[2J\u202e": `a\x1b[2J\u202e`,
		"\xff":           "00000000  ff                                                |.|",
	} {
		got, whole := Payload([]byte(data))
		assert.Equal(t, want, got)
		assert.True(t, whole)
	}
}

func FuzzPayload(f *testing.F) {
	f.Add([]byte(strings.Repeat("é", 1<<19)))
	f.Add([]byte(strings.Repeat("[", 9000) + strings.Repeat("]", 9000)))
	f.Add([]byte("\x00\r\u009b"))
	f.Fuzz(func(t *testing.T, data []byte) {
		text, _ := Payload(data)
		assert.LessOrEqual(t, len(text), 5*maxText)
		assert.False(t, strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }))
	})
}

func TestAnAgeThatMayBeMonthsIsRefused(t *testing.T) {
	t.Parallel()
	_, err := ParseTime("6M", time.Now())
	assert.ErrorContains(t, err, `"6M" could be months or minutes`)
}

func TestProseStaysAsItWasTypedUnlessItCouldDoHarm(t *testing.T) {
	t.Parallel()
	for _, text := range []string{"two\nlines", "👩\u200d💻", "می\u200cخواهم", strings.Repeat("long ", 2000)} {
		assert.Equal(t, text, Prose(text))
	}
	assert.Equal(t, `\x1b[2J\u202e\r\xff`, Prose("\x1b[2J\u202e\r\xff"))
}

func TestOnlyTheStackOfAPanicIsTakenForLines(t *testing.T) {
	t.Parallel()
	headline, stack := Reason(`panic: boom\ngoroutine 7 [running]:\nmain.f()\n\t/src/main.go:3`)
	assert.Equal(t, []string{"panic: boom", "goroutine 7 [running]:\nmain.f()\n    /src/main.go:3"}, []string{headline, stack})
	headline, stack = Reason(`open C:\new\table`)
	assert.Equal(t, []string{`open C:\new\table`, ""}, []string{headline, stack})
}

func FuzzUnescapeReadsWhatJSONWrites(f *testing.F) {
	f.Add("Zoë & <😀> \"\\ \u2028\x00\b")
	f.Fuzz(func(t *testing.T, text string) {
		assert.LessOrEqual(t, len(Unescape([]byte(text))), len(text))
		quoted, err := json.Marshal(text)
		require.NoError(t, err)
		assert.Equal(t, `"`+string([]rune(text))+`"`, string(Unescape(quoted)))
	})
}
