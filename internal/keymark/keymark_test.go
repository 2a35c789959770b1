package keymark_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/jetbind/jetbind/internal/keymark"
)

type order struct {
	ID       string `json:"id"`
	Customer *struct{ ID string }
	Number   int32 `json:"number"`
	Shop     uint8
	IsGift   bool
	IsPaid   bool
	UUID     [16]byte
	Raw      []byte
	Lines    []struct{ SKU string }
	Extra    any
	Labels   map[string]string
	At       time.Time
	Parent   *order
}

func markOf[T any](key func(T, keymark.Specimen) any) string {
	return keymark.Of("shop.", "*.placed.>", func(s keymark.Specimen) string {
		var payload T
		s.Fill(&payload)
		return fmt.Sprint(key(payload, s))
	})
}

func byID(o order, _ keymark.Specimen) any { return o.ID }

func TestFunctionsThatGiveOtherKeysHaveOtherMarks(t *testing.T) {
	t.Parallel()
	seen := map[string]int{}
	for i, key := range []func(order, keymark.Specimen) any{
		byID,
		func(o order, _ keymark.Specimen) any { return strings.ToLower(o.ID) },
		func(o order, _ keymark.Specimen) any { return "order-" + o.ID },
		func(o order, _ keymark.Specimen) any { return o.Customer.ID },
		func(o order, _ keymark.Specimen) any { return o.Number },
		func(o order, _ keymark.Specimen) any { return o.Number / 1000 },
		func(o order, _ keymark.Specimen) any { return o.Shop },
		func(o order, _ keymark.Specimen) any { return o.IsGift },
		func(o order, _ keymark.Specimen) any { return o.IsPaid },
		func(o order, _ keymark.Specimen) any { return o.UUID },
		func(o order, _ keymark.Specimen) any { return string(o.Raw) },
		func(o order, _ keymark.Specimen) any { return o.Lines[0].SKU },
		func(o order, _ keymark.Specimen) any { return o.Extra },
		func(o order, _ keymark.Specimen) any { return o.Labels["tenant"] },
		func(o order, _ keymark.Specimen) any { return o.Lines[5].SKU }, // It panics.
		func(_ order, s keymark.Specimen) any { return s.ID },
		func(_ order, s keymark.Specimen) any { return s.Subject },
		func(_ order, s keymark.Specimen) any { return strings.Split(s.Subject, ".")[1] },
		func(_ order, s keymark.Specimen) any { return strings.Split(s.Subject, ".")[4] },
	} {
		mark := markOf(key)
		assert.NotContains(t, seen, mark, "functions %d and %d", seen[mark], i)
		seen[mark] = i
	}
}

func TestAMarkOutlastsChangesThatMoveNoKey(t *testing.T) {
	t.Parallel()
	type identity struct {
		Renamed *string `json:"id,omitempty"`
	}
	type rewritten struct {
		Added string
		identity
		Wider uint64 `json:"number"`
	}
	both := markOf(func(o order, s keymark.Specimen) any { return fmt.Sprint(o.ID, " ", o.Number, " ", s.Subject, s.ID) })
	assert.Equal(t, both, markOf(func(r rewritten, s keymark.Specimen) any {
		return fmt.Sprint(*r.Renamed, " ", r.Wider, " ", s.Subject, s.ID)
	}))
	assert.Equal(t, "06bf0c31dd80", both, "consumers have stored it")
}

func TestSubjectsThatGoToAHandlerWithAnotherMarkAreFound(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ before, after, changed string }{
		{"x:a.b", "x:a.b", ""},
		{"", "x:a.b", ""},
		{"unreadable x:a..b", "y:a.>", ""},
		{"x:a.b", "x:a.b y:a.c", ""},
		{"x:a.b", "x:a.b y:a.>", ""},
		{"x:a.>", "x:a.> x:a.b", ""},
		{"x:a.b y:a.c", "x:a.b", ""},
		{"x:a.b", "y:a.b", "a.b"},
		{"x:a.>", "x:a.> none:a.b", "a.b"},
		{"x:a.> y:a.b", "x:a.>", "a.b"},
		{"x:a.*.c", "x:a.*.c y:a.b.*", "a.b.c"},
		{"x:a.* y:a.>", "x:a.* z:a.>", "a.>"},
		{"x:>", "y:>", ">"},
	} {
		after := keymark.Parse(c.after)
		changed, isChanged := keymark.Changed(keymark.Parse(c.before), after)
		assert.Equal(t, c.changed, changed, c)
		assert.Equal(t, c.changed != "", isChanged, c)
		assert.Equal(t, after, keymark.Parse(after.String()))
	}
}
