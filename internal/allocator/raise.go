package allocator

import (
	"context"
	"errors"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/strategies"
)

// Raise makes the store's counter at least floor, and drops the cached keys up to there.
func (a *Allocator) Raise(ctx context.Context, floor int64) error {
	err := a.counter.sequence.runtime.Run(ctx, func(ctx context.Context) error { return a.raiseStore(ctx, floor) })
	if err == nil {
		a.counter.RaiseLowerBound(floor)
	}
	return err
}

func (a *Allocator) raiseStore(ctx context.Context, floor int64) error {
	raise := backend.Get(a.counter.source).Raise
	if raise == nil { // the public contract can move a counter only by a reservation
		req := a.newRequest(1, 1)
		req.Floor = max(req.Floor, floor-1)
		_, err := a.counter.reserve(ctx, req)
		return err
	}
	// The probe seeds a new counter from the tables, and detects a loss that the raise would hide.
	// An exhausted counter is still raised, since a closing process could release keys below floor.
	req := a.newRequest(0, 0)
	if err := a.counter.probe(ctx, req); err != nil && !errors.Is(err, strategies.ErrExhausted) {
		return err
	}
	_, err := a.counter.callSource(ctx, req, func(ctx context.Context, req strategies.Request) (Block, error) {
		return Block{}, raise(ctx, req, floor)
	})
	return a.counter.sequence.wrapError(err)
}
