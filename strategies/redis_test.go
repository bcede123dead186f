package strategies_test

import (
	"context"
	"math"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/internal/testenv/keytest"
	"github.com/gorm-idgen/idgen/strategies/redisid"
)

var epoch = time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC)

func onRedis(t *testing.T, test func(*testing.T, *redis.Client)) {
	t.Run("miniredis", func(t *testing.T) {
		_, rdb := testenv.Miniredis(t)
		test(t, rdb)
	})
	t.Run("Redis", func(t *testing.T) { test(t, testenv.StartRedis(t).Client) })
}

// zoneAtNoon returns a zone in which the date will not change during a test.
func zoneAtNoon() *time.Location {
	return time.FixedZone("noon", (12-time.Now().UTC().Hour())*3600+1800)
}

func TestRedisKeyLayoutAndDailyKey(t *testing.T) {
	t.Parallel()
	onRedis(t, func(t *testing.T, rdb *redis.Client) {
		zone := zoneAtNoon()
		s := redisid.Config{Zone: zone}.New(rdb)
		before := time.Now().Truncate(time.Second)
		keys := keytest.TakeBatch(t, keytest.OpenClient(t, s, "redis,prefix=order"), 1000)
		after := time.Now()

		require.WithinRange(t, epoch.Add(time.Duration(keys[0]>>32)*time.Second), before, after)
		require.NotZero(t, keys[0]&(1<<31))
		require.False(t, rdb.Options().ContextTimeoutEnabled, "the caller's client is as it was")
		require.Equal(t, "1000", rdb.Get(t.Context(), "icr:order"+after.In(zone).Format("2006:01:02")).Val())

		parts, err := s.Decode(keys[0])
		require.NoError(t, err)
		require.WithinRange(t, parts.Time, before, after)
		require.EqualValues(t, keys[0]&math.MaxUint32, parts.Sequence)
		require.LessOrEqual(t, s.LowestKey(parts.Time), keys[0])
		require.Greater(t, s.LowestKey(parts.Time.Add(time.Second)), keys[0])
	})
}

func TestRedisDecodingAtTheEnds(t *testing.T) {
	t.Parallel()
	s := redisid.New()
	_, err := s.Decode(-1)
	require.ErrorContains(t, err, "not a redis key")
	require.Zero(t, s.LowestKey(time.Time{}))
	require.EqualValues(t, math.MaxInt64, s.LowestKey(epoch.AddDate(100, 0, 0)))
}

func TestRedisBatchIsOneRoundTrip(t *testing.T) {
	t.Parallel()
	proxy := testenv.StartProxy(t, testenv.StartRedis(t).Addr)
	db := testenv.NewDatabase(t, testenv.SQLite).Open(t)
	require.NoError(t, db.Use(keytest.NewPlugin(t, redisid.New(testenv.RedisClient(t, proxy.Addr)))))
	type Order struct {
		ID int64 `idgen:"redis,prefix=order"`
	}
	require.NoError(t, db.AutoMigrate(&Order{}))
	require.NoError(t, db.Create(&Order{}).Error)

	before := proxy.Requests.Load()
	require.NoError(t, db.Create(make([]Order, 1000)).Error)
	require.EqualValues(t, 1, proxy.Requests.Load()-before)
}

func TestRedisIncrIsTheJavaRecipe(t *testing.T) {
	t.Parallel()
	onRedis(t, func(t *testing.T, rdb *redis.Client) {
		zone := zoneAtNoon()
		s := redisid.Config{Epoch: time.Unix(1659312000, 0), Zone: zone, DailyKey: "id:<prefix>:<yyyy:MM:dd>"}.New(rdb)
		p := keytest.NewPlugin(t, s)
		wall := func() int64 { // LocalDateTime.now().toEpochSecond(ZoneOffset.UTC)
			local, err := time.Parse(time.DateTime, time.Now().In(zone).Format(time.DateTime))
			require.NoError(t, err)
			return local.Unix() - 1659312000
		}
		daily := "id:order:" + time.Now().In(zone).Format("2006:01:02")
		require.NoError(t, rdb.Set(t.Context(), daily, 41, 0).Err())

		before, incr := wall(), keytest.OpenSequence(t, p, "redis,prefix=order,mode=incr")
		key := keytest.NextKey(t, incr)
		require.EqualValues(t, 42, key&math.MaxUint32)
		require.GreaterOrEqual(t, key>>32, before)
		require.LessOrEqual(t, key>>32, wall())
		require.EqualValues(t, 43, rdb.Incr(t.Context(), daily).Val())
		require.Equal(t, []string{daily}, rdb.Keys(t.Context(), "*").Val())

		parts, err := s.Decode(key)
		require.NoError(t, err)
		require.WithinDuration(t, time.Now(), parts.Time, 10*time.Minute)
		require.Equal(t, key>>32<<32, s.LowestIncrKey(parts.Time))

		rdb.Del(t.Context(), daily)
		require.Greater(t, keytest.NextKey(t, incr), key, "a process never repeats its own keys")

		rdb.Set(t.Context(), daily, 1<<31-2, 0)
		require.EqualValues(t, 1<<31-1, keytest.NextKey(t, incr)&math.MaxUint32)
		require.ErrorIs(t, keytest.RequireNextError(t, incr), idgen.ErrExhausted)
	})
}

func TestRedisIncrNeedsNoScripts(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	server.Do("ACL", "SETUSER", "default", "-@scripting")
	p := keytest.NewPlugin(t, redisid.New(server.Client))
	require.Positive(t, keytest.NextKey(t, keytest.OpenSequence(t, p, "redis,mode=incr")))
	require.ErrorContains(t, keytest.RequireNextError(t, keytest.OpenSequence(t, p, "redis")), "NOPERM")
}

func TestRedisCounter(t *testing.T) {
	t.Parallel()
	onRedis(t, func(t *testing.T, rdb *redis.Client) {
		ctx, p := t.Context(), keytest.NewPlugin(t, redisid.New(rdb))
		line := func() int64 { return time.Since(epoch).Microseconds() * 8 }
		rdb.Set(ctx, "icr:order", 0, 0)
		seq := keytest.OpenSequence(t, p, "redis,prefix=order,mode=counter")
		require.Equal(t, []int64{1, 2, 3}, keytest.TakeSingleKeys(t, seq, 3))
		require.EqualValues(t, 4, rdb.Incr(ctx, "icr:order").Val())
		require.EqualValues(t, 5, keytest.NextKey(t, seq))
		require.EqualValues(t, 1e15/10, keytest.NextKey(t, keytest.OpenSequence(t, p, "redis,prefix=order,mode=counter,start=100000000000000")))
		require.Equal(t, "100000000000000", rdb.Get(ctx, "icr:order").Val())
		require.Zero(t, p.Stats()[0].Jumps)

		before := line()
		rdb.Set(ctx, "icr:order", 0, 0)
		key := keytest.NextKey(t, keytest.OpenClient(t, redisid.New(rdb), "redis,prefix=order,mode=counter"))
		require.Greater(t, key, before, "a counter is never restarted")
		require.LessOrEqual(t, key, line())

		require.Greater(t, keytest.NextKey(t, keytest.OpenSequence(t, p, "redis,prefix=new,mode=counter")), before)
		require.EqualValues(t, 1, p.Stats()[0].Jumps)

		rdb.Set(ctx, "icr:high", 1<<52, 0)
		require.ErrorIs(t, keytest.RequireNextError(t, keytest.OpenSequence(t, p, "redis,prefix=high,mode=counter")), idgen.ErrExhausted)
		rdb.Set(ctx, "icr:text", "many", 0)
		require.ErrorContains(t, keytest.RequireNextError(t, keytest.OpenSequence(t, p, "redis,prefix=text,mode=counter")), "icr:text")
	})
}

func TestRedisCountsReadExactKeysOfAllPrimaries(t *testing.T) {
	t.Parallel()
	a, b := testenv.StartRedis(t).Client, testenv.StartRedis(t).Client
	ctx, zone := t.Context(), zoneAtNoon()
	s := redisid.Config{Zone: zone}.New(a, b)
	for key, n := range map[string]int{"icr:shop2020:02:29": 1, "icr:shop2020:02:01": 10, "icr:shop2020:12:31": 100, "icr:shop2021:01:01": 1000, "icr:shop202020:02:29": 10000} {
		a.Set(ctx, key, n, 0)
		b.Set(ctx, key, 2*n, 0)
	}
	count := func(n int64, err error) int64 {
		require.NoError(t, err)
		return n
	}
	require.EqualValues(t, 3, count(s.CountDay(ctx, "shop", 2020, 2, 29)))
	require.EqualValues(t, 33, count(s.CountMonth(ctx, "shop", 2020, 2)))
	require.EqualValues(t, 333, count(s.CountYear(ctx, "shop", 2020)))
	require.EqualValues(t, 30000, count(s.CountYear(ctx, "shop20", 2020)))

	p := keytest.NewPlugin(t, s)
	keytest.TakeSingleKeys(t, keytest.OpenSequence(t, p, "redis,prefix=shop"), 5)
	keytest.TakeBatch(t, keytest.OpenSequence(t, p, "redis,prefix=shop,mode=counter"), 70)
	year, month, day := time.Now().In(zone).Date()
	require.EqualValues(t, 75, count(s.CountDay(ctx, "shop", year, month, day)))
}

func TestRedisDailyCountFailsNoKey(t *testing.T) {
	t.Parallel()
	zone := zoneAtNoon()
	year, month, day := time.Now().In(zone).Date()
	daily := func(prefix string) string { return "icr:" + prefix + time.Now().In(zone).Format("2006:01:02") }
	t.Run("wrong type", func(t *testing.T) {
		rdb := testenv.StartRedis(t).Client
		rdb.LPush(t.Context(), daily("order"), "x")
		require.Positive(t, keytest.NextKey(t, keytest.OpenClient(t, redisid.Config{Zone: zone}.New(rdb), "redis,prefix=order")))
	})
	t.Run("Cluster", func(t *testing.T) {
		cluster := testenv.StartCluster(t, false)
		rdb := closeLater(t, cluster.NewClient())
		owner := func(key string) int64 { return rdb.ClusterKeySlot(t.Context(), key).Val() * 3 / 16384 }
		prefix := "order"
		for owner(daily(prefix)) == owner("idgen:mark:"+prefix) {
			prefix += "s"
		}
		s := redisid.Config{Zone: zone}.New(rdb)
		seq := keytest.OpenClient(t, s, "redis,prefix="+prefix)
		keytest.TakeSingleKeys(t, seq, 100)
		require.Eventually(t, func() bool {
			n, _ := s.CountDay(t.Context(), prefix, year, month, day)
			return n == 100
		}, time.Minute, 10*time.Millisecond)

		cluster.Masters[owner(daily(prefix))].Freeze()
		requireRising(t, keytest.TakeSingleKeys(t, seq, 100))
	})
}

func TestRedisPrefixStaysText(t *testing.T) {
	t.Parallel()
	onRedis(t, func(t *testing.T, rdb *redis.Client) {
		zone := zoneAtNoon()
		p := keytest.NewPlugin(t, redisid.Config{Zone: zone}.New(rdb))
		for _, prefix := range []string{`a'b"c]]`, "<prefix>", "<yyyy:MM:dd>", "Jan2006", "%s%d", "*", "订单", "shop:order"} {
			keytest.NextKey(t, keytest.OpenSequence(t, p, "redis,prefix="+prefix))
			require.Equal(t, "1", rdb.Get(t.Context(), "icr:"+prefix+time.Now().In(zone).Format("2006:01:02")).Val(), prefix)
		}
		_, err := p.Sequence("redis,prefix={a}")
		require.ErrorIs(t, err, idgen.ErrInvalidTag)
	})
}

func TestRedisEpoch(t *testing.T) {
	t.Parallel()
	onRedis(t, func(t *testing.T, rdb *redis.Client) {
		keytest.NextKey(t, keytest.OpenClient(t, redisid.New(rdb), "redis"))
		other := redisid.Config{Epoch: epoch.Add(time.Hour)}.New(rdb)
		require.ErrorContains(t, keytest.RequireNextError(t, keytest.OpenClient(t, other, "redis")), "epoch 1704067200")

		ancient := keytest.NewPlugin(t, redisid.Config{Epoch: time.Now().AddDate(-69, 0, 0)}.New(rdb))
		require.ErrorIs(t, keytest.RequireNextError(t, keytest.OpenSequence(t, ancient, "redis,prefix=old")), idgen.ErrExhausted)
		require.ErrorIs(t, keytest.RequireNextError(t, keytest.OpenSequence(t, ancient, "redis,prefix=old,mode=incr")), idgen.ErrExhausted)
	})
}

// miniredis has a clock that a test can set.
func TestRedisClock(t *testing.T) {
	t.Parallel()
	server, rdb := testenv.Miniredis(t)
	now := time.Date(2027, 3, 1, 23, 59, 59, 999_000_000, time.UTC)
	var moving sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	server.SetTime(now.Add(-time.Second))
	moving.Go(func() {
		for at := now.Add(-time.Second); ctx.Err() == nil; time.Sleep(time.Millisecond) {
			at = at.Add(time.Microsecond)
			server.SetTime(at)
		}
	})
	draw := func() []int64 { return keytest.TakeBatch(t, keytest.OpenClient(t, redisid.New(rdb), "redis"), 100) }
	keys := draw()
	stop()
	moving.Wait()

	for _, at := range []time.Time{now, now.Add(time.Millisecond), now.Add(-time.Hour), now.AddDate(0, -6, 0), now.Add(time.Hour)} {
		server.SetTime(at)
		keys = append(keys, draw()...)
	}
	requireRising(t, keys)

	t.Run("a process keeps rising when the mark is lost too", func(t *testing.T) {
		seq := keytest.OpenClient(t, redisid.New(rdb), "redis")
		first := keytest.NextKey(t, seq)
		server.FlushAll()
		server.SetTime(now)
		require.Greater(t, keytest.NextKey(t, seq), first)
	})
	t.Run("a clock before the epoch gives no keys", func(t *testing.T) {
		server.HSet("idgen:mark:early", "second", "0", "next", "0")
		server.SetTime(epoch.Add(-time.Hour))
		require.ErrorContains(t, keytest.RequireNextError(t, keytest.OpenClient(t, redisid.New(rdb), "redis,prefix=early")), "before the epoch")
		server.SetTime(now)
	})
	t.Run("counting on carries into the next second", func(t *testing.T) {
		server.HSet("idgen:mark:default", "next", "2147483600")
		keys := draw()
		requireRising(t, keys)
		assert.EqualValues(t, 1<<31, keys[0]&math.MaxUint32)
	})
}

func TestRedisZonesShareOneMark(t *testing.T) {
	t.Parallel()
	server, rdb := testenv.Miniredis(t)
	var clients []*idgen.Sequence
	for _, hours := range []int{-12, 0, 14} { // on at least two dates
		clients = append(clients, keytest.OpenClient(t, redisid.Config{Zone: time.FixedZone("", hours*3600)}.New(rdb), "redis"))
		keytest.NextKey(t, clients[len(clients)-1])
	}
	server.SetTime(time.Now().Add(time.Second))
	var keys []int64
	for _, seq := range clients {
		keys = append(keys, keytest.TakeBatch(t, seq, 10000)...)
	}
	requireRising(t, keys)
}

func TestRedisNeverRunsAMillisecondAhead(t *testing.T) {
	server, rdb := testenv.Miniredis(t)
	now := time.Date(2027, 3, 1, 0, 0, 0, 0, time.UTC)
	drain := func() (keys []int64) { // all that a new process can get while the clock stands still
		p := idgen.Config{Timeout: time.Second}.New(redisid.New(rdb))
		defer func() { require.NoError(t, p.Close()) }()
		seq, block := keytest.OpenSequence(t, p, "redis"), make([]int64, 60000)
		for len(keys) < 3_000_000 && seq.NextN(t.Context(), block) == nil {
			keys = append(keys, block...)
		}
		return keys
	}
	server.SetTime(now)
	require.Empty(t, drain(), "with no mark, the whole millisecond may have been issued")
	server.SetTime(now.Add(time.Millisecond))
	keys := drain()
	require.NotEmpty(t, keys)
	require.LessOrEqual(t, len(keys), 2048000/4, "a lane has a quarter of the millisecond")
	require.Less(t, keys[len(keys)-1]%(1<<31), int64(2*2048000))

	server.FlushAll()
	require.Empty(t, drain())
	server.SetTime(now.Add(1500 * time.Microsecond))
	requireRising(t, append(keys, drain()...))
}

func TestRedisSettingsAreChecked(t *testing.T) {
	t.Parallel()
	_, rdb := testenv.Miniredis(t)
	ring := closeLater(t, redis.NewRing(&redis.RingOptions{}))
	for message, s := range map[string]*redisid.Strategy{
		"no store":          redisid.New(),
		"is nil":            redisid.New((*redis.Client)(nil)),
		"Ring":              redisid.New(ring),
		"Stride 1":          redisid.Config{Stride: 1}.New(rdb, rdb),
		"Stride 1025":       redisid.Config{Stride: 1025}.New(rdb),
		"one client":        redisid.Config{HashTags: []string{"a"}}.New(rdb, rdb),
		"repeated":          redisid.Config{HashTags: []string{"a", "a"}}.New(rdb),
		"needs one <prefix": redisid.Config{DailyKey: "id:<yyyy:MM:dd>"}.New(rdb),
		"not in the past":   redisid.Config{Epoch: time.Now().Add(time.Hour)}.New(rdb),
	} {
		assert.ErrorContains(t, testenv.NewDatabase(t, testenv.SQLite).Open(t).Use(keytest.NewPlugin(t, s)), message)
	}
	_, err := keytest.NewPlugin(t, redisid.Config{Stride: 2}.New(rdb)).Sequence("redis,mode=incr")
	require.ErrorIs(t, err, idgen.ErrInvalidTag)
}
