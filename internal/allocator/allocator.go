// Package allocator hands out the keys that stores reserve.
//
// A Sequence is what a tag names. It has one Counter, or one for each scope and period. Each field has
// an Allocator on each counter that it uses. An allocator takes keys from its cache if it has one, and
// otherwise joins other callers in the next request of its coalescer. Every request passes through
// Counter.reserve, which checks and counts it. A validator empties the caches of a store that has had a loss.
package allocator

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"sync/atomic"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/strategies"
)

// Block is a range of keys.
type Block = strategies.Block

// Spec identifies an allocator on its counter. Fields have blocks of their own, since with shared
// ones, tables that take turns would each get only some remainders.
type Spec struct {
	Model reflect.Type // nil for idgen.Sequence
	Field string
	// Step, Start and End are those of the tag, or zero.
	Step, Start, End int64
}

// Allocator hands out the keys of one field on one counter.
type Allocator struct {
	cache     *cache     // nil if keys must be in order across processes
	coalescer *coalescer // nil if tx is set
	validator *validator // nil unless there is a cache that the store can validate
	*limits
	counter *Counter
	step    int64
	tx      strategies.Executor
}

// limits say that keys lie above floor and at most at maxKey. They only ever narrow.
type limits struct{ floor, maxKey atomic.Int64 }

func (l *limits) narrow(floor, maxKey int64) {
	for old := l.floor.Load(); floor > old && !l.floor.CompareAndSwap(old, floor); {
		old = l.floor.Load()
	}
	for old := l.maxKey.Load(); maxKey < old && !l.maxKey.CompareAndSwap(old, maxKey); {
		old = l.maxKey.Load()
	}
}

func newAllocator(counter *Counter, spec Spec, maxKey int64) *Allocator {
	a := &Allocator{counter: counter, step: spec.Step, limits: new(limits)}
	a.floor.Store(max(spec.Start-1, counter.floor))
	a.maxKey.Store(min(maxKey, cmp.Or(spec.End, maxKey), counter.sequence.maxKey))
	a.coalescer = &coalescer{allocator: a}
	if counter.source.Access == strategies.InMemory {
		a.step = 1
	}
	if minBlockSize := cmp.Or(a.step, min(counter.source.Step, computeMaxBlockSize(a.MaxKey()))); minBlockSize > 1 {
		a.cache = &cache{limits: a.limits, minBlockSize: minBlockSize, source: backend.Get(counter.source).Validator}
		if a.cache.source != nil {
			a.validator = counter.sequence.runtime.getValidator(a.cache.source)
			a.cache.isSuspended.Store(true)
		}
	}
	return a
}

// WithTx returns an allocator with the same limits that reserves on tx, on its caller's goroutine.
// It caches nothing, since a rollback would take those keys back.
func (a *Allocator) WithTx(tx strategies.Executor) *Allocator {
	return &Allocator{counter: a.counter, step: 1, limits: a.limits, tx: tx}
}

// Limit narrows the allocator to keys above floor and up to maxKey, and drops others from the cache.
func (a *Allocator) Limit(floor, maxKey int64) {
	if floor <= a.floor.Load() && maxKey >= a.maxKey.Load() {
		return
	}
	if a.cache != nil {
		a.cache.applyLimits(floor, maxKey)
	} else {
		a.narrow(floor, maxKey)
	}
}

// Floor returns the number that the keys of the allocator exceed.
func (a *Allocator) Floor() int64 { return a.floor.Load() }

// MaxKey returns the largest key that the allocator may give.
func (a *Allocator) MaxKey() int64 { return a.maxKey.Load() }

// TakeCached returns a key if one atomic add can get it.
func (a *Allocator) TakeCached() (int64, bool) {
	if a.cache != nil {
		if w := a.cache.window.Load(); w != nil {
			if i := w.taken.Add(1); i <= w.count {
				return w.first + (i-1)*w.stride, true
			}
		}
	}
	return 0, false
}

// Fill writes a new key into each element of keys. After an error they are unchanged.
func (a *Allocator) Fill(ctx context.Context, keys []int64) error {
	var buffer [2]keyRange
	blocks, err := a.take(ctx, int64(len(keys)), buffer[:0])
	if err == nil {
		expandBlocks(keys, blocks)
	}
	return err
}

// take appends blocks that hold count keys in all to dst.
func (a *Allocator) take(ctx context.Context, count int64, dst []keyRange) (_ []keyRange, err error) {
	dst, count = a.takeAvailable(ctx, count, dst)
	if count == 0 {
		return dst, nil
	}
	if done := a.counter.sequence.StartWait(ctx); done != nil {
		defer func() { done(err) }()
	}
	if a.tx != nil {
		blocks, err := a.takeOnTx(ctx, count)
		return append(dst, blocks...), err
	}
	// A caller that nothing can cancel saves two goroutine switches by sending the request itself.
	claim, err := a.coalescer.join(ctx, count, ctx.Done() == nil)
	if err != nil {
		return nil, err
	}
	return a.coalescer.wait(ctx, claim, dst)
}

// Prefetch sends a request for count keys now, and returns the function that waits for them, so that
// the caller can do other work meanwhile. It returns nil if there is no round trip to hide, or if
// the request cannot leave at once: the caller will hold a database connection while it waits.
func (a *Allocator) Prefetch(ctx context.Context, count int64) func(keys []int64) error {
	source := &a.counter.source
	if a.cache != nil || source.Local != nil || source.Access != strategies.Independent {
		return nil
	}
	claim, isSent := a.coalescer.joinIfIdle(ctx, count)
	if !isSent {
		return nil
	}
	return func(keys []int64) (err error) {
		if done := a.counter.sequence.StartWait(ctx); done != nil {
			defer func() { done(err) }()
		}
		blocks, err := a.coalescer.wait(ctx, claim, nil)
		expandBlocks(keys, blocks)
		return err
	}
}

// takeAvailable appends the keys that need no reservation to dst, and returns how many are missing.
func (a *Allocator) takeAvailable(ctx context.Context, count int64, dst []keyRange) (_ []keyRange, missingCount int64) {
	if resumed := a.requestValidation(); resumed != nil {
		select {
		case <-resumed:
		case <-ctx.Done(): // as in an outage, the cache serves the caller
		}
	}
	source := &a.counter.source
	isLocal := source.Local != nil && source.Access != strategies.InMemory && !a.counter.sequence.runtime.IsClosed()
	for count > 0 && a.tx == nil {
		var block keyRange
		var needsRefill bool
		switch {
		case isLocal:
			var local Block
			local, needsRefill = source.Local(count)
			block = head(a.clip(keyRange{local.First, local.Count, local.Stride}), count)
		case a.cache != nil:
			block, needsRefill = a.cache.take(count)
		}
		if needsRefill {
			a.coalescer.triggerRefill()
		}
		if block.Count == 0 {
			break
		}
		dst = append(dst, block)
		count -= block.Count
	}
	return dst, count
}

func (a *Allocator) takeOnTx(ctx context.Context, count int64) (blocks []keyRange, err error) {
	err = a.counter.sequence.runtime.Run(ctx, func(ctx context.Context) error {
		for count > 0 {
			block, err := a.fetch(ctx, count)
			if err != nil {
				return err
			}
			blocks = append(blocks, block)
			count -= block.Count
		}
		return nil
	})
	return blocks, err
}

// fetch returns up to count keys for waiting callers. With count zero it only refills the cache,
// renews a lease or probes the store.
func (a *Allocator) fetch(ctx context.Context, count int64) (keyRange, error) {
	if a.cache == nil {
		block, err := a.counter.reserve(ctx, a.newRequest(max(count, 1), count))
		return head(newKeyRange(block), count), err
	}
	isProbe := count == 0 && (a.counter.circuitOpenErr.Load() != nil || a.cache.needsRecovery())
	if blockSize, missingCount := a.cache.beginRefill(count, isProbe); blockSize > 0 {
		reserved, err := a.counter.reserve(ctx, a.newRequest(blockSize, missingCount))
		if err == nil && a.cache.isSuspended.Load() && a.cache.countKeys() == 0 {
			a.validator.startWatch(a, false) // the new block will be the only one
		}
		a.cache.endRefill(reserved)
		if err != nil {
			return keyRange{}, a.addCachedCount(err, count)
		}
	}
	block, needsRefill := a.cache.serve(count)
	if needsRefill {
		a.coalescer.triggerRefill()
	}
	return block, nil
}

// addCachedCount counts the cached keys among those that remain of an exhausted counter.
func (a *Allocator) addCachedCount(err error, count int64) error {
	cachedCount := a.cache.countKeys()
	if count == 0 || cachedCount == 0 || !errors.Is(err, strategies.ErrExhausted) {
		return err
	}
	return a.counter.sequence.wrapError(backend.ExhaustedError{RemainingCount: cachedCount + getRemainingCount(err), MaxKey: a.MaxKey()})
}

// getRemainingCount returns zero for a store's own ErrExhausted, which has no count.
func getRemainingCount(err error) int64 {
	exhausted, _ := errors.AsType[backend.ExhaustedError](err)
	return exhausted.RemainingCount
}

func (a *Allocator) newRequest(count, neededCount int64) strategies.Request {
	return strategies.Request{Count: min(count, MaxStep), Needed: min(neededCount, MaxStep), Floor: a.floor.Load(), Max: a.MaxKey(), Step: a.step, Tx: a.tx}
}

// prepare checks the store and fills an empty cache.
func (a *Allocator) prepare(ctx context.Context) error {
	source := &a.counter.source
	if source.Check != nil {
		if err := a.counter.probe(ctx, a.newRequest(0, 0)); err != nil {
			return err
		}
	}
	switch {
	case a.cache != nil && source.Access != strategies.Embedded && a.cache.countKeys() == 0:
		claim, err := a.coalescer.join(ctx, 0, false)
		if err == nil {
			_, err = a.coalescer.wait(ctx, claim, nil)
		}
		return err
	case source.Check == nil && (a.cache == nil || source.Access == strategies.Embedded):
		_, err := a.take(ctx, 1, nil)
		return err
	}
	return nil
}
