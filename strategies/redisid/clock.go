package redisid

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/gorm-idgen/idgen/internal/partition"
	"github.com/gorm-idgen/idgen/strategies"
)

const (
	// clockBit is set in the sequence part of the default mode's keys, and never in that of mode=incr.
	clockBit   = 1 << 31
	lastSecond = 1<<31 - 1
	// halfRun limits both a batch and its jitter, so that the two fit into one run of a lane.
	halfRun = 1 << 16

	markPrefix = "idgen:mark:"
)

var errNoRunID = errors.New("INFO gives no run_id, so a promoted replica cannot be detected and may repeat the keys of " +
	"a primary that still takes writes (allow +info, or keep one writable primary at a time)")

// clock is the default mode on one primary. lua/clock_state.lua and lua/clock_reserve.lua explain it.
type clock struct {
	*sequence
	lastReply        atomic.Int64 // in Unix milliseconds
	hasReportedRunID atomic.Bool  // errNoRunID was returned
}

func (s *Strategy) newClock(server *server, prefix string) partition.Store {
	// One mark for a prefix, whatever the day, the zone or the pattern of the daily key.
	return &clock{sequence: s.newSequence(server, prefix, markPrefix+prefix+server.tag)}
}

// Inspect implements partition.Store.
func (c *clock) Inspect(ctx context.Context, req strategies.Request) (partition.State, error) {
	state, top, err := c.record(ctx, clockRecord, req, partition.Change{}, 0, 0)
	if err == nil {
		state.HighWaterMark, err = joinKey(top[0]-c.epoch, clockBit+top[1])
	}
	return state, err
}

// ApplyChange implements partition.Store. It ignores change.Lost, because the clock covers any loss.
func (c *clock) ApplyChange(ctx context.Context, req strategies.Request, change partition.Change) error {
	second, position := c.pointAfter(change.Floor)
	_, _, err := c.record(ctx, clockRecord, req, change, second, position)
	return err
}

// Advance implements partition.Store.
func (c *clock) Advance(ctx context.Context, req strategies.Request, expected partition.Partition, highWaterMark int64) (strategies.Block, error) {
	keys, now := min(req.Count, halfRun/expected.Stride), time.Now()
	second, position := c.pointAfter(max(req.Floor, highWaterMark))
	reply, err := c.reserve(ctx, clockReserve, now, now.UnixMilli(), expected.Record, keys*expected.Stride, keys,
		rand.IntN(halfRun), second, position, now.UnixMilli()-c.lastReply.Load())
	if err != nil {
		return strategies.Block{}, err
	}
	warning := c.takeCountError()
	if keys > 0 {
		if lacksRunID := reply[2] == 1; lacksRunID && !c.hasReportedRunID.Swap(true) {
			warning = errors.Join(warning, errNoRunID)
		}
		c.lastReply.Store(now.UnixMilli())
		c.countLater(keys)
	}
	first, err := joinKey(reply[0]-c.epoch, clockBit+reply[1])
	return strategies.Block{First: first, Count: keys * expected.Stride, Warning: warning}, err
}

// pointAfter returns the Unix second and the position that follow a key, or zeros if there is none.
func (c *clock) pointAfter(key int64) (second, position int64) {
	if key <= 0 {
		return 0, 0
	}
	return key>>32 + c.epoch, key%clockBit + 1
}

// joinKey makes a key of the seconds since the epoch and a sequence.
func joinKey(second, sequence int64) (int64, error) {
	switch {
	case second < 0:
		return 0, fmt.Errorf("the clock is %d seconds before the epoch", -second)
	case second > lastSecond:
		return 0, fmt.Errorf("%w: 31 bits of seconds have passed since the epoch", strategies.ErrExhausted)
	}
	return second<<32 + sequence, nil
}
