package allocator

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/strategies"
)

const (
	minBackoff = 10 * time.Millisecond
	maxBackoff = time.Second
)

// A coalescer shares round trips. One batch of callers is being served at a time, and those who
// arrive meanwhile form the next. So a caller's keys come from a request that left after its call
// began, which keeps keys in order across processes.
type coalescer struct {
	allocator *Allocator

	mu            sync.Mutex // guards what follows and the unfinished batches; never held during I/O
	current, next *batch
	hasWorker     bool
	lastErr       error // of the last request, if it failed
	failureCount  int   // in a row
	retryAt       time.Time
}

func (c *coalescer) getSequence() *Sequence { return c.allocator.counter.sequence }

// join adds a caller to the next batch. With sendsInline, it sends that batch if nothing is in flight.
func (c *coalescer) join(ctx context.Context, count int64, sendsInline bool) (claim, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.checkFailFastLocked(ctx); err != nil {
		return claim{}, err
	}
	joined, rt := c.joinLocked(count), c.getSequence().runtime
	if sendsInline && c.isIdleLocked() && rt.beginWork() {
		c.hasWorker = true
		c.sendLocked()
		c.hasWorker = false
		rt.workers.Done()
	}
	c.startWorkerLocked()
	return joined, nil
}

// joinIfIdle is join for a caller whose request must leave at once, or not at all.
func (c *coalescer) joinIfIdle(ctx context.Context, count int64) (joined claim, isSent bool) {
	c.mu.Lock()
	isSent = c.isIdleLocked() && c.checkFailFastLocked(ctx) == nil
	if isSent {
		joined = c.joinLocked(count)
		c.startWorkerLocked()
	}
	c.mu.Unlock()
	if isSent {
		runtime.Gosched() // or the request would leave only once the caller blocks, after its own
	}
	return joined, isSent
}

// triggerRefill has fetch called in the background, unless that is being done or has just failed.
func (c *coalescer) triggerRefill() {
	c.mu.Lock()
	defer c.mu.Unlock()
	// One renewal of a lease is enough. A cache may have used up what is being fetched, and asks again.
	isRenewing := c.allocator.counter.source.Local != nil && c.current != nil && c.current.isRefill
	if !isRenewing && time.Until(c.retryAt) <= 0 {
		c.getNextLocked().isRefill = true
		c.startWorkerLocked()
	}
}

// wait appends the keys of a claim to dst.
func (c *coalescer) wait(ctx context.Context, joined claim, dst []keyRange) ([]keyRange, error) {
	select {
	case <-joined.done:
		return joined.collect(dst)
	default:
	}
	rt := c.getSequence().runtime
	ctx, cancel := rt.withDeadline(ctx, joined.start)
	defer cancel()
	select {
	case <-joined.done:
		return joined.collect(dst)
	case <-rt.closed:
		return nil, strategies.ErrClosed
	case <-ctx.Done():
		return nil, c.leave(joined, ctx.Err())
	}
}

// leave withdraws a claim whose context has ended with cause, and returns its caller's error.
func (c *coalescer) leave(joined claim, cause error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := joined.portions[joined.index]
	joined.portions[joined.index].count = 0 // so that fitPortions assigns it no keys
	joined.waitingCount--
	if joined.waitingCount == 0 && joined.batch == c.next {
		joined.neededCount, joined.portions = 0, nil
	}
	if c.lastErr == nil && !p.isRejected && joined.receivedCount > p.offset {
		const message = "got only %d of %d keys in time (ask for fewer at once, or give the context a later deadline): %w"
		return c.getSequence().wrapError(fmt.Errorf(message, min(joined.receivedCount-p.offset, p.count), p.count, cause))
	}
	return c.wrapContextErrorLocked(cause)
}

// runWorker serves batches until there is none.
func (c *coalescer) runWorker() {
	rt := c.getSequence().runtime
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.hasPendingLocked() && !rt.IsClosed() {
		backoff := time.Until(c.retryAt)
		if backoff <= 0 {
			c.sendLocked()
			continue
		}
		c.mu.Unlock()
		select {
		case <-time.After(backoff):
		case <-rt.closed:
		}
		c.mu.Lock()
	}
	c.hasWorker = false
}

func (c *coalescer) isIdleLocked() bool { return !c.hasWorker && c.failureCount == 0 }

// checkFailFastLocked returns the error of a caller that need not wait for it.
func (c *coalescer) checkFailFastLocked(ctx context.Context) error {
	switch circuitOpenErr := c.allocator.counter.circuitOpenErr.Load(); {
	case c.getSequence().runtime.IsClosed():
		return strategies.ErrClosed
	case ctx.Err() != nil:
		return c.wrapContextErrorLocked(ctx.Err())
	case circuitOpenErr != nil:
		c.getNextLocked().isRefill = true // to find out when the store is back
		c.startWorkerLocked()
		return *circuitOpenErr
	}
	return nil
}

func (c *coalescer) wrapContextErrorLocked(cause error) error {
	switch hint := backend.Get(c.allocator.counter.source).TimeoutHint; {
	case c.lastErr == nil && hint != "" && errors.Is(cause, context.DeadlineExceeded):
		return c.getSequence().wrapError(fmt.Errorf("no answer: %w (%s)", cause, hint))
	case c.lastErr == nil:
		return c.getSequence().wrapError(fmt.Errorf("no answer: %w", cause))
	case errors.Is(c.lastErr, cause):
		return c.lastErr
	}
	return fmt.Errorf("%w (then %w)", c.lastErr, cause)
}

func (c *coalescer) getNextLocked() *batch {
	if c.next == nil {
		c.next = &batch{done: make(chan struct{})}
	}
	return c.next
}

func (c *coalescer) joinLocked(count int64) claim {
	next := c.getNextLocked()
	next.portions = append(next.portions, portion{offset: next.neededCount, count: count})
	next.waitingCount++
	next.neededCount += count
	return claim{batch: next, index: len(next.portions) - 1, start: time.Now()}
}

// hasPendingLocked reports whether a request is due, and drops batches that all callers have left.
func (c *coalescer) hasPendingLocked() bool {
	if c.current != nil && c.current.waitingCount == 0 {
		c.current = nil
	}
	if c.next != nil && c.next.waitingCount == 0 && !c.next.isRefill {
		c.next = nil
	}
	return c.current != nil || c.next != nil
}

func (c *coalescer) startWorkerLocked() {
	if !c.hasWorker && c.hasPendingLocked() {
		c.hasWorker = true
		c.getSequence().runtime.spawn(c.runWorker)
	}
}

// sendLocked asks the store once for the current batch. It releases the lock meanwhile.
func (c *coalescer) sendLocked() {
	if c.current == nil {
		c.current, c.next = c.next, nil
	}
	current, rt := c.current, c.getSequence().runtime
	count, hasCallers := current.neededCount-current.receivedCount, current.waitingCount > 0
	c.mu.Unlock()
	ctx, cancel := context.WithTimeout(rt.ctx, rt.Timeout)
	block, err := c.allocator.fetch(ctx, count)
	cancel()
	isExhausted := errors.Is(err, strategies.ErrExhausted)
	if err != nil && !hasCallers && !rt.IsClosed() {
		rt.Logger.Warn("idgen: cannot reserve ahead", "error", err)
	}
	c.mu.Lock()

	// Too few keys remain for the whole batch, but some of its callers may fit.
	availableCount := current.receivedCount + getRemainingCount(err)
	if isExhausted && 0 < availableCount && availableCount < current.neededCount {
		current.fitPortions(availableCount)
		current.exhaustedErr, err = err, nil
	}
	c.lastErr = err
	if err != nil {
		c.handleFailureLocked()
		return
	}
	c.failureCount, c.retryAt = 0, time.Time{}
	if block.Count > 0 {
		current.blocks = append(current.blocks, block)
		current.receivedCount += block.Count
	}
	if current.receivedCount >= current.neededCount {
		current.finish(nil)
		c.current = nil
	}
}

// handleFailureLocked retries once at once, which hides a dropped connection. After that the callers
// get the error, and later ones wait for an attempt that backs off.
func (c *coalescer) handleFailureLocked() {
	c.failureCount++
	isExhausted := errors.Is(c.lastErr, strategies.ErrExhausted)
	// An exhausted allocator may send no request, so its probes would repeat without closing the circuit.
	isCircuitOpen := !isExhausted && c.allocator.counter.circuitOpenErr.Load() != nil
	switch {
	case isExhausted: // neither a retry nor a backoff would help
	case c.failureCount == 1 && !isCircuitOpen:
		return
	default:
		c.retryAt = time.Now().Add(min(minBackoff<<min(c.failureCount-1, 16), maxBackoff))
	}
	c.current.finish(c.lastErr)
	c.current = nil
	if isCircuitOpen { // the next callers would only wait as long again
		c.getNextLocked().finish(c.lastErr)
		c.next = nil
		c.getNextLocked().isRefill = true
	}
}
