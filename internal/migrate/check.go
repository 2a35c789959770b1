package migrate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
)

// check finds out whether the job can be done, while the stream is untouched.
func (m *migration) check(ctx context.Context, consumers []*natsjs.ConsumerInfo) error {
	before, after := m.Before.typed(), m.target().typed()
	if m.Job.Holders != "" && before.AllowMsgSchedules && (!after.AllowMsgSchedules || after.Retention == natsjs.InterestPolicy) {
		holder, err := m.api.Get(ctx, m.stream, link.Query{Sequence: 1, Next: m.Job.Holders})
		if err != nil {
			return err
		}
		if holder != nil {
			return fmt.Errorf("the new config would end the schedule on %s; cancel it, or wait until it has fired", holder.Subject)
		}
	}
	return m.rehearse(ctx, consumers)
}

// checkGrants proves that the user has the permissions without which a migration
// could be neither finished nor undone. Its requests are malformed, or go to a
// subject that nothing listens on, so they have no effect.
func (m *migration) checkGrants(ctx context.Context) error {
	subjects := []string{m.api.Subject("STREAM.UPDATE." + m.stream), m.api.Subject("STREAM.DELETE." + m.backup)}
	if m.Job.Stream != nil {
		subjects = append(subjects, m.api.Subject("STREAM.DELETE."+m.stream), m.api.Subject("STREAM.PURGE."+m.stream),
			m.api.Subject("STREAM.RESTORE."+m.stream), "$JS.SNAPSHOT.RESTORE."+m.stream+".probe")
	}
	for _, c := range m.Job.consumers() {
		subjects = append(subjects, m.api.Subject("CONSUMER.DELETE."+m.stream+"."+c.Durable), m.api.Subject(createEndpoint(m.stream, c)))
	}
	for _, subject := range subjects {
		_, err := m.api.Request(ctx, &nats.Msg{Subject: subject, Data: []byte("{")}, time.Second)
		if errors.Is(err, link.ErrDenied) {
			return err
		}
	}
	return nil
}

func (m *migration) trialName() string { return m.stream + "__migration_trial" }

// rehearse has the server judge the new configs, on an empty stream of another name.
func (m *migration) rehearse(ctx context.Context, consumers []*natsjs.ConsumerInfo) error {
	name, before, after := m.trialName(), m.Before.typed(), m.target().typed()
	trial := m.target().closed(name).with(map[string]any{"name": name, "mirror": nil, "sources": nil})
	if before.Storage == after.Storage && after.MaxBytes > 0 { // The old stream's storage will be free by then.
		trial = trial.with(map[string]any{"max_bytes": max(after.MaxBytes-max(before.MaxBytes, 0), 1)})
	}
	err := m.deleteStream(ctx, name)
	if err != nil {
		return err
	}
	err = m.api.Call(ctx, "STREAM.CREATE."+name, trial, nil)
	if err != nil {
		return wrap(err, "the server refuses the new config")
	}
	for _, c := range consumers {
		config := c.Config
		if m.replaces(c.Name) {
			config = *m.Job.replacement(c.Name)
		} else if m.Job.Stream == nil {
			continue
		}
		config.Name = c.Name
		if config.DeliverSubject != "" {
			config.DeliverSubject = m.api.Conn.NewInbox()
		}
		err := m.createConsumer(ctx, name, config)
		if err != nil {
			return wrap(err, "the server refuses consumer "+c.Name+" under the new config")
		}
	}
	return m.deleteStream(ctx, name)
}
