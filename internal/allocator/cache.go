package allocator

import (
	"cmp"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorm-idgen/idgen/internal/backend"
)

const (
	// MaxStep is the most keys asked of a store at once.
	MaxStep = 1 << 24

	maxNarrowBlockSize = 4096
	blockLifetime      = 2 * time.Minute // so that a cache outlasts an outage
	maxGrowthFactor    = 16              // a block is at most this many times all that was ever used
	windowsPerBlock    = 64              // the rate of use is measured again after each window
)

// A cache keeps reserved keys, and tells when to reserve more.
type cache struct {
	// window is the keys that can be had without the lock. It is nil while the lock is held.
	window atomic.Pointer[window]
	// isSuspended keeps the window nil while no validator watches the cache. It changes under the lock.
	isSuspended atomic.Bool

	*limits
	source       backend.CacheValidator // nil if the store has none
	minBlockSize int64

	mu        sync.Mutex // guards what follows, and is never held during I/O
	blocks    []keyRange // oldest first
	keyCount  int64      // in blocks
	estimator blockSizeEstimator
	lossCount int64 // of source, when the blocks were reserved
	isUsed    bool  // since the last call of suspendIfUnused

	isRefilling  bool
	excludedKeys []int64 // since the refill began, so its Request.Floor may not cover them
}

// A window is a range of keys at the front of the cache that callers take by atomic operations.
type window struct {
	first, stride, count int64
	taken                atomic.Int64 // may run past count
}

// take returns count keys or none. A nil window has none.
func (w *window) take(count int64) keyRange {
	if w == nil {
		return keyRange{}
	}
	for taken := w.taken.Load(); count <= w.count-taken; taken = w.taken.Load() {
		if w.taken.CompareAndSwap(taken, taken+count) {
			return keyRange{First: w.first + taken*w.stride, Count: count, Stride: w.stride}
		}
	}
	return keyRange{}
}

// take returns up to count keys. It returns none if the cache holds fewer, so that a call which then
// fails with ErrExhausted leaves them to smaller calls.
func (c *cache) take(count int64) (block keyRange, needsRefill bool) {
	if block := c.window.Load().take(count); block.Count > 0 {
		return block, false
	}
	c.mu.Lock()
	// Another caller may have opened a window meanwhile. Closing it would send all others here.
	if block := c.window.Load().take(count); block.Count > 0 {
		c.mu.Unlock()
		return block, false
	}
	c.closeWindowLocked()
	c.discardIfLostLocked()
	defer c.unlock()
	if c.keyCount < count {
		return keyRange{}, false
	}
	return c.serveLocked(count)
}

// serve returns up to count keys, also if the cache holds fewer.
func (c *cache) serve(count int64) (block keyRange, needsRefill bool) {
	c.lock()
	defer c.unlock()
	return c.serveLocked(count)
}

// beginRefill returns how many keys to reserve while callers wait for count, and how many of those
// they lack. With isProbe it also refills a full cache. Unless blockSize is zero, endRefill must follow.
func (c *cache) beginRefill(count int64, isProbe bool) (blockSize, missingCount int64) {
	c.lock()
	defer c.unlock()
	blockSize, isLow := c.estimateBlockSizeLocked()
	missingCount = max(count-c.keyCount, 0)
	if missingCount == 0 && (count > 0 || !isLow) && !isProbe {
		return 0, 0
	}
	c.isRefilling = true
	return max(blockSize, missingCount), missingCount
}

// endRefill adds the reserved block, which is empty if the reservation has failed.
func (c *cache) endRefill(reserved Block) {
	c.lock()
	defer c.unlock()
	if reserved.Count > 0 {
		c.estimator.storeLimit = reserved.CacheLimit
		c.pushLocked(newKeyRange(reserved))
		c.excludeLocked(c.excludedKeys)
	}
	c.isRefilling, c.excludedKeys = false, nil
}

func (c *cache) countKeys() int64 {
	c.lock()
	defer c.unlock()
	return c.keyCount
}

// exclude raises the floor to the largest of keys that the cache holds, or gets from the refill in flight.
func (c *cache) exclude(keys []int64) {
	c.lock()
	defer c.unlock()
	if c.isRefilling {
		c.excludedKeys = append(c.excludedKeys, keys...)
	}
	c.excludeLocked(keys)
}

func (c *cache) excludeLocked(keys []int64) {
	var largest int64
	for _, b := range c.blocks {
		for _, key := range keys {
			if key >= b.First && key <= b.Last() && (key-b.First)%b.Stride == 0 {
				largest = max(largest, key)
			}
		}
	}
	if largest > 0 {
		c.applyLimitsLocked(largest, math.MaxInt64)
	}
}

// drain empties the cache and returns what it held.
func (c *cache) drain() []keyRange {
	c.lock()
	defer c.unlock()
	return c.drainLocked()
}

// applyLimits narrows the limits while the window is closed. So a caller that reads the new limits
// cannot take a key outside them.
func (c *cache) applyLimits(floor, maxKey int64) {
	c.lock()
	defer c.unlock()
	c.applyLimitsLocked(floor, maxKey)
}

func (c *cache) applyLimitsLocked(floor, maxKey int64) {
	c.narrow(floor, maxKey)
	for _, b := range c.drainLocked() {
		c.pushLocked(b)
	}
}

// suspendIfUnused suspends a cache that has given no key since the last call, and reports whether it did.
func (c *cache) suspendIfUnused() bool {
	c.lock()
	defer c.unlock()
	isUnused := !c.isUsed
	c.isUsed = false
	c.isSuspended.Store(isUnused)
	return isUnused
}

func (c *cache) resume() {
	c.lock()
	defer c.unlock()
	c.isSuspended.Store(false)
}

func (c *cache) needsRecovery() bool { return c.source != nil && c.source.NeedsRecovery() }

func (c *cache) discardIfLost() {
	c.lock() // which discards
	defer c.unlock()
}

// discardIfLostLocked drops all blocks if the store has had a loss since they were reserved.
func (c *cache) discardIfLostLocked() {
	if c.source == nil {
		return
	}
	if lossCount := c.source.LossCount(); lossCount != c.lossCount {
		c.lossCount = lossCount
		c.drainLocked()
	}
}

// lock brings blocks and keyCount up to date.
func (c *cache) lock() {
	c.mu.Lock()
	c.closeWindowLocked()
	c.discardIfLostLocked()
}

func (c *cache) unlock() {
	if c.keyCount > 0 && !c.isSuspended.Load() {
		front := head(c.blocks[0], c.estimator.blockSize/windowsPerBlock+1)
		c.window.Store(&window{first: front.First, stride: front.Stride, count: front.Count})
	}
	c.mu.Unlock()
}

// closeWindowLocked takes the keys that the window gave out of the blocks.
func (c *cache) closeWindowLocked() {
	if w := c.window.Swap(nil); w != nil {
		c.popLocked(min(w.taken.Swap(w.count), w.count))
	}
}

func (c *cache) serveLocked(count int64) (block keyRange, needsRefill bool) {
	hasEnough := c.keyCount >= count // otherwise the caller fetches the rest, which is a refill too
	block = c.popLocked(count)
	_, isLow := c.estimateBlockSizeLocked()
	return block, isLow && hasEnough
}

func (c *cache) estimateBlockSizeLocked() (size int64, isLow bool) {
	size = c.estimator.estimate(c.minBlockSize, computeMaxBlockSize(c.maxKey.Load()))
	return size, c.keyCount < size-size/4
}

func (c *cache) drainLocked() []keyRange {
	blocks := c.blocks
	c.blocks, c.keyCount = nil, 0
	return blocks
}

func (c *cache) pushLocked(b keyRange) {
	if b = c.clip(b); b.Count > 0 {
		c.blocks = append(c.blocks, b)
		c.keyCount += b.Count
	}
}

// popLocked removes up to count keys of the oldest block.
func (c *cache) popLocked(count int64) keyRange {
	if c.keyCount == 0 {
		return keyRange{}
	}
	block := head(c.blocks[0], count)
	c.keyCount -= block.Count
	c.estimator.usedCount += block.Count
	c.isUsed = c.isUsed || block.Count > 0
	c.blocks[0] = skip(c.blocks[0], block.Count)
	if c.blocks[0].Count == 0 {
		c.blocks = c.blocks[1:]
	}
	return block
}

// computeMaxBlockSize keeps processes that crash from using up the range of a narrow field.
func computeMaxBlockSize(maxKey int64) int64 {
	if maxKey > math.MaxUint32 {
		return MaxStep
	}
	return min(maxNarrowBlockSize, maxKey/1024)
}

// blockSizeEstimator sizes blocks by the recent rate of use.
type blockSizeEstimator struct {
	usedCount  int64 // keys handed out, ever
	storeLimit int64 // Block.CacheLimit
	blockSize  int64 // the last result of estimate

	intervalStart    time.Time
	usedCountAtStart int64
	previousRate     float64 // keys a second in the interval before
}

// estimate returns the size of a block that lasts blockLifetime.
func (e *blockSizeEstimator) estimate(minSize, maxSize int64) int64 {
	if e.intervalStart.IsZero() {
		e.intervalStart = time.Now()
	}
	// A burst counts as a whole second's use, not as a huge rate.
	seconds := max(time.Since(e.intervalStart).Seconds(), 1)
	rate := float64(e.usedCount-e.usedCountAtStart) / seconds
	if seconds > 2 {
		e.intervalStart, e.usedCountAtStart, e.previousRate = time.Now(), e.usedCount, rate
	}
	size := min(max(rate, e.previousRate)*blockLifetime.Seconds(), float64(e.usedCount)*maxGrowthFactor, float64(maxSize))
	e.blockSize = min(max(int64(size), minSize), cmp.Or(e.storeLimit, math.MaxInt64))
	return e.blockSize
}
