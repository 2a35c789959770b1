package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

var errBackfillsBusy = errors.New("the handlers of two earlier deploys are still catching up")

// Backfill is a temporary consumer on a log. It delivers the messages that were stored on
// the subjects of an added handler before the subscription's own consumer had them.
//
// The server does not say how far that consumer had come: it reports the last delivery,
// and has usually skipped on from there. So the two share the work by the stream's
// sequences. Up to Before it is the backfill's, and after End the subscription's. The few
// messages in between, which arrived during the widening, may be delivered by both.
type Backfill struct {
	*natsjs.ConsumerInfo
	Before, End uint64
	// except has the subjects that the subscription's consumer had all along.
	except subject.Set
}

// Reads reports whether the backfill's filters match a subject.
func (b Backfill) Reads(s string) bool {
	return slices.ContainsFunc(natsconfig.Filters(b.Config), func(filter string) bool { return subject.Contains(filter, s) })
}

// Adds reports whether a subject is one of those that the subscription has gained.
func (b Backfill) Adds(s string) bool { return b.Reads(s) && !b.except.Covers(s) }

// startBackfill creates a backfill if next widens the consumer's filters. It comes before
// the widening, which a boot that is cut short in between will then repeat. If the service
// cannot have a backfill, it returns why; that must not keep the new handler from running.
func (w *consumerWriter) startBackfill(ctx context.Context, live, next natsjs.ConsumerConfig) (obstacle string, err error) {
	before := natsconfig.Filters(live)
	added := subject.SetOf(before...).Uncovered(natsconfig.Filters(next))
	// Filters that are widened while the service runs were lost, and their handlers are not new.
	if len(added) == 0 || w.stream.EssentialsOnly ||
		w.config.Retention == natsjs.WorkQueuePolicy || live.DeliverPolicy == natsjs.DeliverNewPolicy {
		return "", nil
	}
	skipped := "the messages that are stored on " + strings.Join(added, ", ") + " may be skipped: "
	if w.subscription.Policy.Order != nil {
		return skipped + "they would run out of order", nil
	}
	if !w.subscription.MayBackfill() {
		return "", nil
	}
	stream, err := w.api.Stream(ctx, w.stream.Name())
	if err != nil {
		return "", err
	}
	config := natsjs.ConsumerConfig{MaxDeliver: -1, Metadata: map[string]string{
		wire.BackfillExcept: strings.Join(before, " "),
		wire.BackfillBefore: strconv.FormatUint(stream.State.LastSeq, 10),
	}}
	natsconfig.Copy(&config, next, "deliver_policy", "opt_start_seq", "opt_start_time", "ack_wait", "max_ack_pending", "num_replicas")
	natsconfig.SetFilters(&config, added)

	err = w.createBackfill(ctx, config)
	isRefused := link.Code(err) != 0 && !link.IsTransient(err) && !lostRace(err)
	if isRefused || errors.Is(err, link.ErrDenied) || errors.Is(err, errBackfillsBusy) {
		return skipped + err.Error(), nil
	}
	return "", err
}

// createBackfill takes a free name, unless another replica has made the same backfill.
func (w *consumerWriter) createBackfill(ctx context.Context, config natsjs.ConsumerConfig) error {
	for _, name := range wire.BackfillNames(w.subscription.Consumer.Name()) {
		found, err := w.api.Consumer(ctx, w.stream.Name(), name)
		switch {
		case link.IsNotFound(err):
			config.Durable = cmp.Or(config.Durable, name)
		case err != nil:
			return err
		case slices.Equal(natsconfig.Filters(found.Config), natsconfig.Filters(config)):
			return nil
		}
	}
	if config.Durable == "" {
		return errBackfillsBusy
	}
	return writeBackfill(ctx, w.api, w.stream.Name(), "create", config)
}

func writeBackfill(ctx context.Context, api link.API, stream, action string, config natsjs.ConsumerConfig) error {
	request := map[string]any{"stream_name": stream, "config": config, "action": action}
	return api.Call(ctx, "CONSUMER.CREATE."+stream+"."+config.Durable, request, nil)
}

// Backfills returns those of a consumer's backfills whose subjects the handlers cover.
// Call it soon after the consumer is widened, since the first call fixes a backfill's End.
func Backfills(ctx context.Context, api link.API, of *natsjs.ConsumerInfo, handled []string) ([]Backfill, error) {
	if of.Config.Metadata[wire.WidenedAt] == "" {
		return nil, nil
	}
	var backfills []Backfill
	for _, name := range wire.BackfillNames(of.Name) {
		found, err := api.Consumer(ctx, of.Stream, name)
		if err == nil && covers(handled, natsconfig.Filters(found.Config)) {
			b := backfillOf(found)
			err = b.fixEnd(ctx, api)
			if err == nil {
				backfills = append(backfills, b)
			}
		}
		isGone := link.IsNotFound(err) || link.Code(err) == link.CodeConsumerVanished
		if err != nil && !isGone && !errors.Is(err, link.ErrDenied) {
			return nil, fmt.Errorf("consumer %s/%s: %w", of.Stream, name, err)
		}
	}
	return backfills, nil
}

// backfillOf leaves a sequence 0 if the consumer's metadata lacks it.
func backfillOf(info *natsjs.ConsumerInfo) Backfill {
	metadata := info.Config.Metadata
	b := Backfill{ConsumerInfo: info, except: subject.SetOf(strings.Fields(metadata[wire.BackfillExcept])...)}
	b.Before, _ = strconv.ParseUint(metadata[wire.BackfillBefore], 10, 64)
	b.End, _ = strconv.ParseUint(metadata[wire.BackfillEnd], 10, 64)
	return b
}

// fixEnd stores an End if there is none. Replicas that do so at once may each keep
// their own, since any sequence from after the widening will do.
func (b *Backfill) fixEnd(ctx context.Context, api link.API) error {
	if b.Config.Metadata[wire.BackfillEnd] != "" {
		return nil
	}
	stream, err := api.Stream(ctx, b.Stream)
	if err != nil {
		return err
	}
	b.End = max(stream.State.LastSeq, b.Before)
	config := b.Config
	config.Metadata = natsconfig.WithoutServerKeys(config.Metadata)
	config.Metadata[wire.BackfillEnd] = strconv.FormatUint(b.End, 10)
	return writeBackfill(ctx, api, b.Stream, "update", config)
}
