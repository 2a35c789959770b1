package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/human"
)

// filterFlags are a [dlq.Filter].
type filterFlags struct {
	Status   []string `placeholder:"STATUS" help:"open, failed, unavailable, retried or discarded."`
	Type     string   `placeholder:"TYPE" help:"max-deliveries, terminated or malformed."`
	Since    string   `placeholder:"TIME" help:"Failed at or after this: an age such as 2h, or a time such as \"2030-01-02 15:04\" in UTC."`
	Until    string   `placeholder:"TIME" help:"Failed before this."`
	Stream   string   `placeholder:"NAME" help:"The stream that the message was in."`
	Consumer string   `placeholder:"NAME" help:"The consumer or the service."`
	Subject  string   `placeholder:"PATTERN" help:"The message's subject; wildcards match."`
	Reason   string   `placeholder:"TEXT" help:"Text in the reason, or a line of the summary."`
	Text     string   `placeholder:"TEXT" help:"Text in the payload."`
	Path     string   `placeholder:"JSONPATH" help:"A path that selects something in the payload, such as $.customer.id."`
	Value    string   `placeholder:"TEXT" help:"What --path must select."`
}

func (f filterFlags) filter() (filter dlq.Filter, err error) {
	filter = dlq.Filter{
		Type: dlq.Type(strings.ToLower(f.Type)), Stream: f.Stream, Consumer: f.Consumer, Subject: f.Subject,
		Reason: f.Reason, Text: f.Text, Path: f.Path, Value: f.Value,
	}
	for _, status := range f.Status {
		filter.Statuses = append(filter.Statuses, dlq.Status(strings.ToLower(strings.TrimSpace(status))))
	}
	if filter.Since, err = human.ParseTime(f.Since, time.Now()); err != nil {
		return filter, fmt.Errorf("--since: %w", err)
	}
	if filter.Until, err = human.ParseTime(f.Until, time.Now()); err != nil {
		return filter, fmt.Errorf("--until: %w", err)
	}
	return filter, nil
}
