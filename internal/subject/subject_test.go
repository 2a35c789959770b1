package subject_test

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/jetbind/jetbind/internal/subject"
)

// TestMain seeds the properties; -rapid.seed and -rapid.checks still override it.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "2000", "rapid.nofailfile": "true"} {
		err := flag.Set(name, value)
		if err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// Patterns have up to three tokens and name only a and b, so subjects of up to
// four tokens, with z for every other token, tell any two sets apart.
var (
	universe = subjectsUpTo(4)
	pattern  = rapid.Custom(func(t *rapid.T) string {
		tokens := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "*"}), 0, 2).Draw(t, "head")
		return strings.Join(append(tokens, rapid.SampledFrom([]string{"a", "b", "*", ">"}).Draw(t, "last")), ".")
	})
	patterns = rapid.SliceOfN(pattern, 0, 6)
)

func subjectsUpTo(length int) []string {
	all := []string{"a", "b", "z"}
	for i := 0; strings.Count(all[i], ".")+1 < length; i++ {
		all = append(all, all[i]+".a", all[i]+".b", all[i]+".z")
	}
	return all
}

// matches is the server's verdict, which shares no code with ours.
func matches(s string, patterns ...string) bool {
	return slices.ContainsFunc(patterns, func(p string) bool { return server.SubjectMatchesFilter(s, p) })
}

func where(keep func(string) bool) []string {
	return slices.DeleteFunc(slices.Clone(universe), func(s string) bool { return !keep(s) })
}

func matchedBy(patterns ...string) []string {
	return where(func(s string) bool { return matches(s, patterns...) })
}

func TestPairsAgreeWithBruteForce(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		a, b := pattern.Draw(t, "a"), pattern.Draw(t, "b")
		shared := where(func(s string) bool { return matches(s, a) && matches(s, b) })
		require.Equal(t, slices.Equal(shared, matchedBy(b)), subject.Contains(a, b), "Contains")
		require.Equal(t, len(shared) > 0, subject.Overlaps(a, b), "Overlaps")
		both, ok := subject.Intersect(a, b)
		require.Equal(t, len(shared) > 0, ok, "Intersect")
		if ok {
			require.Equal(t, shared, matchedBy(both), "Intersect gave %s", both)
		}
	})
}

func TestMinimizeKeepsTheSubjectsAndNoContainedPattern(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		given := patterns.Draw(t, "patterns")
		before := slices.Clone(given)
		minimal := subject.Minimize(given)
		require.Equal(t, before, given)
		require.Equal(t, matchedBy(given...), matchedBy(minimal...))
		require.True(t, slices.IsSorted(minimal))
		for i, outer := range minimal {
			for j, inner := range minimal {
				require.Equal(t, i == j, subject.Contains(outer, inner), "%s and %s", outer, inner)
			}
		}
	})
}

// drawSet returns a set with exceptions, and the same set as a predicate.
func drawSet(t *rapid.T) (set subject.Set, has func(string) bool) {
	var terms [][2][]string
	for range rapid.IntRange(1, 3).Draw(t, "terms") {
		in, out := patterns.Draw(t, "in"), rapid.SliceOfN(pattern, 0, 2).Draw(t, "out")
		part := subject.SetOf(in...)
		for _, p := range out {
			part = part.Without(p)
		}
		set, terms = append(set, part...), append(terms, [2][]string{in, out})
	}
	return set, func(s string) bool {
		return slices.ContainsFunc(terms, func(term [2][]string) bool { return matches(s, term[0]...) && !matches(s, term[1]...) })
	}
}

func TestCoversAgreesWithBruteForce(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		set, has := drawSet(t)
		p := pattern.Draw(t, "pattern")
		missed := where(func(s string) bool { return matches(s, p) && !has(s) })
		require.Equal(t, len(missed) == 0, set.Covers(p), "missed: %v", missed)
		require.Equal(t, where(func(s string) bool { return matches(s, p) && has(s) }), where(set.Within(p).Covers))
	})
}

func TestAUnionCoversWhatNoPartDoes(t *testing.T) {
	t.Parallel()
	assert.True(t, subject.SetOf("a.*", "a.*.>").Covers("a.>"))
	assert.False(t, subject.SetOf("a.*", "a.*.*").Covers("a.>"))
}

// drawDestination reorders the wildcards of source, and leaves some out.
func drawDestination(t *rapid.T, source string) string {
	tokens := []string{"to"}
	for i := range strings.Count(source, "*") {
		form := rapid.SampledFrom([]string{"", "$%d", "{{wildcard(%d)}}", "{{Wildcard(%d)}}"}).Draw(t, "form")
		if form != "" {
			tokens = append(tokens, fmt.Sprintf(form, i+1))
		}
	}
	tokens = rapid.Permutation(tokens).Draw(t, "order")
	if strings.HasSuffix(source, ">") {
		tokens = append(tokens, ">")
	}
	return strings.Join(tokens, ".")
}

func TestTransformAgreesWithTheServer(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		set, has := drawSet(t)
		source := pattern.Draw(t, "source")
		destination := drawDestination(t, source)
		transform, err := server.NewSubjectTransform(source, destination)
		require.NoError(t, err)
		stored := map[string]bool{}
		for _, s := range matchedBy(source) {
			to := transform.TransformSubject(s)
			stored[to] = stored[to] || has(s)
		}
		image, ok := set.Transform(source, destination)
		require.True(t, ok)
		for to, want := range stored {
			require.Equal(t, want, image.Covers(to), "%s, through %s → %s", to, source, destination)
		}
	})
}

func TestTransformAdmitsWhatItCannotTell(t *testing.T) {
	t.Parallel()
	for _, destination := range []string{"b.{{partition(3,1)}}", "b.{{split(1,-)}}", "b.$1.$1", "b.$2"} {
		_, ok := subject.SetOf("a.*").Transform("a.*", destination)
		assert.False(t, ok, destination)
	}
}

func TestTreeFindsTheMostSpecificPattern(t *testing.T) {
	t.Parallel()
	rank := strings.NewReplacer("a", "0", "b", "0", "*", "1", ">", "2").Replace
	rapid.Check(t, func(t *rapid.T) {
		var tree subject.Tree[string]
		all := patterns.Draw(t, "patterns")
		for _, p := range all {
			tree.Put(p, p)
		}
		for _, s := range universe {
			best := ""
			for _, p := range all {
				if matches(s, p) && (best == "" || rank(p) < rank(best)) {
					best = p
				}
			}
			found, ok := tree.Find(s)
			if found != best || ok != (best != "") {
				t.Fatalf("%s found %q, %v; want %q", s, found, ok, best)
			}
		}
	})
}

func TestValidation(t *testing.T) {
	t.Parallel()
	for _, s := range []string{"", ".", "a.", ".a", "a..b", "a b", "a\r\n", "a\x00", "\xff", "a.>.b", strings.Repeat("a", subject.MaxLength+1)} {
		assert.Error(t, subject.ValidatePattern(s), "%q", s)
		assert.Error(t, subject.ValidateLiteral(s), "%q", s)
	}
	for _, s := range []string{"*", ">", "a.*.b", "a.>"} {
		assert.NoError(t, subject.ValidatePattern(s), s)
		assert.Error(t, subject.ValidateLiteral(s), s)
	}
	assert.Error(t, subject.ValidatePattern("a*"))
	assert.NoError(t, subject.ValidateLiteral("$é.-_:@"))
}

func FuzzWhatValidatesTheServerAccepts(f *testing.F) {
	for _, seed := range []string{"a", "a.*.>", "a..b", "a b", "a*", ">.a", "\xff", "é.\u2028"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		if subject.ValidateLiteral(s) == nil {
			require.True(t, server.IsValidPublishSubject(s))
			require.True(t, subject.IsLiteral(s))
		}
		if subject.ValidatePattern(s) == nil {
			require.True(t, server.IsValidSubject(s))
			require.True(t, subject.SetOf(s).Covers(s))
			require.False(t, subject.SetOf(">").Without(s).Covers(s))
		}
	})
}

func TestADroppedTokenFillsAHole(t *testing.T) {
	t.Parallel()
	image, ok := subject.SetOf("a.*.*").Without("a.x.*").Without("a.*.y").Transform("a.*.*", "b.$2")
	require.True(t, ok)
	assert.Equal(t, []string{"b.y"}, image.Uncovered([]string{"b.x", "b.y"}))
}
