package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/text/display"
)

type replayCommand struct {
	Service      string `arg:"" optional:"" help:"The service."`
	Subscription string `arg:"" optional:"" help:"Its subscription, or \"broadcast\"."`

	Since    term   `placeholder:"TIME" help:"Begin at this: an age such as 2h, or a time such as \"2030-01-02 15:04\" in UTC."`
	Sequence uint64 `placeholder:"N" help:"Begin at this sequence of the stream. 1 is all that it holds."`
	Consumer term   `placeholder:"NAME" help:"Name the consumer, in place of a service and a subscription."`
	Stream   term   `placeholder:"NAME" help:"The consumer's stream. By default it is looked for."`

	Yes    bool       `short:"y" help:"Do not ask."`
	DryRun bool       `help:"Count the messages, and change nothing."`
	Actor  string     `placeholder:"NAME" env:"JETBIND_ACTOR" help:"Who acts, for the audit. The default is your login name."`
	Note   string     `placeholder:"TEXT" help:"Why, for the audit."`
	JSON   bool       `help:"Print the result as JSON."`
	Access deskAccess `embed:""`
}

func (*replayCommand) Help() string {
	return `The subscription's replicas may be running. It says how many messages they will handle again, and asks first. "jetbind dlq audit" shows who replayed what.

Examples:

  jetbind replay payments charge --since 2h
  jetbind replay search index --sequence 1 --yes --note "rebuild the index"`
}

func (c *replayCommand) Run(ctx context.Context, t *terminal) error {
	since, err := display.ParseTime(string(c.Since), time.Now())
	if err != nil {
		return fmt.Errorf("--since: %w", err)
	}
	if since.IsZero() == (c.Sequence == 0) {
		return errors.New("give either --since or --sequence")
	}
	actor, err := actorOrLogin(c.Actor)
	if err != nil {
		return err
	}
	r := dlq.Replay{
		Service: c.Service, Subscription: c.Subscription, Consumer: string(c.Consumer), Stream: string(c.Stream),
		Since: since, Sequence: c.Sequence,
	}
	action := dlq.Action{Actor: actor, Note: c.Note, DryRun: true}
	return c.Access.use(ctx, t, func(desk *dlq.Desk) error {
		counted, err := desk.Replay(ctx, r, action)
		if err != nil {
			return err
		}
		if c.DryRun || counted.Messages == 0 {
			return c.tell(t, "would replay", counted)
		}
		if !c.Yes {
			err = t.confirm(nil, describeReplay("replay", counted)+"?")
			if err != nil {
				return err
			}
		}
		action.DryRun = false
		done, err := desk.Replay(ctx, r, action)
		if err != nil {
			return err
		}
		return c.tell(t, "replaying", done)
	})
}

func (c *replayCommand) tell(t *terminal, verb string, r dlq.Replayed) error {
	switch {
	case c.JSON:
		return t.printJSON(r, "")
	case r.Messages == 0:
		return t.print(fmt.Sprintf("nothing to replay: stream %s holds no message from there on that %s has had\n", safe(r.Stream), safe(r.Consumer)))
	}
	return t.print(describeReplay(verb, r) + "\n")
}

func describeReplay(verb string, r dlq.Replayed) string {
	return fmt.Sprintf("%s %s of stream %s to %s, from sequence %d", verb, plural(int(r.Messages), "message"), safe(r.Stream), safe(r.Consumer), r.From)
}
