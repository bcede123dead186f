package allocator

import (
	"context"
	"sync"
	"time"

	"github.com/gorm-idgen/idgen/internal/backend"
)

const (
	// validationInterval and the second that a store waits for a deleted row add up to less than two
	// seconds, after which a new process must find the counter recovered.
	validationInterval = 750 * time.Millisecond
	// maxValidationWait is how long a suspended cache waits for the store before it resumes anyway.
	maxValidationWait = 50 * time.Millisecond
)

// A validator checks the caches of one store for a loss. A timer validates those in use in the
// background, and suspends the others. A suspended cache has no window, so its next caller comes here
// and waits for a validation. When all caches are suspended, there is no timer.
type validator struct {
	runtime *Runtime

	mu           sync.Mutex // is locked before a cache's, and never held during I/O
	watches      map[*Allocator]*watch
	due          []*watch
	hasTimer     bool
	hasWorker    bool
	requestStart time.Time // zero unless a request is in flight
}

// A watch lasts from the first use of a suspended cache until the cache is suspended again.
type watch struct {
	allocator        *Allocator
	resumed          chan struct{}
	isResumed, isDue bool
}

func (r *Runtime) getValidator(source backend.CacheValidator) *validator {
	stored, _ := r.validators.LoadOrStore(source.StoreID(), &validator{runtime: r, watches: map[*Allocator]*watch{}})
	return stored.(*validator)
}

// requestValidation returns nil if the cache can be used now, and otherwise a channel that is closed when it can.
func (a *Allocator) requestValidation() <-chan struct{} {
	if a.cache == nil || !a.cache.isSuspended.Load() || a.cache.countKeys() == 0 {
		return nil
	}
	return a.validator.startWatch(a, true)
}

// startWatch resumes the cache of a. With needsValidation, it does so after a validation or maxValidationWait.
func (v *validator) startWatch(a *Allocator, needsValidation bool) <-chan struct{} {
	v.mu.Lock()
	defer v.mu.Unlock()
	if w := v.watches[a]; w != nil {
		return w.resumed
	}
	w := &watch{allocator: a, resumed: make(chan struct{})}
	v.watches[a] = w
	v.startTimerLocked()
	isStoreSlow := !v.requestStart.IsZero() && time.Since(v.requestStart) > maxValidationWait
	if needsValidation {
		v.enqueueLocked(w)
	}
	if !needsValidation || isStoreSlow {
		w.resumeLocked()
		return w.resumed
	}
	time.AfterFunc(maxValidationWait, func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		w.resumeLocked()
	})
	return w.resumed
}

func (w *watch) resumeLocked() {
	if !w.isResumed {
		w.isResumed = true
		w.allocator.cache.resume()
		close(w.resumed)
	}
}

func (v *validator) startTimerLocked() {
	if !v.hasTimer && len(v.watches) > 0 && !v.runtime.IsClosed() {
		v.hasTimer = true
		time.AfterFunc(validationInterval, v.handleTimer)
	}
}

func (v *validator) handleTimer() {
	v.mu.Lock()
	defer v.mu.Unlock()
	for a, w := range v.watches {
		switch {
		case !w.isResumed: // its validation is under way
		case a.cache.suspendIfUnused():
			delete(v.watches, a)
		default:
			v.enqueueLocked(w)
		}
	}
	v.hasTimer = false
	v.startTimerLocked()
}

func (v *validator) enqueueLocked(w *watch) {
	if !w.isDue {
		w.isDue = true
		v.due = append(v.due, w)
	}
	if !v.hasWorker {
		v.hasWorker = v.runtime.spawn(v.runWorker)
	}
}

// runWorker sends one request at a time, for all watches that are due.
func (v *validator) runWorker() {
	v.mu.Lock()
	defer v.mu.Unlock()
	for len(v.due) > 0 && !v.runtime.IsClosed() {
		batch := v.due
		v.due = nil
		for _, w := range batch {
			w.isDue = false
		}
		v.requestStart = time.Now()
		v.mu.Unlock()
		v.validateBatch(batch)
		v.mu.Lock()
		v.requestStart = time.Time{}
		for _, w := range batch {
			w.resumeLocked()
		}
	}
	v.hasWorker = false
}

// validateBatch empties the caches whose counters have had a loss, and starts the refills that recover those.
func (v *validator) validateBatch(batch []*watch) {
	var sources []backend.CacheValidator
	isListed := map[backend.CacheValidator]bool{}
	for _, w := range batch {
		if source := w.allocator.cache.source; !isListed[source] {
			isListed[source] = true
			sources = append(sources, source)
		}
	}
	ctx, cancel := context.WithTimeout(v.runtime.validationCtx, v.runtime.Timeout)
	defer cancel()
	validate := func() error { return sources[0].Validate(ctx, sources) }
	// One retry hides a dropped connection. In an outage the caches stay in use, and refills report the error.
	if callSafely(validate) != nil && ctx.Err() == nil {
		_ = callSafely(validate)
	}
	for _, w := range batch {
		w.allocator.cache.discardIfLost()
		if w.allocator.cache.needsRecovery() {
			w.allocator.coalescer.triggerRefill()
		}
	}
}
