package binder

import (
	"slices"

	"github.com/jetbind/jetbind/internal/wire"
)

// Code names a kind of finding, such as "filter-uncovered". Codes are stable, so a
// program may branch on them. docs/findings.md explains each one.
type Code string

// The codes that [Check] gives only to errors.
const (
	// CodeStreamMissing: a Manual stream does not exist.
	CodeStreamMissing Code = "stream-missing"
	// CodeConsumerMissing: a Manual consumer does not exist.
	CodeConsumerMissing Code = "consumer-missing"
	// CodeFilterUncovered: a consumer's filters miss subjects that the service handles.
	CodeFilterUncovered Code = "filter-uncovered"
	// CodeDLQSubjectUncovered: the DLQ does not take the subject of its dead letters.
	CodeDLQSubjectUncovered Code = "dlq-subject-uncovered"
	// CodeHoldersUncovered: a stream does not take the subjects that hold its schedules.
	CodeHoldersUncovered Code = "holders-uncovered"
	// CodeHoldersDropped: a stream with interest retention would drop schedules.
	CodeHoldersDropped Code = "holders-dropped"
	// CodeAckPolicy: a consumer does not wait for an ack of each message.
	CodeAckPolicy Code = "ack-policy"
	// CodePushConsumer: a consumer pushes, and the service pulls.
	CodePushConsumer Code = "push-consumer"
	// CodeHeadersOnly: a consumer delivers no payloads.
	CodeHeadersOnly Code = "headers-only"
	// CodeDLQLoop: a consumer would receive the service's own dead letters.
	CodeDLQLoop Code = "dlq-loop"
	// CodeDLQUnusable: the DLQ, or a stream of a desk, would not keep what is written to it.
	CodeDLQUnusable Code = "dlq-unusable"
	// CodeServerTooOld: the server lacks a feature that the plan uses.
	CodeServerTooOld Code = "server-too-old"
	// CodePermissionDenied: the credentials may not use a subject that the service needs.
	CodePermissionDenied Code = "permission-denied"
	// CodeImmutableChange: the config states a value that the server cannot change in place.
	CodeImmutableChange Code = "immutable-change"
	// CodeSubjectsClaimed: another stream takes subjects that an Auto stream needs.
	CodeSubjectsClaimed Code = "subjects-claimed"
	// CodeFilterClaimed: another consumer gets messages that this one needs.
	CodeFilterClaimed Code = "filter-claimed"
	// CodeSameCluster: two connections reach the same cluster.
	CodeSameCluster Code = "same-cluster"
	// CodeDestroyed: applying the infrastructure code would delete an entity that is in use.
	CodeDestroyed Code = "destroyed"
	// CodeLimitExceeded: a change would exceed a limit of the account or the stream.
	CodeLimitExceeded Code = "limit-exceeded"
	// CodeRefused: applying the infrastructure code would fail.
	CodeRefused Code = "refused"
	// CodeBucketUnusable: a bucket would refuse the service's keys, or forget them too early.
	CodeBucketUnusable Code = "bucket-unusable"
	// CodeOrderUnsafe: a consumer or its stream cannot keep order per key.
	CodeOrderUnsafe Code = "order-unsafe"
	// CodeRepartition: keys would move to other partitions in a way that is not safe.
	CodeRepartition Code = "repartition"
)

// The codes that are errors or warnings, depending on what is at stake.
const (
	// CodeHoldersConsumed: a consumer would receive the messages that hold schedules.
	CodeHoldersConsumed Code = "holders-consumed"
	// CodeSubjectsUncovered: no stream or handler takes a subject that the service uses.
	CodeSubjectsUncovered Code = "subjects-uncovered"
	// CodeEvictsUnhandled: a size limit deletes messages that are still needed.
	CodeEvictsUnhandled Code = "evicts-unhandled"
	// CodeNotApplied: a value in infrastructure code has not reached the server, or never will.
	CodeNotApplied Code = "not-applied"
)

// The codes of warnings. Under provisioning.strict they are errors.
const (
	// CodeRetention: a stream's retention lets go of messages that are still needed.
	CodeRetention Code = "retention"
	// CodeSchedulesDisabled: the service schedules messages on a stream that does not allow it.
	CodeSchedulesDisabled Code = "schedules-disabled"
	// CodeUnlimitedDeliveries: a consumer has no max_deliver.
	CodeUnlimitedDeliveries Code = "unlimited-deliveries"
	// CodeExhaustedUnseen: a crash on a message's last attempt could go unnoticed.
	CodeExhaustedUnseen Code = "exhausted-unseen"
	// CodeAckWaitShort: a consumer's ack_wait is too short to keep a message alive.
	CodeAckWaitShort Code = "ack-wait-short"
	// CodeTTLDisabled: the stream of recurring schedules lacks allow_msg_ttl.
	CodeTTLDisabled Code = "ttl-disabled"
	// CodeHoldersExpire: a stream's max_age would delete schedules.
	CodeHoldersExpire Code = "holders-expire"
	// CodeHoldersLostOnRestart: a server restart would delete schedules older than max_age.
	CodeHoldersLostOnRestart Code = "holders-lost-on-restart"
	// CodeMigrationBackup: a migration left its backup stream behind.
	CodeMigrationBackup Code = "migration-backup"
	// CodeMigrationIgnored: migration is allowed, but the connection is Manual.
	CodeMigrationIgnored Code = "migration-ignored"
	// CodeExpiresUnhandled: a stream's max_age deletes messages that are still needed.
	CodeExpiresUnhandled Code = "expires-unhandled"
	// CodeNeverTrimmed: nothing removes the handled messages of a log.
	CodeNeverTrimmed Code = "never-trimmed"
	// CodeFewReplicas: a stream on a cluster would not outlive the loss of a server.
	CodeFewReplicas Code = "few-replicas"
	// CodeRetriesUnused: max_deliver ends the attempts before the last retry delay.
	CodeRetriesUnused Code = "retries-unused"
	// CodeFilterWider: a consumer receives subjects that no handler takes.
	CodeFilterWider Code = "filter-wider"
	// CodeConfigDrift: the config states a value that differs and is not the service's to write.
	CodeConfigDrift Code = "config-drift"
	// CodeConsumerExpires: the server deletes a consumer that is idle.
	CodeConsumerExpires Code = "consumer-expires"
	// CodeConsumerPaused: a consumer is paused.
	CodeConsumerPaused Code = "consumer-paused"
	// CodeStreamUnwritable: a stream confirms no publish.
	CodeStreamUnwritable Code = "stream-unwritable"
	// CodeTakeoverSlow: a consumer's pin outlasts its ack_wait.
	CodeTakeoverSlow Code = "takeover-slow"
	// CodeFormerPartitions: consumers of another number of partitions are left.
	CodeFormerPartitions Code = "former-partitions"
	// CodeBackfillLeft: nothing pulls from the consumer through which an added handler was catching up.
	CodeBackfillLeft Code = "backfill-left"
	// CodeUnverified: something could not be checked, since a value is not known.
	CodeUnverified Code = "unverified"
	// CodeStreamAwaited: the stream of a subscription does not exist yet.
	CodeStreamAwaited Code = "stream-awaited"
	// CodeRetryQueueUnavailable: the service cannot have its retry queue, and runs without it.
	CodeRetryQueueUnavailable Code = "retry-queue-unavailable"
	// CodeUnpublished: none of the services publishes what a subscription handles.
	CodeUnpublished Code = "unpublished"
	// CodeConfigUnused: the config has settings for a topic that have no effect.
	CodeConfigUnused Code = "config-unused"
)

// The codes that only [Lint] gives. It also uses some of the others.
const (
	// CodeAdvisoryUncaptured: no stream keeps the advisories of messages that use up their attempts.
	CodeAdvisoryUncaptured Code = "advisory-uncaptured"
	// CodeUnstatedPolicy: infrastructure code leaves a stream's policies to the tool's defaults.
	CodeUnstatedPolicy Code = "unstated-policy"
	// CodeUnboundedStream: nothing limits a stream's growth.
	CodeUnboundedStream Code = "unbounded-stream"
	// CodeMemoryStorage: a stream is kept only in memory.
	CodeMemoryStorage Code = "memory-storage"
	// CodeConsumerLimit: a stream has most of the consumers that it may have.
	CodeConsumerLimit Code = "consumer-limit"
	// CodeSourcedSequence: a stream holds copies, whose sequences identify no business event.
	CodeSourcedSequence Code = "sourced-sequence"
	// CodeUnboundedAckPending: nothing limits how many messages a consumer has out at once.
	CodeUnboundedAckPending Code = "unbounded-ack-pending"
	// CodeNoFlowControl: a push consumer can outrun its client.
	CodeNoFlowControl Code = "no-flow-control"
)

// CanWarn reports whether [Check] or [CheckContracts] can give the code to a warning.
// Only such a code may be listed under provisioning.ignore_warnings.
func (c Code) CanWarn() bool { return traits[c].canWarn || slices.Contains(contractWarnings, c) }

// trait is what the binder needs to know of a code.
type trait struct {
	canWarn bool
	// sentinel is what an [Error] with such a finding matches.
	sentinel error
	// evidence lists the fields that the finding is judged by. It is left out of the
	// report if infrastructure code leaves one of them unknown.
	evidence []string
}

var (
	subjectFields = []string{"subjects", "subject_transform", "mirror", "sources"}
	filterFields  = []string{"filter_subject", "filter_subjects"}
)

var traits = map[Code]trait{
	CodeStreamMissing:         {sentinel: ErrMissing},
	CodeConsumerMissing:       {sentinel: ErrMissing},
	CodeFilterUncovered:       {sentinel: ErrUncovered, evidence: filterFields},
	CodeDLQSubjectUncovered:   {sentinel: ErrUncovered, evidence: subjectFields},
	CodeHoldersUncovered:      {sentinel: ErrUncovered, evidence: subjectFields},
	CodeHoldersDropped:        {evidence: []string{"retention"}},
	CodeAckPolicy:             {evidence: []string{"ack_policy"}},
	CodePushConsumer:          {evidence: []string{"deliver_subject"}},
	CodeHeadersOnly:           {evidence: []string{"headers_only"}},
	CodeDLQLoop:               {evidence: []string{"filter_subject", "filter_subjects", "subjects", "sources", "mirror", "republish"}},
	CodeDLQUnusable:           {evidence: []string{"retention", "no_ack"}},
	CodeBucketUnusable:        {evidence: []string{"max_age", "no_ack", "max_bytes", "max_msg_size"}},
	CodePermissionDenied:      {sentinel: wire.ErrDenied},
	CodeFilterClaimed:         {evidence: []string{"filter_subject", "filter_subjects", "retention"}},
	CodeHoldersConsumed:       {canWarn: true, evidence: filterFields},
	CodeSubjectsUncovered:     {canWarn: true, sentinel: ErrUncovered, evidence: subjectFields},
	CodeEvictsUnhandled:       {canWarn: true, evidence: []string{"discard", "discard_new_per_subject", "max_bytes", "max_msgs", "max_msgs_per_subject", "retention"}},
	CodeRetention:             {canWarn: true, evidence: []string{"retention"}},
	CodeSchedulesDisabled:     {canWarn: true, evidence: []string{"allow_msg_schedules"}},
	CodeUnlimitedDeliveries:   {canWarn: true, evidence: []string{"max_deliver", "retention"}},
	CodeExhaustedUnseen:       {canWarn: true, evidence: []string{"max_deliver", "retention"}},
	CodeAckWaitShort:          {canWarn: true, evidence: []string{"ack_wait", "backoff"}},
	CodeTTLDisabled:           {canWarn: true, evidence: []string{"allow_msg_ttl"}},
	CodeHoldersExpire:         {canWarn: true, evidence: []string{"max_age", "allow_msg_ttl"}},
	CodeHoldersLostOnRestart:  {canWarn: true, evidence: []string{"max_age", "storage", "subject_delete_marker_ttl"}},
	CodeMigrationBackup:       {canWarn: true},
	CodeMigrationIgnored:      {canWarn: true},
	CodeExpiresUnhandled:      {canWarn: true, evidence: []string{"max_age"}},
	CodeNeverTrimmed:          {canWarn: true, evidence: []string{"retention", "discard", "max_age", "max_bytes", "max_msgs", "max_msgs_per_subject"}},
	CodeFewReplicas:           {canWarn: true},
	CodeRetriesUnused:         {canWarn: true, evidence: []string{"max_deliver"}},
	CodeFilterWider:           {canWarn: true, evidence: filterFields},
	CodeConfigDrift:           {canWarn: true},
	CodeConsumerExpires:       {canWarn: true, evidence: []string{"inactive_threshold"}},
	CodeConsumerPaused:        {canWarn: true},
	CodeStreamUnwritable:      {canWarn: true, evidence: []string{"no_ack"}},
	CodeStreamAwaited:         {canWarn: true},
	CodeRetryQueueUnavailable: {canWarn: true},
	CodeUnpublished:           {canWarn: true},
	CodeConfigUnused:          {canWarn: true},
	CodeUnverified:            {canWarn: true},
	CodeNotApplied:            {canWarn: true},
	CodeOrderUnsafe:           {evidence: []string{"priority_policy", "max_deliver", "backoff"}},
	CodeTakeoverSlow:          {canWarn: true, evidence: []string{"priority_timeout", "ack_wait"}},
	CodeFormerPartitions:      {canWarn: true},
	CodeBackfillLeft:          {canWarn: true},
}
