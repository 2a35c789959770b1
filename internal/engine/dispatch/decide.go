package dispatch

import (
	"math"
	"time"
)

// outageFactor is how many times longer than its retries a message waits out an outage.
const outageFactor = 30

// Policy says how long a failing message is tried.
type Policy struct {
	// Attempts is the most that a message gets; below 1 there is no limit.
	Attempts int
	// Retry holds the delays between them. The last repeats.
	Retry []time.Duration
}

// decision is what is to become of a message.
type decision struct {
	outcome Outcome
	delay   time.Duration // before a retry
	// plain says that the handler failed without choosing an outcome, so the cause
	// may be an outage.
	plain bool
}

// decide maps a handler's result on an attempt to what becomes of the message. Every
// way of handling a message that can be retried ends here.
func decide(err error, attempt int, policy Policy) decision {
	if err == nil {
		return decision{outcome: Acked}
	}
	d := decision{outcome: Retried, delay: policy.delayAfter(attempt), plain: true}
	verdict := verdictIn(err)
	if verdict != nil {
		d = decision{outcome: verdict.Outcome, delay: verdict.Delay}
	}
	if d.outcome == Retried && policy.isLast(attempt) {
		d.outcome = DeadLettered
	}
	return d
}

func (p Policy) isLast(attempt int) bool { return p.Attempts > 0 && attempt >= p.Attempts }

func (p Policy) delayAfter(attempt int) time.Duration {
	if len(p.Retry) == 0 {
		return 0
	}
	return p.Retry[min(attempt, len(p.Retry))-1]
}

// defaultOutageLimit scales with the retries, so that a test with quick ones sees
// its dead letters within moments. Without a limit on attempts each delay counts once.
func (p Policy) defaultOutageLimit() time.Duration {
	retries := len(p.Retry)
	if p.Attempts > 0 {
		retries = p.Attempts - 1
	}
	listed := min(retries, len(p.Retry))
	sum := float64(retries-listed) * float64(p.delayAfter(math.MaxInt))
	for _, delay := range p.Retry[:listed] {
		sum += float64(delay)
	}
	return time.Duration(min(outageFactor*sum, math.MaxInt64/2))
}
