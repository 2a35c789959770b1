package doccheck

import (
	"fmt"
	"io/fs"
	"net/url"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"

	"github.com/jetbind/jetbind/jetstream"
)

func TestGoBlocksAreCompiled(t *testing.T) {
	t.Parallel()
	code := compiledCode(t)
	for _, p := range manual(t, repository) {
		for _, block := range uncompiled(p, code) {
			t.Errorf("%s: no compiled Go file has these lines:\n%s", p.path, block)
		}
	}
}

func uncompiled(p page, code []string) []string {
	return slices.DeleteFunc(slices.Clone(p.blocks["go"]), func(block string) bool {
		flat := flatten(inRepository(block))
		return slices.ContainsFunc(code, func(file string) bool { return strings.Contains(file, flat) })
	})
}

// It sets the environment, and so is not parallel.
func TestConfigsAreValid(t *testing.T) {
	for _, p := range manual(t, repository) {
		for _, err := range invalidConfigs(t, p) {
			t.Errorf("%s: %v", p.path, err)
		}
	}
}

var (
	wholeConfig = regexp.MustCompile(`(?m)^name:`)
	variable    = regexp.MustCompile(`\$\{(\w+)\}`)
)

func invalidConfigs(t *testing.T, p page) (faults []error) {
	for _, block := range p.blocks["yaml"] {
		if !wholeConfig.MatchString(block) {
			continue
		}
		for _, reference := range variable.FindAllStringSubmatch(block, -1) {
			// One word passes for a host, a name, a path or a secret.
			t.Setenv(reference[1], strings.ToLower(reference[1]))
		}
		cfg, err := jetstream.ParseConfig([]byte(block))
		if err == nil {
			_, err = jetstream.NewModule(cfg)
		}
		if err != nil {
			faults = append(faults, fmt.Errorf("%w\nin:\n%s", err, block))
		}
	}
	return faults
}

func TestEveryConfigKeyIsDocumented(t *testing.T) {
	t.Parallel()
	var documented []string
	for _, p := range manual(t, repository) {
		for _, span := range p.spans {
			documented = append(documented, strings.Split(span, ".")...)
		}
	}
	for _, key := range keysOf(reflect.TypeFor[jetstream.Config]()) {
		assert.True(t, slices.Contains(documented, key), "no page mentions the config key `%s`", key)
	}
}

func keysOf(t reflect.Type) (keys []string) {
	switch t.Kind() {
	case reflect.Pointer, reflect.Map, reflect.Slice:
		return keysOf(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if key != "" && key != "-" {
				keys = append(append(keys, key), keysOf(field.Type)...)
			}
		}
	}
	return keys
}

func TestLinksResolve(t *testing.T) {
	t.Parallel()
	for _, p := range manual(t, repository) {
		for _, link := range brokenLinks(p, repository) {
			t.Errorf("%s: the link to %s leads nowhere", p.path, link)
		}
	}
}

func brokenLinks(p page, files fs.FS) []string {
	return slices.DeleteFunc(slices.Clone(p.links), func(link string) bool {
		u, err := url.Parse(link)
		if err != nil || u.IsAbs() {
			return err == nil
		}
		target := p.path
		if u.Path != "" {
			target = path.Join(path.Dir(p.path), u.Path)
		}
		if u.Fragment == "" || path.Ext(target) != ".md" {
			_, err := fs.Stat(files, target)
			return err == nil
		}
		source, err := fs.ReadFile(files, target)
		return err == nil && slices.Contains(parse(target, source).anchors, u.Fragment)
	})
}

func TestChecksTellFaultsFromNearMisses(t *testing.T) {
	source := []byte(strings.ReplaceAll(`# The ~max_age~ key, again

[here](#the-max_age-key-again) [up](../LICENSE) [web](https://nats.io) ~[code](none.md)~
[file](gone.md) [heading](page.md#gone)

~~~go
if ok {
    run()
}
~~~

~~~go
un()
~~~

~~~yaml
name: valid
servers: ["${DOCCHECK_URL}"]
~~~

~~~yaml
name: without-servers
~~~

~~~yaml
name: misspelt
severs: [host]
~~~

~~~yaml
stream:
  name: a-fragment
~~~
`, "~", "`"))
	p := parse("docs/page.md", source)

	assert.Equal(t, []string{"un()\n"}, uncompiled(p, []string{flatten("\tif ok {\r\n\t\trun()\r\n\r\n\t}\r\n")}))
	assert.Equal(t, []string{"gone.md", "page.md#gone"}, brokenLinks(p, fstest.MapFS{"LICENSE": {}, p.path: {Data: source}}))
	faults := invalidConfigs(t, p)
	if assert.Len(t, faults, 2) {
		assert.ErrorContains(t, faults[0], "servers: is required")
		assert.ErrorContains(t, faults[1], "unknown key")
	}
	assert.Contains(t, keysOf(reflect.TypeFor[jetstream.Config]()), "max_deliver")
}
