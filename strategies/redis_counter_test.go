package strategies_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/internal/testenv/keytest"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/redisid"
)

const (
	cachedCounterTag = counterTag + ",step=100"
	counterHash      = "idgen:counter:{icr:order}"
)

func startCounter(t *testing.T) *testenv.Redis {
	server := testenv.StartRedis(t)
	server.Do("SET", "icr:order", 0)
	return server
}

func counterValue(t *testing.T, server *testenv.Redis) int64 {
	value, err := server.Client.Get(t.Context(), "icr:order").Int64()
	require.NoError(t, err)
	return value
}

// holdKeys returns a process that has taken two keys and caches more.
func holdKeys(t *testing.T, clients ...redis.UniversalClient) (*idgen.Plugin, []int64) {
	p := keytest.NewPlugin(t, redisid.New(clients...))
	return p, keytest.TakeSingleKeys(t, keytest.OpenSequence(t, p, cachedCounterTag), 2)
}

func TestRedisCounterGivesBackAtClose(t *testing.T) {
	t.Parallel()
	t.Run("three runs", func(t *testing.T) {
		onRedis(t, func(t *testing.T, rdb *redis.Client) {
			rdb.Set(t.Context(), "icr:order", 0, 0)
			var all []int64
			for range 3 {
				p, keys := holdKeys(t, rdb)
				require.NoError(t, p.Close())
				all = append(all, keys...)
			}
			require.Equal(t, []int64{1, 2, 3, 4, 5, 6}, all)
		})
	})
	for name, meanwhile := range map[string]func(*testing.T, *testenv.Redis){
		"a reservation": func(t *testing.T, s *testenv.Redis) {
			keytest.NextKey(t, keytest.OpenClient(t, redisid.New(s.Client), counterTag))
		},
		"a plain INCR": func(_ *testing.T, s *testenv.Redis) { s.Do("INCR", "icr:order") },
		"a new class":  func(_ *testing.T, s *testenv.Redis) { s.Do("HSET", counterHash, "place", "1/2?") },
		"a floor inside the block": func(t *testing.T, s *testenv.Redis) {
			require.NoError(t, redisid.New(s.Client).Raise(t.Context(), "order", 50))
		},
	} {
		t.Run("not after "+name, func(t *testing.T) {
			server := startCounter(t)
			p, _ := holdKeys(t, server.Client)
			meanwhile(t, server)
			before := counterValue(t, server)
			require.NoError(t, p.Close())
			require.Equal(t, before, counterValue(t, server))
		})
	}
	t.Run("not twice", func(t *testing.T) {
		server, sent := startCounter(t), new(lastScript)
		rdb := testenv.RedisClient(t, server.Addr)
		rdb.AddHook(sent)
		p, _ := holdKeys(t, rdb)
		end := counterValue(t, server)
		require.NoError(t, p.Close())
		require.EqualValues(t, 2, counterValue(t, server))

		keytest.TakeBatch(t, keytest.OpenClient(t, redisid.New(server.Client), counterTag), int(end-2))
		server.Do(sent.args...) // as go-redis does when a reply is lost
		require.Equal(t, end, counterValue(t, server))
	})
}

func TestRedisBoundedCounterStaysSmall(t *testing.T) {
	t.Parallel()
	const capacity, bounded = 99_999_999, counterTag + ",end=99999999"
	t.Run("with caches that the jump covers", func(t *testing.T) {
		server := startCounter(t)
		p := keytest.NewPlugin(t, redisid.New(server.Client))
		keytest.TakeSingleKeys(t, keytest.OpenSequence(t, p, bounded+",step=10"), 50_000)
		require.LessOrEqual(t, p.Stats()[0].Cached, int64(3*capacity/2048/64))
	})
	t.Run("unless there is no trace of it", func(t *testing.T) {
		rdb := testenv.StartRedis(t).Client
		require.Greater(t, keytest.NextKey(t, keytest.OpenClient(t, redisid.New(rdb), counterTag+",end=4503599627370496")), int64(1e13))
		require.EqualValues(t, 48829, keytest.NextKey(t, keytest.OpenClient(t, redisid.New(rdb), "redis,prefix=new,mode=counter,end=99999999")))
	})
}

func TestRedisCounterFitsItsPaddingAtFirstUse(t *testing.T) {
	t.Parallel()
	type Order struct {
		Decimal string `idgen:"redis,mode=counter,prefix=decimal,format=ORD-%08d"`
		Hex     string `idgen:"redis,mode=counter,prefix=hex,format=%08x"`
		Sized   string `gorm:"size:32" idgen:"redis,mode=counter,prefix=sized,format=ORD-%08d"`
		Ended   string `idgen:"redis,mode=counter,prefix=ended,format=ORD-%08d,end=4503599627370496"`
		Cached  string `idgen:"redis,mode=counter,prefix=cached,format=ORD-%08d,step=100"`
		// It has no limit of its own, and shares a bounded sequence.
		Unpadded int64 `idgen:"redis,mode=counter,prefix=decimal"`
	}
	for name, newStrategy := range map[string]func(*testing.T) *redisid.Strategy{
		"miniredis": func(t *testing.T) *redisid.Strategy {
			_, rdb := testenv.Miniredis(t)
			return redisid.New(rdb)
		},
		"Redis":  func(t *testing.T) *redisid.Strategy { return redisid.New(testenv.StartRedis(t).Client) },
		"Valkey": func(t *testing.T) *redisid.Strategy { return redisid.New(testenv.StartValkey(t).Client) },
		"two primaries": func(t *testing.T) *redisid.Strategy {
			return redisid.New(testenv.StartRedis(t).Client, testenv.StartRedis(t).Client)
		},
		"hash tags": func(t *testing.T) *redisid.Strategy {
			return redisid.Config{HashTags: []string{"a", "b"}}.New(testenv.StartRedis(t).Client)
		},
	} {
		t.Run(name, func(t *testing.T) {
			db := testenv.NewDatabase(t, testenv.SQLite).Open(t)
			require.NoError(t, db.Use(keytest.NewPlugin(t, newStrategy(t))))
			for range 4 { // so that each primary is used
				var order Order
				require.NoError(t, idgen.Fill(db, &order))
				require.Regexp(t, `^(ORD-\d{8} ){4}[0-9a-f]{8} \d{1,8}$`,
					fmt.Sprintf("%s %s %s %s %s %d", order.Decimal, order.Sized, order.Ended, order.Cached, order.Hex, order.Unpadded))
			}
		})
	}
}

// lastScript is a hook that remembers the latest call of a script.
type lastScript struct{ args []any }

func (*lastScript) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*lastScript) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (l *lastScript) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "eval" || cmd.Name() == "evalsha" {
			l.args = slices.Clone(cmd.Args())
		}
		return next(ctx, cmd)
	}
}

func TestRedisRaise(t *testing.T) {
	ctx := t.Context()
	t.Run("up and never down", func(t *testing.T) {
		server := startCounter(t)
		s, seq := redisid.New(server.Client), keytest.OpenClient(t, redisid.New(server.Client), counterTag)
		require.NoError(t, s.Raise(ctx, "order", 1000))
		require.EqualValues(t, 1001, keytest.NextKey(t, seq))
		require.NoError(t, s.Raise(ctx, "order", 5))
		require.EqualValues(t, 1002, keytest.NextKey(t, seq))

		require.ErrorContains(t, s.Raise(ctx, "order", 1<<53), "cannot go above")
		require.ErrorContains(t, s.Raise(ctx, "odrer", 5), "no counter icr:odrer")
		require.ErrorContains(t, s.Raise(ctx, "{order}", 5), "braces")
		require.ErrorContains(t, redisid.New().Raise(ctx, "order", 5), "no store")
		require.EqualValues(t, 1003, keytest.NextKey(t, seq))
	})
	t.Run("under hash tags", func(t *testing.T) {
		server, config := testenv.StartRedis(t), redisid.Config{HashTags: []string{"a", "b"}}
		server.Do("MSET", "icr:order{a}", 0, "icr:order{b}", 0)
		seq := keytest.OpenClient(t, config.New(server.Client), counterTag)
		keytest.NextKey(t, seq)
		require.ErrorContains(t, redisid.New(server.Client).Raise(ctx, "order", 1000), "set HashTags")
		require.NoError(t, config.New(server.Client).Raise(ctx, "order", 1000))
		require.ElementsMatch(t, []int64{1001, 1002}, keytest.TakeSingleKeys(t, seq, 2))
	})
	t.Run("beside writers that give back", func(t *testing.T) {
		server := startCounter(t)
		var writers sync.WaitGroup
		keys := make([][]int64, 3)
		for i := range keys {
			writers.Go(func() {
				for range 50 {
					p, taken := holdKeys(t, server.Client)
					keys[i] = append(keys[i], taken...)
					assert.NoError(t, p.Close())
				}
			})
		}
		for range 50 {
			floor := counterValue(t, server) - 10
			assert.NoError(t, redisid.New(server.Client).Raise(ctx, "order", floor))
			time.Sleep(time.Millisecond)
			assert.GreaterOrEqual(t, counterValue(t, server), floor)
		}
		writers.Wait()
		keytest.RequireDistinct(t, slices.Concat(keys...))
	})
}

func TestRedisStatus(t *testing.T) {
	check := func(t *testing.T, open func() *redisid.Strategy, primaries int) {
		var want []strategies.Status
		for _, tag := range []string{"redis,prefix=a:b", "redis,prefix=a:b,mode=counter", "redis,prefix=c", "redis,prefix=d"} {
			for i, key := range keytest.TakeSingleKeys(t, keytest.OpenClient(t, open(), tag), primaries) {
				want = append(want, strategies.Status{Sequence: tag, Primary: i + 1, Class: fmt.Sprint(i+1, "/", primaries), Position: key})
			}
		}
		got, err := open().Status(t.Context())
		require.NoError(t, err)
		require.Len(t, got, len(want))
		for i := range got {
			if beyond := got[i].Position - want[i].Position; beyond > 0 && beyond < int64(primaries) {
				got[i].Position -= beyond // numbers of the other classes
			}
		}
		require.Equal(t, want, got)
	}
	t.Run("two primaries", func(t *testing.T) {
		a, b := testenv.StartRedis(t), testenv.StartRedis(t)
		a.Do("SET", "idgen:other", "x")
		check(t, func() *redisid.Strategy { return redisid.Config{Epoch: epoch.Add(time.Hour)}.New(a.Client, b.Client) }, 2)

		changes := a.Info("persistence", "rdb_changes_since_last_save")
		_, err := redisid.New(a.Client, b.Client).Status(t.Context())
		require.NoError(t, err)
		require.Equal(t, changes, a.Info("persistence", "rdb_changes_since_last_save"))
	})
	t.Run("Cluster", func(t *testing.T) {
		cluster := testenv.StartCluster(t, false)
		rdb := closeLater(t, cluster.NewClient())
		check(t, func() *redisid.Strategy { return redisid.New(rdb) }, 1)
		for _, master := range cluster.Masters {
			master.Do("FLUSHALL")
		}
		check(t, func() *redisid.Strategy { return redisid.Config{HashTags: cluster.Tags}.New(rdb) }, 3)
	})
}
