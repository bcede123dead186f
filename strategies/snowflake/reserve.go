package snowflake

import (
	"context"
	"time"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
	"github.com/gorm-idgen/idgen/strategies"
)

// A lease grows with the age of its process: a short-lived one soon frees its worker, and a
// long-lived one outlasts an outage. Durations are in milliseconds.
const (
	firstLeaseDuration = 10_000
	leasePerAge        = 2
	renewalsPerLease   = 8
	minLeaseDuration   = 100 // of one that starts after the time that a recovery invalidated
)

// reserve is the slow way to keys: it renews the lease, or waits for the clock.
func (s *Strategy) reserve(ctx context.Context, req strategies.Request) (strategies.Block, error) {
	var jumped bool
	for {
		if !sqlstore.IsInTransaction(req.Tx) {
			isJump, err := s.renewLease(ctx, req.Tx, false)
			jumped = jumped || isJump
			if err != nil {
				return strategies.Block{Jumped: jumped}, err
			}
		} else if !s.generator.getStatus().hasTime {
			return s.reserveOneTick(ctx, req)
		}
		if keys, _ := s.generator.generateKeys(req.Count); keys.Count > 0 && keys.First > req.Floor {
			keys.Jumped = jumped
			return keys, nil
		}
		if err := backend.Sleep(ctx, time.Millisecond); err != nil {
			return strategies.Block{Jumped: jumped}, err
		}
	}
}

func (s *Strategy) probe(ctx context.Context, req strategies.Request) (strategies.Block, error) {
	isJump, err := s.renewLease(ctx, req.Tx, true)
	return strategies.Block{Jumped: isJump}, err
}

// renewLease leases more time, if that is due or forced.
func (s *Strategy) renewLease(ctx context.Context, tx strategies.Executor, force bool) (isJump bool, err error) {
	select {
	case s.renewing <- struct{}{}:
		defer func() { <-s.renewing }()
	case <-ctx.Done():
		return false, ctx.Err()
	}
	status := s.generator.getStatus()
	if !status.due && !force {
		return false, nil
	}
	if status.latest.until == 0 {
		s.firstLeased = time.Now()
	}
	duration := min(firstLeaseDuration+leasePerAge*time.Since(s.firstLeased).Milliseconds(), maxRequestedDuration)
	grant, err := s.table.acquireLease(ctx, tx, leaseRequest{held: status.latest, unusedFrom: status.unused, duration: duration, minDuration: max(minLeaseDuration, s.table.tickMillis)})
	if err == nil {
		s.generator.addLease(grant, duration/renewalsPerLease)
	}
	return grant.isJump, err
}

// reserveOneTick serves a statement whose SQLite transaction holds the store's only write lock.
// A rollback would undo the lease, so it covers no more than that statement's keys.
func (s *Strategy) reserveOneTick(ctx context.Context, req strategies.Request) (keys strategies.Block, err error) {
	for keys.Count == 0 && err == nil {
		var grant leaseGrant
		grant, err = s.table.acquireLease(ctx, req.Tx, leaseRequest{unusedFrom: s.generator.getStatus().current})
		if err != nil {
			break
		}
		keys = s.generator.generateKeysOnce(grant.leasedRange, req.Count, req.Floor)
		if farAhead := grant.from >= grant.clock.now()+maxLead; farAhead {
			err = backend.Sleep(ctx, s.layout.Unit)
		}
	}
	return keys, err
}

// Close gives back the rest of the lease and closes the strategy's own connections. The plugin's
// Close calls it.
func (s *Strategy) Close() error {
	status := s.generator.stop()
	if status.hasTime {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = s.table.releaseLease(ctx, status.latest, status.unused) // or the lease ends by itself
	}
	s.table.db.Close()
	return nil
}

// Lease is a worker that is taken.
type Lease struct {
	Worker int       `json:"worker"`
	Until  time.Time `json:"leased_until"` // in UTC
}

// Leases returns the table's workers whose lease has not ended, whatever their layout and range.
// It changes nothing.
func (s *Strategy) Leases(ctx context.Context) ([]Lease, error) {
	if s.err != nil {
		return nil, s.err
	}
	return s.table.listLeases(ctx)
}
