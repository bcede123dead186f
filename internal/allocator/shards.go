package allocator

import (
	"context"

	"github.com/gorm-idgen/idgen/internal/partition"
)

// FillShards replaces each remainder in keys by a key that leaves it when divided by shards.
//
// Keys are never transformed. Any run of `shards` numbers has one for each remainder, so it takes
// as many runs as the busiest shard has rows, and drops the numbers that no row wants.
func (a *Allocator) FillShards(ctx context.Context, shards int64, keys []int64) error {
	// For each remainder, the rows that wait for it: a list that is linked through keys itself.
	queues := make([]struct{ first, length int32 }, shards)
	var longest int32
	for row := len(keys) - 1; row >= 0; row-- {
		q := &queues[keys[row]]
		keys[row], q.first, q.length = int64(q.first), int32(row), q.length+1
		longest = max(longest, q.length)
	}

	for longest > 0 {
		blocks, err := a.take(ctx, int64(longest)*shards, nil)
		if err != nil {
			return err
		}
		for _, b := range blocks {
			if err := partition.CheckShards(b.Stride, shards); err != nil {
				return err
			}
			remainder, step := b.First%shards, b.Stride%shards
			for start := range min(b.Count, shards) {
				for q, i := &queues[remainder], start; q.length > 0 && i < b.Count; i += shards {
					row := q.first
					q.first, q.length, keys[row] = int32(keys[row]), q.length-1, b.First+i*b.Stride
				}
				if remainder += step; remainder >= shards {
					remainder -= shards
				}
			}
		}
		// Blocks that do not follow each other can leave some rows without a key.
		longest = 0
		for _, q := range queues {
			longest = max(longest, q.length)
		}
	}
	return nil
}
