package strategies_test

import (
	"encoding/json"
	"math"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/internal/testenv/keytest"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/snowflake"
)

func worker(key int64) int64 { return key >> 12 & 1023 }

func TestSnowflakeLayoutAndDecoding(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) {
		s := snowflake.Config{FirstWorker: 700}.New(d.Open(t))
		key := keytest.NextKey(t, keytest.OpenClient(t, s, "snowflake"))
		stamped := epoch.Add(time.Duration(key>>22) * time.Millisecond)
		require.WithinDuration(t, time.Now(), stamped, time.Minute)

		parts, err := s.Decode(key)
		require.NoError(t, err)
		require.Equal(t, snowflake.Parts{Time: stamped, Worker: 700, Sequence: int(key & 4095)}, parts)
		require.LessOrEqual(t, s.LowestKey(stamped), key)
		require.Greater(t, s.LowestKey(stamped.Add(time.Millisecond)), key)
		require.Zero(t, s.LowestKey(time.Time{}))
		require.EqualValues(t, math.MaxInt64, s.LowestKey(epoch.AddDate(70, 0, 0)))
		_, err = s.Decode(0)
		require.Error(t, err)
	})
}

func TestSnowflakeWorkersRotateWithinTheirRange(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) {
		db, config := d.Open(t), snowflake.Config{FirstWorker: 10, Workers: 3}
		var plugins []*idgen.Plugin
		var keys []int64
		for i := range 3 {
			plugins = append(plugins, keytest.NewPlugin(t, config.New(db)))
			keys = append(keys, keytest.TakeBatch(t, keytest.OpenSequence(t, plugins[i], "snowflake"), 100000)...)
			require.EqualValues(t, 10+i, worker(keys[len(keys)-1]))
		}
		late := keytest.OpenClient(t, config.New(db), "snowflake")
		require.ErrorContains(t, keytest.RequireNextError(t, late), "all workers from 10 to 12 are leased")

		require.NoError(t, plugins[1].Close())
		keys = append(keys, keytest.TakeBatch(t, late, 100000)...)
		require.EqualValues(t, 11, worker(keys[len(keys)-1]))
		keytest.RequireDistinct(t, keys)
	})
}

func TestSnowflakeRaceForWorkers(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, d testenv.Database) {
		db, workers := d.Open(t), make([]int64, 20)
		keytest.NextKey(t, keytest.OpenClient(t, snowflake.New(db), "snowflake"))
		var racing sync.WaitGroup
		for i := range workers {
			seq := keytest.OpenClient(t, snowflake.New(db), "snowflake")
			racing.Go(func() {
				key, err := seq.Next(t.Context())
				assert.NoError(t, err)
				workers[i] = worker(key)
			})
		}
		racing.Wait()
		keytest.RequireDistinct(t, workers)
	})
}

func TestSnowflakeStaysInsideItsLeaseAndNearTheClock(t *testing.T) {
	t.Parallel()
	db := testenv.NewDatabase(t, testenv.SQLite).Open(t)
	s := snowflake.New(db)
	p := idgen.Config{Timeout: time.Minute}.New(s)
	keys := keytest.TakeBatch(t, keytest.OpenSequence(t, p, "snowflake"), 4096*1500)
	require.Less(t, keys[len(keys)-1], s.LowestKey(time.Now().Add(1010*time.Millisecond)))
	require.NoError(t, p.Close())
	require.Equal(t, keys[len(keys)-1]>>22+1, number(t, db, "SELECT leased_until FROM idgen_workers WHERE worker = 0"), "the rest is given back")
}

func TestSnowflakeEpoch(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) {
		db := d.Open(t)
		open := func(c snowflake.Config) *idgen.Sequence { return keytest.OpenClient(t, c.New(db), "snowflake") }
		require.ErrorContains(t, keytest.RequireNextError(t, open(snowflake.Config{Epoch: time.Now().Add(time.Hour)})), "not in the past")
		keytest.NextKey(t, open(snowflake.Config{Workers: 2}))
		other := open(snowflake.Config{Epoch: epoch.Add(time.Hour), FirstWorker: 500})
		require.ErrorContains(t, keytest.RequireNextError(t, other), "the stored epoch is 2024-01-01")
		require.ErrorIs(t, keytest.RequireNextError(t, other), strategies.ErrMisconfigured)
		keytest.NextKey(t, open(snowflake.Config{}))

		ancient := open(snowflake.Config{Table: "ancient", Epoch: time.Now().AddDate(-70, 0, 0)})
		require.ErrorIs(t, keytest.RequireNextError(t, ancient), idgen.ErrExhausted)
	})
}

var layouts = map[string]snowflake.Layout{
	"default": {}, "Twitter": snowflake.Twitter, "Sonyflake": snowflake.Sonyflake, "JavaScript": snowflake.JavaScript,
	"own": {Unit: time.Second, TimeBits: 31, WorkerBits: 3, SequenceBits: 20},
}

func onLayouts(t *testing.T, test func(*testing.T, snowflake.Config)) {
	for name, layout := range layouts {
		t.Run(name, func(t *testing.T) { test(t, snowflake.Config{Layout: layout, Table: "workers_" + name}) })
	}
}

func TestSnowflakeLayouts(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) {
		db := d.Open(t)
		onLayouts(t, func(t *testing.T, config snowflake.Config) {
			config.FirstWorker = 5
			decoder := config.New(nil)
			var all []int64
			for worker := 5; worker < 8; worker++ {
				keys := keytest.TakeBatch(t, keytest.OpenClient(t, config.New(db), "snowflake"), 10000)
				requireRising(t, keys)
				for _, key := range []int64{keys[0], keys[len(keys)-1]} {
					parts, err := decoder.Decode(key)
					require.NoError(t, err)
					require.Equal(t, worker, parts.Worker)
					require.WithinDuration(t, time.Now(), parts.Time, time.Minute)
					require.LessOrEqual(t, decoder.LowestKey(parts.Time), key)
					require.Greater(t, decoder.LowestKey(parts.Time.Add(max(config.Layout.Unit, time.Millisecond))), key)
				}
				all = append(all, keys...)
			}
			keytest.RequireDistinct(t, all)
		})
	})
}

func TestSnowflakeSuccessorsOnOneWorker(t *testing.T) {
	t.Parallel()
	db := testenv.NewDatabase(t, testenv.SQLite).Open(t)
	onLayouts(t, func(t *testing.T, config snowflake.Config) {
		config.Workers = 1
		var keys []int64
		for range 2 {
			p := keytest.NewPlugin(t, config.New(db))
			keys = append(keys, keytest.TakeBatch(t, keytest.OpenSequence(t, p, "snowflake"), 10000)...)
			require.NoError(t, p.Close())
		}
		requireRising(t, keys)
	})
}

func TestSnowflakeJavaScriptKeysAreSafeIntegers(t *testing.T) {
	t.Parallel()
	s := snowflake.Config{Layout: snowflake.JavaScript}.New(testenv.NewDatabase(t, testenv.SQLite).Open(t))
	source, err := s.Open(strategies.Spec{})
	require.NoError(t, err)
	require.EqualValues(t, 1<<53-1, source.Max)
	last, err := s.Decode(source.Max)
	require.NoError(t, err)
	require.Equal(t, []int{2093, 127}, []int{last.Time.Year(), last.Worker})
	require.GreaterOrEqual(t, float64(last.Sequence+1)/snowflake.JavaScript.Unit.Seconds(), 25000.0)
	_, err = s.Decode(1 << 53)
	require.ErrorContains(t, err, "53 bits")
}

func TestSnowflakeTableKeepsItsLayout(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) {
		db := d.Open(t)
		onLayouts(t, func(t *testing.T, first snowflake.Config) {
			keytest.NextKey(t, keytest.OpenClient(t, first.New(db), "snowflake"))
			for _, layout := range layouts {
				if layout != first.Layout {
					other := snowflake.Config{Table: first.Table, Layout: layout}.New(db)
					require.ErrorIs(t, keytest.RequireNextError(t, keytest.OpenClient(t, other, "snowflake")), strategies.ErrMisconfigured)
				}
			}
		})
		other := snowflake.Config{Table: "workers_default", Layout: snowflake.JavaScript}.New(db)
		require.ErrorContains(t, keytest.RequireNextError(t, keytest.OpenClient(t, other, "snowflake")), `the stored layout is "time:41x1ms worker:10 sequence:12"`)
	})
}

func TestSnowflakeAddsRowsAsWorkersAreNeeded(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) {
		db := d.Open(t)
		lease := func(first int) int64 {
			return keytest.NextKey(t, keytest.OpenClient(t, snowflake.Config{Layout: snowflake.Sonyflake, FirstWorker: first}.New(db), "snowflake")) % (1 << 16)
		}
		require.Equal(t, []int64{0, 1023, 1024, 65535}, []int64{lease(0), lease(1023), lease(1023), lease(65535)})
		require.Less(t, number(t, db, "SELECT COUNT(*) FROM idgen_workers"), int64(1500))
		late := snowflake.Config{Layout: snowflake.Sonyflake, FirstWorker: 65535}.New(db)
		require.ErrorContains(t, keytest.RequireNextError(t, keytest.OpenClient(t, late, "snowflake")), "are leased")
	})
}

func TestSnowflakeShards(t *testing.T) {
	t.Parallel()
	type Row struct {
		ID   int64 `idgen:"snowflake,shard=User,shards=256"`
		User int64
	}
	fill := func(layout snowflake.Layout, rows []Row) error {
		db := testenv.NewDatabase(t, testenv.SQLite).Open(t)
		require.NoError(t, db.Use(keytest.NewPlugin(t, snowflake.Config{Layout: layout}.New(db))))
		return idgen.Fill(db, &rows)
	}
	rows := make([]Row, 1000)
	for i := range rows {
		rows[i].User = int64(i + 1)
	}
	require.ErrorContains(t, fill(snowflake.Sonyflake, rows), "end in the worker")
	require.ErrorContains(t, fill(snowflake.Layout{TimeBits: 41, WorkerBits: 7, SequenceBits: 5}, rows), "more SequenceBits")
	require.NoError(t, fill(snowflake.JavaScript, rows))
	for _, row := range rows {
		require.Equal(t, row.User%256, row.ID%256)
	}
}

func TestSnowflakeInTransactionsOnItsOwnSQLiteStore(t *testing.T) {
	t.Parallel()
	type Row struct {
		ID int64 `idgen:"snowflake"`
	}
	onLayouts(t, func(t *testing.T, config snowflake.Config) {
		db := testenv.NewDatabase(t, testenv.SQLite).Open(t)
		require.NoError(t, db.AutoMigrate(&Row{}))
		s := config.New(db)
		require.NoError(t, db.Use(keytest.NewPlugin(t, s)))
		var keys []int64
		for i := range 30 {
			_ = db.Transaction(func(tx *gorm.DB) error {
				rows := make([]Row, 2)
				require.NoError(t, tx.Create(&rows).Error)
				keys = append(keys, rows[0].ID, rows[1].ID)
				return []error{nil, nil, assert.AnError}[i%3]
			})
		}
		requireRising(t, keys)
	})
}

func TestSnowflakeInvalidLayouts(t *testing.T) {
	t.Parallel()
	db := testenv.NewDatabase(t, testenv.SQLite).Open(t)
	for _, layout := range []snowflake.Layout{
		{Unit: time.Microsecond}, {Unit: 1500 * time.Microsecond}, {Unit: time.Minute}, {Unit: -time.Second}, {TimeBits: 41},
		{TimeBits: 42, WorkerBits: 10, SequenceBits: 12}, {TimeBits: 41, WorkerBits: -1, SequenceBits: 12},
	} {
		s := snowflake.Config{Layout: layout}.New(db)
		require.ErrorContains(t, db.Use(keytest.NewPlugin(t, s)), "Layout")
		_, err := s.Decode(1)
		require.ErrorContains(t, err, "Layout")
		require.Zero(t, s.LowestKey(time.Now()))
	}
	require.ErrorContains(t, snowflake.Config{Layout: snowflake.JavaScript, FirstWorker: 128}.New(db).Validate(), "0 to 127")
}

func TestSnowflakeLeases(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) {
		db := d.Open(t)
		onLayouts(t, func(t *testing.T, config snowflake.Config) {
			operator := snowflake.Config{Table: config.Table}.New(db)
			defer func() { require.NoError(t, operator.Close()) }()
			leases, err := operator.Leases(t.Context())
			require.NoError(t, err)
			require.Empty(t, leases)
			require.False(t, db.Migrator().HasTable(config.Table))

			config.FirstWorker = 6
			keytest.NextKey(t, keytest.OpenClient(t, config.New(db), "snowflake"))
			leases, err = operator.Leases(t.Context())
			require.NoError(t, err)
			require.Len(t, leases, 1)
			require.WithinDuration(t, time.Now(), leases[0].Until, time.Minute)
			text, err := json.Marshal(leases[0])
			require.NoError(t, err)
			require.Contains(t, string(text), `{"worker":6,"leased_until":"2`)
		})
	})
}

func TestSnowflakeStampsWithoutAllocating(t *testing.T) {
	seq := keytest.OpenClient(t, snowflake.New(testenv.NewDatabase(t, testenv.SQLite).Open(t)), "snowflake")
	keytest.NextKey(t, seq)
	require.Zero(t, testing.AllocsPerRun(10000, func() { _, _ = seq.Next(t.Context()) }))
}
