package dlq

import (
	"hash/fnv"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// groupID stands for whoever failed, and for the shape of the reason.
type groupID uint64

func groupOf(party, reason string) groupID {
	hash := fnv.New64a()
	text := append(make([]byte, 0, 256), party...)
	_, _ = hash.Write(appendShape(append(text, ' '), reason)) // a hash does not fail
	return groupID(hash.Sum64())
}

func (id groupID) String() string { return strconv.FormatUint(uint64(id), 36) }

func parseGroupID(text string) (groupID, bool) {
	id, err := strconv.ParseUint(strings.TrimSpace(text), 36, 64)
	return groupID(id), err == nil
}

// The words after which a reason usually names a host, or gives a status code.
var (
	beforeHost = []string{"tcp", "tcp4", "tcp6", "udp", "dial", "lookup", "host", "hostname", "server", "broker", "reach"}
	beforeCode = []string{
		"http", "status", "code", "status_code", "statuscode", "sqlstate", "errno", "error",
		"returned", "responded", "response", "answered", "replied", "got",
	}
)

// appendShape appends a reason with "#" in place of its particulars: quoted text,
// and each word with a digit or an "@" in it. Hosts and status codes stay, since they
// tell one outage from another. A regular expression for this took a quarter of a
// cold desk's time.
func appendShape(shape []byte, reason string) []byte {
	reason, _, _ = strings.Cut(reason, `\ngoroutine `) // the stack of a panic
	previous := ""
	for reason != "" {
		word := leadingWord(reason)
		length, kept := len(word), word
		quoted, isQuoted := leadingQuote(reason)
		switch {
		case isQuoted:
			length, kept = len(quoted)+2, quotedShape(previous, quoted)
		case word == "":
			length, kept = 1, reason[:1]
		case strings.ContainsAny(word, "0123456789@") && !tellsCause(previous, word, reason[length:]):
			kept = "#"
		}
		shape = append(shape, kept...)
		switch {
		case strings.HasPrefix(reason, "//"): // in a URL
			previous = "host"
		case word != "" && !isFiller(previous, word):
			previous = word
		}
		reason = reason[length:]
	}
	return shape
}

// leadingWord returns the word that text begins with, if any. Punctuation belongs
// to a word only inside it, as in 10.0.4.17:5432.
func leadingWord(text string) string {
	rest := strings.TrimLeftFunc(text, func(r rune) bool {
		return unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("_.:@-", r)
	})
	return strings.TrimRight(text[:len(text)-len(rest)], ".:-")
}

func leadingQuote(text string) (quoted string, ok bool) {
	if text[0] != '"' {
		return "", false
	}
	quoted, _, ok = strings.Cut(text[1:], `"`)
	return quoted, ok
}

// quotedShape keeps nothing of quoted text but a host, as that of a URL.
func quotedShape(previous, quoted string) string {
	_, rest, isURL := strings.Cut(quoted, "://")
	switch {
	case isURL:
		authority, _, _ := strings.Cut(rest, "/")
		return leadingWord(authority[strings.LastIndexByte(authority, '@')+1:])
	case isAmong(beforeHost, previous):
		return quoted
	}
	return "#"
}

// isFiller reports whether the word only stands between a hint and what it hints at,
// as in "HTTP/1.1 503" and "responded with 503".
func isFiller(previous, word string) bool {
	return isAmong(beforeCode, previous) && slices.Contains([]string{"1.0", "1.1", "2", "2.0", "with", "was", "is"}, word)
}

// tellsCause reports whether a word with a digit in it is a host or a status code.
func tellsCause(previous, word, following string) bool {
	// The near end of a connection, as in 10.0.0.5:54321->10.0.4.17:5432, differs each time.
	if strings.HasPrefix(following, "->") || strings.Contains(word, "@") {
		return false
	}
	if isAmong(beforeHost, previous) || isHost(word) {
		return true
	}
	name, value, isPair := strings.Cut(word, ":")
	if isPair {
		previous, word = name, value
	}
	if len(word) > len("42P01") { // no code is longer than an SQLSTATE
		return false
	}
	if isAmong(beforeCode, previous) {
		return true
	}
	code, _ := strconv.Atoi(word)
	meaning := http.StatusText(code)
	return meaning != "" && strings.HasPrefix(strings.ToLower(strings.TrimLeft(following, " :(")), strings.ToLower(meaning))
}

// isHost knows an address, a domain name, and a name with the port of a common server.
func isHost(word string) bool {
	name, port, _ := strings.Cut(word, ":")
	switch {
	case name == "":
		return false
	case slices.Contains([]string{"80", "443", "3306", "4222", "5432", "5672", "6379", "8080", "9092", "27017"}, port):
		return true
	case !strings.Contains(name, "."):
		return false
	}
	_, err := netip.ParseAddr(name)
	ending := name[strings.LastIndexByte(name, '.')+1:]
	return err == nil || isAmong([]string{"com", "net", "org", "io", "dev", "cloud", "internal", "local", "svc", "example"}, ending)
}

func isAmong(words []string, word string) bool {
	return slices.ContainsFunc(words, func(other string) bool { return len(other) == len(word) && strings.EqualFold(other, word) })
}
