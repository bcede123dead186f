package redisid

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/internal/partition"
	"github.com/gorm-idgen/idgen/strategies"
)

// A sequence is one prefix on one primary. It is what the two modes with scripts share.
type sequence struct {
	*Strategy
	server    *server
	prefix    string
	keys      []string              // the hash with the state, and the counter if there is one
	uncounted atomic.Int64          // keys that the daily count still lacks
	countErr  atomic.Pointer[error] // of the last failed update of the daily count, until a block reports it
	dated     atomic.Pointer[datedKeys]
}

// datedKeys are a sequence's keys and the daily key of one second.
type datedKeys struct {
	second int64
	keys   []string
}

func (s *Strategy) newSequence(server *server, prefix string, keys ...string) *sequence {
	return &sequence{Strategy: s, server: server, prefix: prefix, keys: slices.Clip(keys)}
}

// record runs a script that includes lua/record.lua, and returns the state and the script's own
// numbers. The zero change changes nothing.
func (q *sequence) record(ctx context.Context, script *redis.Script, req strategies.Request, change partition.Change, args ...any) (partition.State, []int64, error) {
	args = append([]any{time.Now().UnixMilli(), change.From, change.To, req.Shards}, args...)
	reply, err := q.server.run(ctx, script, q.keys, args...).StringSlice()
	if err != nil {
		return partition.State{}, nil, err
	}
	numbers := make([]int64, len(reply)-1)
	for i, text := range reply[1:] {
		if numbers[i], err = strconv.ParseInt(text, 10, 64); err != nil {
			return partition.State{}, nil, err
		}
	}
	return partition.State{Record: reply[0], Shards: numbers[0]}, numbers[1:], nil
}

// reserve runs a reserving script until it issues, and returns the script's own numbers. It leaves
// the MaxKey of an backend.ExhaustedError to partition.Set, which sums the counts of all primaries.
func (q *sequence) reserve(ctx context.Context, script *redis.Script, now time.Time, args ...any) ([]int64, error) {
	for {
		keys, withDailyKey := q.keys, !q.server.severalSlots.Load()
		if withDailyKey {
			keys = q.withDailyKey(now)
		}
		reply, err := q.server.run(ctx, script, keys, args...).Int64Slice()
		switch {
		case err != nil && withDailyKey && isCrossSlot(err):
			q.server.severalSlots.Store(true) // what looks like one server is a proxy before a Cluster
			continue
		case err != nil:
			return nil, err
		case reply[0] == replyIssued:
			return reply[1:], nil
		case reply[0] == replyMoved:
			return nil, partition.ErrPartitionChanged
		case reply[0] == replyLost:
			return nil, lostError{bounded: reply[1] == 1, missing: reply[2] == 1}
		case reply[0] == replyExhausted:
			return nil, backend.ExhaustedError{RemainingCount: reply[1]}
		case reply[1] > time.Minute.Microseconds():
			return nil, fmt.Errorf("%w: the counter or its floor is far above 8 keys for each microsecond since 2024, the ceiling where it would resume after a loss", strategies.ErrExhausted)
		}
		select {
		case <-time.After(time.Duration(reply[1]) * time.Microsecond):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// isCrossSlot recognises Redis's CROSSSLOT, and the words that proxies use for it.
func isCrossSlot(err error) bool {
	return redis.HasErrorPrefix(err, "CROSSSLOT") || strings.Contains(err.Error(), "same slot")
}

func (q *sequence) withDailyKey(now time.Time) []string {
	dated := q.dated.Load()
	if dated == nil || dated.second != now.Unix() {
		dated = &datedKeys{now.Unix(), append(q.keys, q.dailyKeyAt(now))}
		q.dated.Store(dated)
	}
	return dated.keys
}

func (q *sequence) dailyKeyAt(now time.Time) string {
	return q.dailyKey.format(q.prefix, now.In(q.zone)) + q.server.tag
}

// countLater adds to the daily key if that is in another slot, where the script could not reach it.
// That slot's master may be down or frozen, so no caller waits.
func (q *sequence) countLater(n int64) {
	if !q.server.severalSlots.Load() {
		return
	}
	if alreadyCounting := q.uncounted.Add(n) != n; alreadyCounting {
		return
	}
	q.counting.Go(func() {
		for pending := n; pending > 0; pending = q.uncounted.Add(-pending) {
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			_, err := q.server.incrBy(ctx, q.dailyKeyAt(time.Now()), pending)
			cancel()
			if err != nil {
				q.countErr.Store(new(fmt.Errorf("daily count: %w", err)))
			}
		}
	})
}

// takeCountError returns and clears countErr.
func (q *sequence) takeCountError() error {
	if err := q.countErr.Swap(nil); err != nil {
		return *err
	}
	return nil
}
