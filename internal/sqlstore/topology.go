package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorm-idgen/idgen/strategies"
)

const (
	probeCount = 3                // connections that validateTopology compares
	flapWindow = 10 * time.Second // an address that returns to a server within this is a balancer
)

var errBalanced = fmt.Errorf("%w: the store's address leads to more than one writable server, and they could reserve the same keys "+
	"(point it at one primary, or pass New a *gorm.DB for each of several independent ones)", strategies.ErrMisconfigured)

// validateTopology makes sure, before the first request and after a suspicion, that the address leads to one
// server of a product that can be a store.
func (d *DB) validateTopology(ctx context.Context) error {
	if d.servers.isValidated.Load() {
		return nil
	}
	return d.inTurn(ctx, func() error {
		if d.servers.isValidated.Load() {
			return nil
		}
		d.servers.reset()
		err := d.withConn(ctx, func(c Conn) error {
			var version string
			if err := c.Query(c.Store.Version, nil, Into(&version)); err != nil {
				return err
			}
			// They speak the protocol, but have no start time that tells of a loss.
			for _, product := range []string{"TiDB", "CockroachDB"} {
				if strings.Contains(version, product) {
					return fmt.Errorf("%w: %w", strategies.ErrMisconfigured, unsupported(product))
				}
			}
			if c.isReadWriteSplit() {
				return ErrReadWriteSplit
			}
			server, err := c.Describe()
			if err != nil || d.maxIdle == 0 {
				return err
			}
			return d.compareConnections(ctx, server, probeCount-1)
		})
		d.servers.isValidated.Store(err == nil)
		return err
	})
}

// isReadWriteSplit reports whether a plain SELECT reaches another server than one that locks, which
// a proxy that splits reads from writes sends to the primary.
func (c Conn) isReadWriteSplit() bool {
	var plain, locking string
	err := errors.Join(c.Query(c.Store.ServerName, nil, Into(&plain)), c.Query(c.Store.ServerName+" FOR UPDATE", nil, Into(&locking)))
	return err == nil && plain != locking
}

// compareConnections opens n more connections at once, which a balancer would spread over its servers.
func (d *DB) compareConnections(ctx context.Context, first Server, n int) error {
	err := d.withConn(ctx, func(c Conn) error {
		switch server, err := c.Describe(); {
		case err != nil:
			return err
		case server.identity() != first.identity():
			return errBalanced
		case n > 1:
			return d.compareConnections(ctx, first, n-1)
		}
		return nil
	})
	if errors.Is(err, errBalanced) {
		return err
	}
	return nil // an account may be allowed only one connection
}

// servers remembers where an address has led.
type servers struct {
	isValidated atomic.Bool

	mu       sync.Mutex
	latest   Server
	previous string // the identity before that of latest
	changed  time.Time
}

func (s *servers) findOrigin(instanceID string) (origin, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latest.origin, s.latest.InstanceID == instanceID
}

// recordServer fails if the address has led to this server, to another, and now back to this one.
func (s *servers) recordServer(server Server) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	left := s.latest
	s.latest = server
	if left.InstanceID == server.InstanceID || left.identity() == server.identity() {
		return nil
	}
	flapping := server.identity() == s.previous && time.Since(s.changed) < flapWindow
	s.previous, s.changed = left.identity(), time.Now()
	if flapping {
		s.isValidated.Store(false)
		return errBalanced
	}
	return nil
}

func (s *servers) reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latest, s.previous = Server{}, ""
}
