package binder

import "slices"

// Code names a kind of finding, such as "filter-uncovered".
type Code string

const (
	streamMissing       Code = "stream-missing"
	consumerMissing     Code = "consumer-missing"
	filterUncovered     Code = "filter-uncovered"
	dlqSubjectUncovered Code = "dlq-subject-uncovered"
	holdersUncovered    Code = "holders-uncovered"
	holdersConsumed     Code = "holders-consumed"
	holdersDropped      Code = "holders-dropped"
	subjectsUncovered   Code = "subjects-uncovered"
	ackPolicy           Code = "ack-policy"
	pushConsumer        Code = "push-consumer"
	headersOnly         Code = "headers-only"
	dlqLoop             Code = "dlq-loop"
	dlqUnusable         Code = "dlq-unusable"
	serverTooOld        Code = "server-too-old"
	permissionDenied    Code = "permission-denied"
	immutableChange     Code = "immutable-change"
	subjectsClaimed     Code = "subjects-claimed"
	filterClaimed       Code = "filter-claimed"
	sameCluster         Code = "same-cluster"
	destroyed           Code = "destroyed"
	limitExceeded       Code = "limit-exceeded"

	retention            Code = "retention"
	schedulesDisabled    Code = "schedules-disabled"
	unlimitedDeliveries  Code = "unlimited-deliveries"
	exhaustedUnseen      Code = "exhausted-unseen"
	ackWaitShort         Code = "ack-wait-short"
	ttlDisabled          Code = "ttl-disabled"
	holdersExpire        Code = "holders-expire"
	holdersLostOnRestart Code = "holders-lost-on-restart"
	migrationBackup      Code = "migration-backup"
	migrationIgnored     Code = "migration-ignored"
	evictsUnhandled      Code = "evicts-unhandled"
	expiresUnhandled     Code = "expires-unhandled"
	neverTrimmed         Code = "never-trimmed"
	fewReplicas          Code = "few-replicas"
	retriesUnused        Code = "retries-unused"
	filterWider          Code = "filter-wider"
	configDrift          Code = "config-drift"
	consumerExpires      Code = "consumer-expires"
	consumerPaused       Code = "consumer-paused"
	streamUnwritable     Code = "stream-unwritable"
	unverified           Code = "unverified"
)

// CanWarn reports whether findings with the code can be warnings, which are the
// only ones that a config may ignore.
func (c Code) CanWarn() bool {
	return slices.Contains([]Code{
		holdersConsumed, subjectsUncovered, retention, schedulesDisabled, unlimitedDeliveries, exhaustedUnseen,
		ackWaitShort, ttlDisabled, holdersExpire, holdersLostOnRestart, migrationBackup, migrationIgnored, evictsUnhandled, filterWider,
		configDrift, consumerExpires, consumerPaused, streamUnwritable, unverified, expiresUnhandled, neverTrimmed, fewReplicas, retriesUnused,
	}, c)
}
