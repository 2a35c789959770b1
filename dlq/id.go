package dlq

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/base32"
	"strconv"
	"strings"

	"github.com/jetbind/jetbind/internal/wire"
)

// caseID names a case. It is part of the stored format (docs/formats.md), so none of
// this may change. Its text is {key}-{stamp} or {key}-{stamp}-{tag}, with the stamp in
// base 36 and the rest in lower-case Crockford base 32.
//
// The key is the first 10 bytes of the SHA-256 of "{stream} {consumer} {sequence}". A
// consumer whose name starts with "{service}__microservice_", and a letter's missing
// one, counts as "{service}__microservice". A report without a sequence has
// "{its own stream} / {its own sequence}" and its own time. An expired case has
// "{stream} {consumer} expired {first sequence}", and the consumer's time of creation.
//
// The tag is the first 5 bytes of the SHA-256 of the consumer's name. There is none
// where the stream and the consumer have the default names of one kind, or for a letter
// of nestjs-jetstream. A status that is stored without the tag, as the first release
// stored all, belongs to the case that has the report which it covers, and that ID
// still finds the case.
type caseID struct {
	// stamp is when the message was stored, in Unix milliseconds, and tells the
	// sequences of a recreated stream from the old ones. It is 0 for a case that
	// has only advisories, which do not say.
	stamp int64
	key   failureKey
	tag   consumerTag
}

// failureKey stands for a stream, a consumer or service, and a sequence. It is the
// same for an advisory, which names only the consumer, and for a letter of
// nestjs-jetstream, which names only the service.
type failureKey [10]byte

// consumerTag tells apart the consumers that have one failureKey.
type consumerTag [5]byte

// noTag is that of the consumer that the key itself stands for.
var noTag consumerTag

var idEncoding = base32.NewEncoding("0123456789abcdefghjkmnpqrstvwxyz").WithPadding(base32.NoPadding)

// idOf returns an ID without a stamp. Either the service or the consumer may be empty.
func idOf(stream, service, consumer string, sequence uint64) caseID {
	if consumer != "" {
		service = serviceOf(consumer)
		if service == "" {
			return caseID{key: keyOf(stream, consumer, sequence)}
		}
	}
	id := caseID{key: keyOf(stream, wire.Identity(service), sequence)}
	if !isUsual(stream, service, consumer) {
		sum := sha256.Sum256([]byte(consumer))
		id.tag = consumerTag(sum[:len(id.tag)])
	}
	return id
}

func keyOf(stream, party string, sequence uint64) failureKey {
	sum := sha256.Sum256(strconv.AppendUint([]byte(stream+" "+party+" "), sequence, 10))
	return failureKey(sum[:10])
}

// isUsual reports whether the consumer is the one through which the service reads
// the stream when both have their default names. An ordered letter has no consumer.
func isUsual(stream, service, consumer string) bool {
	own := wire.Identity(service) + "_"
	switch stream {
	case own + "ordered-stream":
		return consumer == ""
	case "broadcast-stream":
		return consumer == own+"broadcast-consumer"
	}
	return consumer == strings.TrimSuffix(stream, "-stream")+"-consumer"
}

// serviceOf returns the service in a default name of a stream or consumer, or "".
func serviceOf(name string) string {
	service, _, ok := strings.Cut(name, wire.Identity("")+"_")
	if ok {
		return service
	}
	return ""
}

func (id caseID) String() string {
	text := idEncoding.EncodeToString(id.key[:]) + "-" + strconv.FormatInt(id.stamp, 36)
	if id.tag != noTag {
		text += "-" + idEncoding.EncodeToString(id.tag[:])
	}
	return text
}

func parseID(text string) (id caseID, ok bool) {
	key, rest, _ := strings.Cut(strings.ToLower(strings.TrimSpace(text)), "-")
	stamp, tag, tagged := strings.Cut(rest, "-")
	if !decodeInto(id.key[:], key) || tagged && !decodeInto(id.tag[:], tag) {
		return id, false
	}
	var err error
	id.stamp, err = strconv.ParseInt(stamp, 36, 64)
	return id, err == nil
}

// decodeInto reports whether text holds exactly the bytes to fill to.
func decodeInto(to []byte, text string) bool {
	raw, err := idEncoding.DecodeString(text)
	copy(to, raw)
	return err == nil && len(raw) == len(to)
}

// compare orders IDs, in a way that is the same in every desk.
func (id caseID) compare(other caseID) int {
	return cmp.Or(bytes.Compare(id.key[:], other.key[:]), cmp.Compare(id.stamp, other.stamp), bytes.Compare(id.tag[:], other.tag[:]))
}
