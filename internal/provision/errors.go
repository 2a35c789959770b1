package provision

import (
	"errors"
	"fmt"
	"slices"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/provision/diff"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// refuse lists every change of the steps that cannot or must not be made, or is nil.
func refuse(steps []diff.Step) error {
	var faults []error
	for _, step := range steps {
		for _, change := range step.Changes() {
			faults = append(faults, conflictError(change), immutableError(change))
		}
	}
	return errors.Join(faults...)
}

// immutableError is nil unless the change takes a migration that it will not get.
func immutableError(c plan.Change) error {
	immutable := c.Fields.Immutable()
	if len(immutable) == 0 || c.Action == plan.Migrated {
		return nil
	}
	err := fmt.Errorf("%s: the server cannot change %s", c.Entity(), immutable)
	if c.Obstacle != "" {
		return fmt.Errorf("%w, and it cannot be migrated: %s", err, c.Obstacle)
	}
	return err
}

// explain adds to a server's refusal what was asked for and what to do.
func explain(err error, c plan.Change) error {
	size := natsconfig.Format("max_bytes", c.Stream.MaxBytes)
	if exceedsDuplicateWindow(err) {
		return fmt.Errorf("lower %s: %w", c.Key("duplicate_window"), err)
	}
	if link.Code(err) == link.CodeInsufficient && c.Stream.Replicas > 1 {
		return fmt.Errorf("the servers have no room for another replicated stream or consumer; "+
			"raise their max_ha_assets or storage, or set the stream's num_replicas to 1: %w", err)
	}
	switch link.Code(err) {
	case codeMaxBytesRequired, codeStreamTooLarge:
		return fmt.Errorf("set %s to a size that the account allows: %w", c.Key("max_bytes"), err)
	case codeNoTier:
		return fmt.Errorf("set %s to a number that the account has a tier for: %w", c.Key("num_replicas"), err)
	case codeAckPendingLimit:
		return fmt.Errorf("lower %s: %w", c.Key("max_ack_pending"), err)
	case codeBatchLimit:
		return fmt.Errorf("lower %s: %w", c.Key("max_batch"), err)
	case link.CodeNoStorage, link.CodeNoMemory, link.CodeAccountResources, link.CodeInsufficient:
		return fmt.Errorf("too little %s storage for max_bytes %s, which is reserved even while the stream is empty; "+
			"lower %s, or give the server or account more: %w", natsconfig.Format("storage", c.Stream.Storage), size, c.Key("max_bytes"), err)
	case link.CodeNotClustered:
		return fmt.Errorf("num_replicas is %d, but the server is not part of a cluster; set num_replicas to 1: %w", c.Stream.Replicas, err)
	case link.CodeNoPeers:
		return fmt.Errorf("the cluster has fewer than num_replicas = %d servers with room for max_bytes %s; "+
			"lower one of the two, or add servers: %w", c.Stream.Replicas, size, err)
	case link.CodeTooManyStreams, link.CodeTooManyConsumers:
		return fmt.Errorf("raise the limit of the account or stream, or delete what is unused: %w", err)
	case link.CodeSubjectOverlap:
		return fmt.Errorf("another stream takes some of %v; `nats stream ls --subject` names it: %w", c.Stream.Subjects, err)
	case link.CodeFilterNotUnique, link.CodeUnfilteredConsumer:
		return fmt.Errorf("another consumer of the workqueue receives some of %v: %w", natsconfig.Filters(*c.Consumer), err)
	case link.CodeUnknownField:
		return fmt.Errorf("the server is too old for one of the settings: %w", err)
	}
	return err
}

// conflictError is nil unless the change exceeds a limit or deletes what is needed.
func conflictError(c plan.Change) error {
	var faults []error
	for _, conflict := range slices.Concat(c.Exceeds, c.Deletes) {
		if conflict.Field != "" {
			conflict.Problem += "; change " + c.Key(conflict.Field)
		}
		faults = append(faults, fmt.Errorf("%s: %s", c.Entity(), conflict.Problem))
	}
	return errors.Join(faults...)
}
