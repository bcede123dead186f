package redisid

import (
	"context"
	"fmt"
	"time"

	"github.com/gorm-idgen/idgen/strategies"
)

// incr returns the source of mode=incr.
func (s *Strategy) incr(prefix string) strategies.Source {
	// The date follows from the second, so all keys of one second come from one counter.
	add := func(ctx context.Context, second, n int64) (int64, error) {
		return s.servers[0].incrBy(ctx, s.dailyKey.format(prefix, time.Unix(s.epoch+second, 0).UTC()), n)
	}
	return strategies.Source{
		Check: func(ctx context.Context, _ strategies.Request) error {
			second := s.wallSecond(time.Now())
			last, err := add(ctx, second, 0)
			if err == nil {
				_, err = incrKey(second, last+1)
			}
			return err
		},
		Reserve: func(ctx context.Context, req strategies.Request) (strategies.Block, error) {
			second := max(s.wallSecond(time.Now()), req.Floor>>32)
			for n := req.Count; ; {
				last, err := add(ctx, second, n)
				if err != nil {
					return strategies.Block{}, err
				}
				sequence := last - req.Count + 1
				first, err := incrKey(second, sequence)
				if err != nil || first > req.Floor {
					return strategies.Block{First: first, Count: min(req.Count, clockBit-sequence), Jumped: n != req.Count}, err
				}
				n = req.Floor - first + 1 + req.Count // Redis lost the key: pass this process's own keys
			}
		},
	}
}

func incrKey(second, sequence int64) (int64, error) {
	if sequence < 1 || sequence >= clockBit {
		return 0, fmt.Errorf("%w: the day's counter is at %d, outside 31 bits", strategies.ErrExhausted, sequence)
	}
	return joinKey(second, sequence)
}

// wallSecond counts as the Java recipe does: it reads the zone's wall clock as if that were UTC.
func (s *Strategy) wallSecond(t time.Time) int64 {
	_, offset := t.In(s.zone).Zone()
	return t.Unix() + int64(offset) - s.epoch
}
