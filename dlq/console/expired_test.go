package console_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/letter"
	"github.com/jetbind/jetbind/internal/link"
)

func TestAnExpiredCaseShowsItsRangeAndOffersNoRetry(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	l, err := link.Acquire(s.Conn())
	require.NoError(t, err)
	defer l.Release()
	writer := letter.Writer{API: link.API{Link: l}, Stream: "jobs__microservice_dlq-stream"}
	_, err = writer.StoreLoss(t.Context(), letter.Loss{
		Service: "jobs", Stream: "LOG", Consumer: "worker", ConsumerCreated: time.Now(), First: 11, Last: 20, Reason: "too old", FoundAt: time.Now(),
	})
	require.NoError(t, err)
	id := s.cases(dlq.StatusOpen)[0].ID

	_, page := s.request("cases?type=expired", nil)
	assert.Contains(t, page, "LOG, sequences 11 to 20")
	assert.Contains(t, page, "<option selected>expired</option>")
	_, page = s.request("case?id="+id, nil)
	assert.Contains(t, page, "Sequences 11 to 20 left the stream")
	assert.Contains(t, page, `value="resolve"`)
	assert.NotContains(t, page, `value="retry"`)
	_, page = s.request("confirm?verb=retry&id="+id, nil)
	assert.Contains(t, page, "nothing to publish")
	assert.NotRegexp(t, `id="confirm"|name="force"`, page)
	_, page = s.request("", nil)
	assert.Contains(t, page, `href="cases?type=expired">1 case<`)
}
