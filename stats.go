package idgen

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/gorm-idgen/idgen/internal/allocator"
	"github.com/gorm-idgen/idgen/internal/field"
	"github.com/gorm-idgen/idgen/strategies"
)

// Stats is a snapshot of one sequence in this process.
type Stats = strategies.Stats

// Reservation describes one request to a store. See Config.OnReserve.
type Reservation = strategies.Reservation

// Stats returns a snapshot of each sequence that the plugin has met, sorted by name.
func (p *Plugin) Stats() []Stats {
	var all []Stats
	for _, s := range p.listSequences() {
		all = append(all, s.Stats())
	}
	return all
}

// Ready checks the stores and fills empty caches, for start-up and for a readiness probe. It
// covers the sequences that the plugin has met, so call Validate or Sequence first. With several
// primaries, one that works is enough.
func (p *Plugin) Ready(ctx context.Context) error {
	err := p.usable()
	if err != nil {
		return err
	}
	stores := p.listStores()
	if len(stores) == 0 && len(p.strategies) > 0 {
		return errors.New("idgen: no sequence is known yet (call idgen.Validate with your models first)")
	}
	if err := p.checkModels(ctx); err != nil {
		return err
	}
	var scans sync.WaitGroup
	errs := make([]error, len(stores))
	for i, store := range stores {
		scans.Go(func() { errs[i] = store.CheckTables(ctx) })
	}
	scans.Wait()
	if err := cmp.Or(errs...); err != nil {
		return fmt.Errorf("idgen: %w", err)
	}
	for _, store := range stores {
		if err := store.Sequence.Ready(ctx); err != nil {
			return fmt.Errorf("idgen: %w", err)
		}
	}
	return nil
}

// checkModels reads on the application's pool, whose driver may ignore the deadline. A database that does
// not answer may be one shard of many, so that is no error.
func (p *Plugin) checkModels(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, p.runtime.Timeout)
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- p.chain.CheckTables(ctx) }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return nil
	}
}

func (p *Plugin) listStores() (stores []*field.Store) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(p.stores)) {
		stores = append(stores, p.stores[name])
	}
	return stores
}

func (p *Plugin) listSequences() (sequences []*allocator.Sequence) {
	for _, store := range p.listStores() {
		sequences = append(sequences, store.Sequence)
	}
	return sequences
}
