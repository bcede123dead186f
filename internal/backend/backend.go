// Package backend is what the built-in strategies add to the public contract of package strategies.
// It travels in strategies.Source, so a strategy that wraps another keeps it.
package backend

import (
	"context"

	"github.com/google/uuid"

	"github.com/gorm-idgen/idgen/internal/uuidgen"
	"github.com/gorm-idgen/idgen/strategies"
)

// Backend is the optional abilities of one source. Each field may be nil.
type Backend struct {
	// TimeoutHint, if not empty, is added to the error of a caller that gets no answer in time.
	TimeoutHint string
	// Batch reserves for this source together with others of its strategy. Without it, each source
	// gets its own call of Source.Reserve.
	Batch BatchReserver
	// Probe replaces Source.Check. Its block has no keys, but reports a jump or a warning.
	Probe func(ctx context.Context, req strategies.Request) (strategies.Block, error)
	// Raise makes all later reservations exceed floor, on every primary and without using up a key.
	// It follows a Probe or a Source.Check with the same req.
	Raise func(ctx context.Context, req strategies.Request, floor int64) error
	// Validator detects a loss while keys come from a cache. Without it, cached keys are always used up.
	Validator CacheValidator
	// GORM is a *gormbackend.Backend. This package does not import GORM, so that redisid need not.
	GORM strategies.Backend
	// GenerateIDs replaces the plugin's generator of 128-bit ids, which makes them repeatable in tests.
	GenerateIDs func(version uuid.Version, count int, yield func(int, uuidgen.Key)) error
	// Close closes the strategy.
	Close func() error
}

// IsBackend implements strategies.Backend.
func (*Backend) IsBackend() {}

// Get returns the backend of a source, or an empty one.
func Get(source strategies.Source) *Backend {
	if found, isBuiltIn := source.Backend.(*Backend); isBuiltIn {
		return found
	}
	return &Backend{}
}

// BatchReserver is one counter of a store that can serve many with one request.
type BatchReserver interface {
	// ReserveBatch returns for each request what Source.Reserve of its counter would. The receiver is
	// any counter of the batch. A counter can occur in several requests.
	ReserveBatch(ctx context.Context, requests []CounterRequest) []Result
}

// CounterRequest is one counter's part of a batch.
type CounterRequest struct {
	Counter BatchReserver
	strategies.Request
}

// Result is the answer to a CounterRequest.
type Result struct {
	Block strategies.Block
	Err   error
}
