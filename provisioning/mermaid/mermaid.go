// Package mermaid draws who sends what to whom, as a Mermaid flowchart.
package mermaid

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"github.com/jetbind/jetbind/internal/contract"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Export writes the chart, the same bytes for the same plans in any order.
//
// A box is a service, and a rounded one a message. A message that none of the plans
// reads, or that none writes, is marked. A service that is sent to, and whose plan is
// not given, has a dashed box.
func Export(w io.Writer, plans []plan.Plan) error {
	plans = slices.SortedFunc(slices.Values(plans), func(a, b plan.Plan) int { return cmp.Compare(a.Service, b.Service) })
	c := chart{services: map[string]string{}, messages: map[[2]string]string{}, drawn: map[string]bool{}, given: map[string]bool{}}
	for _, p := range plans {
		c.given[p.Service] = true
		c.service(p.Service)
	}
	network := contract.NewNetwork(plans, contract.HasSeveralSystems(plans))
	isFed := map[*contract.Handler]bool{}
	for _, s := range network.Senders {
		receivers := network.Receivers(s)
		c.drawSender(s, receivers)
		for _, h := range receivers {
			isFed[h] = true
		}
	}
	for _, h := range network.Handlers {
		if !isFed[h] {
			c.drawUnfed(h)
		}
	}
	_, err := io.WriteString(w, "flowchart LR\n"+c.nodes.String()+c.arrows.String()+styles)
	return err
}

const styles = `  classDef loose stroke:#c00,stroke-width:2px
  classDef unknown stroke-dasharray:4
`

type chart struct {
	nodes, arrows strings.Builder
	// services and messages hold the IDs of the nodes; a message is a system and a subject.
	services map[string]string
	messages map[[2]string]string
	// drawn has the arrows, and given the services that have a plan.
	drawn, given map[string]bool
}

func (c *chart) drawSender(s *contract.Sender, receivers []*contract.Handler) {
	goesOutside := !s.Shared && !c.given[s.Service]
	mark := ""
	if len(receivers) == 0 && !goesOutside {
		mark = "nobody reads it"
	}
	message := c.message(s.Place, s.Kind, s.Prefix, s.Subject, mark)
	c.arrow(c.service(s.Plan.Service), message, "")
	if goesOutside {
		c.arrow(message, c.service(s.Service), "")
	}
	for _, h := range receivers {
		c.drawHandler(message, h)
	}
}

func (c *chart) drawUnfed(h *contract.Handler) {
	mark := "nobody writes it"
	if h.Subscription.Policy.Ticks {
		mark = "" // The server does.
	}
	c.drawHandler(c.message(h.Place, h.Subscription.Kind, h.Subscription.Prefix, h.Subject, mark), h)
}

// drawHandler labels the arrow with the subscription's name, where the service chose that.
func (c *chart) drawHandler(message string, h *contract.Handler) {
	label := ""
	if h.Subscription.Prefix == "" {
		label = h.Subscription.Name
	}
	c.arrow(message, c.service(h.Plan.Service), label)
}

// service returns the ID of a service's node, which it draws the first time.
func (c *chart) service(name string) string {
	if c.services[name] == "" {
		c.services[name] = fmt.Sprint("s", len(c.services)+1)
		class := ""
		if !c.given[name] {
			class = ":::unknown"
		}
		fmt.Fprintf(&c.nodes, "  %s[\"%s\"]%s\n", c.services[name], escape(name), class)
	}
	return c.services[name]
}

// message returns the ID of a message's node, which it draws the first time.
func (c *chart) message(place contract.Place, kind plan.Kind, prefix, subject, mark string) string {
	key := [2]string{place.System, subject}
	if c.messages[key] != "" {
		return c.messages[key]
	}
	c.messages[key] = fmt.Sprint("m", len(c.messages)+1)
	label, class := escape(string(kind)+" "+strings.TrimPrefix(subject, prefix)), ""
	if place.System != "" {
		label += "<br>on " + escape(place.System)
	}
	if mark != "" {
		label += "<br>" + mark
		class = ":::loose"
	}
	fmt.Fprintf(&c.nodes, "  %s([\"%s\"])%s\n", c.messages[key], label, class)
	return c.messages[key]
}

func (c *chart) arrow(from, to, label string) {
	if label != "" {
		label = `|"` + escape(label) + `"|`
	}
	line := fmt.Sprintf("  %s -->%s %s\n", from, label, to)
	if !c.drawn[line] {
		c.drawn[line] = true
		c.arrows.WriteString(line)
	}
}

// escape writes as a number each character that Mermaid, Markdown or HTML could act on.
func escape(text string) string {
	var escaped strings.Builder
	for _, r := range text {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(". -", r) {
			escaped.WriteRune(r)
		} else {
			fmt.Fprintf(&escaped, "#%d;", r)
		}
	}
	return escaped.String()
}
