package expiry

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/wire"
)

var now = time.Unix(1700000000, 0)

func ago(d time.Duration) *time.Time { return new(now.Add(-d)) }

// sight is what a watcher reads.
type sight struct {
	stream   natsjs.StreamInfo
	consumer natsjs.ConsumerInfo
}

// outage is a consumer that got message 10 two hours ago. The stream keeps
// messages for an hour, and has one young one left, which is 21.
func outage() *sight {
	return &sight{
		natsjs.StreamInfo{
			Config:  natsjs.StreamConfig{Subjects: []string{"a.>", "b"}, MaxAge: time.Hour},
			State:   natsjs.StreamState{Msgs: 1, Bytes: 100, FirstSeq: 21, LastSeq: 21, FirstTime: *ago(time.Minute), LastTime: *ago(time.Minute)},
			Created: *ago(24 * time.Hour), TimeStamp: now,
		},
		natsjs.ConsumerInfo{
			Config:    natsjs.ConsumerConfig{FilterSubjects: []string{"a.>", "b"}},
			Delivered: natsjs.SequenceInfo{Consumer: 10, Stream: 10, Last: ago(2 * time.Hour)},
			Created:   *ago(24 * time.Hour),
		},
	}
}

func (s *sight) emptySince(d time.Duration) {
	s.stream.State = natsjs.StreamState{FirstSeq: 21, LastSeq: 20, LastTime: *ago(d)}
}

func (s *sight) ledSince(elected *time.Time) {
	s.consumer.Cluster = &natsjs.ClusterInfo{LeaderSince: elected, Replicas: make([]*natsjs.PeerInfo, 2)}
}

func (s *sight) limit(config natsjs.StreamConfig) {
	config.Subjects = s.stream.Config.Subjects
	s.stream.Config = config
}

func TestALossIsProved(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		edit  func(*sight)
		first uint64
		limit string
	}{
		"by age":                     {func(*sight) {}, 11, "max_age 1h0m0s"},
		"in a stream that is empty":  {func(s *sight) { s.emptySince(time.Hour) }, 11, "max_age 1h0m0s"},
		"by count":                   {func(s *sight) { s.limit(natsjs.StreamConfig{MaxMsgs: 1}) }, 11, "max_msgs 1"},
		"by size":                    {func(s *sight) { s.limit(natsjs.StreamConfig{MaxBytes: 150}) }, 11, "max_bytes 150B"},
		"by subject":                 {func(s *sight) { s.limit(natsjs.StreamConfig{MaxMsgsPerSubject: 1}) }, 11, "max_msgs_per_subject 1"},
		"before the first delivery":  {func(s *sight) { s.consumer.Delivered = natsjs.SequenceInfo{} }, 1, "max_age 1h0m0s"},
		"from a stated start":        {func(s *sight) { s.consumer.Config.OptStartSeq = 15 }, 15, "max_age 1h0m0s"},
		"from a widening of filters": {func(s *sight) { s.consumer.Config.Metadata = map[string]string{wire.WidenedAt: "18"} }, 18, "max_age 1h0m0s"},
		"under a leader that stayed": {func(s *sight) { s.ledSince(ago(3 * time.Hour)) }, 11, "max_age 1h0m0s"},
		"under a new leader, where the oldest message is about to go too": {func(s *sight) {
			s.ledSince(ago(time.Minute))
			s.stream.State.FirstTime = *ago(59 * time.Minute)
		}, 11, "max_age 1h0m0s"},
		"in a sourced stream without a filter": {func(s *sight) {
			s.stream.Config.Sources, s.consumer.Config.FilterSubjects = make([]*natsjs.StreamSource, 1), nil
		}, 11, "max_age 1h0m0s"},
	} {
		s := outage()
		test.edit(s)
		gap, reason := prove(&s.stream, &s.consumer)
		assert.Equal(t, span{test.first, 20}, gap, name)
		assert.Contains(t, reason, "limit "+test.limit+" deleted", name)
		assert.True(t, hasDeletingLimit(s.stream.Config), name)
	}
}

func TestWhatCouldBeSomethingElseIsNoLoss(t *testing.T) {
	t.Parallel()
	for name, edit := range map[string]func(*sight){
		"a stream that was never used":     func(s *sight) { s.stream.State = natsjs.StreamState{} },
		"a purge, a trim or a late start":  func(s *sight) { s.consumer.Delivered.Stream = 20 },
		"a start in the future":            func(s *sight) { s.consumer.Config.OptStartSeq = 50 },
		"a stream that began late":         func(s *sight) { s.stream.Config.FirstSeq = 21 },
		"no limit":                         func(s *sight) { s.limit(natsjs.StreamConfig{}) },
		"a limit that refuses":             func(s *sight) { s.limit(natsjs.StreamConfig{MaxMsgs: 1, MaxBytes: 100, Discard: natsjs.DiscardNew}) },
		"a subject's limit that refuses":   func(s *sight) { s.limit(natsjs.StreamConfig{MaxMsgsPerSubject: 1, DiscardNewPerSubject: true}) },
		"limits that are far":              func(s *sight) { s.limit(natsjs.StreamConfig{MaxMsgs: 2, MaxBytes: 1000, MaxMsgsPerSubject: 2}) },
		"a stream younger than max_age":    func(s *sight) { s.stream.Created = *ago(time.Minute) },
		"a last message that is too young": func(s *sight) { s.emptySince(time.Minute) },
		"a narrower filter":                func(s *sight) { s.consumer.Config.FilterSubjects = []string{"a.*", "b"} },
		"a filter that was narrower":       func(s *sight) { s.consumer.Config.Metadata = map[string]string{wire.WidenedAt: "21"} },
		"subjects from a source":           func(s *sight) { s.stream.Config.Sources = make([]*natsjs.StreamSource, 1) },
		"subjects from a transform":        func(s *sight) { s.stream.Config.SubjectTransform = &natsjs.SubjectTransformConfig{} },
		"sequences that a mirror skipped":  func(s *sight) { s.stream.Config.Mirror = &natsjs.StreamSource{} },
		"only the last of each subject":    func(s *sight) { s.consumer.Config.DeliverPolicy = natsjs.DeliverLastPerSubjectPolicy },
		"cancelled schedules":              func(s *sight) { s.stream.Config.AllowMsgSchedules = true },
		"delete markers":                   func(s *sight) { s.stream.Config.SubjectDeleteMarkerTTL = time.Second },
		"a message's own TTL":              func(s *sight) { s.stream.Config.AllowMsgTTL = true },
		"a migration":                      func(s *sight) { s.stream.Config.Metadata = map[string]string{"jetbind-migration": "x"} },
		"a purge that a new leader missed": func(s *sight) { s.ledSince(ago(time.Minute)) },
		"a leader of unknown age":          func(s *sight) { s.ledSince(nil) },
		"acks that a killed server forgot": func(s *sight) {
			s.stream.Config.Retention, s.consumer.Delivered.Last = natsjs.WorkQueuePolicy, nil
		},
	} {
		s := outage()
		edit(s)
		_, reason := prove(&s.stream, &s.consumer)
		assert.Empty(t, reason, name)
	}
}

func TestAReasonAdmitsThatADeletionByHandLooksTheSame(t *testing.T) {
	t.Parallel()
	reasonAfter := func(edit func(*sight)) string {
		s := outage()
		edit(s)
		_, reason := prove(&s.stream, &s.consumer)
		return reason
	}
	assert.Contains(t, reasonAfter(func(*sight) {}), "by hand")
	assert.NotContains(t, reasonAfter(func(s *sight) { s.stream.Config.DenyDelete = true }), "by hand")
	assert.NotContains(t, reasonAfter(func(s *sight) { s.emptySince(time.Hour) }), "by hand")
}

func TestRecordingWhatIsMissingCoversEachSequenceOnce(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var recorded []span
		var lost, records [32]int
		for range 5 {
			first := 1 + random.Uint64N(20)
			seen := span{first, first + random.Uint64N(10)}
			for i := seen.first; i <= seen.last; i++ {
				lost[i] = 1
			}
			for missing := firstMissing(seen, recorded); !missing.isEmpty(); missing = firstMissing(seen, recorded) {
				recorded = slices.Insert(recorded, 0, missing)
				for i := missing.first; i <= missing.last; i++ {
					records[i]++
				}
			}
			require.Equal(t, lost, records)
		}
	}
}
