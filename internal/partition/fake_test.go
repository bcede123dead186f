package partition

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/gorm-idgen/idgen/strategies"
)

// A fakeServer keeps one counter in memory. Its tests run on synctest's clock.
type fakeServer struct {
	mu sync.Mutex
	fakeDisk
	restarted bool
	jumped    bool // since the last reservation
	down      bool
}

type fakeDisk struct {
	record          string
	counter, shards int64
}

// clockLine rises faster than any counter.
func clockLine() int64 { return time.Now().UnixNano() }

func (s *fakeServer) disk() fakeDisk {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.fakeDisk
}

func (s *fakeServer) restore(disk fakeDisk) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fakeDisk, s.restarted = disk, disk.record != ""
}

func (s *fakeServer) setDown(down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down = down
}

// A fakeStore is one client's link to a server. Requests and replies take a random time.
type fakeStore struct {
	server *fakeServer
	delays *rand.Rand
}

func (f fakeStore) travel(ctx context.Context) error {
	delay := time.Duration(1+f.delays.IntN(1e6)) << f.delays.IntN(6)
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (f fakeStore) call(ctx context.Context, work func(*fakeServer) error) error {
	if err := f.travel(ctx); err != nil {
		return err
	}
	s := f.server
	s.mu.Lock()
	err := errors.New("the server is down")
	if !s.down {
		if s.restarted {
			s.counter, s.restarted, s.jumped = max(s.counter, clockLine()), false, true
		}
		err = work(s)
	}
	s.mu.Unlock()
	return errors.Join(err, f.travel(ctx))
}

func (f fakeStore) Inspect(ctx context.Context, req strategies.Request) (state State, err error) {
	err = f.call(ctx, func(s *fakeServer) error {
		s.shards = max(s.shards, req.Shards)
		state = State{Record: s.record, HighWaterMark: s.counter, Shards: s.shards}
		return nil
	})
	if err != nil {
		return State{}, err
	}
	return state, nil
}

func (f fakeStore) ApplyChange(ctx context.Context, _ strategies.Request, change Change) error {
	return f.call(ctx, func(s *fakeServer) error {
		if s.record == change.From {
			s.record, s.counter = change.To, max(s.counter, change.Floor)
			if change.Lost {
				s.counter = max(s.counter, clockLine())
			}
		}
		return nil
	})
}

func (f fakeStore) Advance(ctx context.Context, req strategies.Request, expected Partition, _ int64) (passed strategies.Block, err error) {
	err = f.call(ctx, func(s *fakeServer) error {
		if s.record != expected.Record {
			return ErrPartitionChanged
		}
		passed = strategies.Block{First: max(s.counter, req.Floor) + 1, Count: req.Count * expected.Stride, Jumped: s.jumped}
		s.counter, s.jumped = passed.Last(), false
		return nil
	})
	return passed, err
}

func (f fakeStore) Release(ctx context.Context, expected Partition, end, to int64) error {
	return f.call(ctx, func(s *fakeServer) error {
		if s.record == expected.Record && s.counter == end {
			s.counter = to
		}
		return nil
	})
}
