package terraform_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/dev/plantest"
	"github.com/jetbind/jetbind/provisioning/plan"
	"github.com/jetbind/jetbind/provisioning/terraform"
)

func creating(resources ...object) object {
	var changes []object
	for _, r := range resources {
		changes = append(changes, creation(r))
	}
	return planOf(holding(resources...), nil, changes...)
}

func editedStream(edits object) object {
	return with(stream, object{"values": with(streamValues, edits)})
}
func editedWorker(edits object) object {
	return with(worker, object{"values": with(workerValues, edits)})
}

func TestWhatTheServerWouldRefuseIsAnError(t *testing.T) {
	t.Parallel()
	second := resource("jetstream_stream.second", object{"name": "SECOND", "subjects": list{"ext.order.*"}})
	other := resource("jetstream_consumer.other", with(workerValues, object{"durable_name": "other", "filter_subjects": list{"ext.other"}}))
	toLimits := change(stream, object{"actions": list{"update"}, "before": with(streamValues, object{"retention": "limits"})})
	assert.Empty(t, read(t, creating(stream, worker, other)).Faults)
	for want, document := range map[string]object{
		"deliver_new skips messages":                       creating(stream, editedWorker(object{"deliver_all": nil, "deliver_new": true})),
		"must not overlap those of stream ORDERS":          creating(stream, worker, second),
		"subjects must not overlap each other":             creating(editedStream(object{"subjects": list{"ext.>", "ext.created"}}), worker),
		"filter_subjects must not have both":               creating(stream, editedWorker(object{"filter_subjects": list{"ext.>", "ext.created"}})),
		"discard_new_per_subject needs":                    creating(editedStream(object{"discard_new_per_subject": true}), worker),
		"heartbeat is only for a push consumer":            creating(stream, editedWorker(object{"heartbeat": 5})),
		"duplicate_window must be set":                     creating(editedStream(object{"max_age": 60, "duplicate_window": 0}), worker),
		"duplicate_window, which is 2m0s":                  creating(editedStream(object{"max_age": 60}), worker),
		"must be on for subject_delete_marker_ttl":         creating(editedStream(object{"subject_delete_marker_ttl": 1}), worker),
		"change max_consumers of stream ORDERS":            creating(editedStream(object{"max_consumers": 1}), worker, other),
		"replicas must not exceed its stream's replicas":   creating(stream, editedWorker(object{"replicas": 3})),
		"max_ack_pending, which is 20000":                  creating(editedStream(object{"max_ack_pending": 10}), worker),
		"a stream needs subjects":                          creating(stream, worker, with(second, object{"values": object{"name": "SECOND"}})),
		"retention cannot change from limits to workqueue": planOf(holding(stream, worker), nil, toLimits),
	} {
		finding := plantest.CheckOrders(t, read(t, document))[binder.CodeRefused]
		assert.Equal(t, binder.SeverityError, finding.Severity, want)
		assert.Contains(t, finding.String(), want)
	}
}

func TestNoRefusalRestsOnAGuess(t *testing.T) {
	t.Parallel()
	second := resource("jetstream_stream.second", with(streamValues, object{"name": "SECOND"}))
	vague := resource("jetstream_consumer.vague", with(workerValues, object{"durable_name": "vague", "filter_subjects": nil}))
	unsized := editedStream(object{"replicas": nil})
	replicated := editedWorker(object{"replicas": 3})
	for name, document := range map[string]object{
		"an unknown filter":        planOf(holding(stream, vague, worker), nil, creation(vague, "filter_subjects"), creation(worker)),
		"a stream's unknown value": planOf(holding(unsized, replicated), nil, creation(unsized, "replicas"), creation(replicated)),
		"what is applied already":  state(holding(editedStream(object{"max_age": 60}))),
		"a stream that is deleted": planOf(holding(second), nil, creation(second), change(stream, object{"actions": list{"delete"}, "before": streamValues})),
		"another server": planOf(holding(stream, second), holding(object{"address": "jetstream_stream.second", "provider_config_key": "jetstream.edge"}),
			creation(stream), creation(second)),
	} {
		assert.Empty(t, read(t, document).Faults, name)
	}
}

func TestRootModulesAreReadAsOneSystem(t *testing.T) {
	t.Parallel()
	readBoth := func(service object) plan.Snapshot {
		snapshot, err := terraform.ReadAll(
			terraform.Input{Name: "service.json", Reader: bytes.NewReader(encode(t, service))},
			terraform.Input{Name: "platform.json", Reader: bytes.NewReader(encode(t, state(holding(stream))))},
		)
		require.NoError(t, err)
		return snapshot
	}
	assert.Empty(t, plantest.CheckOrders(t, readBoth(creating(worker))))
	findings := plantest.CheckOrders(t, readBoth(creating(editedWorker(object{"replicas": 3}))))
	assert.Equal(t, "service.json: jetstream_consumer.worker", findings[binder.CodeRefused].Location)
	findings = plantest.CheckOrders(t, readBoth(creating(stream, worker)))
	assert.Contains(t, findings[binder.CodeUnverified].Problem, "both service.json: jetstream_stream.orders and platform.json: jetstream_stream.orders")
}

func TestConsumerOfAnUnknownStreamGetsTheChecksThatNeedNone(t *testing.T) {
	t.Parallel()
	loose := editedWorker(object{"stream_id": nil, "headers_only": true, "heartbeat": 5})
	namesake := resource("jetstream_consumer.billing", with(workerValues, object{"stream_id": nil, "filter_subjects": list{"billing.>"}}))
	findings := plantest.CheckOrders(t, read(t, planOf(holding(stream, loose, namesake), nil, creation(loose, "stream_id"), creation(namesake, "stream_id"))))
	assert.Equal(t, []binder.Code{binder.CodeHeadersOnly, binder.CodeRefused, binder.CodeUnverified}, codes(findings))
	assert.Equal(t, "in jetstream_consumer.worker, set headers_only = false", findings[binder.CodeHeadersOnly].Fix)
}

func TestSensitiveValuesAreNeverPrinted(t *testing.T) {
	t.Parallel()
	const secret = "hunter2"
	mark := func(r object, attribute string) object {
		return with(r, object{"sensitive_values": object{attribute: true}})
	}
	narrow := editedWorker(object{"filter_subjects": list{secret + ".>", secret + ".a"}})
	named := mark(resource("jetstream_stream.named", with(streamValues, object{"name": secret, "subjects": list{"x"}})), "name")
	onNamed := resource("jetstream_consumer.other", with(workerValues, object{"stream_id": "JETSTREAM_STREAM_" + secret, "heartbeat": 5}))
	for name, document := range map[string]object{
		"a filter in a plan": planOf(holding(stream, narrow), nil, change(narrow, object{
			"actions": list{"create"}, "after_sensitive": object{"filter_subjects": list{true, false}},
		})),
		"subjects in a state":   state(holding(mark(editedStream(object{"subjects": list{secret}}), "subjects"), worker)),
		"a value that is wrong": state(holding(mark(editedStream(object{"retention": secret}), "retention"), worker)),
		"a name within an id":   creating(named, onNamed),
		"a former value": planOf(holding(stream, worker), nil, change(worker, object{
			"actions": list{"update"}, "before": with(workerValues, object{"delivery_subject": secret}), "before_sensitive": object{"delivery_subject": true},
		}), change(named, object{"actions": list{"delete"}, "before": named["values"], "before_sensitive": object{"name": true}})),
	} {
		snapshot := read(t, document)
		printed := binder.Check(plantest.Orders(t), map[string]plan.Snapshot{"default": snapshot}).String() + binder.Lint(snapshot).String()
		assert.NotContains(t, printed, secret, name)
		assert.Contains(t, printed, "sensitive", name)
	}
}
