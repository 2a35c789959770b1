package terraform

import (
	"fmt"
	"strings"

	"github.com/hashicorp/hcl/v2/hclwrite"

	"maps"
	"slices"

	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

const formerNote = `
# The blocks below keep what the first release of jetbind exported under other labels,
# which Terraform would otherwise destroy. They do nothing in any other state.
`

// formerBlocks returns the blocks that keep the entities of c in a state to which the
// first release's export was applied. That state is not at hand, so the addresses are
// worked out as that release did.
func formerBlocks(c plan.Connection) []byte {
	file := hclwrite.NewEmptyFile()
	former := formerExport{file: file.Body(), present: addresses(c), taken: map[address]bool{}}
	for _, s := range iac.Merged(c).Streams {
		former.keepStream(s, c)
	}
	namesakes := map[string]int{}
	for _, consumer := range iac.Consumers(c) {
		namesakes[formerLabel(consumer.Config.Durable)]++
	}
	for _, s := range c.Subscriptions {
		// The first release had no retry queue, and no topics, whose subscriptions have no prefix.
		if s.Consumer != nil && !s.Policy.Relays && s.Prefix != "" {
			former.keepConsumer(s, namesakes[formerLabel(s.Consumer.Name())] == 1)
		}
	}
	if len(file.Body().Blocks()) == 0 {
		return nil
	}
	return append([]byte(formerNote), file.Bytes()...)
}

type formerExport struct {
	file    *hclwrite.Body
	present map[iac.Entity]address
	taken   map[address]bool
}

// keepStream may take a stream for another whose name gave the same label. That is safe:
// the plan would then replace it, which its prevent_destroy refuses.
func (f formerExport) keepStream(s plan.Stream, c plan.Connection) {
	to, isExported := f.present[iac.Entity{Stream: s.Name()}]
	isRetryQueue := slices.ContainsFunc(c.SubscriptionsOn(s.Name()), func(sub plan.Subscription) bool { return sub.Policy.Relays })
	if !isExported || isRetryQueue {
		return
	}
	if s.Role != plan.Bucket {
		f.move(f.next(streamType, s.Name()), to)
		return
	}
	f.move(f.next(bucketType, strings.TrimPrefix(s.Name(), natsconfig.BucketPrefix)), to)
	// A bucket that several services used was declared as a stream.
	users := slices.DeleteFunc(slices.Clone(c.Streams), func(other plan.Stream) bool { return other.Name() != s.Name() })
	if len(users) > 1 {
		f.forget(f.next(streamType, s.Name()))
	}
}

// keepConsumer moves a consumer only if its former label can mean no other. A name that
// the user chose may be another service's too, and nothing would stop a wrong move. Such a
// consumer is forgotten and created again, at which the server keeps the one that it has.
func (f formerExport) keepConsumer(s plan.Subscription, isAlone bool) {
	name := s.Consumer.Name()
	from := f.next(consumerType, name)
	namesItsService := strings.Contains(name, wire.Identity(""))
	if namesItsService && isAlone {
		f.move(from, f.present[iac.Entity{Stream: s.Stream, Consumer: name, IsConsumer: true}])
	} else {
		f.forget(from)
	}
}

func (f formerExport) move(from, to address) {
	if !f.isDeclared(from) {
		addMoved(f.file, from.String(), to)
	}
}

func (f formerExport) forget(from address) {
	if !f.isDeclared(from) {
		addForgotten(f.file, from.String())
	}
}

// isDeclared reports whether the export still has the address. Terraform refuses to
// move or to forget such a one.
func (f formerExport) isDeclared(a address) bool {
	return slices.Contains(slices.Collect(maps.Values(f.present)), a)
}

// next returns the former address of the next entity with that name. A label that was
// taken got a number.
func (f formerExport) next(resourceType, name string) address {
	a := address{resourceType, formerLabel(name)}
	for n := 2; f.taken[a]; n++ {
		a.label = fmt.Sprint(formerLabel(name), "_", n)
	}
	f.taken[a] = true
	return a
}

func formerLabel(name string) string {
	label := notInLabel.ReplaceAllString(strings.ToLower(name), "_")
	if label == "" || label[0] <= '9' {
		return "_" + label
	}
	return label
}
