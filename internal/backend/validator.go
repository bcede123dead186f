package backend

import "context"

// CacheValidator is one counter of a store that can detect that cached blocks may be issued again.
// It never sees a block, so it also serves a strategy that wraps the counter and transforms its keys.
type CacheValidator interface {
	// StoreID returns a map key that is equal for the counters that one Validate can serve.
	StoreID() any
	// Validate reads all counters of batch. The receiver is any of them. It fails if a server does not answer.
	Validate(ctx context.Context, batch []CacheValidator) error
	// LossCount rises when Validate or a reservation detects a loss. All earlier blocks are then invalid.
	LossCount() int64
	// NeedsRecovery reports whether Validate has detected a loss that the next reservation will repair.
	NeedsRecovery() bool
}
