package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/text/display"
)

// filterFlags are a [dlq.Filter].
type filterFlags struct {
	Status   []term `placeholder:"STATUS" sep:"none" help:"open, failed, unavailable, retried or discarded."`
	Type     term   `placeholder:"TYPE" help:"max-deliveries, terminated, expired or malformed."`
	Since    term   `placeholder:"TIME" help:"Failed at or after this: an age such as 2h, or a time such as 14:00 or \"2030-01-02 15:04\", in UTC unless it has an offset."`
	Until    term   `placeholder:"TIME" help:"Failed before this."`
	Stream   term   `placeholder:"NAME" help:"The stream that the message was in."`
	Consumer term   `placeholder:"NAME" help:"The consumer or the service."`
	Subject  term   `placeholder:"PATTERN" help:"The message's subject, with or without its service's prefix; wildcards match."`
	Group    term   `placeholder:"ID" help:"One cause, by its ID in the summary."`
	Reason   term   `placeholder:"TEXT" help:"Text in the reason."`
	Text     term   `placeholder:"TEXT" help:"Text in the payload, or a case's ID."`
	Path     term   `placeholder:"JSONPATH" help:"A path that selects something in the payload, such as $.customer.id."`
	Value    term   `placeholder:"TEXT" help:"What --path must select."`
}

func (f filterFlags) filter() (filter dlq.Filter, err error) {
	filter = dlq.Filter{
		Type: dlq.Type(strings.ToLower(string(f.Type))), Stream: string(f.Stream), Consumer: string(f.Consumer), Subject: string(f.Subject),
		Group: string(f.Group), Reason: string(f.Reason), Text: string(f.Text), Path: string(f.Path), Value: string(f.Value),
	}
	for _, statuses := range f.Status {
		for status := range strings.SplitSeq(strings.ToLower(string(statuses)), ",") {
			filter.Statuses = append(filter.Statuses, dlq.Status(strings.TrimSpace(status)))
		}
	}
	filter.Since, err = display.ParseTime(string(f.Since), time.Now())
	if err != nil {
		return filter, fmt.Errorf("--since: %w", err)
	}
	filter.Until, err = display.ParseTime(string(f.Until), time.Now())
	if err != nil {
		return filter, fmt.Errorf("--until: %w", err)
	}
	return filter, nil
}
