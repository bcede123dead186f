package idgen_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"math"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/redisid"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func newPlugin(t *testing.T, config idgen.Config, list ...strategies.Strategy) *idgen.Plugin {
	p := config.New(list...)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	return p
}

func TestUseReportsWhatIsWrong(t *testing.T) {
	t.Parallel()
	db := testenv.NewDatabase(t, testenv.SQLite).Open(t)
	closed := idgen.New()
	require.NoError(t, closed.Close())
	for message, p := range map[string]*idgen.Plugin{
		"a strategy passed to New is nil":        idgen.New(nil, (*segment.Strategy)(nil)),
		"segment: two strategies have this name": idgen.New(segment.New(db), segment.New(db)),
		"UUID: two strategies have this name":    idgen.New(segment.Config{Name: "UUID"}.New(db)),
		"a,b: a strategy's name is":              idgen.New(segment.Config{Name: "a,b"}.New(db)),
		"the Timeout -1s is negative":            idgen.Config{Timeout: -time.Second}.New(),
		"plugin closed":                          closed,
	} {
		require.ErrorContains(t, db.Use(p), "idgen: "+message)
		_, err := p.Sequence("segment")
		require.ErrorContains(t, err, message)
		require.NoError(t, p.Close())
	}
}

func TestErrorsNameTheCauseAndInsertNothing(t *testing.T) {
	t.Parallel()
	type Typo struct {
		ID int64 `idgen:"redis,prefx=order"`
	}
	type Storeless struct {
		ID int64 `idgen:"segment"`
	}
	type Parent struct {
		ID     int64
		TypoID int64
		Typo   Typo
	}
	server, rdb := testenv.Miniredis(t)
	server.Close()
	db := testenv.NewDatabase(t, testenv.SQLite).Open(t)
	require.NoError(t, db.Use(newPlugin(t, idgen.Config{}, redisid.New(rdb))))
	require.NoError(t, db.AutoMigrate(&Order{}))
	db = db.Table("orders").WithContext(t.Context())

	const typo = `idgen: Typo.ID: unknown option "prefx" (redis takes assign, prefix, step, mode, shard, shards, format)`
	require.EqualError(t, db.Create(&Typo{}).Error, typo)
	require.EqualError(t, idgen.Validate(db, &Order{}, &Parent{}), typo)
	require.EqualError(t, db.Create(&Storeless{}).Error, `idgen: Storeless.ID: strategy "segment" was not passed to idgen.New (this plugin has redis, nanoid, typeid, ulid, uuid)`)

	err := db.Create(&Order{}).Error
	require.ErrorIs(t, err, idgen.ErrUnavailable)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	require.ErrorContains(t, err, "idgen: Order.ID: redis,prefix=order: store unavailable: ")

	var rows int64
	require.NoError(t, db.Count(&rows).Error)
	require.Zero(t, rows)
}

func TestEachModelDrawsItsOwnBlocks(t *testing.T) {
	t.Parallel()
	type A struct {
		ID int64 `idgen:"segment"`
	}
	type B A
	db := testenv.NewDatabase(t, testenv.SQLite).Open(t)
	require.NoError(t, db.Use(newPlugin(t, idgen.Config{}, segment.New(testenv.NewDatabase(t, testenv.SQLite).Open(t)))))
	for i := range int64(10) {
		a, b := A{}, B{}
		require.NoError(t, idgen.Fill(db, &a))
		require.NoError(t, idgen.Fill(db, &b))
		require.Equal(t, []int64{1 + i, 1001 + i}, []int64{a.ID, b.ID})
	}
}

func TestStatsLoggerAndHook(t *testing.T) {
	t.Parallel()
	_, up := testenv.Miniredis(t)
	server, failing := testenv.Miniredis(t)
	var log bytes.Buffer
	var seen []idgen.Reservation
	p := newPlugin(t, idgen.Config{Logger: slog.New(slog.NewTextHandler(&log, nil)), OnReserve: func(r idgen.Reservation) { seen = append(seen, r) }},
		redisid.New(up, failing), segment.New(testenv.NewDatabase(t, testenv.SQLite).Open(t)))
	draw := func(tag string, n int) {
		seq, err := p.Sequence(tag)
		require.NoError(t, err)
		for range n {
			_, err = seq.Next(t.Context())
			require.NoError(t, err)
		}
	}
	draw("segment", 10)
	require.Equal(t, []idgen.Stats{{Sequence: "segment,prefix=default", Cached: 990, Reservations: 1, Waits: 1, Room: math.MaxInt64 - 1000}}, p.Stats())
	require.Equal(t, []idgen.Reservation{{Sequence: "segment,prefix=default", Requested: 1000, Block: strategies.Block{First: 1, Count: 1000, Stride: 1}, Duration: seen[0].Duration}}, seen)

	draw("redis,mode=counter", 2)
	require.Contains(t, log.String(), "skipped ahead")
	server.SetError("ERR broken")
	draw("redis,mode=counter", 4)
	require.Contains(t, log.String(), "primary 2: ERR broken")
	stats := p.Stats()[0]
	require.Equal(t, idgen.Stats{Sequence: "redis,prefix=default,mode=counter", Reservations: 6, Waits: 6, Errors: 1, Jumps: 2, Room: stats.Room}, stats)
	require.Less(t, stats.Room, int64(1<<53))
}

func TestReadyFillsTheCacheAndUsesNoKey(t *testing.T) {
	t.Parallel()
	p := newPlugin(t, idgen.Config{}, segment.New(testenv.NewDatabase(t, testenv.Postgres).Open(t)))
	for _, tag := range []string{"segment,prefix=a", "segment,prefix=b,step=1"} {
		seq, err := p.Sequence(tag)
		require.NoError(t, err)
		require.NoError(t, p.Ready(t.Context()))
		require.NoError(t, p.Ready(t.Context()))
		key, err := seq.Next(t.Context())
		require.NoError(t, err)
		require.EqualValues(t, 1, key)
	}
	require.Equal(t, idgen.Stats{Sequence: "segment,prefix=a", Cached: 999, Reservations: 1, Room: math.MaxInt64 - 1000}, p.Stats()[0])
}

func TestCachedKeyAllocatesNothing(t *testing.T) {
	seq, err := newPlugin(t, idgen.Config{}, &memory{counters: map[string]int64{}}).Sequence("memory,step=1000000")
	require.NoError(t, err)
	keys := make([]int64, 100)
	require.Zero(t, testing.AllocsPerRun(1000, func() {
		_, err = seq.Next(t.Context())
		err = seq.NextN(t.Context(), keys)
	}))
	require.NoError(t, err)
}

func TestMemoryIsFlat(t *testing.T) {
	rdb := redis.NewClient(&redis.Options{Addr: testenv.StartRedis(t).Addr, PoolSize: 2}) // each connection has large buffers
	t.Cleanup(func() { _ = rdb.Close() })
	p := newPlugin(t, idgen.Config{}, redisid.New(rdb))
	run := func(rounds int) uint64 {
		keys := make([]int64, 400)
		for range rounds {
			for i := range 1000 {
				seq, err := p.Sequence(fmt.Sprintf("redis,prefix=p%d,step=%d", i, 1+i%2*999))
				require.NoError(t, err)
				require.NoError(t, seq.NextN(t.Context(), keys))
			}
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return stats.HeapAlloc
	}
	empty, usual := run(0), run(3)
	longer := run(30)
	t.Logf("heap: %d bytes empty, %d with 1,000 sequences, %d after ten times the run", empty, usual, longer)
	require.Less(t, usual, empty+8<<20)
	require.Less(t, longer, usual+1<<20)
}
