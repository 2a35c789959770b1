package letter

import (
	"bytes"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

func sample(header nats.Header, data []byte) Letter {
	return Letter{
		Subject: "orders.created", Header: header, Data: data, Reason: "no stock", Attempts: 3,
		Service: "orders", Stream: "events", Consumer: "worker", Sequence: 42,
		FailedAt: time.UnixMilli(1700000001234).UTC(), StoredAt: time.Unix(1700000000, 5).UTC(),
	}
}

// stored encodes l, and puts its headers through the wire's text form.
func stored(t require.TestingT, l Letter, limit int) []link.Stored {
	parts, err := Encode(l, "dlq", limit)
	require.NoError(t, err)
	var messages []link.Stored
	for i, part := range parts {
		text := bytes.NewBufferString("NATS/1.0\r\n")
		require.NoError(t, http.Header(part.Header).Write(text))
		text.WriteString("\r\n")
		require.LessOrEqual(t, text.Len()+idSuffix+len(part.Data), limit)
		require.Less(t, text.Len(), 64<<10)
		header, err := nats.DecodeHeadersMsg(text.Bytes())
		require.NoError(t, err)
		for name := range header {
			require.True(t, name == wire.MsgID || !wire.IsServerHeader(name) && name != "Status", "%s could act again", name)
		}
		require.Equal(t, header.Get(headerPart) == "", header.Get(headerSubject) != "", "only a whole letter can be redriven")
		messages = append(messages, link.Stored{Header: header, Data: part.Data, Sequence: uint64(i + 1)})
	}
	return messages
}

func decodeAll(messages []link.Stored) (whole, incomplete []Entry) {
	var decoder Decoder
	for _, m := range messages {
		if entry, ok := decoder.Add(m); ok {
			whole = append(whole, entry)
		}
	}
	return whole, decoder.Incomplete()
}

func requireDecodesTo(t require.TestingT, want Letter, messages []link.Stored) {
	whole, incomplete := decodeAll(messages)
	require.Empty(t, incomplete)
	require.Len(t, whole, 1)
	got := whole[0]
	require.NoError(t, got.Fault)
	require.Len(t, got.Sequences, len(messages))
	require.Equal(t, string(want.Data), string(got.Data))
	got.Data = want.Data
	require.Equal(t, want, got.Letter)
}

func TestStoredFormat(t *testing.T) {
	t.Parallel()
	messages := stored(t, sample(nats.Header{"tenant": {"eu"}, "Nats-Msg-Id": {"X"}, "Status": {"503"}}, []byte("body")), 1<<20)
	assert.Equal(t, []link.Stored{{Sequence: 1, Data: []byte("body"), Header: nats.Header{
		"Nats-Msg-Id":              {"events/worker/orders:42:1700000000000000005"},
		"x-dead-letter-version":    {"1"},
		"x-dead-letter-reason":     {"no stock"},
		"x-dead-letter-service":    {"orders"},
		"x-delivery-count":         {"3"},
		"x-failed-at":              {"2023-11-14T22:13:21.234Z"},
		"x-original-subject":       {"orders.created"},
		"x-original-stream":        {"events"},
		"x-original-consumer":      {"worker"},
		"x-original-sequence":      {"42"},
		"x-original-stored-at":     {"2023-11-14T22:13:20.000000005Z"},
		"x-original-nats-Msg-Id":   {"X"},
		"x-original-header-Status": {"503"},
		"tenant":                   {"eu"},
	}}}, messages)
}

func TestAnyLetterSurvivesInAnyOrder(t *testing.T) {
	t.Parallel()
	names := rapid.OneOf(rapid.String(), rapid.StringMatching(`[a-zA-Z-]{1,8}`), rapid.SampledFrom([]string{
		"Nats-Msg-Id", "nats-rollup", "Nats-", "Status", headerSubject, headerPart, headerPacked, headerAttempts,
		renamedServer + "TTL", renamedOther + "Status",
	}))
	values := rapid.SliceOfN(rapid.OneOf(rapid.String(), rapid.StringMatching(`[a-z%&=;+]{0,900}`)), 1, 3)
	letters := rapid.Custom(func(t *rapid.T) Letter {
		chunk := rapid.SliceOf(rapid.Byte()).Draw(t, "chunk")
		return sample(rapid.MapOfN(names, values, 0, 4).Draw(t, "header"), bytes.Repeat(chunk, rapid.IntRange(0, 1000).Draw(t, "chunks")))
	})
	orders := rapid.Custom(func(t *rapid.T) bool {
		l := letters.Draw(t, "letter")
		messages := stored(t, l, rapid.IntRange(1024, 16<<10).Draw(t, "limit"))
		requireDecodesTo(t, l, rapid.Permutation(messages).Draw(t, "order"))
		return len(messages) > 1
	})
	inParts := map[bool]int{}
	for seed := range 300 {
		inParts[orders.Example(seed)]++
	}
	assert.Len(t, inParts, 2, "both forms were tried")
}

func FuzzRoundTrip(f *testing.F) {
	f.Add("tenant", "eu", []byte("{}"), uint16(0))
	f.Add("Nats-Rollup", "all", bytes.Repeat([]byte{0xff}, 3000), uint16(1))
	f.Add("a b", " \r\n", []byte{}, uint16(9))
	f.Fuzz(func(t *testing.T, name, value string, data []byte, room uint16) {
		l := sample(nats.Header{name: {value}}, data)
		requireDecodesTo(t, l, stored(t, l, 1024+int(room)))
	})
}

func FuzzDecoderAccountsForEveryMessage(f *testing.F) {
	f.Add("00 0 2", "00 1 2", "0", []byte("x"))
	f.Add("00 0 9223372036854775807", "00 -1 -9223372036854775808", "7", []byte("%zz"))
	f.Fuzz(func(t *testing.T, first, second, packed string, data []byte) {
		whole, incomplete := decodeAll([]link.Stored{
			{Sequence: 1, Data: data, Header: nats.Header{headerPart: {first}, headerPacked: {packed}}},
			{Sequence: 2, Data: data, Header: nats.Header{headerPart: {second}, headerPacked: {packed}}},
		})
		var sequences []uint64
		for _, entry := range append(whole, incomplete...) {
			sequences = append(sequences, entry.Sequences...)
		}
		assert.ElementsMatch(t, []uint64{1, 2}, sequences)
	})
}

func TestVeryManyHeadersSurvive(t *testing.T) {
	t.Parallel()
	l := sample(nats.Header{"a": make([]string, 13_000)}, nil)
	requireDecodesTo(t, l, stored(t, l, 1<<20))
}

func TestRetriedCopyMayBeCutDifferently(t *testing.T) {
	t.Parallel()
	l := sample(nats.Header{}, bytes.Repeat([]byte("0123456789"), 500))
	requireDecodesTo(t, l, slices.Concat(stored(t, l, 1024)[:2], stored(t, l, 2048)))
}

func TestTwoConsumersOfOneMessageShareNoID(t *testing.T) {
	t.Parallel()
	first := sample(nats.Header{}, bytes.Repeat([]byte("0123456789"), 500))
	second := first
	second.Consumer = "mailer"
	var interleaved []link.Stored
	ids := map[string]bool{}
	theirs := stored(t, second, 1024)
	for i, part := range stored(t, first, 1024) {
		interleaved = append(interleaved, part, theirs[i])
		ids[part.Header.Get(wire.MsgID)], ids[theirs[i].Header.Get(wire.MsgID)] = true, true
	}
	assert.Len(t, ids, len(interleaved))
	whole, incomplete := decodeAll(interleaved)
	assert.Empty(t, incomplete)
	require.Len(t, whole, 2)
	assert.Equal(t, []Letter{first, second}, []Letter{whole[0].Letter, whole[1].Letter})

	first.Consumer = ""
	assert.Equal(t, "events:orders:42:1700000000000000005", idOf(first), "old and new replicas agree on an ordered letter")
}

func TestPartsThatTwoConsumersStoredUnderTheFirstReleasesIDAreOneLetter(t *testing.T) {
	t.Parallel()
	l := sample(nats.Header{}, bytes.Repeat([]byte("0123456789"), 500))
	parts := stored(t, l, 1024)
	for _, part := range parts {
		part.Header.Set(wire.MsgID, strings.Replace(part.Header.Get(wire.MsgID), "events/worker/orders", "events:orders", 1))
	}
	parts[1].Header.Set(headerConsumer, "mailer")
	requireDecodesTo(t, l, parts)
}

func TestReasonIsOneBoundedLine(t *testing.T) {
	t.Parallel()
	l := sample(nil, nil)
	l.Reason = "a\r\nNats-Rollup: all" + strings.Repeat("é", 100_000)
	reason := stored(t, l, 1<<20)[0].Header.Get(headerReason)
	assert.Regexp(t, `^a\\r\\nNats-Rollup: allé+…$`, reason)
	assert.InDelta(t, maxReason, len(reason), 8)
}

func TestLimitWithoutRoomIsRefused(t *testing.T) {
	t.Parallel()
	_, err := Encode(sample(nil, nil), "dlq", 200)
	assert.ErrorContains(t, err, "no room")
}

func TestDamagedLetterSaysWhy(t *testing.T) {
	t.Parallel()
	for fault, damage := range map[string]func([]link.Stored) []link.Stored{
		"parts are missing": func(m []link.Stored) []link.Stored { return m[1:] },
		"digest":            func(m []link.Stored) []link.Stored { m[1].Data[0]++; return m },
		"newer jetbind":     func(m []link.Stored) []link.Stored { m[0].Header.Set(headerVersion, "3"); return m[:1] },
		"unreadable":        func(m []link.Stored) []link.Stored { m[0].Header.Set(headerPart, "00 5 1"); return m[:1] },
		"not a dead letter": func([]link.Stored) []link.Stored { return []link.Stored{{Data: []byte("stray")}} },
	} {
		whole, incomplete := decodeAll(damage(stored(t, sample(nil, make([]byte, 3000)), 1024)))
		entries := slices.Concat(whole, incomplete)
		require.Len(t, entries, 1, fault)
		assert.ErrorContains(t, entries[0].Fault, fault)
	}
}

func TestALetterRepeatsAStoredOneUnlessItIsOfANewFailure(t *testing.T) {
	t.Parallel()
	first := Letter{Consumer: "charge", Reason: "declined", Attempts: 2, Terminated: true, FailedAt: time.Unix(1700000000, 0)}
	later := first.FailedAt.Add(time.Minute)
	for name, test := range map[string]struct {
		letter Letter
		want   bool
	}{
		"the same letter":            {first, true},
		"a redelivery":               {Letter{Consumer: "charge", Reason: "declined", Attempts: 3, Terminated: true, FailedAt: later}, true},
		"a rescue":                   {Letter{Consumer: "charge", Reason: NeverSettled, Attempts: 2, FailedAt: later}, true},
		"another replica's, ordered": {Letter{Reason: "other", Attempts: 1, FailedAt: later}, true},
		"a replay":                   {Letter{Consumer: "charge", Reason: "declined", Attempts: 2, Terminated: true, FailedAt: later}, false},
		"a replay that fails longer": {Letter{Consumer: "charge", Reason: "timeout", Attempts: 5, FailedAt: later}, false},
	} {
		assert.Equal(t, test.want, repeats(ownHeader(test.letter), ownHeader(first)), name)
	}
}
