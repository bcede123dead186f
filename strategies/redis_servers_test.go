package strategies_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/internal/testenv/keytest"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/redisid"
)

const (
	clockTag   = "redis,prefix=order"
	counterTag = "redis,prefix=order,mode=counter"
)

// ready runs Ready in a new process that has one sequence.
func ready(t *testing.T, s strategies.Strategy, tag string) error {
	p := keytest.NewPlugin(t, s)
	keytest.OpenSequence(t, p, tag)
	return p.Ready(t.Context())
}

func TestRedisClockThatLeapsAheadIsNotFollowed(t *testing.T) {
	t.Parallel()
	for _, tag := range []string{clockTag, counterTag} {
		for name, leap := range map[string]struct {
			years, days int
			empty       bool
		}{"five years": {years: 5}, "two days": {days: 2}, "beyond the last key, with no data": {years: 100, empty: true}} {
			t.Run(tag+"/"+name, func(t *testing.T) {
				server, rdb := testenv.Miniredis(t)
				survivor := keytest.OpenClient(t, redisid.New(rdb), tag)
				keys := keytest.TakeBatch(t, survivor, 100)

				server.SetTime(time.Now().AddDate(leap.years, 0, leap.days))
				if server.Del("icr:order"); leap.empty { // a counter reads the clock only after a loss
					server.FlushAll()
				}
				require.ErrorContains(t, keytest.RequireNextError(t, survivor), "ahead of the clock of this host")
				require.ErrorContains(t, ready(t, redisid.New(rdb), tag), "ahead of the clock of this host")

				server.SetTime(time.Time{})
				keys = append(keys, keytest.TakeBatch(t, keytest.OpenClient(t, redisid.New(rdb), tag), 100)...)
				server.FlushAll()
				requireRising(t, append(keys, keytest.TakeBatch(t, keytest.OpenClient(t, redisid.New(rdb), tag), 100)...))
			})
		}
	}
}

func TestRedisHostWithAWrongClockGetsKeysOfALiveSequence(t *testing.T) {
	t.Parallel()
	server, rdb := testenv.Miniredis(t)
	seq := keytest.OpenClient(t, redisid.New(rdb), clockTag)
	keys := keytest.TakeSingleKeys(t, seq, 1)
	for hours := 20; hours < 100; hours += 20 {
		server.SetTime(time.Now().Add(time.Duration(hours) * time.Hour))
		keys = append(keys, keytest.NextKey(t, seq))
	}
	requireRising(t, keys)
}

func TestRedisCountingOnIsSlowerThanTheClock(t *testing.T) {
	server, rdb := testenv.Miniredis(t)
	p := idgen.Config{Timeout: 300 * time.Millisecond}.New(redisid.New(rdb))
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	seq, block := keytest.OpenSequence(t, p, clockTag), make([]int64, 60000)
	keytest.NextKey(t, seq)
	server.SetTime(time.Now().Add(-time.Hour)) // and there it stands
	var keys int
	for keys < 3_000_000 && seq.NextN(t.Context(), block) == nil {
		keys += len(block)
	}
	require.Positive(t, keys)
	require.LessOrEqual(t, keys, 2048000/4, "more than a millisecond of a lane")
}

func TestRedisKeysFallEvenlyOnShards(t *testing.T) {
	t.Parallel()
	seq, eighths := keytest.OpenClient(t, redisid.New(testenv.StartRedis(t).Client), clockTag), map[int64]int{}
	for range 800 {
		key := keytest.NextKey(t, seq)
		eighths[key%8]++
		eighths[8+key%65536/8192]++
		time.Sleep(300 * time.Microsecond) // so that each key begins a run
	}
	for i := range int64(16) {
		require.Greater(t, eighths[i], 50, "about 100 are due")
	}
}

func TestRedisBehindAProxyThatHidesACluster(t *testing.T) {
	t.Parallel()
	rdb, zone := testenv.StartOneNodeCluster(t).Client, zoneAtNoon()
	for _, tag := range []string{clockTag, counterTag} {
		s := redisid.Config{Zone: zone}.New(rdb)
		require.NoError(t, ready(t, s, tag))
		p := keytest.NewPlugin(t, redisid.Config{Zone: zone}.New(rdb))
		requireRising(t, keytest.TakeSingleKeys(t, keytest.OpenSequence(t, p, tag), 10))
		require.Zero(t, p.Stats()[0].Errors)
		require.NoError(t, p.Close())
	}
	require.Equal(t, "20", rdb.Get(t.Context(), "icr:order"+time.Now().In(zone).Format("2006:01:02")).Val())
}

func TestRedisWithMissingOrZeroInfoFields(t *testing.T) {
	t.Parallel()
	zeros := "master_replid:" + strings.Repeat("0", 40)
	start := func(t *testing.T, info string) (_ *redis.Client, setInfo func(string)) {
		mini, rdb := testenv.Miniredis(t)
		require.NoError(t, mini.Set("icr:order", "0"))
		setInfo = func(info string) {
			mini.Server().SetPreHook(func(peer *server.Peer, command string, _ ...string) bool {
				if command == "INFO" {
					peer.WriteBulk("# Section\r\n" + strings.ReplaceAll(info, " ", "\r\n") + "\r\n")
				}
				return command == "INFO"
			})
		}
		setInfo(info)
		return rdb, setInfo
	}
	for before, restarted := range map[string]string{
		"run_id:a1":                    "run_id:b2",
		"run_id:a1 " + zeros:           "run_id:b2 " + zeros,
		"master_replid:a1":             "master_replid:b2",
		"run_id:0000 master_replid:a1": "run_id:0000 master_replid:b2",
	} {
		t.Run(before, func(t *testing.T) {
			rdb, setInfo := start(t, before)
			counter, clock := keytest.OpenClient(t, redisid.New(rdb), counterTag), keytest.OpenClient(t, redisid.New(rdb), clockTag)
			require.Equal(t, []int64{1, 2, 3}, keytest.TakeSingleKeys(t, counter, 3))
			keys := keytest.TakeSingleKeys(t, clock, 3)
			setInfo(restarted)
			require.Greater(t, keytest.NextKey(t, counter), int64(1e13))
			requireRising(t, append(keys, keytest.TakeSingleKeys(t, clock, 3)...))
		})
	}
	for _, info := range []string{"role:master", zeros} {
		t.Run(info, func(t *testing.T) {
			rdb, _ := start(t, info)
			requireRising(t, keytest.TakeSingleKeys(t, keytest.OpenClient(t, redisid.New(rdb), clockTag), 3))
			err := keytest.RequireNextError(t, keytest.OpenClient(t, redisid.New(rdb), counterTag))
			require.ErrorIs(t, err, strategies.ErrMisconfigured)
			require.ErrorContains(t, err, "neither run_id nor master_replid")
		})
	}
}

// noDeadlines is a connection such as an SSH tunnel.
type noDeadlines struct{ net.Conn }

func (noDeadlines) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (noDeadlines) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }

func TestRedisClientThatTakesNoDeadlines(t *testing.T) {
	server := testenv.StartRedis(t)
	rdb := closeLater(t, redis.NewClient(&redis.Options{
		Addr: server.Addr, ReadTimeout: -2, WriteTimeout: -2,
		Dialer: func(_ context.Context, network, addr string) (net.Conn, error) {
			conn, err := net.Dial(network, addr)
			return noDeadlines{conn}, err
		},
	}))
	p := idgen.Config{Timeout: time.Second}.New(redisid.New(rdb))
	for _, tag := range []string{clockTag, counterTag, "redis,mode=incr"} {
		keytest.NextKey(t, keytest.OpenSequence(t, p, tag))
	}
	server.Freeze()
	require.ErrorIs(t, keytest.RequireNextError(t, keytest.OpenSequence(t, p, clockTag)), idgen.ErrUnavailable)
	require.NoError(t, p.Close())
}

func TestRedisLeastRights(t *testing.T) {
	t.Parallel()
	const firstRelease = "app on >secret ~icr:* ~idgen:* +eval +evalsha +time +hget +hmget +hset +get +set +incrby +info"
	server := testenv.StartRedis(t)
	allow := func(rules string) {
		words := strings.Fields(rules)
		require.NoError(t, server.Client.Do(t.Context(), append([]any{"ACL", "SETUSER"}, toArgs(words)...)...).Err())
	}
	open := func(db int) *redisid.Strategy {
		return redisid.New(closeLater(t, redis.NewClient(&redis.Options{Addr: server.Addr, Username: "app", Password: "secret", DB: db})))
	}
	useAll := func(db int) {
		for _, tag := range []string{clockTag, counterTag, "redis,mode=incr", counterTag + ",step=10"} {
			require.NoError(t, ready(t, open(db), tag))
			keytest.NextKey(t, keytest.OpenClient(t, open(db), tag))
		}
	}
	allow(firstRelease)
	useAll(0)
	require.ErrorIs(t, ready(t, open(3), clockTag), strategies.ErrMisconfigured)
	allow("app +select")
	useAll(3)

	allow("app -set")
	require.ErrorIs(t, ready(t, open(0), counterTag), strategies.ErrMisconfigured)
	allow("app -info")
	require.ErrorContains(t, ready(t, open(0), counterTag), "allow +info")
	requireRising(t, keytest.TakeSingleKeys(t, keytest.OpenClient(t, open(0), clockTag), 100))
	keytest.NextKey(t, keytest.OpenClient(t, open(0), "redis,prefix=new"))
	allow("app -time")
	require.ErrorIs(t, ready(t, open(0), clockTag), strategies.ErrMisconfigured)
}

func toArgs(words []string) (args []any) {
	for _, word := range words {
		args = append(args, word)
	}
	return args
}

func TestRedisReadyTakesNothing(t *testing.T) {
	t.Parallel()
	onRedis(t, func(t *testing.T, rdb *redis.Client) {
		require.NoError(t, ready(t, redisid.New(rdb), counterTag))
		require.Zero(t, rdb.Exists(t.Context(), "icr:order").Val())
		rdb.Set(t.Context(), "icr:order", 0, 0)
		require.NoError(t, ready(t, redisid.New(rdb), counterTag))
		require.EqualValues(t, 1, keytest.NextKey(t, keytest.OpenClient(t, redisid.New(rdb), counterTag)))

		rdb.Set(t.Context(), "icr:order", 1<<52, 0)
		require.ErrorIs(t, ready(t, redisid.New(rdb), counterTag), idgen.ErrExhausted)
		rdb.Set(t.Context(), "icr:order", "many", 0)
		require.ErrorIs(t, ready(t, redisid.New(rdb), counterTag), strategies.ErrMisconfigured)
	})
}
