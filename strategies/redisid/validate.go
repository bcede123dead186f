package redisid

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/gorm-idgen/idgen/internal/partition"
)

// LossCount implements partition.LossDetector.
func (c *counter) LossCount() int64 { return c.lossCount.Load() }

// DetectLosses implements partition.LossDetector. It sends one pipeline, because the counters may be
// in different slots of a Cluster.
func (c *counter) DetectLosses(ctx context.Context, batch []partition.LossDetector) (lostIndexes []int, err error) {
	counters := make([]*counter, len(batch))
	baselines := make([]baseline, len(batch))
	for i, member := range batch {
		counters[i] = member.(*counter)
		baselines[i] = counters[i].getBaseline()
	}
	replies, err := c.server.runValidations(ctx, counters, counterValidate.EvalSha)
	if redis.HasErrorPrefix(err, "NOSCRIPT") {
		replies, err = c.server.runValidations(ctx, counters, counterValidate.Eval)
	}
	for i, reply := range replies {
		generation, value, replyErr := parseValidation(reply)
		expected := baselines[i]
		if replyErr == nil && expected.generation != "" && (generation != expected.generation || value < expected.end) {
			if value < expected.end {
				generation = "" // the recovery may change it
			}
			counters[i].invalidateBlocks(generation)
			lostIndexes = append(lostIndexes, i)
		}
		err = errors.Join(err, replyErr)
	}
	return lostIndexes, err
}

// A baseline is what a valid counter must show: this generation, and a value of at least end.
type baseline struct {
	generation string // empty if no cache has a block of the counter
	end        int64
}

func (c *counter) getBaseline() baseline {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.end == 0 {
		return baseline{}
	}
	return baseline{generation: c.generation, end: c.end}
}

// invalidateBlocks empties the caches. generation is that of later blocks, or empty if it is unknown.
func (c *counter) invalidateBlocks(generation string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.generation = generation
	c.lossCount.Add(1)
}

// ensureGeneration reads the generation, unless it is known. It precedes the reservation of a cached block.
func (c *counter) ensureGeneration(ctx context.Context) error {
	c.mu.Lock()
	isKnown := c.generation != ""
	c.mu.Unlock()
	if isKnown {
		return nil
	}
	generation, _, err := parseValidation(c.server.run(ctx, counterValidate, c.keys, time.Now().UnixMilli(), rand.Text()))
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.generation == "" {
		c.generation = generation
	}
	return err
}

type evalFunc func(ctx context.Context, client redis.Scripter, keys []string, args ...any) *redis.Cmd

func (s *server) runValidations(ctx context.Context, counters []*counter, eval evalFunc) ([]*redis.Cmd, error) {
	return call(ctx, s, func(client redis.UniversalClient) (replies []*redis.Cmd, err error) {
		pipeline := client.Pipeline()
		for _, c := range counters {
			replies = append(replies, eval(ctx, pipeline, c.keys, time.Now().UnixMilli(), rand.Text()))
		}
		_, err = pipeline.Exec(ctx)
		return replies, err
	})
}

func parseValidation(reply *redis.Cmd) (generation string, value int64, err error) {
	fields, err := reply.StringSlice()
	if err != nil {
		return "", 0, err
	}
	if len(fields) != 2 {
		return "", 0, errors.New("the reply of the validation script does not have 2 fields")
	}
	value, err = strconv.ParseInt(fields[1], 10, 64)
	return fields[0], value, err
}
