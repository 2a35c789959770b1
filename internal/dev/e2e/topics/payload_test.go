package topics_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/protobuf"
	"github.com/jetbind/jetbind/schedule"
)

type bill struct {
	Cents int    `json:"cents"`
	Note  string `json:"note,omitempty"`
}

func (b bill) Validate() error {
	if b.Cents < 0 {
		return errors.New("cents is negative")
	}
	return nil
}

func reasonsOfLetters(w *e2e.World, m *jetstream.Module, n int) map[string]string {
	reasons := map[string]string{}
	for _, letter := range w.AwaitLetters(m, n) {
		reasons[string(letter.Data)] = letter.Reason
	}
	return reasons
}

func TestAnEmptyBodyIsADeadLetterOnlyWhereFieldsAreNeeded(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m := w.Module("ordered: {consumer: {headers_only: true}}")
	var bills, headers e2e.Recorder[bill]
	var pointers e2e.Recorder[*bill]
	var signals e2e.Recorder[struct{}]
	const booked jetstream.Ordered[bill] = "booked"
	jetstream.Event[bill]("bill").Handle(m, bills.Handle)
	jetstream.Event[*bill]("pointer").Handle(m, pointers.Handle)
	jetstream.Event[struct{}]("signal").Handle(m, signals.Handle)
	jetstream.Event[chan int]("no.schema").Handle(m, func(context.Context, *jetstream.Message[chan int]) error { return nil })
	booked.Handle(m, headers.Handle)
	jetstream.Command[struct{}, string]("ping").Handle(m, func(context.Context, *jetstream.Message[struct{}]) (string, error) { return "pong", nil })
	jetstream.Command[bill, []byte]("charge").Handle(m, func(context.Context, *jetstream.Message[bill]) ([]byte, error) { return nil, nil })
	w.Start(m)

	for _, pattern := range []string{"pointer", "signal", "no.schema", "bill"} {
		w.PublishRaw(e2e.EventPrefix+pattern, "", nil)
	}
	_, err := booked.Publish(t.Context(), m.Self(), bill{Cents: 1})
	require.NoError(t, err)
	assert.Nil(t, pointers.Await(t, 1)[0].Data)
	signals.Await(t, 1)
	assert.Zero(t, headers.Await(t, 1)[0].Data)
	w.AwaitQueueLength(0)
	assert.Equal(t, map[string]string{"": "decode the payload: the body is empty, and topics_test.bill needs cents"}, reasonsOfLetters(w, m, 1))
	assert.Empty(t, bills.All())

	answer, err := jetstream.Command[[]byte, string]("ping").Call(t.Context(), m.Self(), nil)
	require.NoError(t, err)
	assert.Equal(t, "pong", answer)
	_, err = jetstream.Command[[]byte, bill]("charge").Call(t.Context(), m.Self(), nil)
	assert.ErrorIs(t, err, jetstream.ErrInvalidMessage)
	_, err = jetstream.Command[bill, bill]("charge").Call(t.Context(), m.Self(), bill{})
	assert.NoError(t, err, "the command has run, so an empty reply is no failure")
}

func TestATickNeedsNoBody(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Needs(14)
	m := w.Module("")
	var ticks e2e.Recorder[bill]
	jetstream.Recurring[bill]("remind").Handle(m, ticks.Handle)
	jetstream.Recurring[[]byte]("remind").Declare(m, schedule.Spec{When: "@every 1s"}, nil)
	w.Start(m)
	assert.Zero(t, ticks.Await(t, 1)[0].Data)
}

func TestValidationNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	const billed jetstream.Topic[bill] = "orders.billed"
	w := e2e.NewWorld(t)
	m := w.Module("")
	m.Publishes(billed)
	var strict, lenient e2e.Recorder[bill]
	billed.Subscribe(m, "lenient", lenient.Handle)
	billed.Subscribe(m, "strict", strict.Handle, jetstream.WithValidation(func(payload any) error {
		if payload.(bill).Note == "test" {
			return errors.New("note says that it is a test")
		}
		return nil
	}))
	w.Start(m)

	const invalid = "decode the payload: not a valid topics_test.bill: "
	refused := map[string]string{
		`{"total": 5}`:                 invalid + "it lacks cents",
		`{"cents": null}`:              invalid + "it lacks cents",
		`null`:                         invalid + "it lacks cents",
		`{"cents": -1}`:                invalid + "cents is negative",
		`{"cents": 1, "note": "test"}`: invalid + "note says that it is a test",
	}
	for body := range refused {
		w.PublishRaw(string(billed), body, nil)
	}
	w.PublishRaw(string(billed), `{"Cents": 0, "big": 1e999}`, nil)
	lenient.Await(t, len(refused)+1)
	assert.Equal(t, refused, reasonsOfLetters(w, m, len(refused)))
	assert.Len(t, strict.Await(t, 1), 1)
}

func TestOneServiceReadsTopicsOfDifferentCodecs(t *testing.T) {
	t.Parallel()
	const (
		metered jetstream.Topic[*durationpb.Duration] = "metering.used"
		billed  jetstream.Topic[bill]                 = "orders.billed"
	)
	w := e2e.NewWorld(t)
	m := w.Module("", func(cfg *jetstream.Config) {
		cfg.Topics = map[string]jetstream.TopicConfig{"metering": {Codec: protobuf.Codec{}}}
	})
	m.Publishes(metered, billed)
	var uses e2e.Recorder[*durationpb.Duration]
	var bodies e2e.Recorder[[]byte]
	var bills e2e.Recorder[bill]
	metered.Subscribe(m, "meter", uses.Handle)
	jetstream.Topic[[]byte](metered).Subscribe(m, "tap", bodies.Handle)
	billed.Subscribe(m, "bill", bills.Handle)
	w.Start(m)

	_, err := metered.Publish(t.Context(), m.Self(), &durationpb.Duration{Seconds: 7})
	require.NoError(t, err)
	w.PublishRaw(string(billed), `{"cents": 5}`, nil)
	assert.Equal(t, "\x08\x07", string(bodies.Await(t, 1)[0].Data))
	assert.EqualValues(t, 7, uses.Await(t, 1)[0].Data.Seconds)
	assert.Equal(t, 5, bills.Await(t, 1)[0].Data.Cents)

	_, err = metered.Publish(t.Context(), m.Self(), &durationpb.Duration{})
	require.NoError(t, err)
	assert.NotNil(t, uses.Await(t, 2)[1].Data, "a message of zeros has an empty body")
}
