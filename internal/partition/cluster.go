package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gorm-idgen/idgen/strategies"
)

// A clusterState is the state of all servers of a sequence, in the order of the client's list.
type clusterState []primaryState

type primaryState struct {
	State
	primary    *Primary
	isSentinel bool
	err        error
	current    Partition // zero on an uninitialized server
	target     Partition
}

func (p primaryState) isUninitialized() bool { return p.Record == "" }
func (p primaryState) isOpen() bool          { return !p.isUninitialized() && p.Record == p.current.Record }
func (p primaryState) needsChange() bool     { return p.Record != p.target.Record }

// planPartitions sets each server's target. A server keeps its offset, and an uninitialized one takes
// the next after its predecessor's. The stride never shrinks, so that a client which omits some
// primaries does not take over their numbers.
func (c clusterState) planPartitions(stride int64) error {
	var offset int64
	for i := range c {
		state := &c[i]
		current, isValid := Parse(state.Record, state.primary.fingerprint)
		state.current = current
		known := current
		if last := state.primary.lastPartition.Load(); last != nil && last.Stride > known.Stride {
			known = *last // the server has come back uninitialized or with an older record
		}
		isOrdered := !state.isSentinel && state.Fixed.Stride == 0
		isOutOfOrder := isOrdered && isValid && known.Offset <= offset
		if !isValid && !state.isUninitialized() || isOutOfOrder {
			return fmt.Errorf("%s records offset/stride %q, not %q (give every client the same settings, and the primaries in the same order)",
				state.primary.name, state.Record, New(offset+1, stride, state.primary.fingerprint).Record)
		}
		if isOrdered {
			offset = max(offset+1, known.Offset)
			stride = max(stride, offset, known.Stride)
		}
		state.target.Offset = offset
	}
	for i := range c {
		state := &c[i]
		state.target = cmp.Or(state.Fixed, New(state.target.Offset, stride, state.primary.fingerprint))
		for _, other := range c[:i] {
			if state.err == nil && other.err == nil && !other.isSentinel && state.target.overlaps(other.target) {
				return fmt.Errorf("%s (offset/stride %s) and %s (%s) would issue the same keys",
					other.primary.name, other.target.Record, state.primary.name, state.target.Record)
			}
		}
	}
	return nil
}

// enablePrimaries lets the client use the primaries that record their target, and reports whether there is one.
func (c clusterState) enablePrimaries() (isUsable bool) {
	for _, state := range c {
		switch {
		case state.isSentinel || state.err != nil:
		case state.needsChange():
			state.primary.partition.Store(nil)
		default:
			state.primary.partition.Store(&state.target)
			state.primary.lastPartition.Store(&state.target)
			isUsable = true
		}
	}
	return isUsable
}

// joinErrors returns the errors of the servers that could not be read.
func (c clusterState) joinErrors() (err error) {
	if len(c) == 1 {
		return c[0].err
	}
	for _, state := range c {
		if state.err != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", state.primary.name, state.err))
		}
	}
	return err
}

// applyNextChange fences the last server that needs it or, if none does, opens all fenced ones.
func (c clusterState) applyNextChange(ctx context.Context, req strategies.Request) error {
	shards := req.Shards
	for _, state := range c {
		shards = LeastCommonMultiple(shards, state.Shards)
	}
	for i, state := range slices.Backward(c) {
		if state.current == state.target {
			continue
		}
		if err := CheckShards(state.target.Stride, shards); err != nil && state.Fixed.Stride == 0 {
			return fmt.Errorf("%w: %w", strategies.ErrMisconfigured, err)
		}
		fence := Change{From: state.Record, To: state.target.Record + fenceMark, Floor: c.computeFloor(i), Lost: c.mayHaveLost(state)}
		return state.primary.store.ApplyChange(ctx, req, fence)
	}
	// The first primary is fenced last. Without it in the list, others may still use the old stride.
	lacksFirst := !c.hasOffset(1)
	for i, state := range c {
		if !state.needsChange() {
			continue
		}
		open := Change{From: state.Record, To: state.target.Record, Floor: c.computeFloor(i), Lost: lacksFirst && state.Fixed.Stride == 0}
		if err := state.primary.store.ApplyChange(ctx, req, open); err != nil {
			return err
		}
	}
	return nil
}

// computeFloor returns the highest number of the servers other than c[index], which may have issued
// its new partition under an earlier stride.
func (c clusterState) computeFloor(index int) (floor int64) {
	for _, other := range slices.Concat(c[:index], c[index+1:]) {
		floor = max(floor, other.HighWaterMark)
	}
	return floor
}

// mayHaveLost reports whether a server's new partition may hold keys that no server in the list knows
// of: those of a retired primary, or its own from before it lost its data.
func (c clusterState) mayHaveLost(state primaryState) bool {
	if state.isUninitialized() {
		isInUse := func(other primaryState) bool { return other.isOpen() && other.HighWaterMark > 0 }
		predatesOffset := func(other primaryState) bool { return other.isOpen() && other.current.Stride < state.target.Offset }
		return slices.ContainsFunc(c, isInUse) && !slices.ContainsFunc(c, predatesOffset)
	}
	for offset := int64(1); offset <= state.current.Stride; offset++ {
		// A server is fenced after those with higher offsets, and its counter is raised above theirs.
		coversOffset := func(other primaryState) bool {
			return !other.isUninitialized() && other.current == other.target && other.current.Offset < offset
		}
		if !c.hasOffset(offset) && !slices.ContainsFunc(c, coversOffset) {
			return true
		}
	}
	return false
}

func (c clusterState) hasOffset(offset int64) bool {
	return slices.ContainsFunc(c, func(state primaryState) bool { return !state.isUninitialized() && state.current.Offset == offset })
}
