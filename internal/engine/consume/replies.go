package consume

import "errors"

// errSingleReply is the warning of a loop whose pulls are answered only once.
var errSingleReply = errors.New("only the first reply to a pull arrives, so messages are fetched one at a time; " +
	"if JetStream is imported from another account, export $JS.API.> there with response_type: stream")

// replyProof finds out whether all the replies to a pull arrive. Through an
// account import with the default response type only the first does, and the
// server counts the rest as delivered.
//
// Until there is proof, a pull asks for one message. Since it has a byte limit,
// the server follows the message with a status, and the pair is the proof.
type replyProof struct {
	proven bool
	// served is the reply subject of the last pull that got its message.
	served string
	// lone counts the messages that came without their status.
	lone int
	// lost counts the statuses that came without their message.
	lost int
}

const (
	loneReplies = 3
	// A replicated consumer sends the status first, so there the question costs a
	// message one delivery. Asking twice rules out a loss for some other reason.
	lostReplies = 2
)

// message notes a delivery, and whether its pull's status has come before it.
func (r *replyProof) message(reply string, afterStatus bool) {
	if r.proven {
		return
	}
	r.proven = afterStatus
	r.served = reply
	r.lone++
}

// status notes a status for a pull that is no longer waiting.
func (r *replyProof) status(reply string) {
	r.proven = r.proven || reply == r.served
}

// asking reports whether a pull should invite the status.
func (r *replyProof) asking() bool { return r.proven || r.lost < lostReplies }

// warning is nil unless the evidence says that replies are missing.
func (r *replyProof) warning() error {
	if r.proven || r.lone < loneReplies && r.asking() {
		return nil
	}
	return errSingleReply
}
