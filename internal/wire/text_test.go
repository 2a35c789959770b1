package wire

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestEscape(t *testing.T) {
	t.Parallel()
	assert.Equal(t, "a=2eB_9-=20=c3=a9", Escape("a.B_9- é", ""))
	assert.Equal(t, "order.=2a.=3d.=3e", Escape("order.*.=.>", "."))
	for _, foreign := range []string{"50%25", "a+b", "a=", "a=zz"} {
		assert.Equal(t, foreign, Unescape(foreign))
	}
}

func FuzzEscapeIsOneTokenAndReversible(f *testing.F) {
	for _, seed := range []string{"", "a.b", "=41", "%41", "* >", "\r\n\x00\xff", "\ufeffé+"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		assert.Regexp(t, `^([\w-]|=[0-9a-f]{2})*$`, Escape(text, ""))
		assert.Equal(t, text, Unescape(Escape(text, "")))
		assert.Equal(t, text, Unescape(Escape(text, ".")))
	})
}
