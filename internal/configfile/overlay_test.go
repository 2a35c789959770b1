package configfile_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/jetbind/jetbind/internal/configfile"
)

type limits struct {
	Size   *int              `json:"size"`
	Tags   []string          `json:"tags"`
	Labels map[string]string `json:"labels"`
}

type source struct {
	Name   string `json:"name"`
	Mode   string `json:"mode"`
	Limits limits `json:"limits"`
}

type destination struct {
	Name   string
	Mode   struct{ Reading, Writing string }
	Limits any
}

func TestOverlayMergesKeyByKeyIntoAnotherType(t *testing.T) {
	t.Parallel()
	var got destination
	configfile.Overlay(&got, source{Name: "a", Mode: "fast", Limits: limits{Size: new(1), Tags: []string{"t"}, Labels: map[string]string{"x": "1"}}}, "", nil)
	configfile.Overlay(&got, source{Limits: limits{Size: new(0), Labels: map[string]string{"y": ""}}}, "child", configfile.Zeroed{"child.name": 1})

	assert.Empty(t, got.Name)
	assert.Equal(t, struct{ Reading, Writing string }{"fast", "fast"}, got.Mode)
	assert.Equal(t, limits{Size: new(0), Tags: []string{"t"}, Labels: map[string]string{"x": "1", "y": ""}}, got.Limits)
}

func TestOverlaySharesNothingWithItsSource(t *testing.T) {
	t.Parallel()
	from := limits{Size: new(1), Tags: []string{"t"}, Labels: map[string]string{"x": "1"}}
	var got limits
	configfile.Overlay(&got, from, "", nil)
	*from.Size = 2
	from.Tags[0] = "u"
	from.Labels["x"] = "2"
	assert.Equal(t, limits{Size: new(1), Tags: []string{"t"}, Labels: map[string]string{"x": "1"}}, got)
}
