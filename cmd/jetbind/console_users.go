package main

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/jetbind/jetbind/dlq/console"
	"github.com/jetbind/jetbind/internal/configfile"
	"github.com/jetbind/jetbind/internal/text/textfile"
)

var (
	permissions = []console.Permission{console.Read, console.Manage, console.ReadAudit}
	// wholeToken has what a bearer token may, which leaves out "$VAR" and stray spaces.
	wholeToken = regexp.MustCompile(`^[\w.~+/=-]{16,}$`)
	errTokens  = errors.New("invalid tokens")
)

// users are keyed by their tokens' digests, so that a lookup's time tells nothing of a token.
type users map[[sha256.Size]byte]console.User

type tokensFile struct {
	Users map[string]struct {
		Token       string   `json:"token"`
		Permissions []string `json:"permissions"`
	} `json:"users"`
}

func readTokens(r io.Reader) (file tokensFile, err error) {
	data, err := textfile.ReadAll(r)
	if err != nil {
		return file, err
	}
	_, problems := configfile.Decode(configfile.File(data), &file, nil)
	return file, problems.Err(errTokens)
}

// users also returns the lines that tell of the tokens that it made.
func (c *consoleCommand) users(t *terminal) (all users, granted string, err error) {
	all = users{}
	var file tokensFile
	if c.Tokens != "" {
		file, err = readFile(t, c.Tokens, readTokens)
		if err != nil {
			return nil, "", err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(file.Users)) {
		err = errors.Join(err, all.add(name, file.Users[name].Token, file.Users[name].Permissions))
	}
	for _, grant := range c.Grant {
		name, list, limited := strings.Cut(grant, "=")
		if !limited {
			list = fmt.Sprintf("%s,%s,%s", console.Read, console.Manage, console.ReadAudit)
		}
		token := rand.Text()
		err = errors.Join(err, all.add(name, token, strings.Split(list, ",")))
		granted += fmt.Sprintf("user %s, token %s\n", safe(name), token)
	}
	if err == nil && len(all) == 0 {
		err = errors.New("nobody could get in; give --grant NAME, or --tokens FILE with users in it")
	}
	return all, granted, err
}

func (u users) add(name, token string, granted []string) error {
	user, key := console.User{Name: name}, sha256.Sum256([]byte(token))
	for _, text := range granted {
		permission := console.Permission(strings.ToLower(strings.TrimSpace(text)))
		if !slices.Contains(permissions, permission) {
			return fmt.Errorf("user %q: a permission is not one of %v", name, permissions)
		}
		user.Permissions = append(user.Permissions, permission)
	}
	other, taken := u[key]
	switch {
	case strings.TrimSpace(name) == "" || strings.ContainsAny(name, ":,") || slices.Contains(permissions, console.Permission(name)):
		return fmt.Errorf("%q is not one user's name; a grant is NAME or NAME=PERMISSION", name)
	case !wholeToken.MatchString(token):
		return fmt.Errorf(`user %q: a token is at least 16 letters, digits or any of -._~+/= and a variable is written "${NAME}"`, name)
	case slices.Contains(user.Permissions, console.Manage) && !slices.Contains(user.Permissions, console.Read):
		return fmt.Errorf("user %q: %s needs %s too", name, console.Manage, console.Read)
	case len(granted) == 0:
		return fmt.Errorf("user %q: list permissions, out of %v", name, permissions)
	case taken:
		return fmt.Errorf("users %q and %q have the same token, so the audit could not tell them apart", other.Name, name)
	}
	u[key] = user
	return nil
}

// identify takes a token as a password or, for scripts, as a bearer token.
func (u users) identify(r *http.Request) console.User {
	_, token, basic := r.BasicAuth()
	scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !basic && strings.EqualFold(scheme, "Bearer") {
		token = bearer
	}
	return u[sha256.Sum256([]byte(token))]
}

// guard has the browser ask for a token.
func (u users) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if u.identify(r).Name == "" {
			w.Header().Set("WWW-Authenticate", `Basic realm="jetbind console", charset="UTF-8"`)
			http.Error(w, "Sign in with your name, and your token as the password.", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}
