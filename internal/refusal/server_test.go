package refusal_test

import (
	"encoding/json"
	"flag"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/embedded"
	"github.com/jetbind/jetbind/internal/refusal"
)

var (
	seed   = flag.Uint64("seed", 1, "the seed of the generated configs")
	rounds = flag.Int("rounds", 400, "how many accounts to fill in each manner")
)

// judge puts each request to both a server and the model.
type judge struct {
	*testing.T
	nc     *nats.Conn
	manner refusal.Manner
	// accepted has what the server took in this round, in a form that a model can be given.
	accepted []func(*refusal.System) []refusal.Reason
	verdicts map[bool]int
}

func (j *judge) request(endpoint string, body any) *natsjs.APIError {
	data, err := json.Marshal(body)
	require.NoError(j, err)
	if body == nil {
		data = nil
	}
	reply, err := j.nc.Request("$JS.API."+endpoint, data, time.Minute)
	require.NoError(j, err)
	var response struct{ Error *natsjs.APIError }
	require.NoError(j, json.Unmarshal(reply.Data, &response))
	return response.Error
}

// compare reports whether the server accepted the request.
func (j *judge) compare(endpoint string, body any, add func(*refusal.System) []refusal.Reason) bool {
	// A model keeps what it refuses, so each verdict needs a new one.
	var model refusal.System
	for _, earlier := range j.accepted {
		earlier(&model)
	}
	reasons := add(&model)
	refused := j.request(endpoint, body)
	text, _ := json.Marshal(body)
	require.Equal(j, refused != nil, len(reasons) > 0, "%s %.1000s\nthe server says %v\nthe model says %v", endpoint, text, refused, reasons)
	j.verdicts[refused == nil]++
	if refused == nil {
		j.accepted = append(j.accepted, add)
	}
	return refused == nil
}

func (j *judge) stream(c natsjs.StreamConfig) bool {
	body := struct {
		natsjs.StreamConfig
		Pedantic refusal.Manner `json:"pedantic"`
	}{c, j.manner}
	return j.compare("STREAM.CREATE."+c.Name, body, func(s *refusal.System) []refusal.Reason { return s.AddStream(c, j.manner) })
}

func (j *judge) consumer(stream string, c natsjs.ConsumerConfig) {
	body := map[string]any{"stream_name": stream, "config": c, "pedantic": j.manner}
	j.compare("CONSUMER.CREATE."+stream+"."+c.Durable, body, func(s *refusal.System) []refusal.Reason { return s.AddConsumer(stream, c, j.manner) })
}

// round fills the account with a few streams and their consumers, and empties it again.
func (j *judge) round(d dice) {
	j.accepted = nil
	for _, name := range streamNames {
		if !j.stream(d.stream(name)) {
			continue
		}
		defer func() { require.Nil(j, j.request("STREAM.DELETE."+name, nil)) }()
		for _, consumer := range []string{"a", "b", "c"} {
			j.consumer(name, d.consumer(name, consumer))
		}
	}
}

func TestModelAndServerGiveTheSameVerdicts(t *testing.T) {
	t.Parallel()
	for name, manner := range map[string]refusal.Manner{"plain": refusal.Plain, "pedantic": refusal.Pedantic} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, err := embedded.Start(embedded.Options(t.TempDir()))
			require.NoError(t, err)
			defer embedded.Stop(s)
			nc, err := nats.Connect(s.ClientURL())
			require.NoError(t, err)
			defer nc.Close()

			j := judge{T: t, nc: nc, manner: manner, verdicts: map[bool]int{}}
			d := dice{rand.New(rand.NewPCG(*seed, 0))}
			for range *rounds {
				j.round(d)
			}
			t.Logf("%d accepted, %d refused", j.verdicts[true], j.verdicts[false])
			assert.Greater(t, min(j.verdicts[true], j.verdicts[false]), *rounds, "both verdicts must be common")
		})
	}
}

// One server cannot be asked about replicas.
func TestReplicasMustSuitTheStream(t *testing.T) {
	t.Parallel()
	queue := natsjs.StreamConfig{Name: "S", Retention: natsjs.WorkQueuePolicy, Replicas: 3}
	log := natsjs.StreamConfig{Name: "S", Replicas: 3}
	single := natsjs.ConsumerConfig{Durable: "C", Replicas: 1}
	assert.Empty(t, refusal.Consumer(single, &log, refusal.Plain))
	reasons := refusal.Consumer(single, &queue, refusal.Plain)
	require.Len(t, reasons, 1)
	assert.Equal(t, "num_replicas must equal its stream's num_replicas, 3, unless its stream's retention is limits", reasons[0].String())
	assert.Equal(t, []string{"num_replicas", "stream.num_replicas", "stream.retention"}, reasons[0].Fields())

	log.PersistMode = natsjs.AsyncPersistMode
	assert.Len(t, refusal.Stream(log, refusal.Plain), 1)
}
