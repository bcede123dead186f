package partition

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/gorm-idgen/idgen/internal/backend"
)

// LossDetector is a Store whose blocks can be validated. A Set of them is a backend.CacheValidator.
type LossDetector interface {
	// DetectLosses reads all of batch, which are on the receiver's server. It returns the indexes of
	// those in which it has detected a new loss, also together with an error.
	DetectLosses(ctx context.Context, batch []LossDetector) ([]int, error)
	// LossCount rises with each loss that DetectLosses or Advance detects.
	LossCount() int64
}

// StoreID implements backend.CacheValidator. All sets of a strategy share the Health of each server.
func (s *Set) StoreID() any { return s.primaries[0].health }

// Validate implements backend.CacheValidator. It reads the primaries concurrently.
func (s *Set) Validate(ctx context.Context, batch []backend.CacheValidator) error {
	ctx, cancel := withAttemptTimeout(ctx, len(s.primaries) == 1)
	defer cancel()
	errs := make([]error, len(s.primaries))
	var reads sync.WaitGroup
	for i := range s.primaries {
		primaries := make([]*Primary, len(batch))
		for j, member := range batch {
			primaries[j] = member.(*Set).primaries[i]
		}
		reads.Go(func() { errs[i] = validatePrimaries(ctx, primaries) })
	}
	reads.Wait()
	return errors.Join(errs...)
}

// validatePrimaries reads the primaries of different sets on one server.
func validatePrimaries(ctx context.Context, primaries []*Primary) error {
	detectors := make([]LossDetector, len(primaries))
	for i, primary := range primaries {
		detectors[i] = primary.store.(LossDetector)
	}
	lostIndexes, err := detectors[0].DetectLosses(ctx, detectors)
	for _, i := range lostIndexes {
		primaries[i].needsRecovery.Store(true)
	}
	return err
}

// LossCount implements backend.CacheValidator.
func (s *Set) LossCount() (count int64) {
	for _, primary := range s.primaries {
		count += primary.store.(LossDetector).LossCount()
	}
	return count
}

// NeedsRecovery implements backend.CacheValidator.
func (s *Set) NeedsRecovery() bool { return s.findUnrecovered() >= 0 }

// findUnrecovered returns the index of a primary that needs recovery, or -1.
func (s *Set) findUnrecovered() int {
	return slices.IndexFunc(s.primaries, func(p *Primary) bool { return p.needsRecovery.Load() })
}
