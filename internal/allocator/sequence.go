package allocator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gorm-idgen/idgen/strategies"
)

// maxCounters bounds the memory of a sequence with any number of scopes and periods.
const maxCounters = 8192

// Sequence is the counters of one strategy, mode and prefix. They share their Stats.
type Sequence struct {
	// Base is the counter of the fields without a scope or a period.
	Base *Counter

	runtime *Runtime
	name    string
	maxKey  int64
	queue   batchQueue

	reservationCount, waitCount, errorCount, jumpCount atomic.Int64

	mu       sync.Mutex // never held during I/O
	counters map[string]*Counter
}

// NewSequence returns a sequence whose base counter has this source and scanner.
func (r *Runtime) NewSequence(name string, source strategies.Source, scanner Scanner) *Sequence {
	s := &Sequence{runtime: r, name: name, maxKey: cmp.Or(source.Max, math.MaxInt64), counters: map[string]*Counter{}}
	s.queue.sequence = s
	s.Base = s.newCounter(source, scanner)
	return s
}

func (s *Sequence) newCounter(source strategies.Source, scanner Scanner) *Counter {
	return &Counter{Scanner: scanner, sequence: s, source: source, allocators: map[Spec]*Allocator{}}
}

// GetCounter returns the counter of a scope or period. It calls open if that is not in memory.
func (s *Sequence) GetCounter(name string, open func() (strategies.Source, Scanner, error)) (*Counter, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if known := s.counters[name]; known != nil {
		return known, nil
	}
	source, scanner, err := open()
	if err != nil {
		return nil, err
	}
	for evicted := range s.counters { // in random order
		if len(s.counters) < maxCounters {
			break
		}
		delete(s.counters, evicted) // the store has its state; at most a cache is lost
	}
	s.counters[name] = s.newCounter(source, scanner)
	return s.counters[name], nil
}

func (s *Sequence) listCounters() []*Counter {
	s.mu.Lock()
	defer s.mu.Unlock()
	return append(slices.Collect(maps.Values(s.counters)), s.Base)
}

// Stats returns a snapshot.
func (s *Sequence) Stats() strategies.Stats {
	stats := strategies.Stats{
		Sequence: s.name, Reservations: s.reservationCount.Load(), Waits: s.waitCount.Load(),
		Errors: s.errorCount.Load(), Jumps: s.jumpCount.Load(), Room: s.maxKey,
	}
	for _, counter := range s.listCounters() {
		counter.mu.Lock()
		highWaterMark := counter.highWaterMark
		counter.mu.Unlock()
		for _, a := range counter.listAllocators() {
			stats.Room = min(stats.Room, max(a.MaxKey()-highWaterMark, 0))
			if a.cache != nil {
				stats.Cached += a.cache.countKeys()
			}
		}
	}
	return stats
}

// Ready checks the store and fills the empty caches of the base counter.
func (s *Sequence) Ready(ctx context.Context) error {
	return s.runtime.Run(ctx, func(ctx context.Context) error {
		for _, a := range s.Base.listAllocators() {
			if err := a.prepare(ctx); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *Sequence) release(ctx context.Context) {
	for _, counter := range s.listCounters() {
		if err := counter.release(ctx); err != nil {
			s.runtime.Logger.Warn("idgen: cannot give back unused keys", "sequence", s.name, "error", err)
		}
	}
}

// StartWait counts a caller that waits for the store. It returns nil, or what to call with the outcome.
func (s *Sequence) StartWait(ctx context.Context) func(error) {
	s.waitCount.Add(1)
	if s.runtime.OnWait == nil {
		return nil
	}
	return s.runtime.OnWait(ctx, s.name)
}

func (s *Sequence) report(r strategies.Reservation) {
	if r.Err != nil {
		s.errorCount.Add(1)
	} else {
		s.reservationCount.Add(1)
	}
	if s.runtime.OnReserve == nil {
		return
	}
	err := callSafely(func() error {
		s.runtime.OnReserve(r)
		return nil
	})
	if err != nil {
		s.runtime.Logger.Warn("idgen: OnReserve failed", "sequence", s.name, "error", err)
	}
}

func (s *Sequence) reportEvents(block Block) {
	if block.Jumped {
		s.jumpCount.Add(1)
		s.runtime.Logger.Warn("idgen: the store may have lost state, so the sequence skipped ahead", "sequence", s.name)
	}
	if block.Warning != nil {
		s.errorCount.Add(1)
		s.runtime.Logger.Warn("idgen: non-fatal error during reservation", "sequence", s.name, "error", block.Warning)
	}
}

// wrapError makes err one of the documented errors and names the sequence.
func (s *Sequence) wrapError(err error) error {
	switch {
	case err == nil:
		return nil
	case s.runtime.IsClosed():
		return strategies.ErrClosed
	case errors.Is(err, strategies.ErrExhausted), errors.Is(err, strategies.ErrUnavailable):
		return fmt.Errorf("%s: %w", s.name, err)
	}
	return fmt.Errorf("%s: %w: %w", s.name, strategies.ErrUnavailable, err)
}
