package partition

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/strategies"
)

// maxPartitionChanges limits how often one request follows a partition that has changed.
const maxPartitionChanges = 10

// ErrPartitionChanged is what Advance returns when the server does not record the expected partition.
var ErrPartitionChanged = errors.New("the primary's record of its partition keeps changing")

// Store is one sequence on one server.
type Store interface {
	// Inspect reads the state, and records req.Shards. It fails on a server that cannot be written to.
	Inspect(ctx context.Context, req strategies.Request) (State, error)
	// ApplyChange makes a change atomically, or does nothing if the record is not change.From.
	ApplyChange(ctx context.Context, req strategies.Request, change Change) error
	// Advance reserves about req.Count*expected.Stride consecutive numbers, and at least expected.Stride.
	// With req.Count zero it reserves none. highWaterMark is the highest number that this process has
	// had from the server. It reserves none above expected.CounterLimit(req.Max), and returns a
	// backend.ExhaustedError if fewer than req.Needed keys remain up to there.
	Advance(ctx context.Context, req strategies.Request, expected Partition, highWaterMark int64) (strategies.Block, error)
}

// Releaser is a Store that can take numbers back.
type Releaser interface {
	// Release sets the counter back to newValue if it still stands at end. It is never retried.
	Release(ctx context.Context, expected Partition, end, newValue int64) error
}

// State is what a server stores about a sequence.
type State struct {
	Record        string    // of its partition; empty on an uninitialized server
	HighWaterMark int64     // no key from this server is above it
	Shards        int64     // a multiple of the shards option of every client; zero if none
	Fixed         Partition // set if the server's own settings choose its partition
}

// Change is a new record of a server's partition.
type Change struct {
	From, To string
	Floor    int64 // later keys must be above it
	Lost     bool  // keys may have been issued that no server knows of, so the counter must jump
}

// Set is one sequence on all of its servers.
type Set struct {
	// Stride is the minimum stride.
	Stride int64
	// ConfigFingerprint follows the stride in each record, so that clients with other settings are refused.
	ConfigFingerprint string

	primaries []*Primary
	sentinel  *Primary
	turn      atomic.Uint64
	shards    atomic.Int64 // Request.Shards at the last reconciliation
}

// Primary is what this process knows about one server of a Set.
type Primary struct {
	store             Store
	health            *Health
	name, fingerprint string
	partition         atomic.Pointer[Partition] // nil while the server must not be used
	lastPartition     atomic.Pointer[Partition] // which outlasts a loss of the server's data
	highWaterMark     atomic.Int64
	needsRecovery     atomic.Bool // from the validation that detects a loss until the next attempt to reserve
}

// Add appends a primary.
func (s *Set) Add(store Store, health *Health) {
	name := fmt.Sprint("primary ", len(s.primaries)+1)
	s.primaries = append(s.primaries, &Primary{store: store, health: health, name: name, fingerprint: s.ConfigFingerprint})
}

// AddSentinel adds a store that gives no keys. It is where a client with other settings would
// reserve, and holds a record with a fingerprint that such a client refuses.
func (s *Set) AddSentinel(store Store, name, fingerprint string) {
	s.sentinel = &Primary{store: store, health: new(Health), name: name, fingerprint: fingerprint}
}

// AssumeWhole makes a set of one primary skip reconciliation until its store returns
// ErrPartitionChanged. That is safe because Advance verifies the record.
func (s *Set) AssumeWhole() { s.primaries[0].partition.Store(&Whole) }

// FindWholePrimary returns the only primary if req needs no reconciliation and every number is a key.
// Otherwise it returns nil. A caller that advances its store directly must call RaiseHighWaterMark.
func (s *Set) FindWholePrimary(req strategies.Request) *Primary {
	primary := s.primaries[0]
	current := primary.partition.Load()
	if current == nil || *current != Whole || s.hasNewShards(req) {
		return nil
	}
	return primary
}

func (s *Set) hasNewShards(req strategies.Request) bool {
	return max(s.shards.Load(), 1) != max(req.Shards, 1)
}

// Source returns a source that reserves from the set.
func (s *Set) Source() strategies.Source {
	abilities := &backend.Backend{Probe: s.probe}
	return strategies.Source{Reserve: s.Reserve, Release: s.release, Check: abilities.Check, Backend: abilities}
}

// Reserve implements strategies.Source.Reserve. The primaries take turns.
func (s *Set) Reserve(ctx context.Context, req strategies.Request) (strategies.Block, error) {
	turn := s.turn.Add(1) - 1
	block, err := s.reserveInOrder(ctx, req, s.orderPrimaries(turn))
	if backend.IsScanRequired(err) {
		s.turn.CompareAndSwap(turn+1, turn) // the repeated request goes to the same primary
	}
	return block, err
}

func (s *Set) probe(ctx context.Context, req strategies.Request) (strategies.Block, error) {
	if err := s.reconcilePartitions(ctx, req); err != nil {
		return strategies.Block{}, err
	}
	return s.reserveInOrder(ctx, req, s.orderPrimaries(0))
}

// orderPrimaries returns the primaries in the order to try them, with those in backoff last. One that
// needs recovery is first.
func (s *Set) orderPrimaries(turn uint64) []*Primary {
	if len(s.primaries) == 1 {
		return s.primaries
	}
	var healthy, inBackoff []*Primary
	first := turn % uint64(len(s.primaries))
	if i := s.findUnrecovered(); i >= 0 {
		first = uint64(i)
	}
	for _, primary := range slices.Concat(s.primaries[first:], s.primaries[:first]) {
		if primary.health.inBackoff() && !primary.needsRecovery.Load() {
			inBackoff = append(inBackoff, primary)
		} else {
			healthy = append(healthy, primary)
		}
	}
	return append(healthy, inBackoff...)
}

// reserveInOrder returns the block of the first candidate that has keys. Whatever the outcome, the
// block reports the jumps and warnings of all attempts.
func (s *Set) reserveInOrder(ctx context.Context, req strategies.Request, candidates []*Primary) (strategies.Block, error) {
	var report strategies.Block
	var failures error
	var exhaustedCount int
	var totalRemaining, maxRemaining int64 // of the primaries that have fewer than req.Needed keys
	for changeCount := 0; len(candidates) > 0 && ctx.Err() == nil; {
		primary := candidates[0]
		if primary.partition.Load() == nil || s.hasNewShards(req) {
			if err := s.reconcilePartitions(ctx, req); err != nil {
				return report, err
			}
		}
		block, err := primary.advance(ctx, req, len(candidates) == 1)
		if err == nil && block.Jumped && len(s.primaries) > 1 {
			err = s.confirmPartition(ctx, req, primary, block)
		}
		if req.Count > 0 && !backend.IsScanRequired(err) {
			primary.needsRecovery.Store(false)
		}
		report = backend.AddReport(report, block)
		exhausted, isExhausted := errors.AsType[backend.ExhaustedError](err)
		switch {
		case err == nil:
			primary.health.recordSuccess()
			block.Jumped = report.Jumped
			block.Warning = errors.Join(report.Warning, failures)
			return block, nil
		case errors.Is(err, ErrPartitionChanged) && changeCount < maxPartitionChanges:
			primary.partition.Store(nil)
			changeCount++
		case isExhausted:
			primary.health.recordSuccess()
			exhaustedCount++
			totalRemaining += exhausted.RemainingCount
			maxRemaining = max(maxRemaining, exhausted.RemainingCount)
			candidates = candidates[1:]
		case len(s.primaries) == 1, backend.IsScanRequired(err), errors.Is(err, strategies.ErrMisconfigured), errors.Is(err, strategies.ErrExhausted):
			return report, err
		default:
			primary.health.recordFailure()
			failures = errors.Join(failures, fmt.Errorf("%s: %w", primary.name, err))
			candidates = candidates[1:]
		}
	}
	exhaustedErr := backend.CheckRemaining(req, totalRemaining)
	switch {
	case exhaustedErr == nil:
		// Only several primaries together have enough keys. The allocator requests the rest.
		req.Needed = maxRemaining
		block, err := s.reserveInOrder(ctx, req, s.orderPrimaries(0))
		return backend.AddReport(block, report), err
	case exhaustedCount == len(s.primaries):
		return report, exhaustedErr
	}
	// Not ErrExhausted: an unreachable primary may have keys.
	return report, errors.Join(failures, ctx.Err())
}

// confirmPartition checks a block that follows a possible loss. The server may be back with an older
// record, which a client that has not read the newer one would accept.
func (s *Set) confirmPartition(ctx context.Context, req strategies.Request, primary *Primary, block strategies.Block) error {
	if err := s.reconcilePartitions(ctx, req); err != nil {
		return err
	}
	current := primary.partition.Load()
	if req.Count > 0 && (current == nil || current.Stride != block.Stride) {
		return ErrPartitionChanged
	}
	return nil
}

func (p *Primary) advance(ctx context.Context, req strategies.Request, isLastCandidate bool) (strategies.Block, error) {
	current := p.partition.Load()
	if current == nil {
		return strategies.Block{}, errors.New("no partition is known: this primary is unreachable, or assignment requires another primary that is")
	}
	ctx, cancel := withAttemptTimeout(ctx, isLastCandidate)
	defer cancel()
	reservedRange, err := p.store.Advance(ctx, req, *current, p.HighWaterMark())
	if err != nil || req.Count == 0 {
		return reservedRange, err
	}
	p.RaiseHighWaterMark(reservedRange.Last())
	return current.selectKeys(reservedRange), nil
}

// HighWaterMark returns the highest number that this process has reserved on the primary.
func (p *Primary) HighWaterMark() int64 { return p.highWaterMark.Load() }

// RaiseHighWaterMark records a reservation that ends at last.
func (p *Primary) RaiseHighWaterMark(last int64) {
	for {
		current := p.highWaterMark.Load()
		if last <= current || p.highWaterMark.CompareAndSwap(current, last) {
			return
		}
	}
}

// release gives unused back if it is the end of this process's latest reservation on a primary.
func (s *Set) release(ctx context.Context, unused strategies.Block) error {
	for _, primary := range s.primaries {
		current := primary.partition.Load()
		releaser, canRelease := primary.store.(Releaser)
		if !canRelease || current == nil || current.Stride != unused.Stride {
			continue
		}
		end := primary.HighWaterMark()
		lastKey := current.selectKeys(strategies.Block{First: end - current.Stride + 1, Count: current.Stride}).First
		if lastKey == unused.Last() {
			return releaser.Release(ctx, *current, end, unused.First-1)
		}
	}
	return nil
}
