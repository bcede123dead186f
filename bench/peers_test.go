package main

import (
	"slices"
	"sync"
	"testing"
	"time"

	bwmarrin "github.com/bwmarrin/snowflake"
	"github.com/sony/sonyflake"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies/snowflake"
)

// A flakeWriter makes the keys of one process.
type flakeWriter func() (int64, error)

func ourFlakes(t *testing.T, d testenv.Database, config snowflake.Config) flakeWriter {
	ids := idgen.New(config.New(d.Open(t)))
	t.Cleanup(func() { require.NoError(t, ids.Close()) })
	seq, err := ids.Sequence("snowflake")
	require.NoError(t, err)
	require.NoError(t, ids.Ready(t.Context()))
	return func() (int64, error) { return seq.Next(t.Context()) }
}

func bwmarrinFlakes(t *testing.T, node int64) flakeWriter {
	n, err := bwmarrin.NewNode(node)
	require.NoError(t, err)
	return func() (int64, error) { return n.Generate().Int64(), nil }
}

func sonyFlakes(t *testing.T, machine uint16) flakeWriter {
	s, err := sonyflake.New(sonyflake.Settings{MachineID: func() (uint16, error) { return machine, nil }})
	require.NoError(t, err)
	return func() (int64, error) {
		key, err := s.NextID()
		return int64(key), err
	}
}

func TestPeersDecodeOurSnowflakes(t *testing.T) {
	for name, peer := range map[string]struct {
		layout snowflake.Layout
		writer flakeWriter
		decode func(int64) snowflake.Parts
	}{
		"bwmarrin": {snowflake.Twitter, bwmarrinFlakes(t, 700), func(key int64) snowflake.Parts {
			id := bwmarrin.ParseInt64(key)
			return snowflake.Parts{Time: time.UnixMilli(id.Time()).UTC(), Worker: int(id.Node()), Sequence: int(id.Step())} //nolint:staticcheck // its only decoder
		}},
		"sonyflake": {snowflake.Sonyflake, sonyFlakes(t, 700), func(key int64) snowflake.Parts {
			id, epoch := uint64(key), time.Date(2014, 9, 1, 0, 0, 0, 0, time.UTC)
			return snowflake.Parts{Time: epoch.Add(sonyflake.ElapsedTime(id)), Worker: int(sonyflake.MachineID(id)), Sequence: int(sonyflake.SequenceNumber(id))}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			config := snowflake.Config{Layout: peer.layout, FirstWorker: 700}
			decoder := config.New(nil)
			for _, writer := range []flakeWriter{ourFlakes(t, testenv.NewDatabase(t, testenv.SQLite), config), peer.writer} {
				for range 1000 {
					key, err := writer()
					require.NoError(t, err)
					parts, err := decoder.Decode(key)
					require.NoError(t, err)
					require.Equal(t, peer.decode(key), parts)
					require.Equal(t, 700, parts.Worker)
					require.WithinDuration(t, time.Now(), parts.Time, time.Minute)
				}
			}
		})
	}
}

// repeatedFlakes runs the writers flat out, side by side, and counts the keys that are made twice.
func repeatedFlakes(t *testing.T, each int, writers ...flakeWriter) int {
	keys := make([]int64, each*len(writers))
	var running sync.WaitGroup
	for i, writer := range writers {
		running.Go(func() {
			var err error
			for j := 0; j < each && err == nil; j++ {
				keys[i*each+j], err = writer()
			}
			assert.NoError(t, err)
		})
	}
	running.Wait()
	slices.Sort(keys)
	return len(keys) - len(slices.Compact(keys))
}

func TestTakingOverFromSnowflakePeers(t *testing.T) {
	yearEarlier := func(l snowflake.Layout) snowflake.Config {
		return snowflake.Config{Layout: l, Epoch: l.Epoch.AddDate(-1, 0, 0)}
	}
	for name, c := range map[string]struct {
		config  snowflake.Config
		collide bool
	}{
		"bwmarrin, on other workers": {config: snowflake.Config{Layout: snowflake.Twitter, FirstWorker: 512}},
		"bwmarrin, a year ahead":     {config: yearEarlier(snowflake.Twitter)},
		"bwmarrin, with no care":     {config: snowflake.Config{Layout: snowflake.Twitter}, collide: true},
		// No host of 10.0.0.0/17 derives these from its address.
		"sonyflake, on other workers": {config: snowflake.Config{Layout: snowflake.Sonyflake, FirstWorker: 255 << 8}},
		"sonyflake, a year ahead":     {config: yearEarlier(snowflake.Sonyflake)},
		"sonyflake, with no care":     {config: snowflake.Config{Layout: snowflake.Sonyflake}, collide: true},
	} {
		t.Run(name, func(t *testing.T) {
			d := testenv.NewDatabase(t, testenv.SQLite)
			each, peers := 1_000_000, []flakeWriter{bwmarrinFlakes(t, 0), bwmarrinFlakes(t, 1)}
			if c.config.Layout.WorkerLowest {
				each, peers = 10_000, []flakeWriter{sonyFlakes(t, 0), sonyFlakes(t, 1)}
			}
			repeated := repeatedFlakes(t, each, append(peers, ourFlakes(t, d, c.config), ourFlakes(t, d, c.config))...)
			require.Equal(t, c.collide, repeated > 0, "%d keys are repeated", repeated)
		})
	}
}
