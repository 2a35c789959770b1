package consume

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
)

const (
	// PullExpiry is short so that the expiry serves as the heartbeat, and so
	// that a stopping service can outwait its pulls.
	PullExpiry = time.Second
	// briskExpiry applies for briskSpell after a start or a delivery, so that a
	// service with work to do stops sooner still.
	briskExpiry = 100 * time.Millisecond
	briskSpell  = 2 * time.Second
	// probeExpiry gets a quick first answer from a newly bound consumer.
	probeExpiry = 20 * time.Millisecond
	// pullGrace is how late an expiry may be before the silence is a fault.
	pullGrace = time.Second
	pullBytes = 8 << 20
	maxPulls  = 4
)

var (
	errSilent = errors.New("the server did not answer a pull")
	errGone   = errors.New("the consumer does not answer: it was deleted, or has no leader")
)

// puller keeps exact account of the pulls that wait at the server. A message
// does not say which pull it answers, so each pull has its own subscription.
// One goroutine uses it.
type puller struct {
	api     link.API
	inbox   chan *nats.Msg
	pulls   [maxPulls]pull
	serial  uint64
	subject string
	config  natsjs.ConsumerConfig
	pinID   string
	active  instant // when it was made, or last got a message
	proof   replyProof

	answered bool // the consumer has answered since it was bound
	oversize bool // the next message is larger than a pull's byte limit
	dry      bool // pulls have brought nothing for some seconds
	crowded  bool // the consumer takes no more waiting pulls
}

type pull struct {
	sub      *link.Subscription
	reply    string // empty unless the pull is waiting
	messages int
	bytes    int
	fruitful bool
	ended    bool // its status has overtaken messages that are still on their way
	sent     instant
}

type pullRequest struct {
	Batch    int           `json:"batch"`
	Expires  time.Duration `json:"expires"`
	MaxBytes int           `json:"max_bytes,omitempty"`
	Group    string        `json:"group,omitempty"`
	PinID    string        `json:"id,omitempty"`
}

// newPuller subscribes, with room for window messages that nobody has read.
func newPuller(api link.API, window int) (*puller, error) {
	// The inbox has twice the room, since pulls that were given up on may still be answered.
	p := &puller{api: api, active: now(), inbox: make(chan *nats.Msg, 2*window+64)}
	for i := range p.pulls {
		sub, err := api.Listen(link.Interest{Subject: api.Conn.NewInbox() + ".*", Channel: p.inbox})
		if err != nil {
			p.unsubscribe()
			return nil, fmt.Errorf("subscribe to a pull inbox: %w", err)
		}
		p.pulls[i].sub = sub
	}
	return p, nil
}

// aim points later pulls at a consumer, within its limits.
func (p *puller) aim(info *natsjs.ConsumerInfo) {
	p.subject = p.api.Subject("CONSUMER.MSG.NEXT." + info.Stream + "." + info.Name)
	p.config = info.Config
}

// forget gives up on the waiting pulls.
func (p *puller) forget() {
	for i := range p.pulls {
		p.pulls[i].reply = ""
	}
	p.answered, p.crowded = false, false
}

// requested is how many messages the waiting pulls may still bring.
func (p *puller) requested() (n int) {
	for i := range p.pulls {
		if p.pulls[i].reply != "" {
			n += p.pulls[i].messages
		}
	}
	return n
}

// pull asks for up to n messages, if a subscription is free.
func (p *puller) pull(n int) {
	if !p.proof.proven && p.requested() > 0 {
		return
	}
	slot := p.freeSlot()
	if slot != nil {
		p.send(slot, p.request(n))
	}
}

// keepPin sends a pull that takes nothing, as no message fits in one byte.
func (p *puller) keepPin() {
	slot := p.freeSlot()
	if slot != nil {
		r := p.request(1)
		r.MaxBytes, r.Expires = 1, min(r.Expires, probeExpiry)
		p.send(slot, r)
	}
}

func (p *puller) freeSlot() *pull {
	for i := range p.pulls {
		if p.pulls[i].reply == "" && !p.crowded {
			return &p.pulls[i]
		}
	}
	return nil
}

func (p *puller) request(n int) pullRequest {
	r := pullRequest{
		Batch:    within(n, p.config.MaxRequestBatch),
		Expires:  within(PullExpiry, p.config.MaxRequestExpires*9/10),
		MaxBytes: within(pullBytes, p.config.MaxRequestMaxBytes),
		PinID:    p.pinID,
	}
	r.Expires = within(r.Expires, p.config.PinnedTTL/2)
	if !p.answered {
		r.Expires = min(r.Expires, probeExpiry)
	} else if now()-p.active < briskSpell {
		r.Expires = min(r.Expires, briskExpiry)
	}
	if !p.proof.proven {
		r.Batch = 1
	}
	if p.oversize || !p.proof.asking() {
		r.Batch, r.MaxBytes, p.oversize = 1, 0, false
	}
	if len(p.config.PriorityGroups) > 0 {
		r.Group = p.config.PriorityGroups[0]
	}
	return r
}

// within caps value at limit, unless limit is 0, which the server takes for none.
func within[T int | time.Duration](value, limit T) T {
	if limit > 0 {
		return min(value, limit)
	}
	return value
}

func (p *puller) send(slot *pull, r pullRequest) {
	p.serial++
	*slot = pull{
		sub:      slot.sub,
		reply:    strings.TrimSuffix(slot.sub.Subject, "*") + strconv.FormatUint(p.serial, 36),
		messages: r.Batch,
		bytes:    r.MaxBytes,
		sent:     now(),
	}
	body, _ := json.Marshal(r)
	// nats.go would keep a pull until the reconnect, and so fetch messages before the
	// rebind has looked at the stream. One that is not sent, or is lost, shows as silence.
	if p.api.Conn.IsConnected() {
		_ = p.api.Conn.PublishRequest(p.subject, slot.reply, body)
	}
}

// receive accounts for something from the inbox. It returns a delivery, or the
// fault that a status tells of, or neither.
func (p *puller) receive(msg *nats.Msg) (*Delivery, error) {
	slot := &p.pulls[0]
	for i := range p.pulls {
		if p.pulls[i].sub.Subject == msg.Sub.Subject {
			slot = &p.pulls[i]
			break
		}
	}
	// A stored message can have any header, even Status. Only the reply subject, which
	// the server sets, tells a message from a status.
	d, ok := parseDelivery(msg)
	if !ok {
		if msg.Reply != "" {
			return nil, nil
		}
		if msg.Subject != slot.reply {
			p.proof.status(msg.Subject)
			return nil, nil
		}
		slot.end(msg.Header)
		return nil, p.status(slot, msg.Header.Get("Status"), msg.Header.Get("Description"))
	}
	d.asked = slot.sent
	if !slot.fruitful {
		p.active = now()
	}
	if slot.reply != "" {
		p.proof.message(slot.reply, slot.ended)
	}
	p.answered, p.dry, slot.fruitful = true, false, true
	slot.messages--
	slot.bytes -= msg.Size()
	if slot.messages <= 0 || slot.bytes == 0 {
		slot.reply = ""
	}
	ids := msg.Header.Values("Nats-Pin-Id")
	if len(ids) > 0 && p.config.PriorityPolicy == natsjs.PriorityPolicyPinned {
		p.pinID = ids[len(ids)-1] // The server adds its own after any that were stored.
	}
	return d, nil
}

// end closes the pull, unless messages are still on their way. A cluster sends a
// message only once it has replicated the delivery, so the status can overtake it.
func (slot *pull) end(status nats.Header) {
	unserved, err := strconv.Atoi(status.Get("Nats-Pending-Messages"))
	if err != nil || unserved >= slot.messages {
		slot.reply = ""
		return
	}
	slot.messages -= unserved
	slot.fruitful, slot.ended = true, true
}

// status reads the status that ended a pull, and returns the fault if it is one.
func (p *puller) status(slot *pull, code, description string) error {
	switch {
	case code == "408": // The pull expired.
		p.dry = !slot.fruitful && now()-p.active > briskSpell+PullExpiry
	case code == "404", description == "Batch Completed":
	case code == "423": // Another client holds the pin.
		p.pinID = ""
	case description == "Message Size Exceeds MaxBytes":
		p.oversize = !slot.fruitful
	case description == "Exceeded MaxWaiting" && p.requested() > 0:
		p.crowded = true
	case code == "503", description == "Consumer Deleted":
		return errGone
	default:
		return fmt.Errorf("the server ended a pull: %s %s", code, description)
	}
	p.answered = true
	return nil
}

// tick reports a pull that should have expired and has not.
func (p *puller) tick() error {
	p.crowded = false
	for i := range p.pulls {
		slot := &p.pulls[i]
		if slot.reply == "" || now() <= slot.sent+PullExpiry+pullGrace || len(p.inbox) > 0 {
			continue
		}
		if slot.ended {
			p.proof.lost++
		}
		return errSilent
	}
	return nil
}

// drain withdraws the subscriptions but lets in what is already on its way.
func (p *puller) drain() {
	for i := range p.pulls {
		p.pulls[i].sub.Withdraw()
	}
}

func (p *puller) unsubscribe() {
	for i := range p.pulls {
		if p.pulls[i].sub != nil {
			p.pulls[i].sub.Close()
		}
	}
}
