package redisid

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorm-idgen/idgen/internal/partition"
	"github.com/gorm-idgen/idgen/strategies"
)

const (
	counterStatePrefix = "idgen:counter:"
	maxResumes         = 10
)

// A lostError says that the server may have lost numbers that it issued.
type lostError struct{ bounded, missing bool }

func (lostError) Error() string { return "the server keeps losing the counter (check maxmemory)" }

// counter is mode=counter on one primary. lua/counter_state.lua explains it.
type counter struct {
	*sequence
	lossCount atomic.Int64

	mu           sync.Mutex
	end, version int64  // of this process's latest reservation
	generation   string // in which the cached blocks were reserved; see lua/counter_validate.lua
}

func (s *Strategy) newCounter(server *server, prefix string) partition.Store {
	return &counter{sequence: s.newSequence(server, prefix, counterKeys(server, prefix)...)}
}

// counterKeys returns the names of a counter's hash and of the counter, which share a Cluster slot.
func counterKeys(server *server, prefix string) []string {
	key := "icr:" + prefix + server.tag
	if server.tag == "" {
		return []string{counterStatePrefix + "{" + key + "}", key}
	}
	return []string{counterStatePrefix + key, key}
}

// Inspect implements partition.Store.
func (c *counter) Inspect(ctx context.Context, req strategies.Request) (partition.State, error) {
	state, top, err := c.record(ctx, counterRecord, req, partition.Change{}, 0, false, req.Capacity)
	if err == nil {
		state.HighWaterMark = top[0]
	}
	return state, err
}

// ApplyChange implements partition.Store.
func (c *counter) ApplyChange(ctx context.Context, req strategies.Request, change partition.Change) error {
	_, _, err := c.record(ctx, counterRecord, req, change, change.Floor, change.Lost, req.Capacity)
	return err
}

// Advance implements partition.Store.
func (c *counter) Advance(ctx context.Context, req strategies.Request, expected partition.Partition, highWaterMark int64) (strategies.Block, error) {
	var report strategies.Block
	for range maxResumes {
		block, err := c.take(ctx, req, expected, highWaterMark)
		loss, isLost := errors.AsType[lostError](err)
		if !isLost {
			block.Jumped = report.Jumped
			block.Warning = errors.Join(report.Warning, c.takeCountError())
			return block, err
		}
		c.invalidateBlocks("")
		scan, err := loss.requireScan(req)
		if err != nil {
			return report, err
		}
		report.Warning = scan.Err
		// The script moves the counter above all that may have been lost, unless another process was first.
		resumed, err := c.server.run(ctx, counterResume, c.keys, time.Now().UnixMilli(), highWaterMark, scan.MaxKey, req.Floor, req.Max).Bool()
		if err != nil {
			return report, err
		}
		report.Jumped = report.Jumped || resumed
	}
	return report, lostError{}
}

func (c *counter) take(ctx context.Context, req strategies.Request, expected partition.Partition, highWaterMark int64) (strategies.Block, error) {
	var step int64
	if req.Step > 1 {
		step = req.Step * expected.Stride
		if err := c.ensureGeneration(ctx); err != nil {
			return strategies.Block{}, err
		}
	}
	now := time.Now()
	reply, err := c.reserve(ctx, counterReserve, now, now.UnixMilli(), expected.Record, req.Count*expected.Stride, expected.Stride,
		req.Floor, highWaterMark, req.Capacity, step, req.Needed, expected.CounterLimit(req.Max))
	if err != nil || req.Count == 0 {
		return strategies.Block{}, err
	}
	block := strategies.Block{First: reply[0], Count: reply[1], CacheLimit: reply[3]}
	c.countLater(block.Count / expected.Stride)

	c.mu.Lock()
	defer c.mu.Unlock()
	if block.Last() > c.end {
		c.end, c.version = block.Last(), reply[2]
	}
	return block, nil
}

// requireScan returns the scan that recovery needs. Only a bounded counter needs one, because its
// jump is too small to do without the tables.
func (e lostError) requireScan(req strategies.Request) (strategies.Scan, error) {
	if !e.bounded {
		return strategies.Scan{}, nil
	}
	scan, err := req.RequireScan(true)
	if scan.Err != nil && e.missing {
		return scan, fmt.Errorf("a missing counter must start above all tables: %w", scan.Err)
	}
	return scan, err
}

// Release implements partition.Releaser.
func (c *counter) Release(ctx context.Context, expected partition.Partition, end, to int64) error {
	c.mu.Lock()
	latest, version := c.end, c.version
	c.mu.Unlock()
	if end != latest {
		return nil
	}
	return c.server.run(ctx, counterRelease, c.keys, time.Now().UnixMilli(), expected.Record, end, version, to).Err()
}
