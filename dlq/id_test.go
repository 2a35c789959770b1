package dlq

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestEachConsumerHasItsOwnIDAndTheUsualOneNoTag(t *testing.T) {
	t.Parallel()
	const own = "orders__microservice_"
	for stream, usual := range map[string]string{
		own + "ev-stream": own + "ev-consumer", "broadcast-stream": own + "broadcast-consumer", own + "ordered-stream": "", "LOG": "mailer",
	} {
		ids := map[caseID]bool{}
		for _, consumer := range []string{"", own + "ev-consumer", own + "ev-consumer-2", own + "broadcast-consumer", "mailer"} {
			id := idOf(stream, "orders", consumer, 7)
			assert.Equal(t, consumer == usual || consumer == "mailer", id.tag == noTag, "%s/%s", stream, consumer)
			parsed, ok := parseID(id.String())
			assert.True(t, ok)
			assert.Equal(t, id, parsed)
			ids[id] = true
		}
		assert.Len(t, ids, 5, stream)
	}
}
