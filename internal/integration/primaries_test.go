package integration_test

import (
	"slices"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/internal/testenv/keytest"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/redisid"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

// A fleet is four servers of one kind.
type fleet struct {
	*testing.T
	tag   string
	addrs []string // empty on SQLite
	// strategy lists some of the servers, which it reaches at addrs.
	strategy func(addrs []string, stride int, servers []int) strategies.Strategy
	// save notes what a server holds, and returns the function that puts it back.
	save func(server int) (restore func())
}

// open returns a new process that lists some of the servers.
func (f fleet) open(prefix string, stride int, servers ...int) *idgen.Sequence {
	return keytest.OpenClient(f.T, f.strategy(f.addrs, stride, servers), f.tag+",prefix="+prefix)
}

// onFleets is serial, and so must its callers be. A client skips a primary that takes more than
// 500 ms, which a shared server does while it runs the DDL of many other tests.
func onFleets(t *testing.T, test func(*testing.T, fleet)) {
	for _, tag := range []string{"redis", "redis,mode=counter"} {
		t.Run(tag, func(t *testing.T) { test(t, redisFleet(t, tag)) })
	}
	for _, kind := range testenv.All {
		t.Run(string(kind), func(t *testing.T) { test(t, sqlFleet(t, kind)) })
	}
}

func redisFleet(t *testing.T, tag string) fleet {
	f := fleet{T: t, tag: tag}
	var all []*testenv.Redis
	for range 4 {
		server := testenv.StartRedis(t)
		server.Do("SET", "icr:order", 0)
		all, f.addrs = append(all, server), append(f.addrs, server.Addr)
	}
	f.strategy = func(addrs []string, stride int, servers []int) strategies.Strategy {
		var clients []redis.UniversalClient
		for _, addr := range pick(addrs, servers) {
			clients = append(clients, testenv.RedisClient(t, addr))
		}
		return redisid.Config{Stride: stride}.New(clients...)
	}
	f.save = func(i int) func() {
		server, values := all[i], map[string]string{}
		for _, key := range server.Client.Keys(t.Context(), "*").Val() {
			values[key] = server.Client.Dump(t.Context(), key).Val()
		}
		return func() {
			server.Kill()
			server.Start()
			for key, value := range values {
				server.Do("RESTORE", key, 0, value)
			}
		}
	}
	return f
}

func sqlFleet(t *testing.T, kind testenv.Kind) fleet {
	f := fleet{T: t, tag: "segment,step=1"}
	var all []testenv.Database
	for range 4 {
		d := testenv.NewDatabase(t, kind)
		all, f.addrs = append(all, d), append(f.addrs, d.Addr)
	}
	opened := map[testenv.Database]*gorm.DB{}
	open := func(d testenv.Database) *gorm.DB {
		if opened[d] == nil {
			opened[d] = d.Open(t)
		}
		return opened[d]
	}
	f.strategy = func(addrs []string, stride int, servers []int) strategies.Strategy {
		var dbs []*gorm.DB
		for _, i := range servers {
			if d := all[i].At(addrs[i]); kind == testenv.Postgres && d != all[i] { // so that a proxy sees each statement
				dbs = append(dbs, testenv.Open(t, postgres.New(postgres.Config{DSN: d.DSN(), PreferSimpleProtocol: true})))
			} else {
				dbs = append(dbs, open(d))
			}
		}
		return segment.Config{Stride: stride}.New(dbs...)
	}
	f.save = func(i int) func() {
		db := open(all[i])
		if !db.Migrator().HasTable("idgen_segments") {
			return func() { require.NoError(t, db.Exec("DROP TABLE idgen_segments").Error) }
		}
		dump := all[i].Dump(t)
		return func() { all[i].Load(t, dump) }
	}
	return f
}

func pick[T any](all []T, which []int) (picked []T) {
	for _, i := range which {
		picked = append(picked, all[i])
	}
	return picked
}

func computeRemainders(keys []int64, n int64) (out []int64) {
	for _, key := range keys {
		out = append(out, key%n)
	}
	return out
}

func TestPrimariesTakeTurnsInTheirOwnClasses(t *testing.T) {
	onFleets(t, func(t *testing.T, f fleet) {
		seq := f.open("order", 0, 0, 1, 2)
		keys := keytest.TakeSingleKeys(t, seq, 9)
		require.Equal(t, []int64{1, 2, 0, 1, 2, 0, 1, 2, 0}, computeRemainders(keys, 3))
		if keys[0] < 1<<32 {
			require.Equal(t, []int64{1, 2, 3, 4, 5, 6, 7, 8, 9}, keys)
		}
		require.Equal(t, []int64{1, 1, 1, 1}, computeRemainders(keytest.TakeBatch(t, seq, 4), 3))
	})
}

func TestListInAnotherOrderGetsNoKeys(t *testing.T) {
	onFleets(t, func(t *testing.T, f fleet) {
		right := f.open("order", 0, 0, 1, 2)
		keytest.NextKey(t, right)
		for _, wrong := range []*idgen.Sequence{
			f.open("order", 0, 0, 2, 1), f.open("order", 0, 1, 0), f.open("order", 0, 3, 0, 1), f.open("order", 0, 2, 1, 0, 3),
		} {
			for range 3 {
				err := keytest.RequireNextError(t, wrong)
				require.ErrorIs(t, err, idgen.ErrMisconfigured)
				require.ErrorIs(t, err, idgen.ErrUnavailable)
				require.ErrorContains(t, err, "order")
			}
		}
		require.ElementsMatch(t, []int64{0, 0, 1, 1, 2, 2}, computeRemainders(keytest.TakeSingleKeys(t, right, 6), 3), "nothing has changed")
		keytest.NextKey(t, f.open("order", 0, 3)) // the blank server was left alone
		require.ErrorIs(t, keytest.RequireNextError(t, f.open("twice", 0, 1, 1)), idgen.ErrMisconfigured)
	})
}

func TestRacingClaimsInOppositeOrdersNeverBothWin(t *testing.T) {
	onFleets(t, func(t *testing.T, f fleet) {
		for _, prefix := range []string{"a", "b", "c", "d", "e", "f"} {
			var won [2]bool
			var racing sync.WaitGroup
			for i, seq := range []*idgen.Sequence{f.open(prefix, 0, 0, 1), f.open(prefix, 0, 1, 0)} {
				racing.Go(func() {
					_, err := seq.Next(t.Context())
					won[i] = err == nil
				})
			}
			racing.Wait()
			require.NotEqual(t, [2]bool{true, true}, won)
		}
	})
}

func TestSpareStrideAddsAPrimaryWithNoStop(t *testing.T) {
	onFleets(t, func(t *testing.T, f fleet) {
		old := f.open("order", 5, 0, 1)
		keys := keytest.TakeSingleKeys(t, old, 50)
		grown := f.open("order", 5, 0, 1, 2)
		added := keytest.TakeSingleKeys(t, grown, 51)
		require.Contains(t, computeRemainders(added, 5), int64(3))
		keytest.RequireDistinct(t, slices.Concat(keys, added, keytest.TakeSingleKeys(t, old, 50), keytest.TakeSingleKeys(t, grown, 50)))
	})
}

func TestBlankPrimaryWaitsForAllOthers(t *testing.T) {
	a, b, c := testenv.StartRedis(t), testenv.StartRedis(t), testenv.StartRedis(t)
	open := func(tag string) *idgen.Sequence {
		return keytest.OpenClient(t, redisid.New(a.Client, b.Client, c.Client), tag)
	}
	keytest.NextKey(t, open("redis"))
	b.Do("FLUSHALL")
	c.Kill()
	require.Equal(t, []int64{1, 1, 1, 1}, computeRemainders(keytest.TakeSingleKeys(t, open("redis"), 4), 3))
	require.ErrorContains(t, keytest.RequireNextError(t, open("redis,prefix=new")), "primary 3")
	c.Start()
	require.ElementsMatch(t, []int64{0, 1, 2}, computeRemainders(keytest.TakeSingleKeys(t, open("redis"), 3), 3))
}

func TestHashTagsArePrimariesOnTheirMasters(t *testing.T) {
	cluster := testenv.StartCluster(t, false)
	rdb := cluster.NewClient()
	t.Cleanup(func() { _ = rdb.Close() })
	open := func(tag string, tags ...string) *idgen.Sequence {
		return keytest.OpenClient(t, redisid.Config{HashTags: tags}.New(rdb), tag)
	}

	require.Equal(t, []int64{1, 2, 0}, computeRemainders(keytest.TakeSingleKeys(t, open("redis", cluster.Tags...), 3), 3))
	for i, master := range cluster.Masters {
		require.EqualValues(t, 1, master.Client.Exists(t.Context(), "idgen:mark:default{"+cluster.Tags[i]+"}").Val())
	}
	for _, wrong := range []*idgen.Sequence{open("redis"), open("redis", "x", "y", "z"), open("redis", "b", "a", "c")} {
		require.ErrorContains(t, keytest.RequireNextError(t, wrong), "records offset/stride")
	}

	t.Run("growing from no tags", func(t *testing.T) {
		const tag = "redis,prefix=order,mode=counter"
		keys := keytest.TakeBatch(t, open(tag), 100)
		require.ErrorContains(t, keytest.RequireNextError(t, open(tag, cluster.Tags...)), "without a hash tag")
		rdb.HDel(t.Context(), "idgen:counter:{icr:order}", "place")
		keytest.RequireDistinct(t, append(keys, keytest.TakeSingleKeys(t, open(tag, cluster.Tags...), 100)...))
	})
}
