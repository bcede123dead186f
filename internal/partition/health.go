package partition

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	attemptTimeout = 500 * time.Millisecond
	minBackoff     = 2 * time.Second
	maxBackoff     = time.Minute
)

// Health is what all sequences of a strategy know about one server. After a failure the server is
// in backoff, and is tried last.
type Health struct {
	backoffEnd  atomic.Pointer[time.Time]
	lastBackoff atomic.Int64 // a time.Duration
}

func (h *Health) inBackoff() bool {
	end := h.backoffEnd.Load()
	return end != nil && time.Until(*end) > 0
}

func (h *Health) recordFailure() {
	if h.inBackoff() {
		return
	}
	backoff := min(max(2*time.Duration(h.lastBackoff.Load()), minBackoff), maxBackoff)
	h.lastBackoff.Store(int64(backoff))
	h.backoffEnd.Store(new(time.Now().Add(backoff)))
}

func (h *Health) recordSuccess() {
	h.lastBackoff.Store(0)
	h.backoffEnd.Store(nil)
}

// withAttemptTimeout limits a request while another server remains to be tried.
func withAttemptTimeout(ctx context.Context, isLastCandidate bool) (context.Context, context.CancelFunc) {
	if isLastCandidate {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, attemptTimeout)
}
