package faults

import (
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/redisid"
)

var redisTags = []string{"redis,prefix=ordered", "redis,prefix=cached,step=1000", "redis,prefix=dense,mode=counter"}

// newRedisWorkload puts each client into another time zone. Its uncached clients never pause, so its
// tests do not run in parallel with other tests.
func newRedisWorkload(t *testing.T, config redisid.Config, connect func() redis.UniversalClient) *sequenceWorkload {
	rdb := connect()
	require.NoError(t, rdb.Set(t.Context(), "icr:dense", 0, 0).Err())
	require.NoError(t, rdb.Close())
	return newSequenceWorkload(t, redisTags, func(n int) ([]strategies.Strategy, io.Closer) {
		config, rdb := config, connect()
		if config.Zone == nil {
			config.Zone = time.FixedZone("", (n%3-1)*13*3600)
		}
		return []strategies.Strategy{config.New(rdb)}, rdb
	})
}

func dial(addr string) func() redis.UniversalClient {
	return func() redis.UniversalClient { return redis.NewClient(&redis.Options{Addr: addr}) }
}

func onOneRedis(t *testing.T, round func(c *sequenceWorkload, server *testenv.Redis, round int)) {
	server := testenv.StartRedis(t)
	c := newRedisWorkload(t, redisid.Config{}, dial(server.Addr))
	for i := range rounds(4, 40) {
		round(c, server, i)
	}
}

func TestRedisKilledWithoutPersistence(t *testing.T) {
	onOneRedis(t, func(c *sequenceWorkload, server *testenv.Redis, round int) { c.lose(round, server.Kill, server.Start) })
}

func TestRedisRestartsFromAnOlderSnapshot(t *testing.T) {
	onOneRedis(t, func(c *sequenceWorkload, server *testenv.Redis, round int) {
		if round%4 == 0 { // so one snapshot is restored several times
			server.Do("SAVE")
		}
		c.progress()
		c.lose(round, server.Kill, server.Start)
	})
}

func TestRedisFlushAll(t *testing.T) {
	onOneRedis(t, func(c *sequenceWorkload, server *testenv.Redis, round int) {
		c.lose(round, nothing, func() { server.Do("FLUSHALL") })
		c.requireNoFailure()
	})
}

func TestRedisEviction(t *testing.T) {
	onOneRedis(t, func(c *sequenceWorkload, server *testenv.Redis, round int) {
		server.Do("CONFIG", "SET", "maxmemory-policy", "allkeys-random")
		c.lose(round, func() {
			server.Do("CONFIG", "SET", "maxmemory", 1)
			require.Eventually(t, func() bool { return server.Client.DBSize(t.Context()).Val() == 0 }, time.Minute, time.Millisecond)
		}, func() { server.Do("CONFIG", "SET", "maxmemory", 0) })

		// Eviction can also take the counter and leave its state.
		c.lose(round, nothing, func() { server.Do("DEL", "icr:dense") })
	})
}

func TestRedisScriptFlush(t *testing.T) {
	onOneRedis(t, func(c *sequenceWorkload, server *testenv.Redis, _ int) {
		server.Do("SCRIPT", "FLUSH")
		c.progress()
		c.requireNoFailure()
	})
}

// lag cuts a replica off while the sequenceWorkload goes on drawing.
func lag(c *sequenceWorkload, master, replica *testenv.Redis) {
	master.Do("WAIT", 1, 10000)
	time.Sleep(100 * time.Millisecond)
	replica.Do("CONFIG", "SET", "masterauth", "wrong")
	master.Do("CLIENT", "KILL", "TYPE", "replica")
	c.progress()
}

func TestRedisLaggingReplicaIsPromoted(t *testing.T) {
	master := testenv.StartRedis(t)
	front := testenv.StartProxy(t, master.Addr)
	c := newRedisWorkload(t, redisid.Config{}, dial(front.Addr))
	for round := range rounds(2, 20) {
		replica := testenv.StartRedis(t)
		replica.Follow(master.Addr)
		lag(c, master, replica)
		c.lose(round, master.Kill, func() {
			replica.Do("REPLICAOF", "NO", "ONE")
			front.Point(replica.Addr)
		})
		master = replica
	}
}

func TestRedisSentinelFailover(t *testing.T) {
	for round := range rounds(2, 6) {
		t.Run(fmt.Sprint(round), func(t *testing.T) {
			t.Parallel()
			master, replica := testenv.StartRedis(t), testenv.StartRedis(t)
			replica.Follow(master.Addr)
			c := newRedisWorkload(t, redisid.Config{}, testenv.StartSentinel(t, master))
			lag(c, master, replica)
			c.lose(round, master.Kill, nothing)
		})
	}
}

func TestRedisClusterFailover(t *testing.T) {
	for _, tagged := range []bool{false, true} {
		t.Run(fmt.Sprint("hash tags ", tagged), func(t *testing.T) {
			t.Parallel()
			cluster := testenv.StartCluster(t, true)
			var config redisid.Config
			if tagged {
				config.HashTags = cluster.Tags
			}
			c := newRedisWorkload(t, config, cluster.NewClient)
			for i, master := range cluster.Masters {
				lag(c, master, cluster.Replicas[i])
				c.lose(i, master.Kill, func() {
					testenv.WaitUntil(t, "the failover", func() error {
						return cluster.Replicas[i].Client.Set(t.Context(), "{"+cluster.Tags[i]+"}", 1, 0).Err()
					})
				})
			}
		})
	}
}

func TestRedisLostReply(t *testing.T) {
	proxy := testenv.StartProxy(t, testenv.StartRedis(t).Addr)
	c := newRedisWorkload(t, redisid.Config{}, dial(proxy.Addr))
	for range rounds(10, 100) {
		proxy.LoseReply()
		c.progress()
	}
	c.requireNoFailure()
}

func TestRedisFrozen(t *testing.T) {
	onOneRedis(t, func(c *sequenceWorkload, server *testenv.Redis, _ int) {
		server.Freeze()
		c.join(1)
		time.Sleep(300 * time.Millisecond)
		server.Thaw()
		c.progress()
		c.retire(2)
	})
}

func TestRedisMidnight(t *testing.T) {
	server := testenv.StartRedis(t)
	midnight := time.Now().Add(3 * time.Second).Truncate(time.Second)
	zone := time.FixedZone("", -int(midnight.Unix()%86400))
	c := newRedisWorkload(t, redisid.Config{Zone: zone}, dial(server.Addr))
	time.Sleep(time.Until(midnight))
	c.join(2)
	c.progress()
	c.requireNoFailure()
	require.Len(t, server.Client.Keys(t.Context(), "icr:ordered*").Val(), 2, "one count for each day")
}
