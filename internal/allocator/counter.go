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
	"time"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/internal/partition"
	"github.com/gorm-idgen/idgen/strategies"
)

// Scanner finds the largest key of one counter in the user's tables.
type Scanner interface {
	// GetCompletedScan returns nil unless all tables have been read.
	GetCompletedScan() *strategies.Scan
	// Scan answers a strategies.ScanRequiredError before ctx ends.
	Scan(ctx context.Context, afterLoss bool) strategies.Scan
}

// Counter is the only way to a source: it checks, counts and reports each reservation.
type Counter struct {
	// Scanner is nil if the counter has no tables.
	Scanner Scanner

	sequence *Sequence
	source   strategies.Source
	// circuitOpenErr is set when a reservation exceeds Config.Timeout. While it is non-nil, callers fail immediately.
	circuitOpenErr atomic.Pointer[error]
	appliedFloor   atomic.Int64 // that all allocators are known to have

	mu             sync.Mutex // guards what follows, and is never held during I/O
	allocators     map[Spec]*Allocator
	floor          int64 // of every allocator
	requestFloor   int64 // of every request: the largest key in a block of stride 1
	maxInsertedKey int64 // that a caller has set
	highWaterMark  int64 // of all blocks
	capacity       int64 // zero if unbounded
	shardMultiple  int64
}

// GetAllocator returns the allocator of a field whose largest value is maxKey.
func (c *Counter) GetAllocator(spec Spec, maxKey int64) *Allocator {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.allocators[spec] == nil {
		c.allocators[spec] = newAllocator(c, spec, maxKey)
	}
	return c.allocators[spec]
}

// LimitCapacity tells the store that a field of the counter ends at capacity.
func (c *Counter) LimitCapacity(capacity int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if capacity < cmp.Or(c.capacity, math.MaxInt64) {
		c.capacity = capacity
	}
}

// RequireShards tells the store that a field of the counter needs every remainder of shardCount.
func (c *Counter) RequireShards(shardCount int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.shardMultiple = partition.LeastCommonMultiple(c.shardMultiple, shardCount)
}

// RaiseLowerBound makes all later keys larger than floor.
func (c *Counter) RaiseLowerBound(floor int64) {
	if floor <= c.appliedFloor.Load() {
		return
	}
	c.mu.Lock()
	c.floor = max(c.floor, floor)
	c.mu.Unlock()
	defer c.appliedFloor.Store(floor) // a concurrent call may lower it, which costs only a repeated loop
	for _, a := range c.listAllocators() {
		a.Limit(floor, math.MaxInt64)
	}
}

// ExcludeKeys keeps the counter from giving keys that a caller has inserted. A cache is cut only if it
// holds one, since the rows that a program saves again often have larger keys from other processes.
func (c *Counter) ExcludeKeys(keys []int64) {
	c.mu.Lock()
	c.maxInsertedKey = max(c.maxInsertedKey, slices.Max(keys))
	c.mu.Unlock()
	for _, a := range c.listAllocators() {
		if a.cache != nil {
			a.cache.exclude(keys)
		}
	}
}

func (c *Counter) listAllocators() []*Allocator {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.allocators))
}

// reserve returns a block that lies between req.Floor and req.Max.
func (c *Counter) reserve(ctx context.Context, req strategies.Request) (Block, error) {
	req, err := c.completeRequest(req)
	if err != nil {
		return Block{}, err
	}
	start := time.Now()
	block, err := c.callSource(ctx, req, c.send)
	switch {
	case err != nil:
	case block.Count < 1 || block.Stride < 0 || block.First <= req.Floor:
		err = fmt.Errorf("asked for keys above %d, got %+v", req.Floor, block)
	case block.First > req.Max:
		err = backend.ExhaustedError{MaxKey: req.Max}
	}
	keys := clipBlock(newKeyRange(block), req.Floor, req.Max)
	block.First, block.Count, block.Stride = keys.First, keys.Count, keys.Stride
	if err != nil {
		block = Block{}
	}
	reservation := strategies.Reservation{Sequence: c.sequence.name, Requested: req.Count, Block: block, Duration: time.Since(start), Err: c.sequence.wrapError(err)}
	c.recordOutcome(req, reservation)
	c.sequence.report(reservation)
	return block, reservation.Err
}

func (c *Counter) send(ctx context.Context, req strategies.Request) (Block, error) {
	if batch := backend.Get(c.source).Batch; batch != nil && c != c.sequence.Base && req.Tx == nil {
		return c.sequence.queue.submit(ctx, c.source, req)
	}
	return c.source.Reserve(ctx, req)
}

// probe fails wherever reserve would, without using up keys.
func (c *Counter) probe(ctx context.Context, req strategies.Request) error {
	req, err := c.completeRequest(req)
	if err != nil {
		return err
	}
	probe := backend.Get(c.source).Probe
	if probe == nil {
		probe = func(ctx context.Context, req strategies.Request) (Block, error) {
			return Block{}, c.source.Check(ctx, req)
		}
	}
	_, err = c.callSource(ctx, req, probe)
	if err == nil || errors.Is(err, strategies.ErrExhausted) {
		c.recordOutcome(req, strategies.Reservation{Err: err})
	}
	return c.sequence.wrapError(err)
}

// callSource sends a request, and sends it again with each scan that the store asks for.
func (c *Counter) callSource(ctx context.Context, req strategies.Request, call func(context.Context, strategies.Request) (Block, error)) (block Block, err error) {
	if c.Scanner != nil {
		req.Scan = c.Scanner.GetCompletedScan()
	}
	for {
		block = Block{}
		err = callSafely(func() (err error) {
			block, err = call(ctx, req)
			return err
		})
		c.sequence.reportEvents(block)
		required, needsScan := errors.AsType[strategies.ScanRequiredError](err)
		if _, missingErr := req.RequireScan(required.AfterLoss); !needsScan || missingErr == nil {
			return block, err
		}
		req.Scan = &strategies.Scan{AfterLoss: required.AfterLoss}
		if c.Scanner != nil {
			*req.Scan = c.Scanner.Scan(ctx, required.AfterLoss)
		}
	}
}

// completeRequest adds to an allocator's request what only the counter knows.
func (c *Counter) completeRequest(req strategies.Request) (strategies.Request, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	req.Floor = max(req.Floor, c.requestFloor, c.maxInsertedKey)
	req.Capacity, req.Shards = c.capacity, max(c.shardMultiple, 1)
	err := backend.CheckRemaining(req, req.Max-req.Floor)
	if err != nil {
		c.highWaterMark = max(c.highWaterMark, min(req.Floor, req.Max))
	}
	return req, c.sequence.wrapError(err)
}

func (c *Counter) recordOutcome(req strategies.Request, r strategies.Reservation) {
	// The request's deadline was set a moment before its duration began.
	if r.Err != nil && r.Duration >= c.sequence.runtime.Timeout*9/10 {
		c.circuitOpenErr.Store(new(r.Err))
	} else {
		c.circuitOpenErr.Store(nil)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if errors.Is(r.Err, strategies.ErrExhausted) {
		c.highWaterMark = max(c.highWaterMark, req.Max-getRemainingCount(r.Err))
	}
	c.highWaterMark = max(c.highWaterMark, r.Block.Last())
	// Blocks with a stride come from several primaries, so a later one may lie below.
	if r.Block.Stride == 1 {
		c.requestFloor = max(c.requestFloor, r.Block.Last())
	}
}

// release empties the caches and offers their keys back to the store, after all work has ended.
func (c *Counter) release(ctx context.Context) error {
	var unused []keyRange
	var floor int64 // a counter must not go back below what any field has asked it to stay above
	for _, a := range c.listAllocators() {
		floor = max(floor, a.floor.Load())
		if a.cache != nil {
			unused = append(unused, a.cache.drain()...)
		}
	}
	var err error
	for _, block := range mergeAdjacent(unused) {
		if block = clipBlock(block, floor, math.MaxInt64); block.Count > 0 && c.source.Release != nil {
			err = errors.Join(err, callSafely(func() error { return c.source.Release(ctx, block.toBlock()) }))
		}
	}
	return err
}
