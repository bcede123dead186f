package strategies_test

import (
	"bytes"
	"context"
	"errors"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/internal/testenv/keytest"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/redisid"
	"github.com/gorm-idgen/idgen/strategies/segment"
	"github.com/gorm-idgen/idgen/strategies/snowflake"
	"github.com/gorm-idgen/idgen/strategies/ticket"
)

type order int

const (
	unordered  order = iota
	perProcess       // one goroutine sees rising keys
	global           // so do processes that take turns
)

// A subject is one tag on one store. Each call of open stands for another process.
type subject struct {
	tag   string
	order order
	open  func() strategies.Strategy
}

func conform(t *testing.T, subjects ...subject) {
	for _, s := range subjects {
		t.Run(s.tag, func(t *testing.T) {
			t.Run("unique and positive", s.unique)
			t.Run("ordered where promised", s.ordered)
			t.Run("even remainders", s.even)
			t.Run("cancellation fails no other caller", s.cancellation)
			t.Run("ready", s.ready)
			t.Run("close", s.close)
		})
	}
}

func (s subject) unique(t *testing.T) {
	drawn := make([][]int64, 12)
	var callers sync.WaitGroup
	for process := range 3 {
		seq := keytest.OpenClient(t, s.open(), s.tag)
		for caller := range 4 {
			callers.Go(func() {
				for _, n := range []int{1, 1, 7, 1, 1000, 1, 1, 70000, 3, 1, 0, 1} {
					keys := make([]int64, n)
					assert.NoError(t, seq.NextN(t.Context(), keys))
					drawn[process*4+caller] = append(drawn[process*4+caller], keys...)
				}
			})
		}
	}
	callers.Wait()
	keytest.RequireDistinct(t, slices.Concat(drawn...))
}

func (s subject) ordered(t *testing.T) {
	a, b := keytest.OpenClient(t, s.open(), s.tag), keytest.OpenClient(t, s.open(), s.tag)
	if s.order != global {
		b = a
	}
	var keys []int64
	for i := range 30 {
		keys = slices.Concat(keys, keytest.TakeSingleKeys(t, a, 1), keytest.TakeBatch(t, b, 1+i*i))
	}
	if keytest.RequireDistinct(t, keys); s.order != unordered {
		requireRising(t, keys)
	}
}

// Light traffic must not put all rows into some shards.
func (s subject) even(t *testing.T) {
	seq := keytest.OpenClient(t, s.open(), s.tag)
	var shards [4]int
	for range 120 {
		shards[keytest.NextKey(t, seq)%4]++
		time.Sleep(time.Millisecond)
	}
	require.Greater(t, slices.Min(shards[:]), 5, "%v", shards)
}

func (s subject) cancellation(t *testing.T) {
	seq := keytest.OpenClient(t, s.open(), s.tag)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := seq.Next(cancelled)
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorIs(t, err, idgen.ErrUnavailable)

	var callers sync.WaitGroup
	for caller := range 8 {
		callers.Go(func() {
			for i := range 30 {
				if caller%2 == 0 {
					assert.NoError(t, seq.NextN(context.Background(), make([]int64, 500)))
					continue
				}
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i*10)*time.Microsecond)
				if err := seq.NextN(ctx, make([]int64, 500)); err != nil {
					assert.ErrorIs(t, err, context.DeadlineExceeded)
				}
				cancel()
			}
		})
	}
	callers.Wait()
}

func (s subject) ready(t *testing.T) {
	p := keytest.NewPlugin(t, s.open())
	require.ErrorContains(t, p.Ready(t.Context()), "no sequence is known")
	seq := keytest.OpenSequence(t, p, s.tag)
	require.NoError(t, p.Ready(t.Context()))
	require.Positive(t, keytest.NextKey(t, seq))
	require.Zero(t, p.Stats()[0].Errors)
}

func (s subject) close(t *testing.T) {
	pprof.Do(context.Background(), pprof.Labels("closing", t.Name()), func(context.Context) {
		p := idgen.New(s.open())
		seq := keytest.OpenSequence(t, p, s.tag)
		keytest.NextKey(t, seq)
		var callers sync.WaitGroup
		for range 4 {
			callers.Go(func() {
				var err error
				for err == nil {
					err = seq.NextN(context.Background(), make([]int64, 100))
				}
				assert.ErrorIs(t, err, idgen.ErrClosed)
			})
		}
		time.Sleep(5 * time.Millisecond)
		require.NoError(t, p.Close())
		require.NoError(t, p.Close())
		callers.Wait()
		require.ErrorIs(t, keytest.RequireNextError(t, seq), idgen.ErrClosed)
	})
	// Goroutines inherit labels, so this finds all that the plugin started, in whatever package.
	testenv.WaitUntil(t, "goroutines after Close", func() error {
		var dump bytes.Buffer
		require.NoError(t, pprof.Lookup("goroutine").WriteTo(&dump, 1))
		for stack := range strings.SplitSeq(dump.String(), "\n\n") {
			// The Redis client's pool is the caller's.
			if strings.Contains(stack, t.Name()) && (strings.Contains(stack, "gorm-idgen") || !strings.Contains(stack, "go-redis")) {
				return errors.New(stack)
			}
		}
		return nil
	})
	keytest.NextKey(t, keytest.OpenClient(t, s.open(), s.tag)) // the caller's clients still work
}

func redisSubjects(several bool, open func() strategies.Strategy) []subject {
	subjects := []subject{
		{"redis,prefix=a", global, open},
		{"redis,prefix=b,step=1000", perProcess, open},
		{"redis,prefix=c,mode=counter", global, open},
		{"redis,prefix=d,mode=counter,step=100", perProcess, open},
	}
	if several {
		for i := range subjects {
			subjects[i].order = unordered
		}
		return subjects
	}
	return append(subjects, subject{"redis,prefix=e,mode=incr", perProcess, open}, subject{"redis,prefix=f,mode=incr,step=50", perProcess, open})
}

func TestConformanceOnRedis(t *testing.T) {
	t.Parallel()
	on := func(t *testing.T, c redisid.Config, clients ...redis.UniversalClient) {
		conform(t, redisSubjects(len(clients)+len(c.HashTags) > 1, func() strategies.Strategy { return c.New(clients...) })...)
	}
	t.Run("miniredis", func(t *testing.T) {
		t.Parallel()
		_, rdb := testenv.Miniredis(t)
		on(t, redisid.Config{}, rdb)
	})
	t.Run("standalone", func(t *testing.T) {
		t.Parallel()
		on(t, redisid.Config{}, testenv.StartRedis(t).Client)
	})
	t.Run("Valkey", func(t *testing.T) {
		t.Parallel()
		on(t, redisid.Config{}, testenv.StartValkey(t).Client)
	})
	t.Run("three primaries", func(t *testing.T) {
		t.Parallel()
		on(t, redisid.Config{}, testenv.StartRedis(t).Client, testenv.StartRedis(t).Client, testenv.StartRedis(t).Client)
	})
	t.Run("Sentinel", func(t *testing.T) {
		t.Parallel()
		master := testenv.StartRedis(t)
		testenv.StartRedis(t).Follow(master.Addr)
		on(t, redisid.Config{}, closeLater(t, testenv.StartSentinel(t, master)()))
	})
	t.Run("Cluster", func(t *testing.T) {
		t.Parallel()
		on(t, redisid.Config{}, closeLater(t, testenv.StartCluster(t, false).NewClient()))
	})
	t.Run("Cluster with hash tags", func(t *testing.T) {
		t.Parallel()
		cluster := testenv.StartCluster(t, false)
		on(t, redisid.Config{HashTags: cluster.Tags}, closeLater(t, cluster.NewClient()))
	})
}

func closeLater(t *testing.T, client redis.UniversalClient) redis.UniversalClient {
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestConformanceOnSQL(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) {
		db := d.Open(t)
		three := []*gorm.DB{db, testenv.NewDatabase(t, d.Kind).Open(t), testenv.NewDatabase(t, d.Kind).Open(t)}
		segments := func() strategies.Strategy { return segment.New(db) }
		tickets := func() strategies.Strategy { return ticket.New(db) }
		conform(t,
			subject{"segment", perProcess, segments},
			subject{"segment,prefix=ordered,step=1", global, segments},
			subject{"segment,prefix=three", unordered, func() strategies.Strategy { return segment.New(three...) }},
			subject{"ticket", global, tickets},
			subject{"ticket,prefix=cached,step=100", perProcess, tickets},
			subject{"snowflake", perProcess, func() strategies.Strategy { return snowflake.New(db) }},
		)
	})
}

func TestConformanceOnThreeTicketServers(t *testing.T) {
	t.Parallel()
	dbs := testenv.OpenStrided(t)
	conform(t, subject{"ticket", unordered, func() strategies.Strategy { return ticket.New(dbs...) }})
}
