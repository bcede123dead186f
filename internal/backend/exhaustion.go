package backend

import (
	"fmt"

	"github.com/gorm-idgen/idgen/strategies"
)

// ExhaustedError is strategies.ErrExhausted for a request that reserved nothing, because fewer than
// Request.Needed keys remain. A smaller request may succeed.
type ExhaustedError struct {
	RemainingCount int64 // an upper bound of the keys that remain
	MaxKey         int64 // Request.Max
}

func (e ExhaustedError) Error() string {
	if e.RemainingCount == 0 {
		return fmt.Sprintf("%v: the next key would be above %d", strategies.ErrExhausted, e.MaxKey)
	}
	return fmt.Sprintf("%v: at most %d keys remain up to %d, and the call needs more", strategies.ErrExhausted, e.RemainingCount, e.MaxKey)
}

func (ExhaustedError) Unwrap() error { return strategies.ErrExhausted }

// CheckRemaining returns an ExhaustedError unless remainingCount keys satisfy req. A request that no
// caller waits for needs one key.
func CheckRemaining(req strategies.Request, remainingCount int64) error {
	if remainingCount >= max(req.Needed, 1) {
		return nil
	}
	return ExhaustedError{RemainingCount: max(remainingCount, 0), MaxKey: req.Max}
}
