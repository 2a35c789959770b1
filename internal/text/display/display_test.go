package display

import (
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestATimeIsAMomentOrAnAge(t *testing.T) {
	now := time.Date(2030, 1, 2, 17, 4, 0, 0, time.UTC)
	for _, text := range []string{"2h", " 120m ", "2030-01-02 15:04", "2030-01-02t15:04:00", "2030-01-02T16:04:00+01:00"} {
		got, err := ParseTime(text, now)
		require.NoError(t, err, text)
		assert.True(t, got.Equal(now.Add(-2*time.Hour)), text)
	}
	for _, text := range []string{"yesterday", "-2h", "01/02/2030"} {
		_, err := ParseTime(text, now)
		assert.ErrorContains(t, err, text)
	}
}

func TestAPayloadIsShownAsWhatItIs(t *testing.T) {
	for data, want := range map[string]string{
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
