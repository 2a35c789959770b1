// Package order decides when a message may start, so that those with one key run
// in the order of their stream and those with different keys side by side. It is
// pure: the caller brings the time and the server's answers, and sends what is due.
//
// One replica at a time works on a consumer, for a [Term]. The server pins the
// consumer to that replica, but a pin does not keep order: its next holder is given
// new messages before those that the last one left unacked, and a restart or an
// election drops it without telling anybody. So the pin only keeps replicas out of
// each other's way, and the order rests on four rules that hold without it.
//
//   - The fence. A term starts nothing until it holds every message that the
//     consumer has delivered and not seen acked.
//   - No gaps. The server numbers its deliveries. A term ends when it misses one,
//     since that message may be the next of any key.
//   - Leases. The server gives a message to nobody else for ack_wait after its
//     delivery or its last keep-alive. A term counts on a little less than that, from
//     the moment it asked. When a lease runs out, the term starts nothing more and
//     its handlers are cancelled, before another term's fence can open.
//   - Confirmed acks. A key goes on only once the server has confirmed the ack of
//     its last message. Otherwise that one could come again after its successor.
//
// Whatever goes wrong has one remedy: the term ends, hands back what it holds, and
// a new one begins behind a new fence.
package order
